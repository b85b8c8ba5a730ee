//! What the rules changed, field by field, as a person would list it.

use json_patch::jsonptr::Token;
use serde_json::Value;

use crate::{
    engine::Outcome,
    model::history::Change,
    patch::diff::{self, Pair},
    text::json::Json,
};

/// These only repeat what the record says in its own fields.
const OWN_ANNOTATIONS: &str = "/metadata/annotations/podtailor.dev~1";

pub fn between(old: &Value, new: &Value, outcome: &Outcome<'_>) -> Vec<Change> {
    let mut changes = Vec::new();
    walk(old, new, &mut String::new(), &mut |path, _, value| {
        let writers = outcome.writers(path).into_iter();
        changes.push(Change {
            path: path.to_owned(),
            value: value.clone(),
            rules: writers.map(|rule| rule.name.to_string()).collect(),
        });
    });
    changes
}

/// Calls `found` with the path, the old value and the new one, for each field or list entry that differs.
pub fn walk(
    old: &Value,
    new: &Value,
    path: &mut String,
    found: &mut impl FnMut(&str, &Value, &Value),
) {
    if old == new || path.starts_with(OWN_ANNOTATIONS) {
        return;
    }
    let length = path.len();
    let enter = |path: &mut String, step: &str| {
        path.truncate(length);
        path.push('/');
        path.push_str(Token::new(step).encoded());
    };
    let is_keyed = |list: &Value| list.items().iter().all(Value::is_object);
    match new {
        Value::Object(map) if !map.is_empty() || old.is_object() => {
            let removed = old.entries().filter(|(key, _)| !map.contains_key(*key));
            for (key, _) in map.iter().chain(removed) {
                enter(path, key);
                walk(&old[key], &new[key], path, found);
            }
        }
        Value::Array(items) if is_keyed(old) && is_keyed(new) => {
            for pair in diff::line_up(old.items(), items) {
                match pair {
                    Pair::Kept(old, new) => {
                        enter(path, &name_of(new));
                        walk(old, new, path, found);
                    }
                    Pair::Swapped(old, new) => {
                        enter(path, &name_of(old));
                        found(path, old, &Value::Null);
                        enter(path, &name_of(new));
                        found(path, &Value::Null, new);
                    }
                    Pair::Added(new) => {
                        enter(path, &name_of(new));
                        found(path, &Value::Null, new);
                    }
                    Pair::Removed(old) => {
                        enter(path, &name_of(old));
                        found(path, old, &Value::Null);
                    }
                }
            }
        }
        _ => found(path, old, new),
    }
    path.truncate(length);
}

pub fn name_of(entry: &Value) -> String {
    match diff::identity(entry) {
        Value::String(name) => name.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}
