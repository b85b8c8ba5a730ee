//! A diff of two objects as YAML: what changed, under the keys and names that lead to it.
//!
//! It follows the structure, so unlike a diff of lines it never pairs up look-alike lines of different containers.

use std::collections::BTreeSet;

use anstyle::Style;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{BAD, GOOD};
use crate::{
    patch::diff::{self, Pair},
    text::json::Json,
};

/// The keys that say which entry this is come first.
const LEADING_KEYS: [&str; 5] = ["apiVersion", "kind", "name", "key", "containerPort"];

pub fn yaml(value: &Value) -> String {
    let options =
        serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(&Ordered(value), options)
        .unwrap_or_else(|_| format!("{value}\n"))
}

/// Empty if there are none.
pub fn changes(old: &Value, new: &Value) -> String {
    let mut lines = Lines(String::new());
    lines.map(old, new, 0);
    lines.0
}

struct Lines(String);

impl Lines {
    fn map(&mut self, old: &Value, new: &Value, indent: usize) {
        let keys: BTreeSet<_> = old
            .entries()
            .chain(new.entries())
            .map(|(key, _)| key)
            .collect();
        for key in keys {
            match (old.get(key), new.get(key)) {
                (old, new) if old == new => {}
                (Some(old @ Value::Object(_)), Some(new @ Value::Object(_))) => {
                    self.write(' ', Style::new(), &format!("{key}:"), indent);
                    self.map(old, new, indent + 2);
                }
                (Some(Value::Array(old)), Some(Value::Array(new))) => {
                    self.write(' ', Style::new(), &format!("{key}:"), indent);
                    self.list(old, new, indent);
                }
                (old, new) => self.swap(
                    old.map(|old| json!({key: old})),
                    new.map(|new| json!({key: new})),
                    indent,
                ),
            }
        }
    }

    fn list(&mut self, old: &[Value], new: &[Value], indent: usize) {
        for pair in diff::line_up(old, new) {
            let (old, new) = match pair {
                Pair::Kept(old, new) if old == new => continue,
                Pair::Kept(old, new)
                    if let Some(key) = LEADING_KEYS
                        .into_iter()
                        .find(|key| !old[key].is_null() && old[key] == new[key]) =>
                {
                    self.write(' ', Style::new(), &yaml(&json!([{key: old[key]}])), indent);
                    self.map(old, new, indent + 2);
                    continue;
                }
                Pair::Kept(old, new) | Pair::Swapped(old, new) => (Some(old), Some(new)),
                Pair::Added(new) => (None, Some(new)),
                Pair::Removed(old) => (Some(old), None),
            };
            self.swap(
                old.map(|old| json!([old])),
                new.map(|new| json!([new])),
                indent,
            );
        }
    }

    fn swap(&mut self, old: Option<Value>, new: Option<Value>, indent: usize) {
        for (sign, style, value) in [('-', BAD, old), ('+', GOOD, new)] {
            if let Some(value) = value {
                self.write(sign, style, &yaml(&value), indent);
            }
        }
    }

    fn write(&mut self, sign: char, style: Style, text: &str, indent: usize) {
        self.0.extend(
            text.lines()
                .map(|line| format!("{style}{sign} {:indent$}{line}{style:#}\n", "")),
        );
    }
}

struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(map) => {
                let mut entries: Vec<_> = map
                    .iter()
                    .map(|(key, value)| (key, Ordered(value)))
                    .collect();
                entries.sort_by_key(|(key, _)| {
                    LEADING_KEYS
                        .iter()
                        .position(|leading| leading == key)
                        .unwrap_or(LEADING_KEYS.len())
                });
                serializer.collect_map(entries)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
