//! Lists of containers, where `$x` selects existing ones and a plain name may add one.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{Context, Entry, Error, Patch, STEPS_PER_ITEM};
use crate::{
    expression::{Scope, Variable},
    model::budget,
    text::{
        glob::{Globs, WILDCARDS},
        json::Json,
    },
};

#[derive(Debug)]
pub struct Selection {
    /// As it was written, such as `$job`.
    pub spelling: String,
    names: Names,
    /// Whether an expression in the entry reads `container`.
    pub reads_container: bool,
}

#[derive(Debug)]
enum Names {
    Exact(String),
    Glob(Globs),
    Services,
}

impl Selection {
    /// `name` is what follows the `$`.
    pub fn new(name: &str) -> Self {
        let names = match name {
            "services" => Names::Services,
            _ if name.contains(WILDCARDS) => Names::Glob(Globs::new([name])),
            _ => Names::Exact(name.to_owned()),
        };
        Self {
            spelling: format!("${name}"),
            names,
            reads_container: false,
        }
    }

    fn is_broad(&self) -> bool {
        !matches!(self.names, Names::Exact(_))
    }

    fn selects(&self, name: &str, context: Context<'_>) -> bool {
        match &self.names {
            Names::Exact(exact) => exact == name,
            Names::Glob(glob) => budget::matches(glob, name),
            Names::Services => context.services.contains(name),
        }
    }
}

pub fn merge(entries: &[Entry], items: &mut Vec<Value>, context: Context<'_>) -> Result<(), Error> {
    budget::spend(STEPS_PER_ITEM * entries.len() * (items.len() + entries.len()))?;
    let resolved: Vec<Option<Patch>> = (entries.iter())
        .map(|entry| match &entry.patch {
            Patch::Computed(computed) => computed.resolve(context).map(Some),
            _ => Ok(None),
        })
        .collect::<Result<_, _>>()?;
    let mut layers = Vec::with_capacity(entries.len());
    for (entry, resolved) in entries.iter().zip(&resolved) {
        let patch = resolved.as_ref().unwrap_or(&entry.patch);
        let name = patch
            .at(&["name"])
            .map_or(Ok(Value::Null), |name| name.build(context))?;
        // New containers come first, so that a glob reaches them now and not on a second merge.
        if !name.is_null() && !entry.delete && !items.iter().any(|item| item["name"] == name) {
            let _entry = context.enter_entry(&name);
            let _field = context.enter("name");
            context.note_write();
            items.push(json!({"name": name}));
        }
        layers.push((entry, patch, name));
    }
    layers.sort_by_key(|(entry, ..)| !entry.selection.as_ref().is_some_and(Selection::is_broad));

    for container in items.iter_mut() {
        for (entry, patch, name) in &layers {
            let selected = match &entry.selection {
                Some(selection) => selection.selects(container["name"].text(), context),
                None => !name.is_null() && container["name"] == *name,
            };
            if !selected {
                continue;
            }
            let _inside = context.enter_entry(&container["name"]);
            if entry.delete {
                Patch::Delete.merge_into(container, context)?;
                break;
            }
            merge_one(patch, entry.selection.as_ref(), container, context)?;
        }
    }
    items.retain(|container| !container.is_null());
    Ok(())
}

fn merge_one(
    patch: &Patch,
    selection: Option<&Selection>,
    container: &mut Value,
    context: Context<'_>,
) -> Result<(), Error> {
    let reads_container = selection.is_some_and(|selection| selection.reads_container);
    let replaces = matches!(patch, Patch::Object(object) if object.replace);
    if !reads_container && !replaces {
        return patch.merge_into(container, context);
    }
    budget::spend(budget::weight(container))?;
    let before = container.clone();
    let scope = WithContainer {
        outer: context.scope,
        container: &before,
    };
    patch.merge_into(
        container,
        Context {
            scope: &scope,
            ..context
        },
    )?;
    *container.make(&["name"]) = json!(before["name"]);
    Ok(())
}

struct WithContainer<'a> {
    outer: &'a dyn Scope,
    container: &'a Value,
}

impl Scope for WithContainer<'_> {
    fn variable(&self, variable: Variable) -> Option<Cow<'_, Value>> {
        match variable {
            Variable::Container => Some(Cow::Borrowed(self.container)),
            _ => self.outer.variable(variable),
        }
    }
}
