//! Settles the anchors of a `patchStrategicMerge` against a pod, which leaves a plain patch.

use serde_json::{Map, Value};

use super::budget::{Budget, Exceeded};
use super::source::{Excerpt, Loaded};
use super::{Finding, pattern};
use crate::text::json::Json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// `(key)`: guards its list entry, or outside a list the whole patch.
    Condition,
    /// `<(key)`: guards the whole patch.
    Global,
    /// `+(key)`: set only if absent.
    Add,
    /// `=(key)`. This and the two below have a meaning only inside a condition.
    IfPresent,
    /// `X(key)`.
    Absent,
    /// `^(key)`.
    Exists,
}

impl Anchor {
    /// A key's anchor, and the field that it names.
    pub fn split(key: &str) -> (Option<Self>, &str) {
        let parts = key
            .trim()
            .strip_suffix(')')
            .and_then(|rest| rest.split_once('('));
        let Some((sign, field)) = parts.filter(|(_, field)| !field.is_empty()) else {
            return (None, key);
        };
        let anchor = match sign {
            "" => Self::Condition,
            "<" => Self::Global,
            "+" => Self::Add,
            "=" => Self::IfPresent,
            "X" => Self::Absent,
            "^" => Self::Exists,
            _ => return (None, key),
        };
        (Some(anchor), field)
    }

    fn mutates(self) -> bool {
        matches!(self, Self::Condition | Self::Global | Self::Add)
    }
}

/// Kyverno writes such a key into the pod as it stands, and the API server then drops it.
pub fn warn_of_idle(patch: &Excerpt<'_>, warnings: &mut Vec<Finding>) -> Loaded<()> {
    if patch.value.is_array() {
        patch.each(|item| warn_of_idle(item, warnings))?;
    } else if patch.value.is_object() {
        for key in patch.keys()? {
            match Anchor::split(key).0 {
                Some(Anchor::Condition | Anchor::Global) => {}
                None | Some(Anchor::Add) => warn_of_idle(&patch.field(key), warnings)?,
                Some(_) => warnings.push(patch.field(key).warning(format!(
                    "`{key}` and all under it have no effect: a mutation knows only (), +() and <()"
                ))),
            }
        }
    }
    Ok(())
}

/// `None` if a condition rules the whole patch out.
pub fn resolve(mut patch: Value, pod: &Value, budget: &Budget) -> Result<Option<Value>, Exceeded> {
    match settle(&mut patch, Some(pod), budget) {
        Ok(()) => {}
        Err(Stop::Unmet | Stop::UnmetGlobally) => return Ok(None),
        Err(Stop::Limit(exceeded)) => return Err(exceeded),
    }
    if let Value::Object(fields) = &mut patch {
        fields.retain(|key, _| Anchor::split(key).0.is_none());
    }
    prune(&mut patch);
    Ok(Some(patch))
}

enum Stop {
    Unmet,
    UnmetGlobally,
    Limit(Exceeded),
}

fn settle(patch: &mut Value, current: Option<&Value>, budget: &Budget) -> Result<(), Stop> {
    budget.check().map_err(Stop::Limit)?;
    match patch {
        Value::Object(fields) => settle_map(fields, current, budget),
        Value::Array(entries) => settle_list(entries, current, budget),
        _ => Ok(()),
    }
}

fn settle_map(
    fields: &mut Map<String, Value>,
    current: Option<&Value>,
    budget: &Budget,
) -> Result<(), Stop> {
    settle_additions(fields, current);
    for (kind, stop) in [
        (Anchor::Global, Stop::UnmetGlobally),
        (Anchor::Condition, Stop::Unmet),
    ] {
        for (key, condition) in fields.iter_mut() {
            let (anchor, field) = Anchor::split(key);
            if anchor == Some(kind) && !holds(condition, child(current, field), budget) {
                return Err(stop);
            }
        }
    }
    for (key, patch) in fields {
        if Anchor::split(key).0.is_none() {
            settle(patch, child(current, key), budget)?;
        }
    }
    Ok(())
}

