//! Whether a computed value has the types that the API server can decode. Unlike a rule's, nothing is coerced.

use serde_json::Value;

use crate::{model::quantity::Quantity, patch::schema::Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownFields {
    Refuse,
    Allow,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("a {owner} has no field `{field}`")]
    Field { owner: String, field: String },
    #[error("`{field}` must be {expected}")]
    Type {
        field: String,
        expected: &'static str,
    },
}

pub fn check_fit(value: &Value, shape: &Shape, unknown: UnknownFields) -> Result<(), Unfit> {
    check(value, shape, unknown, "value")
}

fn check(value: &Value, shape: &Shape, unknown: UnknownFields, field: &str) -> Result<(), Unfit> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let fits = match (shape, value) {
        (Shape::List(item), Value::Array(items)) => {
            return items
                .iter()
                .try_for_each(|value| check(value, item, unknown, field));
        }
        (Shape::Map(item), Value::Object(entries)) => {
            return entries
                .values()
                .try_for_each(|value| check(value, item, unknown, field));
        }
        (Shape::Struct(of), Value::Object(fields)) => {
            return fields
                .iter()
                .try_for_each(|(name, value)| match of.fields.get(name) {
                    Some(shape) => check(value, shape, unknown, name),
                    None if unknown == UnknownFields::Allow => Ok(()),
                    None if of.name == "PodTemplateSpec"
                        && ["apiVersion", "kind"].contains(&name.as_str()) =>
                    {
                        Ok(())
                    }
                    None => Err(Unfit::Field {
                        owner: of.name.replace("TemplateSpec", ""),
                        field: name.chars().take(63).flat_map(char::escape_debug).collect(),
                    }),
                });
        }
        (Shape::Any, _)
        | (_, Value::Null)
        | (Shape::Bool, Value::Bool(_))
        | (
            Shape::Text | Shape::LabelValue | Shape::Choice(_) | Shape::IntegerOrText,
            Value::String(_),
        ) => true,
        (Shape::Integer { .. } | Shape::IntegerOrText, _) => is_whole,
        (Shape::Quantity, _) => Quantity::of(value).is_some(),
        _ => false,
    };
    fits.then_some(()).ok_or_else(|| Unfit::Type {
        field: field.to_owned(),
        expected: shape.expected(),
    })
}
