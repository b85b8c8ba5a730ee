//! What a value may look like, taken from the JSON Schema of a Rust type.
//!
//! One checker, [`conform`], serves the rule format, test cases and Pods.

mod conform;
mod pod;
mod scalar;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use schemars::JsonSchema;
use serde_json::Value;

pub use self::{
    conform::{DIRECTIVE, Dialect, Reader, if_absent},
    pod::{ListMerge, POD},
};
use crate::text::json::Json;

#[derive(Clone, Debug)]
pub enum Shape {
    Any,
    Text,
    LabelValue,
    Bool,
    Integer {
        min: i64,
        max: i64,
    },
    IntegerOrText,
    Quantity,
    Choice(Arc<[String]>),
    List(Arc<Shape>),
    /// A list whose single item needs no brackets.
    OneOrMany(Arc<Shape>),
    Map(Arc<Shape>),
    Struct(Arc<Struct>),
}

#[derive(Debug)]
pub struct Struct {
    /// The type's name without its package: `Container`.
    pub name: String,
    pub fields: BTreeMap<String, Shape>,
    pub required: Vec<String>,
}

impl Shape {
    pub fn of<T: JsonSchema>() -> Self {
        let root = schemars::schema_for!(T).to_value();
        Builder {
            definitions: &root["$defs"],
            built: HashMap::new(),
        }
        .build(&root, short_name(root["title"].text()))
    }

    /// The shape under `key`. `None` if no such key can exist.
    pub fn field(&self, key: &str) -> Option<&Shape> {
        match self {
            Self::Struct(of) => of.fields.get(key),
            Self::Map(value) => Some(value),
            Self::Any => Some(self),
            _ => None,
        }
    }

    /// The shape at the end of `keys`, where lists are stepped through.
    pub fn at(&self, keys: &[&str]) -> &Shape {
        keys.iter().fold(self, |shape, key| {
            shape.item().field(key).unwrap_or(&Shape::Any)
        })
    }

    /// The shape of a list's items, or this shape if it is no list.
    pub fn item(&self) -> &Shape {
        match self {
            Self::List(item) | Self::OneOrMany(item) => item,
            _ => self,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Struct(of) => &of.name,
            _ => "",
        }
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let fields = match self {
            Self::Struct(of) => Some(of.fields.keys()),
            _ => None,
        };
        fields.into_iter().flatten().map(String::as_str)
    }

    /// The shallowest path that ends in a field called `name`.
    pub fn home_of(&self, name: &str) -> Option<String> {
        let mut queue = VecDeque::from([(String::new(), self)]);
        while let Some((prefix, shape)) = queue.pop_front() {
            let Self::Struct(of) = shape else { continue };
            if of.fields.contains_key(name) {
                return Some(format!("{prefix}{name}"));
            }
            // `exclude` has the keys of `match`, which is the likelier one.
            for (field, shape) in of.fields.iter().filter(|(field, _)| *field != "exclude") {
                let brackets = if matches!(shape, Self::List(_)) {
                    "[]"
                } else {
                    ""
                };
                queue.push_back((format!("{prefix}{field}{brackets}."), shape.item()));
            }
        }
        None
    }

    /// What belongs here, for a message.
    pub fn expected(&self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Text | Self::LabelValue | Self::Choice(_) => "a string",
            Self::Bool => "true or false",
            Self::Integer { .. } => "a whole number",
            Self::IntegerOrText => "a whole number or a string",
            Self::Quantity => "a quantity",
            Self::List(_) => "a list",
            Self::OneOrMany(_) => "a string or a list of strings",
            Self::Map(_) | Self::Struct(_) => "a map",
        }
    }
}

struct Builder<'a> {
    definitions: &'a Value,
    built: HashMap<&'a str, Shape>,
}

impl<'a> Builder<'a> {
    fn build(&mut self, schema: &'a Value, name: &str) -> Shape {
        if let Some(reference) = schema["$ref"].text().strip_prefix("#/$defs/") {
            return self.definition(reference);
        }
        let forms: Vec<_> = schema["anyOf"]
            .items()
            .iter()
            .filter(|form| form["type"] != "null")
            .collect();
        match forms[..] {
            [optional] => return self.build(optional, name),
            [one, _many] => return Shape::OneOrMany(Arc::new(self.build(one, name))),
            _ => {}
        }
        let choices = choices(schema);
        if !choices.is_empty() {
            return Shape::Choice(choices.into());
        }
        // An optional value has a list of types, of which the first is its own.
        match schema["type"]
            .items()
            .first()
            .unwrap_or(&schema["type"])
            .text()
        {
            "string" => Shape::Text,
            "boolean" => Shape::Bool,
            "integer" => integer(schema),
            "array" => Shape::List(Arc::new(self.build(&schema["items"], ""))),
            "object" if schema["additionalProperties"].is_object() => {
                Shape::Map(Arc::new(self.build(&schema["additionalProperties"], "")))
            }
            "object" if schema["properties"].is_object() => self.structure(schema, name),
            _ => Shape::Any,
        }
    }

    fn definition(&mut self, reference: &'a str) -> Shape {
        if let Some(shape) = self.built.get(reference) {
            return shape.clone();
        }
        let shape = match short_name(reference) {
            "Quantity" => Shape::Quantity,
            "IntOrString" => Shape::IntegerOrText,
            name => self.build(&self.definitions[reference], name),
        };
        self.built.insert(reference, shape.clone());
        shape
    }

    fn structure(&mut self, schema: &'a Value, name: &str) -> Shape {
        let fields = schema["properties"]
            .entries()
            .map(|(field, schema)| {
                (
                    field.clone(),
                    pod::narrowed(name, field).unwrap_or_else(|| self.build(schema, "")),
                )
            })
            .collect();
        let required = schema["required"]
            .items()
            .iter()
            .map(|field| field.text().to_owned())
            .collect();
        Shape::Struct(Arc::new(Struct {
            name: name.to_owned(),
            fields,
            required,
        }))
    }
}

fn short_name(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or_default()
}

fn choices(schema: &Value) -> Vec<String> {
    let own = schema["enum"]
        .items()
        .iter()
        .chain([&schema["const"]])
        .filter_map(Value::as_str)
        .map(str::to_owned);
    own.chain(schema["oneOf"].items().iter().flat_map(choices))
        .collect()
}

fn integer(schema: &Value) -> Shape {
    let (min, max) = match schema["format"].text() {
        "int32" => (i32::MIN.into(), i32::MAX.into()),
        "uint32" => (0, u32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    };
    Shape::Integer {
        min: schema["minimum"].as_i64().unwrap_or(min),
        max: schema["maximum"].as_i64().unwrap_or(max),
    }
}
