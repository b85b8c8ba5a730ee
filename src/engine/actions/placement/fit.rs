//! Whether the one node that a pod is held to matches what the rules ask of a node.

use serde_json::Value;

use crate::{
    engine::Subject,
    model::{facts::Node, pod, scheduling::matches_terms},
    text::json::Json,
};

const ADVICE: &str = "so the pod could never start; use headroom to put the runner on a matching node, or placement: anyNode";

/// The node that the pod is held to, if its labels are known.
pub fn held_node<'a>(pod: &Value, subject: &Subject<'a>) -> Option<&'a Node> {
    let node = subject.facts.node.as_deref()?;
    (pod::held_to(pod) == Some(&node.name)).then_some(node)
}

/// Each constraint that the pod did not arrive with and its node does not meet: a message, and the constraint's path.
pub fn mismatches<'p>(pod: &'p Value, subject: &Subject<'_>) -> Vec<(String, [&'p str; 3])> {
    let Some(Node { name, labels, .. }) = held_node(pod, subject) else {
        return Vec::new();
    };
    let message = |what: &str| {
        format!("the pod is held to the node {name}, which does not match its {what}, {ADVICE}")
    };
    let mut found = Vec::new();
    for (key, value) in pod["spec"]["nodeSelector"].entries() {
        let is_new = subject.pod["spec"]["nodeSelector"][key] != *value;
        if is_new && labels.get(key).is_none_or(|label| value != label) {
            let what = format!("nodeSelector {key}");
            found.push((message(&what), ["spec", "nodeSelector", key]));
        }
    }
    let terms = pod::required_terms(pod);
    if terms != pod::required_terms(subject.pod) && !matches_terms(name, labels, terms) {
        let path = ["spec", "affinity", "nodeAffinity"];
        found.push((message("required node affinity"), path));
    }
    found
}
