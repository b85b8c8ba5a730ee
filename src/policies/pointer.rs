//! JSON Pointers as Go's JSON Patch library follows them, where a negative index counts from the end.

use serde_json::Value;

use crate::text::json;

/// A Pod is about 12 deep. Every walk over a value recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 64;

pub type Path = Vec<String>;

/// Never empty: the pod as a whole cannot be replaced.
pub fn parse(pointer: &Value) -> Option<Path> {
    let steps = pointer.as_str()?.strip_prefix('/')?.split('/');
    // One step too many is enough to be refused.
    let steps = steps.take(2 * MAX_DEPTH);
    Some(steps.map(json::pointer_key).collect())
}

/// The place that a step names among so many places.
fn index(step: &str, places: usize) -> Option<usize> {
    let index = match step.strip_prefix('-') {
        Some(back) => places.checked_sub(back.parse().ok()?)?,
        None => step.parse().ok()?,
    };
    (index < places).then_some(index)
}

pub fn find<'a>(value: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, step| match value {
        Value::Array(items) => index(step, items.len()).map(|at| &mut items[at]),
        other => other.get_mut(step),
    })
}

pub fn remove(pod: &mut Value, path: &[String]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    match find(pod, parents)? {
        Value::Array(items) => index(last, items.len()).map(|at| items.remove(at)),
        other => other.as_object_mut()?.remove(last),
    }
}

/// Makes the parents that are missing.
pub fn add(parent: &mut Value, path: &[String], addition: Value) -> Option<()> {
    let Some((step, rest)) = path.split_first() else {
        *parent = addition;
        return Some(());
    };
    let is_new = parent.is_null();
    if is_new {
        *parent = if step == "-" || step.parse::<i64>().is_ok() {
            Value::Array(Vec::new())
        } else {
            Value::Object(serde_json::Map::new())
        };
    }
    let child = match parent {
        Value::Object(fields) => fields.entry(step).or_insert(Value::Null),
        Value::Array(items) => {
            let existing = index(step, items.len()).filter(|_| !rest.is_empty());
            let at = match existing {
                Some(at) => at,
                None if step == "-" || is_new => items.len(),
                None => index(step, items.len() + 1)?,
            };
            if existing.is_none() {
                items.insert(at, Value::Null);
            }
            &mut items[at]
        }
        _ => return None,
    };
    add(child, rest, addition)
}
