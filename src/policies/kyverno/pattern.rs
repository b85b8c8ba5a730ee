//! Kyverno's pattern language, in which the condition of an anchor is written.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::anchors::Anchor;
use super::budget::Budget;
use super::units::{Duration, Quantity};
use super::value;
use crate::text::json::Json;

/// From worst to best. An item that a nested condition passes over does not fail its list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    PassedOver,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}

pub fn matches(pattern: &Value, current: &Value, budget: &Budget) -> bool {
    // Directly under the anchor, scalars are compared as the text that they are written in.
    let as_text = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => None,
        scalar => Some(Value::from(value::text(scalar))),
    };
    let (pattern_text, current_text) = (as_text(pattern), as_text(current));
    let pattern = pattern_text.as_ref().unwrap_or(pattern);
    fit(pattern, current_text.as_ref().unwrap_or(current), budget) == Fit::Yes
}

fn fit(pattern: &Value, current: &Value, budget: &Budget) -> Fit {
    match (pattern, current) {
        _ if budget.check().is_err() => Fit::No,
        (Value::Object(pattern), Value::Object(current)) => fit_map(pattern, current, budget),
        (Value::Array(patterns), Value::Array(items)) => match patterns.first() {
            Some(pattern) => fit_items(pattern, items, budget),
            None => Fit::No,
        },
        (Value::Object(_) | Value::Array(_), _) => Fit::No,
        (_, Value::Array(items)) => fit_items(pattern, items, budget),
        _ => scalar_matches(pattern, current, budget).into(),
    }
}

fn fit_items(pattern: &Value, items: &[Value], budget: &Budget) -> Fit {
    let fits: Vec<Fit> = items
        .iter()
        .map(|item| fit(pattern, item, budget))
        .collect();
    if fits.contains(&Fit::No) {
        return Fit::No;
    }
    fits.into_iter().max().unwrap_or(Fit::Yes)
}

fn fit_map(pattern: &Map<String, Value>, current: &Map<String, Value>, budget: &Budget) -> Fit {
    let mut worst = Fit::Yes;
    for (key, pattern) in pattern {
        let (anchor, field) = Anchor::split(key);
        let found = current.get(field);
        let fits = |found| fit(pattern, found, budget);
        worst = worst.min(match (anchor, found) {
            (Some(Anchor::Condition | Anchor::Global), Some(found)) if fits(found) == Fit::Yes => {
                Fit::Yes
            }
            (Some(Anchor::Condition), _) | (Some(Anchor::Global), Some(_)) => {
                return Fit::PassedOver;
            }
            (Some(Anchor::Absent), Some(_)) => Fit::No,
            (Some(Anchor::IfPresent), Some(found)) => fits(found),
            (Some(Anchor::Exists), Some(found)) => {
                let items = found.items();
                let exists = |wanted| {
                    items
                        .iter()
                        .any(|item| fit(wanted, item, budget) == Fit::Yes)
                };
                pattern.items().iter().all(exists).into()
            }
            (Some(_), _) => Fit::Yes,
            (None, _) if pattern == "*" => found.is_some_and(|found| !found.is_null()).into(),
            (None, _) => fits(found.unwrap_or(&Value::Null)),
        });
    }
    worst
}

fn scalar_matches(pattern: &Value, current: &Value, budget: &Budget) -> bool {
    match (pattern, current) {
        (Value::String(_) | Value::Null, Value::Object(_)) => false,
        // An absent field counts as zero, but fits no wildcard.
        (Value::String(pattern), Value::Null) => {
            any_alternative(pattern, |term| holds(term, None, budget))
        }
        (Value::String(pattern), _) => text_matches(pattern, &value::text(current), budget),
        (Value::Number(pattern), _) => pattern.as_f64() == value::numeric(current),
        (Value::Null, _) => {
            current.is_null() || current == "" || *current == false || *current == 0
        }
        _ => pattern == current,
    }
}

/// `a | b`, `a & b`, `!a`, `>=1Gi`, `1-5`, `1!-5` and wildcards.
pub fn text_matches(pattern: &str, text: &str, budget: &Budget) -> bool {
    pattern == text || any_alternative(pattern, |term| holds(term, Some(text), budget))
}

fn any_alternative(pattern: &str, holds: impl Fn(&str) -> bool) -> bool {
    let mut alternatives = pattern.split('|');
    alternatives.any(|terms| terms.split('&').all(|term| holds(term.trim())))
}

fn holds(term: &str, text: Option<&str>, budget: &Budget) -> bool {
    let order = |bound: &str| order(text.unwrap_or("0"), bound.trim());
    let equals = |operand: &str| match order(operand) {
        Some(order) => Some(order.is_eq()),
        None => text.map(|text| budget.wildcard(operand.trim(), text)),
    };
    let is = |bound, accepts: fn(Ordering) -> bool| order(bound).is_some_and(accepts);

    if budget.check().is_err() {
        false
    } else if let Some(bound) = term.strip_prefix(">=") {
        is(bound, Ordering::is_ge)
    } else if let Some(bound) = term.strip_prefix("<=") {
        is(bound, Ordering::is_le)
    } else if let Some(bound) = term.strip_prefix('>') {
        is(bound, Ordering::is_gt)
    } else if let Some(bound) = term.strip_prefix('<') {
        is(bound, Ordering::is_lt)
    } else if let Some(operand) = term.strip_prefix('!') {
        equals(operand) == Some(false)
    } else if let Some((low, high)) = bounds(term, "!-") {
        is(low, Ordering::is_lt) || is(high, Ordering::is_gt)
    } else if let Some((low, high)) = bounds(term, "-") {
        is(low, Ordering::is_ge) && is(high, Ordering::is_le)
    } else {
        equals(term) == Some(true)
    }
}

fn order(text: &str, bound: &str) -> Option<Ordering> {
    let durations = || Some(Duration::parse(text)?.cmp(&Duration::parse(bound)?));
    durations().or_else(|| Some(Quantity::parse(text)?.order(Quantity::parse(bound)?)))
}

pub fn is_range(term: &str) -> bool {
    bounds(term, "-").is_some()
}

/// Each bound is a number, with a sign and a unit if it likes.
fn bounds<'a>(term: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let is_bound = |bound: &str| {
        let number = bound.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        number.ends_with(|c: char| c.is_ascii_digit()) && number.parse::<f64>().is_ok()
    };
    let at = term.get(1..)?.find(separator)? + 1;
    let (low, high) = (&term[..at], &term[at + separator.len()..]);
    (is_bound(low) && is_bound(high)).then_some((low, high))
}
