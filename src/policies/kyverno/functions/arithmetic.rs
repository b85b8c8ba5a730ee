//! Arithmetic on numbers, quantities and durations.

use serde_json::Value;

use super::{Call, Function, Returned};
use crate::policies::kyverno::{
    units::{Duration, Quantity},
    value,
};

pub const ALL: &[Function] = &[
    ("add", 2, |call| binary(call, add)),
    ("divide", 2, |call| binary(call, divide)),
    ("modulo", 2, |call| binary(call, modulo)),
    ("multiply", 2, |call| binary(call, multiply)),
    ("round", 2, round),
    ("subtract", 2, |call| binary(call, subtract)),
    ("sum", 1, sum),
];

const NO_RESULT: &str =
    "the operands do not go together, the divisor is zero, or the result is too large";

#[derive(Clone, Copy)]
enum Operand {
    Number(f64),
    Quantity(Quantity),
    Duration(Duration),
}

impl Operand {
    /// `5m` is a quantity, not five minutes.
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Quantity::parse(text)
                .map(Self::Quantity)
                .or_else(|| Duration::parse(text).map(Self::Duration)),
            other => other.as_f64().map(Self::Number),
        }
    }

    fn write(self) -> Option<Value> {
        match self {
            Self::Number(number) => value::number(number),
            Self::Quantity(quantity) => Some(quantity.to_string().into()),
            Self::Duration(duration) => Some(duration.to_string().into()),
        }
    }
}

fn binary(call: &Call<'_>, operation: fn(Operand, Operand) -> Option<Operand>) -> Returned {
    let operand = |position| call.typed(Operand::read(call.any(position)));
    let result = operation(operand(0)?, operand(1)?).and_then(Operand::write);
    result.ok_or_else(|| call.fail(NO_RESULT))
}

fn add(left: Operand, right: Operand) -> Option<Operand> {
    use Operand::{Duration, Number, Quantity};
    match (left, right) {
        (Number(left), Number(right)) => Some(Number(left + right)),
        (Quantity(left), Quantity(right)) => left.combine(right, i128::checked_add).map(Quantity),
        (Duration(left), Duration(right)) => left.combine(right, i64::checked_add).map(Duration),
        _ => None,
    }
}

fn subtract(left: Operand, right: Operand) -> Option<Operand> {
    use Operand::{Duration, Number, Quantity};
    match (left, right) {
        (Number(left), Number(right)) => Some(Number(left - right)),
        (Quantity(left), Quantity(right)) => left.combine(right, i128::checked_sub).map(Quantity),
        (Duration(left), Duration(right)) => left.combine(right, i64::checked_sub).map(Duration),
        _ => None,
    }
}

fn multiply(left: Operand, right: Operand) -> Option<Operand> {
    match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => Some(Operand::Number(left * right)),
        (Operand::Number(_), _) => multiply(right, left),
        (Operand::Quantity(left), Operand::Number(right)) => {
            left.times(right).map(Operand::Quantity)
        }
        (Operand::Duration(left), Operand::Number(right)) => {
            Duration::from_seconds(left.seconds() * right).map(Operand::Duration)
        }
        _ => None,
    }
}

fn divide(left: Operand, right: Operand) -> Option<Operand> {
    let ratio = match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => left / right,
        (Operand::Quantity(left), Operand::Quantity(right)) => {
            left.approximate() / right.approximate()
        }
        (Operand::Duration(left), Operand::Duration(right)) => left.seconds() / right.seconds(),
        (Operand::Quantity(left), Operand::Number(right)) => {
            return left.over(right).map(Operand::Quantity);
        }
        (Operand::Duration(left), Operand::Number(right)) => {
            return Duration::from_seconds(left.seconds() / right).map(Operand::Duration);
        }
        _ => return None,
    };
    Some(Operand::Number(ratio))
}

fn modulo(left: Operand, right: Operand) -> Option<Operand> {
    use Operand::{Duration, Number, Quantity};
    match (left, right) {
        (Number(left), Number(right)) => value::whole(left)
            .and(value::whole(right))
            .map(|_| Number(left % right)),
        (Quantity(left), Quantity(right)) => left.combine(right, i128::checked_rem).map(Quantity),
        (Duration(left), Duration(right)) => left.combine(right, i64::checked_rem).map(Duration),
        _ => None,
    }
}

fn round(call: &Call<'_>) -> Returned {
    let places = call.typed(u8::try_from(call.integer(1)?).ok())?;
    let shift = 10_f64.powi(places.into());
    value::number((call.number(0)? * shift).round() / shift).ok_or_else(|| call.fail(NO_RESULT))
}

fn sum(call: &Call<'_>) -> Returned {
    let operands: Vec<Operand> = call.typed(call.list(0)?.iter().map(Operand::read).collect())?;
    let (first, rest) = operands
        .split_first()
        .ok_or_else(|| call.fail("the list is empty"))?;
    let total = rest
        .iter()
        .copied()
        .try_fold(*first, add)
        .and_then(Operand::write);
    total.ok_or_else(|| call.fail(NO_RESULT))
}
