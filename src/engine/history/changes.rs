//! What the rules changed, field by field, as a person would list it.

use serde_json::{Map, Value};

use crate::{
    engine::Outcome,
    model::history::Change,
    patch::diff::{self, Pair},
    text::{json::Json, yaml::Trail},
};

/// These only repeat what the record says in its own fields.
const OWN_ANNOTATIONS: &str = "/metadata/annotations/podtailor.dev~1";

pub fn between(old: &Value, new: &Value, outcome: &Outcome<'_>) -> Vec<Change> {
    let mut changes = Vec::new();
    walk(old, new, &mut |path, _, value| {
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
pub fn walk(old: &Value, new: &Value, found: &mut impl FnMut(&str, &Value, &Value)) {
    compare(old, new, &Trail::Root, &mut |at, old, new| {
        let path = diff::pointer(at);
        if !path.starts_with(OWN_ANNOTATIONS) {
            found(&path, old, new);
        }
    });
}

fn compare(
    old: &Value,
    new: &Value,
    at: &Trail<'_>,
    found: &mut impl FnMut(&Trail<'_>, &Value, &Value),
) {
    let is_keyed = |list: &Value| list.items().iter().all(Value::is_object);
    match new {
        Value::Object(map) if !map.is_empty() || old.is_object() => {
            diff::pair_fields(
                old.as_object().unwrap_or(&Map::new()),
                map,
                |key, old, new| {
                    let [old, new] = [old, new].map(|side| side.unwrap_or(&Value::Null));
                    compare(old, new, &at.key(key), found);
                },
            );
        }
        Value::Array(items) if is_keyed(old) && is_keyed(new) => {
            let same = diff::same_at_start(old.items(), items);
            for pair in diff::line_up(&old.items()[same..], &items[same..]) {
                let (removed, added) = match pair {
                    Pair::Kept(old, new) => {
                        compare(old, new, &at.key(&name_of(new)), found);
                        continue;
                    }
                    Pair::Swapped(old, new) => (Some(old), Some(new)),
                    Pair::Added(new) => (None, Some(new)),
                    Pair::Removed(old) => (Some(old), None),
                };
                if let Some(old) = removed {
                    found(&at.key(&name_of(old)), old, &Value::Null);
                }
                if let Some(new) = added {
                    found(&at.key(&name_of(new)), &Value::Null, new);
                }
            }
        }
        _ if old == new => {}
        _ => found(at, old, new),
    }
}

pub fn name_of(entry: &Value) -> String {
    match diff::identity(entry) {
        Value::String(name) => name.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}
