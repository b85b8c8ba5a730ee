//! The operators of a precondition. A pair of types that makes no sense is false, even when negated.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::Value;

use super::budget::Budget;
use super::units::{Duration, Quantity, Version};
use super::{pattern, value};

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Equals,
    NotEquals,
    /// Whether any key's membership is as given.
    Any {
        member: bool,
    },
    /// Whether every key's membership is as given.
    All {
        member: bool,
    },
    Order(fn(Ordering) -> bool),
    DurationOrder(fn(Ordering) -> bool),
}

const NAMES: [(&str, Operator); 18] = [
    ("Equals", Operator::Equals),
    ("Equal", Operator::Equals),
    ("NotEquals", Operator::NotEquals),
    ("NotEqual", Operator::NotEquals),
    ("AnyIn", Operator::Any { member: true }),
    ("AllIn", Operator::All { member: true }),
    ("In", Operator::All { member: true }),
    ("AnyNotIn", Operator::Any { member: false }),
    ("NotIn", Operator::Any { member: false }),
    ("AllNotIn", Operator::All { member: false }),
    ("GreaterThan", Operator::Order(Ordering::is_gt)),
    ("GreaterThanOrEquals", Operator::Order(Ordering::is_ge)),
    ("LessThan", Operator::Order(Ordering::is_lt)),
    ("LessThanOrEquals", Operator::Order(Ordering::is_le)),
    (
        "DurationGreaterThan",
        Operator::DurationOrder(Ordering::is_gt),
    ),
    (
        "DurationGreaterThanOrEquals",
        Operator::DurationOrder(Ordering::is_ge),
    ),
    ("DurationLessThan", Operator::DurationOrder(Ordering::is_lt)),
    (
        "DurationLessThanOrEquals",
        Operator::DurationOrder(Ordering::is_le),
    ),
];

impl Operator {
    pub fn named(name: &str) -> Option<Self> {
        let found = NAMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, operator)| *operator)
    }

    pub fn names() -> String {
        NAMES.map(|(name, _)| name).join(", ")
    }

    pub fn holds(self, key: &Value, value: &Value, budget: &Budget) -> bool {
        match self {
            Self::Equals => equals(key, value, budget) == Some(true),
            Self::NotEquals => equals(key, value, budget) == Some(false),
            Self::Any { member } => {
                memberships(key, value, budget).is_some_and(|found| found.contains(&member))
            }
            Self::All { member } => {
                memberships(key, value, budget).is_some_and(|found| !found.contains(&!member))
            }
            Self::Order(accepts) => order(key, value).is_some_and(accepts),
            Self::DurationOrder(accepts) => duration_order(key, value).is_some_and(accepts),
        }
    }
}

fn equals(key: &Value, value: &Value, budget: &Budget) -> Option<bool> {
    Some(match key {
        Value::Null => return None,
        Value::Number(key) => key.as_f64() == value::numeric(value),
        Value::String(text) => match (written_duration_order(key, value), value.as_str()) {
            (Some(order), _) => order.is_eq(),
            (None, None) => false,
            (None, Some(pattern)) => match Quantity::parse(text) {
                Some(quantity) => {
                    Quantity::parse(pattern).is_some_and(|q| q.order(quantity).is_eq())
                }
                None => budget.wildcard(pattern, text),
            },
        },
        _ => value::equal(key, value),
    })
}

fn order(key: &Value, value: &Value) -> Option<Ordering> {
    written_duration_order(key, value)
        .or_else(|| Some(Quantity::parse(key.as_str()?)?.order(Quantity::parse(value.as_str()?)?)))
        .or_else(|| value::numeric(key)?.partial_cmp(&value::numeric(value)?))
        .or_else(|| Some(Version::parse(key.as_str()?)?.cmp(&Version::parse(value.as_str()?)?)))
}

/// For the general operators, one side must be a duration with a unit.
fn written_duration_order(key: &Value, value: &Value) -> Option<Ordering> {
    let written = (key.is_string() || value.is_string()) && key != "0" && value != "0";
    written.then(|| duration_order(key, value)).flatten()
}

/// A number counts seconds.
fn duration_order(key: &Value, value: &Value) -> Option<Ordering> {
    let read = |side: &Value| match side {
        Value::String(text) => Duration::parse(text),
        other => Duration::from_seconds(other.as_f64()?.trunc()),
    };
    Some(read(key)?.cmp(&read(value)?))
}

/// For each key, whether the value holds it. Wildcards count on both sides.
fn memberships(key: &Value, value: &Value, budget: &Budget) -> Option<Vec<bool>> {
    let keys: Vec<Cow<'_, str>> = match key {
        Value::Null | Value::Object(_) => return None,
        Value::Array(keys) => keys.iter().map(value::text).collect(),
        scalar => vec![value::text(scalar)],
    };
    let members: Vec<Cow<'_, str>> = match value {
        Value::Array(members) => members.iter().map(value::text).collect(),
        Value::String(range) if pattern::is_range(range) => {
            let within = |key: &Cow<'_, str>| pattern::text_matches(range, key, budget);
            return Some(keys.iter().map(within).collect());
        }
        // A list may come as JSON in a string.
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| vec![text.into()]),
        Value::Number(_) | Value::Bool(_) if key.is_array() => vec![value::text(value)],
        _ => return None,
    };
    // The one exception: a lone key is not a pattern for a lone value.
    let both_ways = key.is_array() || value.is_array();
    let mut found = Vec::new();
    for key in &keys {
        budget.check().ok()?;
        found.push(members.iter().any(|member| {
            budget.wildcard(member, key) || (both_ways && budget.wildcard(key, member))
        }));
    }
    Some(found)
}
