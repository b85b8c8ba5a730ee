//! Checking a tree against a shape, and reporting every place where it differs.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{POD, Shape, scalar};
use crate::{
    expression::Template,
    model::names,
    text::{
        diagnostic::{Diagnostic, Diagnostics, did_you_mean},
        yaml::{Content, Node, Trail},
    },
};

/// The key of `$patch: replace` and `$patch: delete`.
pub const DIRECTIVE: &str = "$patch";

/// What a text may hold besides plain values.
#[derive(Clone, Copy, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a feature of its own"
)]
pub struct Dialect {
    /// It is part of a Pod, so no field is required and any may be null.
    pub partial: bool,
    /// `+(key)` and `$patch`.
    pub directives: bool,
    pub expressions: bool,
    pub unknown_fields: bool,
    /// It is an expression's result, which no message may quote.
    pub is_result: bool,
}

impl Dialect {
    /// Part of a Pod, in which all is data.
    pub const POD: Self = Self {
        partial: true,
        directives: false,
        expressions: false,
        unknown_fields: false,
        is_result: false,
    };
}

/// The key inside `+(key)`.
pub fn if_absent(key: &str) -> Option<&str> {
    key.strip_prefix("+(")?.strip_suffix(')')
}

pub struct Reader<'a> {
    pub dialect: Dialect,
    pub diagnostics: &'a mut Diagnostics,
    /// Where to look for the home of a misplaced field.
    pub root: &'a Shape,
}

impl<'a> Reader<'a> {
    pub fn pod(dialect: Dialect, diagnostics: &'a mut Diagnostics) -> Self {
        Self {
            dialect,
            diagnostics,
            root: &POD,
        }
    }

