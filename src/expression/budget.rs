//! The bound on what an evaluation may cost.
//!
//! The interpreter counts nothing, so the compiler puts calls to the meters below into the tree.
//! Each charges *before* the work is done:
//!
//! - Most operations take time and memory in proportion to their operands, and so pay the
//!   operands' weight: about their size in bytes.
//! - A loop pays for all its turns when it starts.
//! - The few functions that can outgrow their operands pay a price on top.
//!
//! The admission's own budget, in `model::budget`, pays the same. Nothing reads a clock, so an
//! expression fails on a pod everywhere, or nowhere.

use std::cell::Cell;

use cel::common::types::{CelBytes, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::error::Cause;
use super::functions::{self, Arguments, Returned, any, unpack};
use super::json;
use super::library::Opaque;
use crate::model;

/// Several passes over the largest pod that etcd stores (1.5 MiB).
const BUDGET: usize = 10_000_000;

/// The weight of any value beside its text, and the cost of one node of a loop's body: about
/// what a boxed value takes in memory.
pub const UNIT: usize = 32;

/// A larger result would leave no room for the rest of the pod.
pub const MAX_RESULT: usize = 1 << 20;

/// Values are copied and compared recursively. No pod comes near this depth.
const MAX_VALUE_DEPTH: usize = 64;

/// `@weigh(x)` is `x`, at the cost of its weight.
pub const WEIGH: &str = "@weigh";
/// `@container(x)` is `x`, which is about to be indexed.
pub const CONTAINER: &str = "@container";
/// `@key(x)` is `x`, which is about to be used as an index.
pub const KEY: &str = "@key";
/// `@addend(x)` is `x`, which stands to the right of a `+`.
pub const ADDEND: &str = "@addend";
/// `@items(x, cost)` is what a loop over `x` visits, at `cost` for each turn.
pub const ITEMS: &str = "@items";
/// `@priced("f", x, ...)` is `x.f(...)`, for a function in [`PRICED_FUNCTIONS`].
pub const PRICED: &str = "@priced";

pub const PRICED_FUNCTIONS: [&str; 10] = [
    "distinct",
    "indexOf",
    "join",
    "lastIndexOf",
    "lists.range",
    "replace",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "split",
];

thread_local! {
    /// What is left, or `None` once overdrawn. The interpreter's functions are plain `fn`s that
    /// are handed no state, and an evaluation never leaves its thread.
    static REMAINING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Starts an evaluation.
pub fn refill() {
    REMAINING.set(Some(BUDGET));
}

pub fn is_spent() -> bool {
    REMAINING.get().is_none()
}

pub fn charge(cost: usize) -> Result<(), ExecutionError> {
    let left = REMAINING.get().and_then(|left| left.checked_sub(cost));
    // What this expression may not spend is never done, so the admission does not pay for it.
    REMAINING.set(left.filter(|_| model::budget::spend(cost).is_ok()));
    if is_spent() {
        return Err(ExecutionError::InternalError(String::new()));
    }
    Ok(())
}

pub fn charge_for(value: &dyn Val) -> Result<(), ExecutionError> {
    // Weighing is work too, and a loop may swallow the error and come back.
    charge(if is_spent() { 0 } else { weight(value, 0) })
}

pub fn admit_result(value: &dyn Val) -> Result<(), Cause> {
    let weight = weight(value, 0);
    charge(weight).map_err(|_| Cause::OverBudget)?;
    if weight > MAX_RESULT {
        return Err(Cause::ResultTooLarge);
    }
    Ok(())
}

fn weight(value: &dyn Val, depth: usize) -> usize {
    if depth > MAX_VALUE_DEPTH {
        return usize::MAX;
    }
    let inner = |value: &dyn Val| weight(value, depth + 1);
    let contents = if let Some(string) = value.downcast_ref::<CelString>() {
        string.inner().len()
    } else if let Some(items) = value.downcast_ref::<CelList>() {
        let items = items.inner().iter().map(|item| inner(&**item));
        items.fold(0, usize::saturating_add)
    } else if let Some(fields) = value.downcast_ref::<CelMap>() {
        let fields = fields.inner().iter();
        let fields = fields.map(|(key, field)| inner(key.inner()).saturating_add(inner(&**field)));
        fields.fold(0, usize::saturating_add)
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, inner)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(opaque) = value.downcast_ref::<Opaque>() {
        opaque.weight()
    } else {
        0
    };
    contents.saturating_add(UNIT)
}

pub fn declare_meters(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(WEIGH, WEIGH, any(1), weigh)?;
    env.add_overload(CONTAINER, CONTAINER, any(1), container)?;
    env.add_overload(KEY, KEY, any(1), key)?;
    env.add_overload(ADDEND, ADDEND, any(1), addend)?;
    env.add_overload(ITEMS, ITEMS, any(2), items)?;
    // From `x.distinct()` to `x.replace(a, b, n)`, each after its name.
    (2..=5).try_for_each(|n| env.add_overload(PRICED, &n.to_string(), any(n), priced))
}

fn weigh<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [value] = unpack(arguments)?;
    charge_for(&*value)?;
    Ok(value)
}

/// Indexing borrows, and so is free, except that it copies out of an optional.
fn container<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [value] = unpack(arguments)?;
    if value.downcast_ref::<CelOptional>().is_some() {
        charge_for(&*value)?;
    }
    Ok(value)
}

