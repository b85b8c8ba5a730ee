//! JSON with `{{ }}` in its strings and keys. What an expression gives is data: it is never scanned again.

mod expression;
mod text;

use serde_json::{Map, Value};

use crate::model::budget;

use super::budget::NODE_BYTES;
use super::error::Error;
use super::references::{self, PathPart, Place};
use super::scope::Scope;
use super::source::{Excerpt, Loaded, all};
use super::value;
pub use expression::Expression;
use text::{Marked, Text};

#[derive(Debug)]
pub enum Template {
    Scalar(Value),
    /// An expression alone in its string, which keeps its type.
    Typed(Expression),
    Text(Text),
    /// An expression alone and unquoted in YAML text, where `"5"` turns into `5`.
    Unquoted(Expression),
    /// YAML text whose very structure comes from expressions.
    Yaml(Text),
    List(Vec<Template>),
    Map(Vec<(Template, Template)>),
}

impl Template {
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        Self::load_at(source, None, &mut Vec::new())
    }

    /// A patch may also refer to its own parts.
    pub fn load_patch(source: &Excerpt<'_>) -> Loaded<Self> {
        if !(source.value.is_object() || source.value.is_string()) {
            return Err(source.error("expected a part of a Pod"));
        }
        Self::load_at(source, Some(source.value), &mut Vec::new())
    }

    fn load_at<'a>(
        source: &Excerpt<'a>,
        patch: Option<&Value>,
        steps: &mut Vec<PathPart<'a>>,
    ) -> Loaded<Self> {
        let string = |text: &str, steps: &[PathPart<'_>]| {
            let place = patch.map(|patch| Place { patch, path: steps });
            let marked = Marked::scan(&references::expand(text, place)?, place)?;
            Ok::<_, String>(marked.text(&marked.outer).into_template(Self::Typed))
        };
        match source.value {
            Value::String(text) => string(text, steps).map_err(|message| source.error(message)),
            Value::Array(_) => {
                let mut index = 0;
                let items = source.each(|item| {
                    steps.push(PathPart::Index(index));
                    index += 1;
                    let item = Self::load_at(item, patch, steps);
                    steps.pop();
                    item
                });
                items.map(Self::List)
            }
            Value::Object(_) => {
                let fields = source.keys()?.map(|key| {
                    let field = source.field(key);
                    let name = string(key, steps).map_err(|message| field.error(message))?;
                    steps.push(PathPart::Key(key));
                    let value = Self::load_at(&field, patch, steps);
                    steps.pop();
                    Ok((name, value?))
                });
                all(fields).map(Self::Map)
            }
            scalar => Ok(Self::Scalar(scalar.clone())),
        }
    }

    /// Loads a string that holds YAML. Kyverno fills it in and then parses it. We parse first wherever
    /// we can, so that a value from the pod cannot end its own string and add to the structure.
    pub fn load_yaml(source: &Excerpt<'_>) -> Loaded<Self> {
        let marked = references::expand(source.text()?, None)
            .and_then(|text| Marked::scan(&text, None))
            .map_err(|message| source.error(message))?;
        let whole = marked.text(&marked.outer);
        let parsed = value::from_yaml(&marked.outer);
        budget::keep(parsed.as_ref().map_or(0, budget::weight))
            .map_err(|limit| source.error(format!("loading these rules passes {limit}")))?;
        match parsed {
            Ok(parsed @ Value::Array(_)) => Ok(Self::from_marked(parsed, &marked)),
            _ if whole.has_expressions() => Ok(Self::Yaml(whole)),
            Ok(_) => Err(source.error("expected a list in this string")),
            Err(error) => Err(source.error(format!("this string is not valid YAML: {error}"))),
        }
    }

    fn from_marked(parsed: Value, marked: &Marked) -> Self {
        match parsed {
            Value::String(text) if marked.is_unquoted(&text) => {
                marked.text(&text).into_template(Self::Unquoted)
            }
            Value::String(text) => Self::Text(marked.text(&text)),
            Value::Array(items) => Self::List(
                items
                    .into_iter()
                    .map(|item| Self::from_marked(item, marked))
                    .collect(),
            ),
            Value::Object(fields) => {
                let field = |(key, field): (String, _)| {
                    (
                        Self::Text(marked.text(&key)),
                        Self::from_marked(field, marked),
                    )
                };
                Self::Map(fields.into_iter().map(field).collect())
            }
            scalar => Self::Scalar(scalar),
        }
    }

    /// The shape, with a stand-in for each expression; `None` if even the shape is unknown.
    pub fn outline(&self, stand_in: &str) -> Option<Value> {
        Some(match self {
            Self::Yaml(_) => return None,
            Self::Scalar(scalar) => scalar.clone(),
            Self::Typed(_) | Self::Unquoted(_) => stand_in.into(),
            Self::Text(text) => text.outline(stand_in).into(),
            Self::List(items) => items
                .iter()
                .map(|item| item.outline(stand_in))
                .collect::<Option<_>>()?,
            Self::Map(fields) => {
                let field = |(key, field): &(Self, Self)| {
                    Some((
                        key.outline(stand_in)?.as_str()?.to_owned(),
                        field.outline(stand_in)?,
                    ))
                };
                fields.iter().map(field).collect::<Option<_>>()?
            }
        })
    }

    pub fn render(&self, scope: Scope<'_>) -> Result<Value, Error> {
        scope.budget().spend(NODE_BYTES)?;
        Ok(match self {
            Self::Scalar(scalar) => scalar.clone(),
            Self::Typed(expression) => expression.search(scope, None)?,
            Self::Text(text) => text.render(scope)?.into(),
            Self::Unquoted(expression) => retype(expression.search(scope, None)?),
            Self::Yaml(text) => {
                value::from_yaml(&text.render(scope)?).map_err(|_| Error::ReadPatch)?
            }
            Self::List(items) => items
                .iter()
                .map(|item| item.render(scope))
                .collect::<Result<_, _>>()?,
            Self::Map(fields) => {
                let mut rendered = Map::new();
                for (key, field) in fields {
                    rendered.insert(key.render_key(scope)?, field.render(scope)?);
                }
                rendered.into()
            }
        })
    }

    fn render_key(&self, scope: Scope<'_>) -> Result<String, Error> {
        match (self.render(scope)?, self) {
            (Value::String(key), _) => Ok(key),
            (_, Self::Typed(expression)) => Err(Error::Key(expression.to_string())),
            (other, _) => Ok(other.to_string()),
        }
    }
}

/// Reads a string as YAML would have, had it stood there: but never as more than one value.
fn retype(result: Value) -> Value {
    let Some(text) = result.as_str() else {
        return result;
    };
    let is_flow = text.starts_with(['[', '{', '"', '\'']);
    let is_word = !text.contains(|c: char| c.is_whitespace() || "#&!".contains(c));
    match value::from_yaml(text) {
        Ok(parsed) if is_flow => parsed,
        Ok(parsed @ (Value::Null | Value::Bool(_) | Value::Number(_))) if is_word => parsed,
        _ => result,
    }
}
