//! The paths of a pod that each rule wrote, whether or not it changed their values.
//!
//! A path is a JSON Pointer in which a list's entry goes by its name or key, since indexes shift:
//! `/spec/containers/job/resources/limits/cpu`. An entry that has neither is `-`.

use std::{cell::RefCell, fmt::Write, ops::Range};

use json_patch::jsonptr::Token;
use serde_json::Value;

use super::diff;
use crate::{
    model::budget,
    text::json::{Json, pointer_key},
};

#[derive(Clone, Debug, Default)]
pub struct Writes(RefCell<Log>);

#[derive(Clone, Debug, Default)]
struct Log {
    /// The rank of the rule at work.
    writer: usize,
    /// Where that rule is in the pod.
    at: String,
    /// All the paths in one buffer, so that a write allocates nothing.
    paths: String,
    entries: Vec<(Range<usize>, usize)>,
}

/// While this lives, writes are noted one level further down.
pub struct Inside<'a> {
    writes: &'a Writes,
    outer: usize,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.writes.0.borrow_mut().at.truncate(self.outer);
    }
}

pub fn path<'a>(keys: impl IntoIterator<Item = &'a str>) -> String {
    let mut path = String::new();
    for key in keys {
        push(&mut path, key);
    }
    path
}

fn push(path: &mut String, key: &str) {
    path.push('/');
    path.push_str(Token::new(key).encoded());
}

/// Whether one path is the other, or lies under it.
pub fn overlap(one: &str, other: &str) -> bool {
    let (short, long) = if one.len() <= other.len() {
        (one, other)
    } else {
        (other, one)
    };
    long.strip_prefix(short)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The value at `path` in `pod`, or null.
pub fn value_at<'a>(pod: &'a Value, path: &str) -> &'a Value {
    path.split('/').skip(1).fold(pod, |value, token| {
        let key = pointer_key(token);
        let is_named = |entry: &&Value| match diff::identity(entry) {
            Value::Number(number) => number.to_string() == key,
            name => name == key.as_str(),
        };
        match value {
            // Of two variables with one name, the last counts.
            Value::Array(items) => items.iter().rfind(is_named).unwrap_or(&Value::Null),
            _ => &value[&key],
        }
    })
}

impl Writes {
    /// What follows is written by the rule of this rank. Returns a mark for [`Self::since`] and [`Self::undo`].
    pub fn begin(&self, writer: usize) -> usize {
        let mut log = self.0.borrow_mut();
        log.writer = writer;
        log.entries.len()
    }

    pub fn undo(&self, mark: usize) {
        self.0.borrow_mut().entries.truncate(mark);
    }

    pub fn enter(&self, key: &str) -> Inside<'_> {
        let at = &mut self.0.borrow_mut().at;
        let outer = at.len();
        push(at, key);
        Inside {
            writes: self,
            outer,
        }
    }

    /// Enters the entry of a list that goes by `identity`.
    pub fn enter_entry(&self, identity: &Value) -> Inside<'_> {
        let inside = self.enter(identity.as_str().unwrap_or("-"));
        if let Value::Number(number) = identity {
            let at = &mut self.0.borrow_mut().at;
            at.pop();
            write!(at, "{number}").ok();
        }
        inside
    }

    /// Notes a write of all that is at and below the place that was entered last.
    pub fn note_here(&self) {
        let log = &mut *self.0.borrow_mut();
        if budget::keep(log.at.len()).is_ok() {
            let start = log.paths.len();
            log.paths.push_str(&log.at);
            log.entries.push((start..log.paths.len(), log.writer));
        }
    }

    pub fn note(&self, keys: &[&str]) {
        self.inside(keys, || self.note_here());
    }

    pub fn inside(&self, keys: &[&str], work: impl FnOnce()) {
        match keys {
            [] => work(),
            [key, rest @ ..] => {
                let _inside = self.enter(key);
                self.inside(rest, work);
            }
        }
    }

    /// Notes each leaf of a part of a pod, such as a strategic merge patch.
    pub fn note_fragment(&self, fragment: &Value) {
        self.note_leaves(fragment, None);
    }

    /// Notes the leaves of `offered` that `result` has too: those that filling in did not pass over.
    pub fn note_taken(&self, offered: &Value, result: &Value) {
        if !offered.is_null() {
            self.note_leaves(offered, Some(result));
        }
    }

    fn note_leaves(&self, fragment: &Value, result: Option<&Value>) {
        match fragment {
            Value::Object(map) if !map.is_empty() && !map.contains_key("$patch") => {
                // Beside other fields, a name only says which entry is meant.
                for (key, value) in map
                    .iter()
                    .filter(|(key, _)| *key != "name" || map.len() == 1)
                {
                    let _inside = self.enter(key);
                    self.note_leaves(value, result.map(|result| &result[key]));
                }
            }
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                for item in items {
                    let identity = diff::identity(item);
                    let candidates = result.map(Json::items);
                    if budget::spend(64 * candidates.map_or(0, <[Value]>::len)).is_err() {
                        return;
                    }
                    let counterpart = candidates.map(|candidates| {
                        let found = candidates
                            .iter()
                            .find(|own| diff::identity(own) == identity);
                        found.unwrap_or(&Value::Null)
                    });
                    let _inside = self.enter_entry(identity);
                    self.note_leaves(item, counterpart);
                }
            }
            leaf if result.is_none_or(|result| result == leaf) => self.note_here(),
            _ => {}
        }
    }

    /// Notes a JSON Patch's path. `pod` must hold the entries that its indexes stand for.
    pub fn note_pointer(&self, pod: &Value, pointer: &str) {
        let (mut value, mut levels) = (pod, Vec::new());
        for token in pointer.split('/').skip(1) {
            let key = pointer_key(token);
            if let Value::Array(items) = value {
                let item = key.parse().map_or(items.last(), |at: usize| items.get(at));
                value = item.unwrap_or(&Value::Null);
                levels.push(self.enter_entry(diff::identity(value)));
            } else {
                value = &value[&key];
                levels.push(self.enter(&key));
            }
        }
        self.note_here();
        levels.into_iter().rev().for_each(drop);
    }

    /// The ranks of the rules that wrote a path that passes `test`, in order. One may come twice.
    pub fn writers_where(&self, test: impl Fn(&str) -> bool) -> Vec<usize> {
        let log = self.0.borrow();
        if budget::spend(16 * log.entries.len()).is_err() {
            return Vec::new();
        }
        let entries = log.entries.iter();
        let passing = entries.filter(|(range, _)| test(&log.paths[range.clone()]));
        let mut writers: Vec<_> = passing.map(|(_, writer)| *writer).collect();
        writers.dedup();
        writers
    }

    pub fn writers(&self, path: &str) -> Vec<usize> {
        self.writers_where(|written| overlap(written, path))
    }

    pub fn last_writer(&self, path: &str) -> Option<usize> {
        self.writers(path).pop()
    }

    /// Whether `path` was written after `mark`.
    pub fn since(&self, mark: usize, path: &str) -> bool {
        let log = self.0.borrow();
        let mut entries = log.entries[mark..].iter();
        entries.any(|(range, _)| overlap(&log.paths[range.clone()], path))
    }

    /// Each path and its writer, in order.
    pub fn all(&self) -> Vec<(String, usize)> {
        let log = self.0.borrow();
        let entries = log.entries.iter();
        entries
            .map(|(range, writer)| (log.paths[range.clone()].to_owned(), *writer))
            .collect()
    }
}
