//! The kinds of patch, as far as podtailor uses them.

use serde_json::{Map, Value};

/// A strategic merge patch, in which a list merges if its entries have names.
pub fn strategic(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(fields) => {
            if !target.is_object() {
                *target = Map::new().into();
            }
            for (key, value) in fields {
                assert!(!key.starts_with('$'), "{key} is not supported here");
                if value.is_null() {
                    target.as_object_mut().unwrap().remove(key);
                } else {
                    strategic(&mut target[key], value);
                }
            }
        }
        Value::Array(entries)
            if !entries.is_empty() && entries.iter().all(|it| it["name"].is_string()) =>
        {
            let mut list = target.as_array().cloned().unwrap_or_default();
            for entry in entries {
                let at = list.iter().position(|it| it["name"] == entry["name"]);
                match (at, entry["$patch"] == "delete") {
                    (Some(at), true) => drop(list.remove(at)),
                    (Some(at), false) => strategic(&mut list[at], entry),
                    (None, true) => {}
                    (None, false) => list.push(entry.clone()),
                }
            }
            *target = list.into();
        }
        _ => *target = patch.clone(),
    }
}

/// Server-side apply by an object's only manager: what it leaves out goes, except in the metadata.
pub fn apply(target: &mut Value, patch: &Value) {
    let mut metadata = target["metadata"].take();
    json_patch::merge(&mut metadata, &patch["metadata"]);
    *target = patch.clone();
    target["metadata"] = metadata;
}