/// Refuses doubles, as Kubernetes does: the interpreter's own error for one copies the list.
fn key<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let key = weigh(arguments)?;
    if key.downcast_ref::<CelDouble>().is_some() {
        return Err(ExecutionError::UnsupportedKeyType(cel::Value::Null));
    }
    Ok(key)
}

/// Refuses maps, as Kubernetes does: the interpreter would append their keys in hash order.
fn addend<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let addend = weigh(arguments)?;
    if addend.downcast_ref::<CelMap>().is_some() {
        return Err(ExecutionError::no_such_overload("+", vec!["map".into()]));
    }
    Ok(addend)
}

fn items<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [mut range, cost] = unpack(arguments)?;
    charge_for(&*range)?;
    // Hash order would give the same pod a different patch each time.
    if let Some(map) = range.downcast_ref::<CelMap>() {
        let mut keys: Vec<_> = map.inner().keys().collect();
        keys.sort_unstable();
        let keys = json::list(keys.into_iter().map(|key| key.inner().clone_as_boxed()));
        range = CowVal::Owned(keys);
    }
    charge(length(&*range).saturating_mul(count(&*cost)))?;
    Ok(range)
}

fn priced<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let name = arguments.remove(0);
    let name = text(&*name);
    charge(price(name, &arguments))?;
    functions::call(name, arguments)
}

/// What a call may take beyond its operands' weight. Operands of the wrong type count as empty,
/// since the call then fails.
fn price(function: &str, operands: &[CowVal<'_, '_>]) -> usize {
    let occurrences = |string: &dyn Val, part: &dyn Val| text(string).matches(text(part)).count();
    let (times, each) = match (function, operands) {
        ("distinct", [list]) => (length(&**list), weight(&**list, 0) / 4),
        ("indexOf" | "lastIndexOf", [string, part, ..]) => {
            (text(&**string).len(), text(&**part).len().div_ceil(8))
        }
        ("join", [list, separator]) => (length(&**list), text(&**separator).len()),
        ("lists.range", [size]) => (count(&**size), UNIT),
        ("replace", [string, old, new, ..]) => (occurrences(&**string, &**old), text(&**new).len()),
        ("sets.contains" | "sets.equivalent" | "sets.intersects", [one, other]) => {
            (length(&**one), weight(&**other, 0) / 2)
        }
        ("split", [string, separator, ..]) => (occurrences(&**string, &**separator), UNIT),
        _ => (0, 0),
    };
    times.saturating_mul(each)
}

fn text<'a>(value: &'a (dyn Val + '_)) -> &'a str {
    value.downcast_ref().map_or("", CelString::inner)
}

fn length(value: &dyn Val) -> usize {
    let list = value.downcast_ref::<CelList>();
    list.map_or(0, |list| list.inner().len())
}

fn count(value: &dyn Val) -> usize {
    let integer = value.downcast_ref::<CelInt>();
    integer.map_or(0, |integer| usize::try_from(*integer.inner()).unwrap_or(0))
}
