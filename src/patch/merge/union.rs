//! Lists without a key gain the entries that they lack.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    model::budget::{self, Exceeded},
    text::json::Json,
};

pub fn add(items: &mut Vec<Value>, new: Vec<Value>) -> Result<(), Exceeded> {
    budget::spend(items.iter().chain(&new).map(budget::weight).sum())?;
    let mut present: HashSet<Value> = items.iter().map(canonical).collect();
    items.extend(
        new.into_iter()
            .filter(|entry| present.insert(canonical(entry))),
    );
    Ok(())
}

/// Whether `item` has all that `pattern` has.
pub fn fits(item: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| {
            fits(&item[key], wanted) || (item[key].is_null() && is_default(key, wanted))
        }),
        _ => item == pattern,
    }
}

/// `value` less what the API server adds or drops, so that an entry is recognised once it is stored.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            let meaningful = map.iter().filter(|(key, value)| !is_default(key, value));
            meaningful
                .map(|(key, value)| (key.clone(), canonical(value)))
                .collect()
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        scalar => scalar.clone(),
    }
}

fn is_default(key: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => {
            text.is_empty()
                || matches!(
                    (key, text.as_str()),
                    ("apiVersion", "v1") | ("operator", "Equal") | ("divisor", "0")
                )
        }
        Value::Number(_) => key == "expirationSeconds" && value == 3600,
        Value::Array(_) => value.items().is_empty(),
        Value::Bool(true) | Value::Object(_) => false,
    }
}
