//! JSON into CEL's values, and back.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString,
    CelUInt,
};
use cel::common::value::Val;
use serde_json::{Number, Value};

use super::error::Cause;
use super::library::Opaque;

/// A step into a value that is spelt out in the source: `.name`, `["name"]` or `[0]`.
#[derive(Debug, PartialEq, Eq)]
pub enum Access {
    Key(Box<str>),
    Index(usize),
}

/// The parts of a variable that an expression reads. Nothing else of it is converted.
#[derive(Debug)]
pub enum Selection {
    Whole,
    Parts(Vec<(Access, Selection)>),
}

impl Selection {
    pub const NOTHING: Self = Self::Parts(Vec::new());

    /// Selects all that lies at and below `path`.
    pub fn add(&mut self, mut path: impl Iterator<Item = Access>) {
        let Self::Parts(parts) = self else { return };
        let Some(step) = path.next() else {
            *self = Self::Whole;
            return;
        };
        let known = parts.iter().position(|(known, _)| *known == step);
        let index = known.unwrap_or_else(|| {
            parts.reserve_exact(1);
            parts.push((step, Self::NOTHING));
            parts.len() - 1
        });
        parts[index].1.add(path);
    }

    pub fn paths(&self) -> Vec<Vec<&str>> {
        let Self::Parts(parts) = self else {
            return vec![Vec::new()];
        };
        let paths = parts.iter().flat_map(|(step, part)| {
            let key = if let Access::Key(key) = step {
                key
            } else {
                "*"
            };
            part.paths()
                .into_iter()
                .map(move |rest| [vec![key], rest].concat())
        });
        paths.collect()
    }

    /// The selected parts of `value`, borrowing its strings.
    pub fn convert<'v>(&self, value: &'v Value) -> Box<dyn Val + 'v> {
        match (self, value) {
            (_, Value::Null) => Box::new(CelNull),
            (_, Value::Bool(boolean)) => Box::new(CelBool::from(*boolean)),
            (_, Value::Number(number)) => convert_number(number),
            (_, Value::String(string)) => Box::new(CelString::from(string.as_str())),
            (Self::Whole, Value::Array(items)) => list(items.iter().map(|item| self.convert(item))),
            (Self::Whole, Value::Object(fields)) => {
                map(fields.iter().map(|(key, field)| (key, self.convert(field))))
            }
            (Self::Parts(parts), Value::Array(items)) => {
                list(items.iter().enumerate().map(|(index, item)| {
                    match parts.iter().find(|(step, _)| *step == Access::Index(index)) {
                        Some((_, part)) => part.convert(item),
                        None => Box::new(CelNull),
                    }
                }))
            }
            (Self::Parts(parts), Value::Object(fields)) => {
                map(parts.iter().filter_map(|(step, part)| {
                    let Access::Key(key) = step else { return None };
                    let (key, field) = fields.get_key_value(&**key)?;
                    Some((key, part.convert(field)))
                }))
            }
        }
    }
}

fn convert_number(number: &Number) -> Box<dyn Val> {
    match number.as_i64() {
        Some(integer) => Box::new(CelInt::from(integer)),
        None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
    }
}

pub fn list<'v>(items: impl Iterator<Item = Box<dyn Val + 'v>>) -> Box<dyn Val + 'v> {
    Box::new(CelList::from(items.collect::<Vec<_>>()))
}

pub fn map<'v>(fields: impl Iterator<Item = (&'v String, Box<dyn Val + 'v>)>) -> Box<dyn Val + 'v> {
    let fields = fields.map(|(key, field)| (CelMapKey::from(key.as_str()), field));
    Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
}

pub fn from_cel(value: &dyn Val) -> Result<Value, Cause> {
    if let Some(string) = value.downcast_ref::<CelString>() {
        Ok(string.inner().into())
    } else if let Some(boolean) = value.downcast_ref::<CelBool>() {
        Ok((*boolean.inner()).into())
    } else if let Some(integer) = value.downcast_ref::<CelInt>() {
        Ok((*integer.inner()).into())
    } else if let Some(integer) = value.downcast_ref::<CelUInt>() {
        Ok((*integer.inner()).into())
    } else if let Some(double) = value.downcast_ref::<CelDouble>() {
        let number = Number::from_f64(*double.inner()).map(Value::Number);
        number.ok_or(Cause::NotJson("a number that is not finite"))
    } else if value.downcast_ref::<CelNull>().is_some() {
        Ok(Value::Null)
    } else if let Some(items) = value.downcast_ref::<CelList>() {
        items.inner().iter().map(|item| from_cel(&**item)).collect()
    } else if let Some(fields) = value.downcast_ref::<CelMap>() {
        let mut fields: Vec<_> = fields.inner().iter().collect();
        fields.sort_unstable_by_key(|(key, _)| *key);
        let fields = fields.into_iter().map(|(key, field)| match key {
            CelMapKey::String(key) => Ok((key.inner(), from_cel(&**field)?)),
            _ => Err(Cause::NotJson("a map with a key that is not a string")),
        });
        fields.collect()
    } else if let Some(opaque) = value.downcast_ref::<Opaque>() {
        Ok(opaque.to_string().into())
    } else if value.downcast_ref::<CelOptional>().is_some() {
        Err(Cause::NotJson("an optional; end it with orValue()"))
    } else {
        Err(Cause::NotJson("bytes or a type, which JSON does not have"))
    }
}

/// The type of `value`, to end a sentence with.
pub fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
