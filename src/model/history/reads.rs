//! A rule's use of a value that history withholds.

use serde_json::Value;

use super::place::{Place, holds_withheld, is_withheld};
use crate::text::json::Json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub source: ReadObject,
    pub path: Vec<Selector>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadObject {
    Pod,
    Runner,
    Namespace,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Key(Box<str>),
    /// The entry of a list that has this name.
    Named(Box<str>),
    /// Any item of a list.
    Item,
    /// Any item of a list, or any value of a map.
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It only asks whether the value is one of these.
    Compared(Vec<Box<str>>),
    /// It asks for the size, which a withheld list or map keeps.
    Counted,
    /// It may do anything with the value.
    Whole,
}

/// How far a rule may copy a withheld value into places that are otherwise shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spill {
    #[default]
    Nowhere,
    /// Such as an image, or a label's value.
    Values,
    /// Also keys and names, which paths and messages quote.
    Names,
}

impl Selector {
    pub fn key(key: &str) -> Self {
        Self::Key(key.into())
    }

    /// The path to the job container's variables.
    pub fn to_env() -> Vec<Self> {
        let job = Self::Named(crate::model::pod::JOB_CONTAINER.into());
        vec![
            Self::key("spec"),
            Self::key("containers"),
            job,
            Self::key("env"),
        ]
    }

    fn takes_item(&self, item: &Value) -> bool {
        match self {
            Self::Key(_) => false,
            Self::Named(name) => item["name"] == **name,
            Self::Item | Self::Any => true,
        }
    }

    fn takes_field(&self, key: &str) -> bool {
        matches!(self, Self::Key(own) if **own == *key) || *self == Self::Any
    }
}

impl Read {
    /// `None` if history keeps all that is at `path`.
    pub fn new(source: ReadObject, path: Vec<Selector>, usage: Usage) -> Option<Self> {
        let place = path.iter().fold(Place::Pod, |place, step| match step {
            Selector::Key(key) => place.field(key),
            Selector::Any if !place.is_structural() => Place::Withheld,
            _ => place,
        });
        // An empty string is never withheld.
        let asks_if_empty =
            matches!(&usage, Usage::Compared(all) if all.iter().all(|one| one.is_empty()));
        (!place.is_structural() && !asks_if_empty).then_some(Self {
            source,
            path,
            usage,
        })
    }

    /// Of the job container's variable `name`.
    pub fn of_variable(name: &str, usage: Usage) -> Option<Self> {
        let own = [Selector::Named(name.into()), Selector::key("value")];
        Self::new(
            ReadObject::Pod,
            [Selector::to_env(), own.into()].concat(),
            usage,
        )
    }

    /// The variable's name, if it reads just one.
    pub fn variable(&self) -> Option<&str> {
        match self.path.strip_prefix(&Selector::to_env()[..])? {
            [Selector::Named(name), ..] => Some(name),
            _ => None,
        }
    }

    /// Copies to `withheld` the values of `original` that equal a literal which they are compared with.
    pub fn keep_literals(&self, original: &Value, withheld: &mut Value) {
        if let Usage::Compared(literals) = &self.usage {
            keep(&self.path, literals, original, withheld);
        }
    }

    /// Whether its answer may depend on something that `stored` lacks.
    pub fn is_in_doubt(&self, stored: &Value) -> bool {
        match self.usage {
            Usage::Compared(_) | Usage::Counted => any_at(&self.path, stored, is_withheld),
            Usage::Whole => any_at(&self.path, stored, holds_withheld),
        }
    }
}

fn keep(path: &[Selector], literals: &[Box<str>], original: &Value, withheld: &mut Value) {
    match (path, withheld) {
        ([], withheld) if literals.iter().any(|literal| *original == **literal) => {
            withheld.clone_from(original);
        }
        ([step, rest @ ..], Value::Array(items)) => {
            for (original, item) in original.items().iter().zip(items) {
                if step.takes_item(original) {
                    keep(rest, literals, original, item);
                }
            }
        }
        ([step, rest @ ..], Value::Object(map)) => {
            for (key, value) in map.iter_mut().filter(|(key, _)| step.takes_field(key)) {
                keep(rest, literals, &original[key], value);
            }
        }
        _ => {}
    }
}

fn any_at(path: &[Selector], value: &Value, test: fn(&Value) -> bool) -> bool {
    let [step, rest @ ..] = path else {
        return test(value);
    };
    let items = value.items().iter().filter(|item| step.takes_item(item));
    let fields = value.entries().filter(|(key, _)| step.takes_field(key));
    (items.chain(fields.map(|(_, value)| value))).any(|inner| any_at(rest, inner, test))
}
