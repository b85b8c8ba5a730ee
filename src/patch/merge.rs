//! Strategic merge of part of a Pod into a Pod, on raw JSON.
//!
//! A [`Patch`] is compiled once, against the Pod's shape. Throughout, a null slot is an absent one.

mod affinity;
mod alternatives;
mod compile;
mod containers;
mod fill;
mod keyed;
mod tolerations;
mod union;

use std::{borrow::Cow, collections::HashSet};

use serde_json::Value;

pub use self::{affinity::require_terms, compile::Compiler, fill::fill_field};
use self::{alternatives::Alternatives, containers::Selection};
use crate::{
    expression::{self, Scope, Template, Variable},
    model::{
        budget::{self, Exceeded},
        history::place::Place,
        quantity::Quantity,
    },
    patch::{
        diff,
        schema::{Dialect, ListMerge, Reader, Shape},
        writes::{Inside, Writes},
    },
    text::{
        diagnostic::Diagnostics,
        json::Json,
        yaml::{Node, Trail},
    },
};

/// The prices of a merge, besides the memory that it adds to the pod.
const STEPS_PER_FIELD: usize = 100;
const STEPS_PER_ITEM: usize = 50;

#[derive(Debug)]
pub enum Patch {
    Delete,
    Set(Value),
    /// Leaves an equal quantity as it is spelt: the API server has turned `0.5` into `500m`.
    SetQuantity(Value),
    Computed(Box<Computed>),
    Object(Object),
    List(List),
}

#[derive(Debug)]
pub struct Object {
    fields: Vec<Field>,
    replace: bool,
    alternatives: Alternatives,
}

#[derive(Debug)]
struct Field {
    name: String,
    if_absent: bool,
    patch: Patch,
}

#[derive(Debug)]
pub struct List {
    merge: ListMerge,
    entries: Vec<Entry>,
    replace: bool,
    is_env: bool,
}

#[derive(Debug)]
struct Entry {
    /// The containers that a `$x` name stands for.
    selection: Option<Selection>,
    /// `$patch: delete`, in which case `patch` only says which entry.
    delete: bool,
    patch: Patch,
}

#[derive(Debug)]
pub struct Computed {
    template: Template,
    shape: &'static Shape,
    /// The field that takes the result.
    field: String,
    unknown_fields: bool,
    verbatim: bool,
}

/// Where the result of an expression goes.
#[derive(Clone, Copy)]
pub enum Slot<'a> {
    /// A single value, with its place and the name of its field.
    Value(Place, &'a str),
    /// A key, or a tree that brings its own keys.
    Keys,
}

/// What a merge needs besides the patch and the pod.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub scope: &'a dyn Scope,
    /// The containers that `$services` selects.
    pub services: &'a HashSet<&'a str>,
    /// `None` while a value is built that is not yet part of the pod.
    pub writes: Option<&'a Writes>,
}

