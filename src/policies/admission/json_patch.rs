//! A policy's `JSONPatch`, as the API server's library applies it. Beyond the RFC, a negative index
//! counts from the end, `replace` may add a key, and a missing key reads as null.

use serde_json::Value;

use crate::{
    model::budget::{self, Exceeded},
    patch::{
        apply_configuration::{Unfit, UnknownFields, check_fit},
        schema::{POD, Shape},
        writes::Writes,
    },
    policies::pointer::{self, MAX_DEPTH},
    text::json::Json,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Not a failure: the patch as a whole is left out.
    #[error("a `test` does not hold")]
    TestFailed,
    #[error("the expression must give a list of JSONPatch")]
    NotAList,
    #[error("operation {number}: {cause}")]
    Operation { number: usize, cause: Cause },
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("`op` must be add, remove, replace, move, copy or test")]
    UnknownOp,
    #[error("`{0}` must be a JSON Pointer, which begins with /")]
    NotAPointer(&'static str),
    #[error("its `{0}` is not in the pod; add the missing parent first")]
    Missing(&'static str),
    #[error("its `path` leads to no field of a Pod")]
    UnknownField,
    #[error("it makes a value nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("it passes {0}")]
    Limit(#[from] Exceeded),
}

/// After an error, `pod` may be changed in part.
pub fn apply(
    pod: &mut Value,
    patch: &Value,
    unknown: UnknownFields,
    writes: &Writes,
) -> Result<(), Error> {
    let operations = patch.as_array().ok_or(Error::NotAList)?;
    for (number, operation) in (1..).zip(operations) {
        match apply_one(pod, operation, unknown, writes) {
            Ok(true) => {}
            Ok(false) => return Err(Error::TestFailed),
            Err(cause) => return Err(Error::Operation { number, cause }),
        }
    }
    Ok(())
}

/// False if it is a test that does not hold.
fn apply_one(
    pod: &mut Value,
    operation: &Value,
    unknown: UnknownFields,
    writes: &Writes,
) -> Result<bool, Cause> {
    let path_at = |key| pointer::parse(&operation[key]).ok_or(Cause::NotAPointer(key));
    let take = |pod: &mut Value, key| {
        writes.note_pointer(pod, operation[key].text());
        pointer::remove(pod, &path_at(key)?).ok_or(Cause::Missing(key))
    };
    let path = path_at("path")?;
    let op = operation["op"].text();
    let value = match op {
        "add" | "replace" => operation["value"].clone(),
        "copy" => read(pod, &path_at("from")?)
            .ok_or(Cause::Missing("from"))?
            .clone(),
        "move" => take(pod, "from")?,
        "remove" => return take(pod, "path").map(|_| true),
        "test" => return Ok(*read(pod, &path).ok_or(Cause::Missing("path"))? == operation["value"]),
        _ => return Err(Cause::UnknownOp),
    };
    // A copy can double the pod, so it pays as memory does.
    budget::spend(8 * budget::weight(&value))?;
    if path.len() + depth(&value) > MAX_DEPTH {
        return Err(Cause::TooDeep);
    }
    let parent = pointer::find(pod, &path[..path.len() - 1])
        .filter(|parent| parent.is_object() || parent.is_array());
    let in_list = parent.ok_or(Cause::Missing("path"))?.is_array();
    match shape_at(&path) {
        Some(shape) => check_fit(&value, shape, unknown)?,
        None if unknown == UnknownFields::Allow => {}
        None => return Err(Cause::UnknownField),
    }
    if op == "replace" && in_list {
        *pointer::find(pod, &path).ok_or(Cause::Missing("path"))? = value;
    } else {
        pointer::add(pod, &path, value).ok_or(Cause::Missing("path"))?;
    }
    writes.note_pointer(pod, operation["path"].text());
    Ok(true)
}

fn read<'a>(pod: &'a mut Value, path: &[String]) -> Option<&'a Value> {
    let (last, parents) = path.split_last()?;
    match pointer::find(pod, parents)? {
        Value::Object(fields) => Some(fields.get(last).unwrap_or(&Value::Null)),
        other => pointer::find(other, std::slice::from_ref(last)).map(|found| &*found),
    }
}

fn shape_at(path: &[String]) -> Option<&'static Shape> {
    path.iter().try_fold(&*POD, |shape, step| match shape {
        Shape::List(item) => Some(&**item),
        _ => shape.field(step),
    })
}

fn depth(value: &Value) -> usize {
    let inner = value
        .items()
        .iter()
        .chain(value.entries().map(|(_, field)| field));
    inner.map(|inner| 1 + depth(inner)).max().unwrap_or(0)
}
