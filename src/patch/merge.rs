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
    expression::{self, Scope, Template},
    model::quantity::Quantity,
    patch::schema::{Dialect, ListMerge, Reader, Shape},
    text::{
        diagnostic::Faults,
        json::Json,
        yaml::{Node, Trail},
    },
};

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

/// What a merge needs besides the patch and the pod.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub scope: &'a dyn Scope,
    /// The containers that `$services` selects.
    pub services: &'a HashSet<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Expression(#[from] expression::Error),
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
                if !slot.is_null() && Quantity::of(slot) == Quantity::of(value) => {}
            Self::Set(value) | Self::SetQuantity(value) => *slot = value.clone(),
            Self::Computed(computed) => computed.resolve(context)?.merge_into(slot, context)?,
            Self::Object(object) => object.merge_into(slot, context)?,
            Self::List(list) => list.merge_into(slot, context)?,
        }
        Ok(())
    }

    /// The value that this patch makes out of nothing.
    pub fn build(&self, context: Context<'_>) -> Result<Value, Error> {
        let mut value = Value::Null;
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
        let was_absent = slot.is_null();
        if self.replace {
            *slot = Value::Null;
        }
        let map = slot.make_map();
        for Field {
            name,
            if_absent,
            patch,
        } in &self.fields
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
            patch.merge_into(value, context)?;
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
        }
        match self.merge {
            ListMerge::Containers => containers::merge(&self.entries, items, context)?,
            ListMerge::Keyed { key, qualifier } => {
                keyed::merge(&self.entries, key, qualifier, items, context)?;
            }
            merge => {
                let unwanted = self.build(true, context)?;
                items.retain(|item| !unwanted.iter().any(|pattern| union::fits(item, pattern)));
                add(merge, items, self.build(false, context)?)?;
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
        _ => union::add(items, new),
    }
    Ok(())
}

impl Computed {
    /// The result as a patch of plain data, in which nothing is evaluated again.
    fn resolve(&self, context: Context<'_>) -> Result<Patch, Error> {
        let result = Node::from(self.template.evaluate(context.scope)?);
        let dialect = Dialect {
            unknown_fields: self.unknown_fields,
            is_result: true,
            ..Dialect::POD
        };
        let mut faults = Faults::default();
        let value = Reader::pod(dialect, &mut faults)
            .conform(&result, self.shape, &Trail::Root)
            .unwrap_or_default();
        let patch = if self.verbatim {
            Patch::Set(value)
        } else {
            Compiler::new(dialect, &mut faults).value(value, self.shape, &self.field, &Trail::Root)
        };
        let Some(fault) = faults.into_vec().into_iter().next() else {
            return Ok(patch);
        };
        let place = if fault.path.steps().is_empty() {
            Cow::from("")
        } else {
            format!(" at {}", fault.path).into()
        };
        let help = fault
            .help
            .map(|help| format!("; {help}"))
            .unwrap_or_default();
        Err(Error::Unfit {
            field: self.field.clone(),
            cause: format!("{}{place}{help}", fault.message),
        })
    }
}
