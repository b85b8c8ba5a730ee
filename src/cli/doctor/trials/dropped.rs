//! An API server drops the fields that it does not know, and says nothing of those behind a feature gate.

use serde_json::Value;

use crate::text::json::Json;

/// The path of the first field of `sent` that `stored` lacks.
pub fn field(sent: &Value, stored: &Value) -> Option<String> {
    match sent {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let rest = if stored[key].is_null() {
                (!is_zero(value)).then(String::new)
            } else {
                field(value, &stored[key])
            };
            Some(format!(".{key}{}", rest?))
        }),
        // Other webhooks add entries, so only those with a name can be found again.
        Value::Array(entries) => entries.iter().find_map(|entry| {
            let name = entry["name"].as_str()?;
            let namesakes = stored.items().iter().filter(|it| it["name"] == name);
            let lacking: Option<Vec<_>> = namesakes.map(|it| field(entry, it)).collect();
            Some(format!("[{name}]{}", lacking?.first()?))
        }),
        _ => None,
    }
}

/// Go does not write these.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(entries) => entries.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
        _ => value.is_null() || *value == false || *value == 0 || *value == "",
    }
}
