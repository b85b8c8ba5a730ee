//! Forgiving access to a document: what is absent, or of another type, reads as nothing.

use crate::text::yaml::Node;

pub fn kind(node: &Node) -> &str {
    node.get("kind").and_then(Node::text).unwrap_or_default()
}

pub fn at<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a Node> {
    keys.iter().try_fold(node, |node, key| node.get(key))
}

pub fn text_at(node: &Node, keys: &[&str]) -> Option<String> {
    let text = at(node, keys)?.text()?;
    (!text.is_empty()).then(|| text.to_owned())
}
