//! One operation of a JSON Patch, as Go's library applies it. A negative index counts from the end.

use serde_json::Value;

use super::pointer::{self, Path};
use crate::{
    patch::writes::Writes,
    text::json::{self, Json},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `replace` may add a key, and a missing key reads as null.
    ApiServer,
    /// `add` makes the parents that it needs, and `remove` of what is not there succeeds.
    Kyverno,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`op` must be add, remove, replace, move, copy or test")]
    UnknownOp,
    #[error("`{0}` must be a JSON Pointer, which begins with /")]
    NotAPointer(&'static str),
    #[error("`value` is missing")]
    NoValue,
    #[error("its `{0}` is not in the pod")]
    Missing(&'static str),
    #[error("its `path` is not in the pod; add the missing parent first")]
    NoParent,
    #[error("its test does not hold")]
    TestFailed,
}

pub struct Operation<'a> {
    entry: &'a Value,
    dialect: Dialect,
    pub path: Path,
    from: Path,
}

impl<'a> Operation<'a> {
    pub fn read(entry: &'a Value, dialect: Dialect) -> Result<Self, Error> {
        let path_at = |key| pointer::parse(&entry[key]).ok_or(Error::NotAPointer(key));
        let from = match entry["op"].text() {
            "add" | "replace" if dialect == Dialect::Kyverno && entry.get("value").is_none() => {
                return Err(Error::NoValue);
            }
            "add" | "replace" | "remove" | "test" => Path::new(),
            "move" | "copy" => path_at("from")?,
            _ => return Err(Error::UnknownOp),
        };
        Ok(Self {
            entry,
            dialect,
            path: path_at("path")?,
            from,
        })
    }

    /// Does the first half. If it returns a value, the caller pays for that and passes it to [`Self::put`].
    pub fn take(&self, pod: &mut Value, writes: &Writes) -> Result<Option<Value>, Error> {
        let is_kyverno = self.dialect == Dialect::Kyverno;
        let mut remove = |key: &'static str, path| {
            writes.note_pointer(pod, self.entry[key].text());
            pointer::remove(pod, path).ok_or(Error::Missing(key))
        };
        let value = &self.entry["value"];
        match self.entry["op"].text() {
            "move" => remove("from", &self.from).map(Some),
            "remove" => match remove("path", &self.path) {
                Err(error) if !is_kyverno => Err(error),
                _ => Ok(None),
            },
            "copy" => self
                .find(pod, &self.from)
                .cloned()
                .map(Some)
                .ok_or(Error::Missing("from")),
            "test" => {
                let holds = match self.find(pod, &self.path) {
                    found if is_kyverno => json::equal(found.unwrap_or(&Value::Null), value),
                    found => found.ok_or(Error::Missing("path"))? == value,
                };
                holds.then_some(None).ok_or(Error::TestFailed)
            }
            _ => Ok(Some(value.clone())),
        }
    }

    pub fn put(&self, pod: &mut Value, value: Value, writes: &Writes) -> Result<(), Error> {
        let must_exist = match pointer::find(pod, &self.path[..self.path.len() - 1]) {
            _ if self.dialect == Dialect::Kyverno => true,
            Some(Value::Array(_)) => true,
            Some(Value::Object(_)) => false,
            _ => return Err(Error::NoParent),
        };
        if self.entry["op"] == "replace" && must_exist {
            *pointer::find(pod, &self.path).ok_or(Error::Missing("path"))? = value;
        } else {
            pointer::add(pod, &self.path, value).ok_or(Error::Missing("path"))?;
        }
        writes.note_pointer(pod, self.entry["path"].text());
        Ok(())
    }

    fn find<'p>(&self, pod: &'p mut Value, path: &[String]) -> Option<&'p Value> {
        let (last, parents) = path.split_last()?;
        let parent = pointer::find(pod, parents)?;
        if parent.is_object() && self.dialect == Dialect::ApiServer {
            return Some(&parent[last]);
        }
        pointer::find(parent, std::slice::from_ref(last)).map(|found| &*found)
    }
}
