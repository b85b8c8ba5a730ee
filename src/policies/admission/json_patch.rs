//! A policy's `JSONPatch`, whose values must fit a Pod.

use serde_json::Value;

use crate::{
    model::budget::{self, Exceeded},
    patch::{
        apply_configuration::{Unfit, UnknownFields, check_fit},
        schema::{POD, Shape},
        writes::Writes,
    },
    policies::{
        json_patch::{self, Dialect, Operation},
        pointer::MAX_DEPTH,
    },
    text::json,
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
    #[error(transparent)]
    Patch(#[from] json_patch::Error),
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
            Ok(()) => {}
            Err(Cause::Patch(json_patch::Error::TestFailed)) => return Err(Error::TestFailed),
            Err(cause) => return Err(Error::Operation { number, cause }),
        }
    }
    Ok(())
}

fn apply_one(
    pod: &mut Value,
    entry: &Value,
    unknown: UnknownFields,
    writes: &Writes,
) -> Result<(), Cause> {
    let operation = Operation::read(entry, Dialect::ApiServer)?;
    let Some(value) = operation.take(pod, writes)? else {
        return Ok(());
    };
    // A copy can double the pod, so it pays as memory does.
    budget::spend(8 * budget::weight(&value))?;
    if operation.path.len() + json::depth(&value) > MAX_DEPTH {
        return Err(Cause::TooDeep);
    }
    match shape_at(&operation.path) {
        Some(shape) => check_fit(&value, shape, unknown)?,
        None if unknown == UnknownFields::Allow => {}
        None => return Err(Cause::UnknownField),
    }
    Ok(operation.put(pod, value, writes)?)
}

fn shape_at(path: &[String]) -> Option<&'static Shape> {
    path.iter().try_fold(&*POD, |shape, step| match shape {
        Shape::List(item) => Some(&**item),
        _ => shape.field(step),
    })
}
