//! The smallest JSON Patch from one object to another.
//!
//! List entries are lined up by name, so that removing one does not rewrite those behind it.

use std::{collections::HashMap, fmt::Write};

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Debug, PartialEq, Serialize)]
pub struct Operation<'a> {
    op: &'static str,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a Value>,
}

pub fn between<'a>(old: &Value, new: &'a Value) -> Vec<Operation<'a>> {
    let mut differ = Differ {
        path: String::new(),
        operations: Vec::new(),
    };
    differ.value(old, new);
    differ.operations
}

struct Differ<'a> {
    path: String,
    operations: Vec<Operation<'a>>,
}

impl<'a> Differ<'a> {
    fn value(&mut self, old: &Value, new: &'a Value) {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => self.map(old, new),
            (Value::Array(old), Value::Array(new)) => self.list(old, new),
            _ if old == new => {}
            _ => self.emit("replace", Some(new)),
        }
    }

    fn map(&mut self, old: &Map<String, Value>, new: &'a Map<String, Value>) {
        for key in old.keys().filter(|key| !new.contains_key(*key)) {
            self.at_key(key, |differ| differ.emit("remove", None));
        }
        for (key, new) in new {
            match old.get(key) {
                Some(old) if old == new => {}
                Some(old) => self.at_key(key, |differ| differ.value(old, new)),
                None => self.at_key(key, |differ| differ.emit("add", Some(new))),
            }
        }
    }

    fn list(&mut self, old: &[Value], new: &'a [Value]) {
        let mut index = 0;
        for pair in line_up(old, new) {
            match pair {
                Pair::Kept(old, new) if old == new => {}
                Pair::Kept(old, new) => self.at_index(index, |differ| differ.value(old, new)),
                Pair::Swapped(_, new) => {
                    self.at_index(index, |differ| differ.emit("replace", Some(new)));
                }
                Pair::Added(new) => self.at_index(index, |differ| differ.emit("add", Some(new))),
                Pair::Removed(_) => {
                    self.at_index(index, |differ| differ.emit("remove", None));
                    continue;
                }
            }
            index += 1;
        }
    }

    fn at_key(&mut self, key: &str, then: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        self.path.push('/');
        self.path
            .push_str(json_patch::jsonptr::Token::new(key).encoded());
        then(self);
        self.path.truncate(length);
    }

    fn at_index(&mut self, index: usize, then: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        // Writing to a String cannot fail.
        let _ = write!(self.path, "/{index}");
        then(self);
        self.path.truncate(length);
    }

    fn emit(&mut self, op: &'static str, value: Option<&'a Value>) {
        self.operations.push(Operation {
            op,
            path: self.path.clone(),
            value,
        });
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
    // Most lists only change in place or at the end, and need no counting.
    let in_place = old
        .iter()
        .zip(new)
        .take_while(|(old, new)| identity(old) == identity(new));
    let mut pairs: Vec<_> = in_place.map(|(old, new)| Pair::Kept(old, new)).collect();
    let (mut old, mut new) = (Rest::of(&old[pairs.len()..]), Rest::of(&new[pairs.len()..]));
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
fn identity(entry: &Value) -> &Value {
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
        self.counts
            .get(identity(entry))
            .is_some_and(|count| *count > 0)
    }

    fn advance(&mut self) {
        if let Some(first) = self.items.split_off_first() {
            self.counts
                .entry(identity(first))
                .and_modify(|count| *count -= 1);
        }
    }
}