fn child<'a>(current: Option<&'a Value>, field: &str) -> Option<&'a Value> {
    current?.get(field)
}

/// Says whether there were any.
fn settle_additions(fields: &mut Map<String, Value>, current: Option<&Value>) -> bool {
    let is_addition = |key: &&String| Anchor::split(key).0 == Some(Anchor::Add);
    let keys: Vec<String> = fields.keys().filter(is_addition).cloned().collect();
    for key in &keys {
        let field = Anchor::split(key).1;
        if let Some(addition) = fields.remove(key)
            && child(current, field).is_none()
        {
            fields.insert(field.to_owned(), addition);
        }
    }
    !keys.is_empty()
}

fn holds(condition: &mut Value, current: Option<&Value>, budget: &Budget) -> bool {
    let Some(current) = current else {
        return false;
    };
    // `(emptyDir): {+(sizeLimit): 1Gi}` asks only that the field be there.
    let adds = condition
        .as_object_mut()
        .is_some_and(|fields| settle_additions(fields, Some(current)));
    adds || pattern::matches(condition, current, budget)
}

/// An entry with anchors is tried on every item, and yields a plain entry for each that it fits.
fn settle_list(
    entries: &mut Vec<Value>,
    current: Option<&Value>,
    budget: &Budget,
) -> Result<(), Stop> {
    let mut yielded = Vec::new();
    for entry in entries
        .iter()
        .filter(|entry| has_anchor(entry, Anchor::mutates))
    {
        let is_global = has_anchor(entry, |anchor| anchor == Anchor::Global);
        // As in Kyverno, one copy serves all items, so the first item decides each `+()`.
        let mut entry = budget.copy(entry).map_err(Stop::Limit)?;
        let items: Vec<Option<&Value>> = match current {
            Some(list) => list.items().iter().map(Some).collect(),
            None => vec![None],
        };
        let (mut fitted, mut refused) = (false, false);
        for item in items {
            match settle(&mut entry, item, budget) {
                Ok(()) => fitted = true,
                Err(Stop::Unmet) => continue,
                Err(Stop::UnmetGlobally) => refused = true,
                Err(limit) => return Err(limit),
            }
            if let Some(name) = child(item, "name").filter(|_| !is_global) {
                let mut plain = budget.copy(&entry).map_err(Stop::Limit)?;
                if prune(&mut plain)
                    && let Value::Object(fields) = &mut plain
                {
                    fields.insert("name".to_owned(), name.clone());
                    yielded.push(plain);
                }
            }
        }
        if refused && !fitted {
            return Err(Stop::UnmetGlobally);
        }
    }
    entries.append(&mut yielded);
    Ok(())
}

fn has_anchor(patch: &Value, wanted: fn(Anchor) -> bool) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(key, field)| {
            Anchor::split(key).0.is_some_and(wanted) || has_anchor(field, wanted)
        }),
        Value::Array(items) => items.iter().any(|item| has_anchor(item, wanted)),
        _ => false,
    }
}

/// Removes what was only a condition, and every empty map. Says whether anything is left.
fn prune(patch: &mut Value) -> bool {
    match patch {
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                let (anchor, name) = Anchor::split(&key);
                let kept = match anchor {
                    None | Some(Anchor::Add) => true,
                    // A condition on a map may carry additions to it.
                    Some(Anchor::Condition | Anchor::Global) => {
                        field.is_object() || field.is_array()
                    }
                    Some(_) => false,
                };
                if kept && prune(&mut field) {
                    fields.insert(name.to_owned(), field);
                }
            }
            !fields.is_empty()
        }
        Value::Array(items) if !items.is_empty() => {
            items.retain_mut(|item| !has_anchor(item, Anchor::mutates) && prune(item));
            !items.is_empty()
        }
        _ => true,
    }
}
