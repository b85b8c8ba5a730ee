//! The smallest JSON Patch from one object to another.
//!
//! List entries are lined up by name, so that removing one does not rewrite those behind it.

use std::collections::HashMap;

use json_patch::jsonptr::Token;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::text::yaml::Trail;

/// Room for `/spec/initContainers/0/volumeMounts/3`.
const USUAL_PATH: usize = 48;
const SHORT_LIST: usize = 3;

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
            (Value::Object(old), Value::Object(new)) => self.map(old, new, at),
            (Value::Array(old), Value::Array(new)) => self.list(old, new, at),
            _ if old == new => {}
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
        let mut index = same_at_start(old, new);
        for pair in line_up(&old[index..], &new[index..]) {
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
    let mut pointer = String::with_capacity(USUAL_PATH);
    write_pointer(at, &mut pointer);
    pointer
}

fn write_pointer(at: &Trail<'_>, pointer: &mut String) {
    let (parent, token) = match *at {
        Trail::Root => return,
        Trail::Key(parent, key) => (parent, Token::new(key)),
        Trail::Index(parent, index) => (parent, Token::from(index)),
    };
    write_pointer(parent, pointer);
    pointer.push('/');
    pointer.push_str(token.encoded());
}

/// Calls `each` with a key, its old value and its new one: for the keys of `new`, and then for those that it lost.
pub fn pair_fields<'new>(
    old: &Map<String, Value>,
    new: &'new Map<String, Value>,
    mut each: impl FnMut(&str, Option<&Value>, Option<&'new Value>),
) {
    // Both are in order of key, so most entries are found with no search.
    let (mut in_order, mut kept) = (old.iter().peekable(), 0);
    for (key, new) in new {
        let next = in_order.next_if(|(next, _)| *next == key);
        let old = next.map(|(_, old)| old).or_else(|| old.get(key));
        kept += usize::from(old.is_some());
        each(key, old, Some(new));
    }
    if kept < old.len() {
        for (key, old) in old.iter().filter(|(key, _)| !new.contains_key(*key)) {
            each(key, Some(old), None);
        }
    }
}

/// How many entries are equal before the first that differs.
pub fn same_at_start(old: &[Value], new: &[Value]) -> usize {
    let pairs = old.iter().zip(new);
    pairs.take_while(|(old, new)| old == new).count()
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
    let (old, new) = (&old[pairs.len()..], &new[pairs.len()..]);
    if old.is_empty() || new.is_empty() {
        pairs.extend(
            old.iter()
                .map(Pair::Removed)
                .chain(new.iter().map(Pair::Added)),
        );
        return pairs;
    }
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
    /// Left out for a list so short that searching it is quicker than hashing.
    counts: Option<HashMap<&'a Value, usize>>,
}

impl<'a> Rest<'a> {
    fn of(items: &'a [Value]) -> Self {
        let counts = (items.len() > SHORT_LIST).then(|| {
            let mut counts = HashMap::new();
            for item in items {
                *counts.entry(identity(item)).or_default() += 1;
            }
            counts
        });
        Self { items, counts }
    }

    fn has(&self, entry: &Value) -> bool {
        let wanted = identity(entry);
        match &self.counts {
            Some(counts) => counts.get(wanted).is_some_and(|count| *count > 0),
            None => self.items.iter().any(|item| identity(item) == wanted),
        }
    }

    fn advance(&mut self) {
        if let (Some(first), Some(counts)) = (self.items.split_off_first(), &mut self.counts) {
            counts
                .entry(identity(first))
                .and_modify(|count| *count -= 1);
        }
    }
}
