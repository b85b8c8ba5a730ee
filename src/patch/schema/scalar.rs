//! Giving a scalar the type that its field wants.

use serde_json::Value;

use super::{Dialect, Shape};
use crate::{
    model::{names, quantity::Quantity},
    text::{
        diagnostic::{Diagnostic, did_you_mean},
        yaml::{Content, Node, Trail},
    },
};

pub fn coerce(
    node: &Node,
    shape: &Shape,
    dialect: Dialect,
    at: &Trail<'_>,
) -> Result<Value, Diagnostic> {
    let Some(text) = node.text() else {
        return Err(wrong_type(node, shape, at));
    };
    let typed = match &node.content {
        Content::Typed(value, _) => value,
        _ => &Value::Null,
    };
    // A result may hold a pod's variables, and these messages get logged.
    let shown = || {
        if dialect.is_result {
            "the result".to_owned()
        } else {
            format!("`{}`", text.escape_debug())
        }
    };
    match shape {
        Shape::LabelValue if !names::is_label_value(text) => {
            let help = if dialect.is_result {
                "pass it through labelValue()"
            } else {
                names::LABEL_VALUE_RULE
            };
            Err(
                Diagnostic::error(at, format!("{} is not a valid label value", shown()))
                    .advise(help),
            )
        }
        Shape::Choice(choices) if !allows(choices, text, dialect) => {
            let help = did_you_mean(text, choices.iter().map(String::as_str));
            Err(Diagnostic::error(
                at,
                format!("{} is not one of {}", shown(), choices.join(", ")),
            )
            .help(help))
        }
        Shape::Quantity if text.parse().is_ok_and(Quantity::is_negative) => Err(Diagnostic::error(
            at,
            format!("{} is a negative quantity", shown()),
        )),
        Shape::Quantity if text.parse::<Quantity>().is_err() => {
            let meant = quantity_meant(text).filter(|_| !dialect.is_result);
            let unfilled = (text.contains("${") && !dialect.is_result).then(|| {
                "this is a variable: fill it in first, as with `flux envsubst`".to_owned()
            });
            let help = unfilled
                .or(meant)
                .unwrap_or_else(|| "write it like 2, 500m, 512Mi or 4Gi".to_owned());
            Err(Diagnostic::error(at, format!("{} is not a quantity", shown())).help(help))
        }
        Shape::Bool => typed
            .as_bool()
            .or_else(|| text.parse().ok())
            .map(Value::from)
            .ok_or_else(|| wrong_type(node, shape, at)),
        Shape::Integer { min, max } => match typed.as_i64().or_else(|| integer(text)) {
            Some(number) if (*min..=*max).contains(&number) => Ok(number.into()),
            Some(_) => Err(Diagnostic::error(
                at,
                format!("expected a number from {min} to {max}"),
            )),
            None => Err(wrong_type(node, shape, at)),
        },
        Shape::IntegerOrText => Ok(typed
            .as_i64()
            .or_else(|| integer(text))
            .map_or_else(|| text.into(), Value::from)),
        Shape::Text | Shape::LabelValue | Shape::Choice(_) | Shape::Quantity => Ok(text.into()),
        _ => Err(wrong_type(node, shape, at)),
    }
}

pub fn wrong_type(node: &Node, shape: &Shape, at: &Trail<'_>) -> Diagnostic {
    let help = match (shape, &node.content) {
        (_, Content::Null) => "give it a value, or remove it",
        (Shape::List(_), _) => "start each entry with `- `, or put them in [ ]",
        (Shape::Map(_) | Shape::Struct(_), Content::List(_)) => {
            "write `key: value` lines, with no `- `"
        }
        (Shape::Map(_) | Shape::Struct(_), _) => "write `key: value`, with a space after the colon",
        (Shape::Text | Shape::LabelValue, _) => "put it in quotes if it is meant as text",
        (Shape::Integer { .. }, _) => "write digits alone, with no unit",
        (Shape::Bool, _) => "write `true` or `false`",
        _ => "write a single value",
    };
    Diagnostic::error(
        at,
        format!("expected {}, found {}", shape.expected(), node.kind()),
    )
    .advise(help)
}

fn allows(choices: &[String], text: &str, dialect: Dialect) -> bool {
    // Kubernetes reads an empty string as the default.
    dialect.unknown_fields
        || (dialect.partial && text.is_empty())
        || choices.iter().any(|choice| choice == text)
}

/// A number in quotes reads as it would without them.
fn integer(text: &str) -> Option<i64> {
    match text.strip_prefix('0').filter(|digits| !digits.is_empty()) {
        Some(digits) => i64::from_str_radix(digits, 8).ok(),
        None => text.parse().ok(),
    }
}

/// `4GB`, `4 Gi` and `4gi` all mean `4Gi`.
fn quantity_meant(text: &str) -> Option<String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit = unit.trim().to_uppercase();
    let letter = unit
        .strip_suffix("IB")
        .or_else(|| unit.strip_suffix(['I', 'B']))
        .unwrap_or(&unit);
    let meant = format!("{number}{letter}i");
    meant
        .parse::<Quantity>()
        .is_ok()
        .then(|| format!("did you mean `{meant}`?"))
}
