//! YAML and JSON text, read into a tree that remembers where each value stood and how it was spelt.

mod path;

use std::{fmt, ops::Range};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{
    Location, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

pub use self::path::{Path, Segment, Trail};

/// Eight full ConfigMaps.
pub const MAX_BYTES: usize = 8 << 20;
/// Counted after aliases are expanded, which is what stops a file of runaway aliases.
const MAX_NODES: usize = 250_000;
/// Twice what a policy with nested loops needs, and within a thread's stack in a debug build.
const MAX_DEPTH: usize = 40;
const MAX_DOCUMENTS: usize = 10_000;

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub position: Position,
    span: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Text(String),
    /// A number or a boolean, with its spelling, so that `1.10` can become the string `1.10`.
    Typed(Value, String),
    List(Vec<Node>),
    Map(Vec<(Key, Node)>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub position: Position,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub position: Option<Position>,
}

/// The documents in `text`, less the empty ones.
pub fn documents(text: &str) -> Result<Vec<Node>, Error> {
    if text.len() > MAX_BYTES {
        let message = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Error {
            message,
            position: None,
        });
    }
    let text = without_bom(text);
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_total_scalar_bytes: 2 * MAX_BYTES,
            max_merge_keys: MAX_NODES,
            // A thousand rules may well share one anchor.
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut documents: Vec<Node> = serde_saphyr::from_multiple_with_options(text, options)?;
    for document in &mut documents {
        document.recover_spellings(text);
    }
    Ok(documents)
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

impl Node {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entry(name).map(|(_, node)| node)
    }

    pub fn entries(&self) -> &[(Key, Node)] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    /// Any scalar but null, as it was typed.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) | Content::Typed(_, text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    /// How many values it holds, and how many bytes of text.
    pub fn extent(&self) -> (usize, usize) {
        let entries = self
            .entries()
            .iter()
            .map(|(key, node)| (key.name.len(), node));
        let inner = entries.chain(self.items().iter().map(|node| (0, node)));
        let own = (1, self.text().map_or(0, str::len));
        inner.fold(own, |(values, bytes), (key, node)| {
            let inner = node.extent();
            (values + inner.0, bytes + key + inner.1)
        })
    }

    /// What kind of value this is, for a message.
    pub fn kind(&self) -> &'static str {
        match &self.content {
            Content::Null => "nothing",
            Content::Text(_) => "a string",
            Content::Typed(Value::Bool(_), _) => "a boolean",
            Content::Typed(..) => "a number",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        }
    }

    /// Where `path` leads, or as far along it as the text goes. A scalar is found by its value
    /// unless `at_key`; anything else by its key.
    pub fn locate(&self, path: &Path, at_key: bool) -> Position {
        let (mut node, mut key) = (self, None);
        for step in path.steps() {
            let next = match step {
                Segment::Key(name) => node
                    .entry(name)
                    .map(|(key, node)| (node, Some(key.position))),
                Segment::Index(index) => node.items().get(*index).map(|node| (node, None)),
            };
            let Some(next) = next else { break };
            (node, key) = next;
        }
        key.filter(|_| at_key || node.text().is_none())
            .unwrap_or(node.position)
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text(text) => text.as_str().into(),
            Content::Typed(value, _) => value.clone(),
            Content::List(items) => items.iter().map(Node::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|(key, node)| (key.name.clone(), node.to_json()))
                .collect(),
        }
    }

    fn entry(&self, name: &str) -> Option<&(Key, Node)> {
        self.entries().iter().find(|(key, _)| key.name == name)
    }

    fn recover_spellings(&mut self, text: &str) {
        match &mut self.content {
            Content::Typed(value, spelling) => {
                text.get(self.span.clone())
                    .unwrap_or_default()
                    .clone_into(spelling);
                // JSON has no infinity, and `1e999` is more likely a commit hash.
                if value.is_null() {
                    self.content = Content::Text(std::mem::take(spelling));
                }
            }
            Content::List(items) => items
                .iter_mut()
                .for_each(|item| item.recover_spellings(text)),
            Content::Map(entries) => {
                for (_, node) in entries {
                    node.recover_spellings(text);
                }
            }
            Content::Null | Content::Text(_) => {}
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        let position = Position::default();
        let content = match value {
            Value::Null => Content::Null,
            Value::String(text) => Content::Text(text),
            Value::Bool(_) | Value::Number(_) => Content::Typed(value.clone(), value.to_string()),
            Value::Array(items) => Content::List(items.into_iter().map(Node::from).collect()),
            Value::Object(map) => Content::Map(
                map.into_iter()
                    .map(|(name, value)| (Key { name, position }, value.into()))
                    .collect(),
            ),
        };
        Self {
            content,
            position,
            span: 0..0,
        }
    }
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self {
            line: offset(location.line()),
            column: offset(location.column()),
        }
    }
}

impl From<serde_saphyr::Error> for Error {
    fn from(error: serde_saphyr::Error) -> Self {
        let mut message = UserMessageFormatter
            .format_message(error.without_snippet())
            .into_owned();
        // By its words, since a limit met inside an alias comes wrapped in another error.
        if ["limits breached", "limit exceeded"]
            .iter()
            .any(|words| message.contains(words))
        {
            message = format!(
                "too large or too deep once aliases are expanded: the limits are {MAX_NODES} values, \
                 {MAX_DEPTH} levels, {MAX_DOCUMENTS} documents and {} MiB of text",
                (2 * MAX_BYTES) >> 20
            );
        }
        Self {
            message,
            position: error.location().map(Position::from),
        }
    }
}

fn offset(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Content>::deserialize(deserializer)?;
        let start = offset(defined.span().byte_offset().unwrap_or_default());
        let length = offset(defined.span().byte_len().unwrap_or_default());
        Ok(Self {
            content: value,
            position: defined.into(),
            span: start..start + length,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

fn typed(value: impl Into<Value>) -> Content {
    Content::Typed(value.into(), String::new())
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Content, E> {
        Ok(typed(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Content, E> {
        Ok(typed(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Content, E> {
        Ok(typed(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Content, E> {
        Ok(typed(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, node)) = access.next_entry::<Spanned<String>, Node>()? {
            entries.push((
                Key {
                    name: key.value,
                    position: key.defined.into(),
                },
                node,
            ));
        }
        Ok(Content::Map(entries))
    }
}
