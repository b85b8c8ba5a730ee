//! The smallest JSON Patch from one object to another.
//!
//! List entries are lined up by name, so that removing one does not rewrite those behind it.

use std::collections::HashMap;

use json_patch::jsonptr::Token;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::text::yaml::Trail;

#[derive(Debug, PartialEq, Serialize)]
pub struct Operation<'a> {
    op: &'static str,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a Value>,
}

pub fn between<'a>(old: &Value, new: &'a Value) -> Vec<Operation<'a>> {
    let mut differ = Differ(Vec::new());
    differ.value(old, new, &Trail::Root);
    differ.0
}

struct Differ<'a>(Vec<Operation<'a>>);

impl<'a> Differ<'a> {
    fn value(&mut self, old: &Value, new: &'a Value, at: &Trail<'_>) {
        match (old, new) {
            _ if old == new => {}
            (Value::Object(old), Value::Object(new)) => self.map(old, new, at),
            (Value::Array(old), Value::Array(new)) => self.list(old, new, at),
            _ => self.emit("replace", at, Some(new)),
        }
    }

    fn map(&mut self, old: &Map<String, Value>, new: &'a Map<String, Value>, at: &Trail<'_>) {
        pair_fields(old, new, |key, old, new| match (old, new) {
            (Some(old), Some(new)) => self.value(old, new, &at.key(key)),
            (None, new) => self.emit("add", &at.key(key), new),
            (_, None) => self.emit("remove", &at.key(key), None),
        });
    }

    fn list(&mut self, old: &[Value], new: &'a [Value], at: &Trail<'_>) {
        let mut index = 0;
        for pair in line_up(old, new) {
            let at = &at.index(index);
            match pair {
                Pair::Kept(old, new) => self.value(old, new, at),
                Pair::Swapped(_, new) => self.emit("replace", at, Some(new)),
                Pair::Added(new) => self.emit("add", at, Some(new)),
                Pair::Removed(_) => {
                    self.emit("remove", at, None);
                    continue;
                }
            }
            index += 1;
        }
    }

    fn emit(&mut self, op: &'static str, at: &Trail<'_>, value: Option<&'a Value>) {
        let path = pointer(at);
        self.0.push(Operation { op, path, value });
    }
}

pub fn pointer(at: &Trail<'_>) -> String {
    match *at {
        Trail::Root => String::new(),
        Trail::Key(parent, key) => pointer(parent) + "/" + Token::new(key).encoded(),
        Trail::Index(parent, index) => format!("{}/{index}", pointer(parent)),
    }
}

/// Calls `each` with a key, its old value and its new one: for the keys of `new`, and then for those that it lost.
pub fn pair_fields<'new>(
    old: &Map<String, Value>,
    new: &'new Map<String, Value>,
    mut each: impl FnMut(&str, Option<&Value>, Option<&'new Value>),
) {
    for (key, new) in new {
        each(key, old.get(key), Some(new));
    }
    for (key, old) in old.iter().filter(|(key, _)| !new.contains_key(*key)) {
        each(key, Some(old), None);
    }
}

pub enum Pair<'old, 'new> {
    /// The same entry, changed or not.
    Kept(&'old Value, &'new Value),
    Swapped(&'old Value, &'new Value),
    Added(&'new Value),
    Removed(&'old Value),
}

/// What became of each entry of a list, in linear time.
pub fn line_up<'old, 'new>(old: &'old [Value], new: &'new [Value]) -> Vec<Pair<'old, 'new>> {
    let mut pairs = Vec::new();
    let (mut old, mut new) = (Rest::of(old), Rest::of(new));
    loop {
        let pair = match (old.items.first(), new.items.first()) {
            (None, None) => return pairs,
            (Some(first), Some(second)) if identity(first) == identity(second) => {
                Pair::Kept(first, second)
            }
            (Some(first), Some(second)) if !new.has(first) && !old.has(second) => {
                Pair::Swapped(first, second)
            }
            (Some(_), Some(second)) if !old.has(second) => Pair::Added(second),
            (None, Some(second)) => Pair::Added(second),
            (Some(first), _) => Pair::Removed(first),
        };
        if !matches!(pair, Pair::Added(_)) {
            old.advance();
        }
        if !matches!(pair, Pair::Removed(_)) {
            new.advance();
        }
        pairs.push(pair);
    }
}

/// What makes an entry the same entry after a change.
pub fn identity(entry: &Value) -> &Value {
    ["mountPath", "containerPort", "name", "key"]
        .iter()
        .find_map(|key| entry.get(key))
        .unwrap_or_else(|| {
            // Nameless maps, such as affinity terms, are lined up by position.
            if entry.is_object() {
                &Value::Null
            } else {
                entry
            }
        })
}

/// The entries of a list that have yet to be lined up.
struct Rest<'a> {
    items: &'a [Value],
    counts: HashMap<&'a Value, usize>,
}

impl<'a> Rest<'a> {
    fn of(items: &'a [Value]) -> Self {
        let mut counts = HashMap::new();
        for item in items {
            *counts.entry(identity(item)).or_default() += 1;
        }
        Self { items, counts }
    }

    fn has(&self, entry: &Value) -> bool {
        self.counts.get(identity(entry)) > Some(&0)
    }

    fn advance(&mut self) {
        if let Some(first) = self.items.split_off_first() {
            *self.counts.entry(identity(first)).or_default() -= 1;
        }
    }
}