impl<'a> Context<'a> {
    fn enter(&self, key: &str) -> Option<Inside<'a>> {
        self.writes.map(|writes| writes.enter(key))
    }

    fn enter_entry(&self, identity: &Value) -> Option<Inside<'a>> {
        self.writes.map(|writes| writes.enter_entry(identity))
    }

    fn note_write(&self) {
        if let Some(writes) = self.writes {
            writes.note_here();
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Expression(#[from] expression::Error),
    #[error("it passes {0}")]
    Budget(#[from] Exceeded),
    #[error("the expression for `{field}` gave a value that does not fit: {cause}")]
    Unfit { field: String, cause: String },
    #[error(
        "required node affinity would have more than {} terms",
        affinity::MAX_TERMS
    )]
    TooManyTerms,
    #[error("patchesJson6902[{index}] ({op} {path}) failed: {cause}")]
    Operation {
        index: usize,
        op: &'static str,
        path: String,
        cause: String,
    },
}

impl Patch {
    pub fn merge_into(&self, slot: &mut Value, context: Context<'_>) -> Result<(), Error> {
        match self {
            Self::Delete => *slot = Value::Null,
            Self::SetQuantity(value)
                if slot == value
                    || !slot.is_null() && Quantity::of(slot) == Quantity::of(value) => {}
            Self::Set(value) | Self::SetQuantity(value) => {
                budget::keep(budget::weight(value))?;
                *slot = value.clone();
            }
            Self::Computed(computed) => {
                return computed.resolve(context)?.merge_into(slot, context);
            }
            Self::Object(object) => return object.merge_into(slot, context),
            Self::List(list) => return list.merge_into(slot, context),
        }
        context.note_write();
        Ok(())
    }

    /// Merges only what the patch says of these fields of the pod's `spec`.
    pub fn merge_spec_fields(
        &self,
        fields: &[&str],
        pod: &mut Value,
        context: Context<'_>,
    ) -> Result<(), Error> {
        let Some(Self::Object(spec)) = self.at(&["spec"]) else {
            return Ok(());
        };
        let wanted = |name: &str| fields.contains(&name);
        spec.merge_fields(wanted, pod.make(&["spec"]), context)
    }

    /// What its expressions read.
    pub fn variables(&self) -> Vec<Variable> {
        match self {
            Self::Delete | Self::Set(_) | Self::SetQuantity(_) => Vec::new(),
            Self::Computed(computed) => computed.template.variables().to_vec(),
            Self::Object(object) => object
                .fields
                .iter()
                .flat_map(|field| field.patch.variables())
                .collect(),
            Self::List(list) => list
                .entries
                .iter()
                .flat_map(|entry| entry.patch.variables())
                .collect(),
        }
    }

    /// Calls `found` with each of its expressions. The patch itself is at `place`.
    pub fn each_template(&self, place: Place, found: &mut dyn FnMut(&Template, Slot<'_>)) {
        match self {
            Self::Delete | Self::Set(_) | Self::SetQuantity(_) => {}
            Self::Computed(computed) => {
                let is_tree = matches!(
                    computed.shape.item(),
                    Shape::Any | Shape::Map(_) | Shape::Struct(_)
                );
                // A JSON patch calls its field by the whole path.
                let field = computed.field.rsplit('/').next().unwrap_or_default();
                let slot = if is_tree && computed.template.is_whole() {
                    Slot::Keys
                } else {
                    Slot::Value(place, field)
                };
                found(&computed.template, slot);
            }
            Self::Object(object) => {
                for field in &object.fields {
                    field.patch.each_template(place.field(&field.name), found);
                }
            }
            Self::List(list) => {
                for entry in &list.entries {
                    entry.patch.each_template(place, found);
                }
            }
        }
    }

    /// What the patch sets whatever the pod.
    /// An expression's place holds `true`, which no name or quantity is.
    pub fn outline(&self) -> Value {
        match self {
            Self::Delete => Value::Null,
            Self::Set(value) | Self::SetQuantity(value) => value.clone(),
            Self::Computed(_) => Value::Bool(true),
            Self::Object(object) => {
                let fields = object.fields.iter();
                fields
                    .map(|field| (field.name.clone(), field.patch.outline()))
                    .collect()
            }
            Self::List(list) => {
                let entries = list.entries.iter().filter(|entry| !entry.delete);
                let named = |entry: &Entry| {
                    let mut outline = entry.patch.outline();
                    if let Some(selection) = &entry.selection {
                        *outline.make(&["name"]) = selection.spelling.as_str().into();
                    }
                    outline
                };
                entries.map(named).collect()
            }
        }
    }

    /// The value that this patch makes out of nothing.
    pub fn build(&self, context: Context<'_>) -> Result<Value, Error> {
        let (mut value, context) = (
            Value::Null,
            Context {
                writes: None,
                ..context
            },
        );
        self.merge_into(&mut value, context).map(|()| value)
    }

    /// The patch for the value at the end of `keys`.
    pub fn at(&self, keys: &[&str]) -> Option<&Patch> {
        keys.iter().try_fold(self, |patch, key| match patch {
            Self::Object(object) => object
                .fields
                .iter()
                .find(|field| field.name == *key)
                .map(|field| &field.patch),
            _ => None,
        })
    }

    fn overwrites(&self, name: &str) -> bool {
        matches!(self, Self::Object(object) if object.fields.iter().any(|field| field.name == name && !field.if_absent))
    }

    /// The string that this patch sets at the end of `keys`, if that is known before a pod arrives.
    pub fn literal(&self, keys: &[&str]) -> Option<&str> {
        match self.at(keys)? {
            Self::Set(value) => value.as_str(),
            _ => None,
        }
    }

    /// The containers that this patch would add to a pod that lacks them.
    pub fn named_containers(&self) -> impl Iterator<Item = &str> {
        let entries = match self.at(&["spec", "containers"]) {
            Some(Self::List(list)) => list.entries.as_slice(),
            _ => &[],
        };
        entries
            .iter()
            .filter_map(|entry| entry.patch.literal(&["name"]))
    }
}

impl Object {
    fn merge_into(&self, slot: &mut Value, context: Context<'_>) -> Result<(), Error> {
        self.merge_fields(|_| true, slot, context)
    }

    fn merge_fields(
        &self,
        wanted: impl Fn(&str) -> bool,
        slot: &mut Value,
        context: Context<'_>,
    ) -> Result<(), Error> {
        let was_absent = slot.is_null();
        budget::spend(STEPS_PER_FIELD * self.fields.len())?;
        if was_absent {
            budget::keep(budget::MAP_BYTES)?;
        }
        if self.replace {
            *slot = Value::Null;
        }
        if self.replace || self.fields.is_empty() {
            context.note_write();
        }
        let map = slot.make_map();
        for Field {
            name,
            if_absent,
            patch,
        } in self.fields.iter().filter(|field| wanted(&field.name))
        {
            if *if_absent
                && (map
                    .get(name)
                    .is_some_and(|value| !counts_as_absent(name, value))
                    || self.alternatives.has_rival(map, name))
            {
                continue;
            }
            let mut fresh = Value::Null;
            let value = map.get_mut(name).unwrap_or(&mut fresh);
            // The name by which an entry was found is not written again.
            if name == "name" && matches!(patch, Patch::Set(own) if own == value) {
                continue;
            }
            if value.is_null() {
                budget::keep(name.len())?;
            }
            let inside = context.enter(name);
            patch.merge_into(value, context)?;
            drop(inside);
            if value.is_null() {
                map.remove(name);
                continue;
            }
            if !fresh.is_null() {
                map.insert(name.clone(), fresh);
            }
            self.alternatives.drop_rivals(map, name);
        }
        // `emptyDir: {}` means something; a map that only held deletions does not.
        if was_absent && map.is_empty() && !self.fields.is_empty() {
            *slot = Value::Null;
        }
        Ok(())
    }
}

/// The API server fills in the service account `default` before any webhook sees the pod.
fn counts_as_absent(field: &str, value: &Value) -> bool {
    value.is_null()
        || (matches!(field, "serviceAccountName" | "serviceAccount") && value == "default")
}

impl List {
    fn merge_into(&self, slot: &mut Value, context: Context<'_>) -> Result<(), Error> {
        let was_absent = slot.is_null();
        let items = slot.make_list();
        if self.replace || self.merge == ListMerge::Replace {
            items.clear();
            context.note_write();
        }
        budget::spend(STEPS_PER_ITEM * items.len())?;
        match self.merge {
            ListMerge::Containers => containers::merge(&self.entries, items, context)?,
            ListMerge::Keyed { key, qualifier } => {
                keyed::merge(&self.entries, key, qualifier, self.is_env, items, context)?;
            }
            merge => {
                let unwanted = self.build(true, context)?;
                let new = self.build(false, context)?;
                for entry in unwanted
                    .iter()
                    .chain(&new)
                    .filter(|_| merge != ListMerge::Replace)
                {
                    let _inside = context.enter_entry(diff::identity(entry));
                    context.note_write();
                }
                budget::spend(items.len() * unwanted.iter().map(budget::weight).sum::<usize>())?;
                items.retain(|item| !unwanted.iter().any(|pattern| union::fits(item, pattern)));
                add(merge, items, new)?;
            }
        }
        if was_absent && items.is_empty() {
            *slot = Value::Null;
        }
        Ok(())
    }

    fn build(&self, deletions: bool, context: Context<'_>) -> Result<Vec<Value>, Error> {
        let entries = self
            .entries
            .iter()
            .filter(|entry| entry.delete == deletions);
        entries
            .map(|entry| entry.patch.build(context))
            .filter(|built| !matches!(built, Ok(Value::Null)))
            .collect()
    }
}

/// Adds `new` to a list that has no key.
fn add(merge: ListMerge, items: &mut Vec<Value>, new: Vec<Value>) -> Result<(), Error> {
    match merge {
        ListMerge::Tolerations => tolerations::add(items, new, tolerations::Overwrite::Seconds),
        ListMerge::NodeTerms => affinity::and(items, &new)?,
        ListMerge::Replace => items.extend(new),
        _ => union::add(items, new)?,
    }
    Ok(())
}

impl Computed {
    /// The result as a patch of plain data, in which nothing is evaluated again.
    fn resolve(&self, context: Context<'_>) -> Result<Patch, Error> {
        let result = self.template.evaluate(context.scope)?;
        budget::spend(4 * budget::weight(&result))?;
        let result = Node::from(result);
        let dialect = Dialect {
            unknown_fields: self.unknown_fields,
            is_result: true,
            ..Dialect::POD
        };
        let mut diagnostics = Diagnostics::default();
        let value = Reader::pod(dialect, &mut diagnostics)
            .conform(&result, self.shape, &Trail::Root)
            .unwrap_or_default();
        let patch = if self.verbatim {
            Patch::Set(value)
        } else {
            Compiler::new(dialect, &mut diagnostics).value(
                value,
                self.shape,
                &self.field,
                &Trail::Root,
            )
        };
        let Some(diagnostic) = diagnostics.into_vec().into_iter().next() else {
            return Ok(patch);
        };
        let place = if diagnostic.path.steps().is_empty() {
            Cow::from("")
        } else {
            format!(" at {}", diagnostic.path).into()
        };
        let help = diagnostic
            .help
            .map(|help| format!("; {help}"))
            .unwrap_or_default();
        Err(Error::Unfit {
            field: self.field.clone(),
            cause: format!("{}{place}{help}", diagnostic.message),
        })
    }
}
