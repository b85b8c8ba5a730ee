//! Functions on lists and objects.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::{Call, Function, Returned};
use crate::policies::kyverno::error::Cause;
use crate::policies::kyverno::value;

pub const ALL: &[Function] = &[
    ("items", 3, items),
    ("label_match", 2, label_match),
    ("lookup", 2, lookup),
    ("map", 1, |call| Ok(mapped(call)?.into())),
    ("max_by", 1, |call| {
        Ok(first(sorted(call, Ordering::reverse)?))
    }),
    ("min_by", 1, |call| Ok(first(sorted(call, |order| order)?))),
    ("object_from_lists", 2, object_from_lists),
    ("sort_by", 1, |call| Ok(sorted(call, |order| order)?.into())),
];

fn items(call: &Call<'_>) -> Returned {
    let (key_name, value_name) = (call.string(1)?, call.string(2)?);
    let pairs: Vec<(Value, &Value)> = match call.any(0) {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, v)| (key.as_str().into(), v))
            .collect(),
        _ => call
            .list(0)?
            .iter()
            .enumerate()
            .map(|(index, v)| (index.into(), v))
            .collect(),
    };
    call.budget.spend(
        pairs
            .len()
            .saturating_mul(key_name.len() + value_name.len()),
    )?;
    let item = |(key, value): (Value, &Value)| {
        Value::from_iter([(key_name, key), (value_name, value.clone())])
    };
    Ok(pairs.into_iter().map(item).collect())
}

fn label_match(call: &Call<'_>) -> Returned {
    let (wanted, labels) = (call.object(0)?, call.object(1)?);
    Ok(wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
        .into())
}

fn lookup(call: &Call<'_>) -> Returned {
    let found = if let Value::Object(fields) = call.any(0) {
        fields.get(call.string(1)?)
    } else {
        let items = call.list(0)?;
        usize::try_from(call.integer(1)?)
            .ok()
            .and_then(|index| items.get(index))
    };
    Ok(found.cloned().unwrap_or_default())
}

fn object_from_lists(call: &Call<'_>) -> Returned {
    let mut values = call.list(1)?.iter().cloned();
    let mut object = Map::new();
    for key in call.list(0)? {
        let is_scalar = key.is_string() || key.is_number() || key.is_boolean();
        let key = call.typed(is_scalar.then(|| value::text(key)))?;
        object.insert(key.into_owned(), values.next().unwrap_or_default());
    }
    Ok(object.into())
}

fn mapped<'a>(call: &Call<'a>) -> Result<&'a [Value], Cause> {
    call.list(0)?;
    call.mapped
        .ok_or_else(|| call.fail("it needs an `&expression`"))
}

fn sorted(call: &Call<'_>, direction: fn(Ordering) -> Ordering) -> Result<Vec<Value>, Cause> {
    let keys = mapped(call)?;
    if !(keys.iter().all(Value::is_number) || keys.iter().all(Value::is_string)) {
        return Err(call.fail("the keys must be all numbers or all strings"));
    }
    let mut pairs: Vec<_> = keys.iter().zip(call.list(0)?).collect();
    pairs.sort_by(|(left, _), (right, _)| {
        direction(match left.as_f64().zip(right.as_f64()) {
            Some((left, right)) => left.total_cmp(&right),
            None => left.as_str().cmp(&right.as_str()),
        })
    });
    Ok(pairs.into_iter().map(|(_, item)| item.clone()).collect())
}

fn first(items: Vec<Value>) -> Value {
    items.into_iter().next().unwrap_or_default()
}
