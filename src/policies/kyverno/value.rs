//! JSON values as Go sees them: one kind of number, and its own way of writing them out.

use std::borrow::Cow;

use crate::model::budget;
use serde_json::{Number, Value};

/// The value inside a longer string: a string as it is, anything else as JSON.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        // Go's encoder escapes what is special in HTML.
        other => other
            .to_string()
            .replace('<', r"\u003c")
            .replace('>', r"\u003e")
            .replace('&', r"\u0026")
            .into(),
    }
}

/// A whole number is written without a fraction, as the Pod schema needs. Not finite: `None`.
pub fn number(float: f64) -> Option<Value> {
    whole(float)
        .map(Value::from)
        .or_else(|| Number::from_f64(float).map(Value::Number))
}

pub fn whole(float: f64) -> Option<i64> {
    float.to_string().parse().ok()
}

/// A number, or a string that holds one.
pub fn numeric(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Reads YAML 1.1, as Kyverno does: `0644` is octal and `yes` is true.
pub fn from_yaml(text: &str) -> Result<Value, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    // Aliases can make much of little, so the result is paid for too. An overdrawn budget fails the rule.
    if budget::spend(10_000 + 300 * text.len()).is_err() {
        return Ok(Value::Null);
    }
    let value = serde_saphyr::from_str_with_options(text, options).map_err(Box::new);
    let weight = value.as_ref().map_or(0, budget::weight);
    budget::spend(30 * weight).ok();
    value
}
