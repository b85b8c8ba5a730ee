//! Forgiving access to raw JSON: what is absent, or of another type, reads as empty.

use json_patch::jsonptr::Token;
use serde_json::{Map, Value};

pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The items of the list at `key`, which is not created.
    fn items_mut(&mut self, key: &str) -> &mut [Value];
    /// The value at the end of `keys`, with the maps on the way created.
    fn make(&mut self, keys: &[&str]) -> &mut Value;
    /// This value as a list, which it becomes if it is anything else.
    fn make_list(&mut self) -> &mut Vec<Value>;
    /// This value as a map, which it becomes if it is anything else.
    fn make_map(&mut self) -> &mut Map<String, Value>;
    fn unset(&mut self, key: &str) -> Option<Value>;
    /// Keeps the items of the list at `key` that pass, and drops a list that this empties.
    fn retain_items(&mut self, key: &str, keep: impl FnMut(&Value) -> bool);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn items_mut(&mut self, key: &str) -> &mut [Value] {
        self.get_mut(key)
            .and_then(Value::as_array_mut)
            .map_or(&mut [], Vec::as_mut_slice)
    }

    fn make(&mut self, keys: &[&str]) -> &mut Value {
        keys.iter().fold(self, |value, key| {
            value.make_map().entry(*key).or_insert(Value::Null)
        })
    }

    fn make_list(&mut self) -> &mut Vec<Value> {
        if let Value::Array(items) = self {
            return items;
        }
        *self = Value::Array(Vec::new());
        self.make_list()
    }

    fn make_map(&mut self) -> &mut Map<String, Value> {
        if let Value::Object(map) = self {
            return map;
        }
        *self = Value::Object(Map::new());
        self.make_map()
    }

    fn unset(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.remove(key)
    }

    fn retain_items(&mut self, key: &str, keep: impl FnMut(&Value) -> bool) {
        let Some(items) = self.get_mut(key).and_then(Value::as_array_mut) else {
            return;
        };
        let had_items = !items.is_empty();
        items.retain(keep);
        if had_items && items.is_empty() {
            self.unset(key);
        }
    }
}

/// Deep equality in which `1` is `1.0`.
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(l, r)| equal(l, r))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys())
                && left.values().zip(right.values()).all(|(l, r)| equal(l, r))
        }
        _ => left == right,
    }
}

/// The key that one step of a JSON Pointer names. A step that is wrongly escaped names itself.
pub fn pointer_key(step: &str) -> String {
    Token::from_encoded(step).map_or_else(|_| step.to_owned(), |token| token.decoded().into_owned())
}

/// How many levels lie below `value`.
pub fn depth(value: &Value) -> usize {
    let inner = value
        .items()
        .iter()
        .chain(value.entries().map(|(_, field)| field));
    inner.map(|inner| 1 + depth(inner)).max().unwrap_or(0)
}
