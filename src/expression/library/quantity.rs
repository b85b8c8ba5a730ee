//! `quantity('500m')`, and the maps `requests` and `limits`.

use cel::ExecutionError;
use cel::common::traits::Indexer;
use cel::common::types::{CelDouble, CelInt, CelMap, CelString};
use cel::common::value::{CowVal, Val};
use serde_json::Value;

use super::{Opaque, Table, boolean, integer, mismatch, parsed, text};
use crate::expression::functions::{Arguments, Returned, cast, failure};
use crate::expression::json;
use crate::{model::quantity::Quantity, text::json::Json};

/// `@amount(requests, name)` is `requests[name]`, or zero where that is absent.
pub const AMOUNT: &str = "@amount";

/// `@asQuantity(x)` is a number or text as a quantity, and anything else as it is.
pub const AS_QUANTITY: &str = "@asQuantity";

const ONE: i128 = 1_000_000_000;

pub const FUNCTIONS: Table<'_> = &[
    ("quantity", 1, |arguments| {
        parsed(
            "quantity",
            text(&arguments, 0)?.parse().ok().map(Opaque::Quantity),
        )
    }),
    ("isQuantity", 1, |arguments| {
        Ok(boolean(text(&arguments, 0)?.parse::<Quantity>().is_ok()))
    }),
    // Kubernetes documents a method, and declares a function.
    ("sign", 1, sign),
    (AMOUNT, 2, amount),
    (AS_QUANTITY, 1, |arguments| {
        let [value] = crate::expression::functions::unpack(arguments)?;
        Ok(meant(&*value).map_or(value, |it| CowVal::owned(Opaque::Quantity(it))))
    }),
];

pub const METHODS: Table<'_> = &[
    ("add", 1, |pair| combine("add", i128::checked_add, &pair)),
    ("sub", 1, |pair| combine("sub", i128::checked_sub, &pair)),
    ("sign", 0, sign),
    ("isInteger", 0, |arguments| {
        Ok(boolean(whole(&arguments).is_some()))
    }),
    ("asInteger", 0, |arguments| {
        whole(&arguments)
            .map(integer)
            .ok_or_else(|| failure("asInteger"))
    }),
    ("asApproximateFloat", 0, approximate),
];

/// A map of resources' names to quantities, from one whose values are text.
pub fn amounts(resources: &Value) -> Box<dyn Val + '_> {
    json::map(resources.entries().map(|(name, amount)| {
        let amount = Opaque::Quantity(Quantity::of(amount).unwrap_or_default());
        (name, amount.clone_as_boxed())
    }))
}

fn amount<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [resources, name] = crate::expression::functions::unpack(arguments)?;
    let found = cast::<CelMap>(&*resources)?
        .get(&*name)
        .map(CowVal::into_owned);
    Ok(found.map_or_else(
        |_| CowVal::owned(Opaque::Quantity(Quantity::default())),
        CowVal::Owned,
    ))
}

/// The quantity that is meant by `16`, `0.5` or `'4Gi'` beside another quantity.
pub fn meant(value: &dyn Val) -> Option<Quantity> {
    if let Some(number) = value.downcast_ref::<CelDouble>() {
        number.inner().to_string().parse().ok()
    } else if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().parse().ok()
    } else {
        billionths(value).map(Quantity::from_billionths)
    }
}

/// Of a quantity or an integer.
fn billionths(value: &dyn Val) -> Option<i128> {
    match value.downcast_ref() {
        Some(Opaque::Quantity(quantity)) => Some(quantity.billionths()),
        _ => Some(i128::from(*value.downcast_ref::<CelInt>()?.inner()) * ONE),
    }
}

fn combine<'b, 'v>(
    function: &str,
    operation: fn(i128, i128) -> Option<i128>,
    pair: &Arguments<'b, 'v>,
) -> Returned<'b, 'v> {
    let operands = billionths(&*pair[0]).zip(billionths(&*pair[1]));
    let (a, b) = operands.ok_or_else(|| mismatch(function, pair))?;
    parsed(
        function,
        operation(a, b).map(|result| Opaque::Quantity(Quantity::from_billionths(result))),
    )
}

fn receiver(function: &str, arguments: &Arguments<'_, '_>) -> Result<i128, ExecutionError> {
    billionths(&*arguments[0]).ok_or_else(|| mismatch(function, arguments))
}

#[expect(clippy::needless_pass_by_value, reason = "the interpreter's signature")]
fn sign<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    Ok(integer(receiver("sign", &arguments)?.cmp(&0) as i64))
}

fn whole(arguments: &Arguments<'_, '_>) -> Option<i64> {
    let billionths = billionths(&*arguments[0]).filter(|billionths| billionths % ONE == 0)?;
    i64::try_from(billionths / ONE).ok()
}

#[expect(clippy::needless_pass_by_value, reason = "the interpreter's signature")]
#[expect(clippy::cast_precision_loss, reason = "it is approximate by name")]
fn approximate<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let billionths = receiver("asApproximateFloat", &arguments)?;
    // Apart, so that a whole number of bytes stays exact.
    let value = (billionths / ONE) as f64 + (billionths % ONE) as f64 / ONE as f64;
    Ok(CowVal::owned(CelDouble::from(value)))
}