    /// Reads the type that `shape` was made from, leaving out what is faulty. `None` if too little remains.
    pub fn read<T: DeserializeOwned>(
        node: &Node,
        shape: &Shape,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Option<T> {
        let errors = diagnostics.errors();
        let value = Reader {
            dialect: Dialect::default(),
            diagnostics,
            root: shape,
        }
        .conform(node, shape, at)?;
        serde_json::from_value(value)
            .inspect_err(|error| {
                if diagnostics.errors() == errors {
                    diagnostics.push(Diagnostic::error(at, error.to_string()));
                }
            })
            .ok()
    }

    /// `node` with its scalars coerced, less whatever is faulty.
    pub fn conform(&mut self, node: &Node, shape: &Shape, at: &Trail<'_>) -> Option<Value> {
        if self.diagnostics.is_full() {
            return None;
        }
        match (shape, &node.content) {
            (Shape::Any, _) => Some(node.to_json()),
            (_, Content::Null) if self.dialect.partial => Some(Value::Null),
            (_, Content::Text(text)) if self.dialect.expressions && Template::is_in(text) => {
                Some(text.as_str().into())
            }
            (Shape::List(item) | Shape::OneOrMany(item), Content::List(items)) => {
                Some(self.list(items, item, at))
            }
            (Shape::OneOrMany(item), Content::Text(_) | Content::Typed(..)) => {
                self.conform(node, item, at).map(|one| vec![one].into())
            }
            (Shape::Map(_) | Shape::Struct(_), Content::Map(_)) => Some(self.map(node, shape, at)),
            _ => scalar::coerce(node, shape, self.dialect, at)
                .map_err(|diagnostic| self.diagnostics.push(diagnostic))
                .ok(),
        }
    }

    fn list(&mut self, items: &[Node], shape: &Shape, at: &Trail<'_>) -> Value {
        // A faulty item leaves a null, so that later checks report the right index.
        let items = items.iter().enumerate().map(|(index, item)| {
            if self.dialect.directives && item.entries().len() == 1 && item.get(DIRECTIVE).is_some()
            {
                return item.to_json();
            }
            self.conform(item, shape, &at.index(index))
                .unwrap_or_default()
        });
        items.collect()
    }

    fn map(&mut self, node: &Node, shape: &Shape, at: &Trail<'_>) -> Value {
        let mut map = Map::new();
        for (key, value) in node.entries() {
            let at = at.key(&key.name);
            let Some(field) = self.field(&key.name, shape, &at) else {
                continue;
            };
            // A section whose lines are all commented out.
            let is_empty_section =
                value.is_null() && matches!(field, Shape::Struct(_) | Shape::List(_));
            if self.dialect.partial || !is_empty_section {
                map.extend(
                    self.conform(value, field, &at)
                        .map(|value| (key.name.clone(), value)),
                );
            }
        }
        if let (Shape::Struct(of), false) = (shape, self.dialect.partial) {
            for missing in of.required.iter().filter(|field| node.get(field).is_none()) {
                self.diagnostics.push(
                    Diagnostic::error(at, format!("missing field `{missing}`"))
                        .help(format!("add `{missing}:`")),
                );
            }
        }
        map.into()
    }

    /// The shape under `key`, or a fault if `key` cannot stand there.
    pub fn field<'s>(&mut self, key: &str, shape: &'s Shape, at: &Trail<'_>) -> Option<&'s Shape> {
        if self.dialect.directives && key == DIRECTIVE {
            return Some(&Shape::Text);
        }
        let name = if_absent(key)
            .filter(|_| self.dialect.directives)
            .unwrap_or(key);
        let diagnostic = match (shape, shape.field(name)) {
            (Shape::Map(_), _) if self.dialect.partial && !is_map_key(name, shape) => {
                let help = anchor_advice(name).unwrap_or(names::LABEL_KEY_RULE);
                Diagnostic::error(at, format!("`{}` is not a valid key", name.escape_debug()))
                    .advise(help)
            }
            (_, Some(field)) => return Some(field),
            _ if self.dialect.unknown_fields && anchor_advice(name).is_none() => {
                return Some(&Shape::Any);
            }
            _ if self.diagnostics.is_full() => return None,
            _ => Diagnostic::error(at, format!("unknown field `{}`", name.escape_debug()))
                .help(self.advice(name, shape)),
        };
        self.diagnostics.push(diagnostic.at_key());
        None
    }

    fn advice(&self, name: &str, shape: &Shape) -> String {
        let in_pod = |path| {
            if self.dialect.partial {
                path
            } else {
                format!("mutate.patchStrategicMerge.{path}")
            }
        };
        let home = || {
            let pod_home = || {
                POD.home_of(name)
                    .filter(|_| self.root.field("mutate").is_some())
                    .map(in_pod)
            };
            self.root
                .home_of(name)
                .or_else(pod_home)
                .map(|path| format!("it belongs at `{path}`"))
        };
        anchor_advice(name)
            .map(str::to_owned)
            .or_else(|| did_you_mean(name, shape.field_names()))
            .or_else(home)
            .unwrap_or_else(|| {
                let known = format!(
                    "the fields here are {}",
                    shape.field_names().collect::<Vec<_>>().join(", ")
                );
                if self.dialect.directives {
                    format!(
                        "`allowUnknownFields: true` passes a field newer than this build; {known}"
                    )
                } else {
                    known
                }
            })
    }
}

/// Labels and resources have qualified names. Other maps, such as a CSI driver's attributes, are free.
fn is_map_key(name: &str, map: &Shape) -> bool {
    match map.field(name) {
        Some(Shape::LabelValue | Shape::Quantity) => names::is_label_key(name),
        _ => anchor_advice(name).is_none(),
    }
}

fn anchor_advice(name: &str) -> Option<&'static str> {
    if Template::is_in(name) {
        return Some("an expression can stand in a value, not in a key; it may give the whole map");
    }
    (name.ends_with(')') && name.contains('(')).then_some(
        "the only anchor is `+(key)`, in a rule's merge; select containers with `name: $job` or `name: $*`",
    )
}
