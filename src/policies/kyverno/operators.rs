//! The operators of a precondition. A pair of types that makes no sense is false, even when negated.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::budget::Budget;
use super::units::{Duration, Quantity, Version};
use super::{pattern, value};
use crate::text::json;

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
    /// The deprecated `In`, or its negation.
    Subset {
        holds: bool,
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
    ("In", Operator::Subset { holds: true }),
    ("AnyNotIn", Operator::Any { member: false }),
    ("NotIn", Operator::Subset { holds: false }),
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
            Self::All { .. } if value.is_number() || value.is_boolean() => false,
            Self::All { member } => {
                memberships(key, value, budget).is_some_and(|found| !found.contains(&!member))
            }
            Self::Subset { holds } => is_subset(key, value, budget) == Some(holds),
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
        _ => json::equal(key, value),
    })
}

fn order(key: &Value, value: &Value) -> Option<Ordering> {
    written_duration_order(key, value)
        .or_else(|| Some(Quantity::parse(key.as_str()?)?.order(Quantity::parse(value.as_str()?)?)))
        .or_else(|| value::numeric(key)?.partial_cmp(&value::numeric(value)?))
        .or_else(|| written_duration_order(&value::numeric(key)?.into(), value))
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

fn keys(key: &Value) -> Option<Vec<Cow<'_, str>>> {
    match key {
        Value::Null | Value::Object(_) => None,
        Value::Array(keys) => Some(keys.iter().map(value::text).collect()),
        scalar => Some(vec![value::text(scalar)]),
    }
}

/// For each key, whether the value holds it. In a list, wildcards count on both sides.
fn memberships(key: &Value, value: &Value, budget: &Budget) -> Option<Vec<bool>> {
    let keys = keys(key)?;
    let members: Vec<Cow<'_, str>> = match value {
        Value::Array(members) => members.iter().map(value::text).collect(),
        Value::String(text) if keys == [text.as_str()] => return Some(vec![true]),
        Value::String(range) if pattern::is_range(range) => {
            let within = |key: &Cow<'_, str>| pattern::text_matches(range, key, budget);
            return Some(keys.iter().map(within).collect());
        }
        // A string of JSON must hold a list of strings: `"1"` and `"true"` do not.
        Value::String(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            serde_json::from_str(text).ok()?
        }
        Value::String(text) => vec![text.into()],
        Value::Number(_) | Value::Bool(_) if key.is_array() => vec![value::text(value)],
        _ => return None,
    };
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

/// Knows no ranges, and wildcards only for a lone key.
fn is_subset(key: &Value, value: &Value, budget: &Budget) -> Option<bool> {
    let keys = keys(key)?;
    let members: HashSet<Cow<'_, str>> = match value {
        Value::Array(_) if !key.is_array() => return memberships(key, value, budget)?.pop(),
        Value::Array(members) => members
            .iter()
            .map(|m| m.as_str().map(Cow::from))
            .collect::<Option<_>>()?,
        Value::String(text) if keys == [text.as_str()] => return Some(true),
        Value::String(pattern)
            if !key.is_array() && budget.wildcard(pattern, &value::text(key)) =>
        {
            return Some(true);
        }
        Value::String(text) => serde_json::from_str(text).ok()?,
        _ => return None,
    };
    Some(keys.iter().all(|key| members.contains(key)))
}
