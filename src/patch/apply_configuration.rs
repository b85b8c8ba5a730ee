//! The merge of server-side apply, which an admission policy's `ApplyConfiguration` uses.
//!
//! It differs from a rule's merge: a list with no key is replaced, and a keyed list takes on the
//! order that the configuration gives.

mod fit;
mod structure;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

pub use self::fit::{Unfit, UnknownFields, check_fit};
use self::structure::Structure;
use super::{
    diff,
    schema::{POD, Shape},
    writes::Writes,
};
use crate::text::json::Json;

/// What becomes of a configuration that names a list or map which can only be replaced whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// As in Kyverno.
    Replace,
    /// As in the API server.
    Refuse,
}

/// None of them quotes a value, which may come from the pod.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("`{0}` is atomic, so a MutatingAdmissionPolicy must change it with a JSONPatch")]
    Atomic(String),
    #[error("an entry of `{list}` lacks `{key}`")]
    NoKey { list: String, key: &'static str },
    #[error("two entries of `{0}` have the same key")]
    Repeated(String),
}

/// After an error, `pod` may be changed in part.
pub fn apply(
    pod: &mut Value,
    configuration: &Value,
    atomic: Atomic,
    writes: &Writes,
) -> Result<(), Error> {
    check_fit(configuration, &POD, UnknownFields::Refuse)?;
    Merge { atomic, writes }.value(pod, configuration, &POD, "")
}

struct Merge<'a> {
    atomic: Atomic,
    writes: &'a Writes,
}

impl Merge<'_> {
    fn value(
        &self,
        live: &mut Value,
        given: &Value,
        shape: &Shape,
        field: &str,
    ) -> Result<(), Error> {
        match Structure::of(field, shape) {
            Structure::Atomic if self.atomic == Atomic::Refuse && !given.is_null() => {
                Err(Error::Atomic(field.to_owned()))
            }
            Structure::Scalar | Structure::Atomic => {
                self.writes.note_here();
                live.clone_from(given);
                Ok(())
            }
            _ if given.is_null() => Ok(()),
            Structure::Fields => self.fields(live, given, shape, &[]),
            Structure::Keyed(keys) => {
                self.list(live.make_list(), given.items(), shape.item(), field, keys)
            }
        }
    }

    /// `keys` only say which entry of a list is meant, and so count as no write.
    fn fields(
        &self,
        live: &mut Value,
        given: &Value,
        shape: &Shape,
        keys: &[&str],
    ) -> Result<(), Error> {
        let live = live.make_map();
        for (name, value) in given.entries() {
            let slot = live.entry(name).or_insert(Value::Null);
            if keys.contains(&name.as_str()) {
                slot.clone_from(value);
            } else {
                let _inside = self.writes.enter(name);
                self.value(slot, value, shape.field(name).unwrap_or(&Shape::Any), name)?;
            }
            if slot.is_null() {
                live.remove(name);
            }
        }
        Ok(())
    }

    fn list(
        &self,
        live: &mut Vec<Value>,
        given: &[Value],
        shape: &Shape,
        field: &str,
        keys: &'static [&'static str],
    ) -> Result<(), Error> {
        let mut positions = HashMap::new();
        for (position, entry) in given.iter().enumerate() {
            let key = structure::key(entry, keys).map_err(|key| Error::NoKey {
                list: field.to_owned(),
                key,
            })?;
            if positions.insert(key, position).is_some() {
                return Err(Error::Repeated(field.to_owned()));
            }
        }
        let counterparts: Vec<Option<usize>> = (live.iter())
            .map(|entry| positions.get(&structure::key(entry, keys).ok()?).copied())
            .collect();

        // An entry that the pod has twice is replaced, not merged.
        let mut merged = vec![Value::Null; given.len()];
        let mut seen = HashSet::new();
        for (entry, counterpart) in live.iter_mut().zip(&counterparts) {
            if let Some(position) = *counterpart {
                merged[position] = if seen.insert(position) {
                    entry.take()
                } else {
                    Value::Null
                };
            }
        }
        for (slot, entry) in merged.iter_mut().zip(given) {
            let _inside = self.writes.enter_entry(diff::identity(entry));
            match Structure::of("", shape) {
                Structure::Fields => self.fields(slot, entry, shape, keys)?,
                _ => self.value(slot, entry, shape, field)?,
            }
        }
        *live = interleave(std::mem::take(live), &counterparts, merged);
        Ok(())
    }
}

/// The configuration's entries keep their order. Each that the pod has too stays at its place if
/// that order allows, with the new ones before it. The rest go at the end.
fn interleave(live: Vec<Value>, counterparts: &[Option<usize>], merged: Vec<Value>) -> Vec<Value> {
    let mut shared: Vec<usize> = counterparts.iter().flatten().copied().collect();
    shared.sort_unstable();
    shared.dedup();
    let mut shared = shared.into_iter().peekable();
    let mut merged = merged.into_iter().enumerate().peekable();
    let mut result = Vec::new();
    for (entry, counterpart) in live.into_iter().zip(counterparts) {
        match *counterpart {
            None => result.push(entry),
            Some(position) if shared.next_if_eq(&position).is_some() => {
                while let Some((_, entry)) = merged.next_if(|(at, _)| *at <= position) {
                    result.push(entry);
                }
            }
            Some(_) => {}
        }
    }
    result.extend(merged.map(|(_, entry)| entry));
    result
}
