//! The strategic merge of Kustomize, which Kyverno uses. Unlike kubectl's, it puts a patch's entries first.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::error::Error;
use super::value;

const DIRECTIVE: &str = "$patch";

/// How the entries of a list are told apart.
enum Identity {
    Value,
    Key(&'static str),
    /// The second key may be left out. Entries that are there already keep their place.
    Keys(&'static str, &'static str),
}

/// Kustomize has the schema of Kubernetes 1.21, so newer lists such as `schedulingGates` are replaced.
/// In a Pod, a field's name is enough to know its list.
fn identity(field: &str) -> Option<Identity> {
    Some(match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets" => Identity::Key("name"),
        "volumeMounts" => Identity::Key("mountPath"),
        "volumeDevices" => Identity::Key("devicePath"),
        "hostAliases" => Identity::Key("ip"),
        "ownerReferences" => Identity::Key("uid"),
        "ports" => Identity::Keys("containerPort", "protocol"),
        "topologySpreadConstraints" => Identity::Keys("topologyKey", "whenUnsatisfiable"),
        "finalizers" => Identity::Value,
        _ => return None,
    })
}

pub fn apply(pod: &mut Value, patch: Value) -> Result<(), Error> {
    if !patch.is_object() {
        return Err(failure(".", "the patch is not a map"));
    }
    *pod = merge(".", pod.take(), patch)?;
    if pod.is_null() {
        return Err(failure(".", "the patch deletes the whole pod"));
    }
    Ok(())
}

fn failure(field: &str, cause: &'static str) -> Error {
    let field = field.to_owned();
    Error::Merge { field, cause }
}

/// Null stands for absent, both ways.
fn merge(field: &str, current: Value, patch: Value) -> Result<Value, Error> {
    match (current, patch) {
        (_, Value::Null) => Ok(Value::Null),
        (Value::Object(current), Value::Object(patch)) => merge_map(field, current, patch),
        (Value::Null, Value::Object(patch)) => merge_map(field, Map::new(), patch),
        (Value::Array(current), Value::Array(patch)) => merge_list(field, current, patch),
        (Value::Null, Value::Array(patch)) => merge_list(field, Vec::new(), patch),
        (Value::Object(_) | Value::Array(_), _) | (_, Value::Object(_) | Value::Array(_)) => {
            Err(failure(field, "the pod has another type of value there"))
        }
        // Kustomize keeps the quotes of the value that it overwrites.
        (Value::String(_), scalar) => Ok(value::text(&scalar).into()),
        (_, scalar) => Ok(scalar),
    }
}

enum Directive {
    Merge,
    Replace,
    Delete,
}

fn directive(field: &str, word: Option<&Value>) -> Result<Directive, Error> {
    match word.map(Value::as_str) {
        None | Some(Some("merge")) => Ok(Directive::Merge),
        Some(Some("replace")) => Ok(Directive::Replace),
        Some(Some("delete")) => Ok(Directive::Delete),
        Some(_) => Err(failure(field, "`$patch` must be merge, replace or delete")),
    }
}

fn merge_map(
    field: &str,
    mut current: Map<String, Value>,
    mut patch: Map<String, Value>,
) -> Result<Value, Error> {
    match directive(field, patch.remove(DIRECTIVE).as_ref())? {
        Directive::Merge => {}
        Directive::Replace => current.clear(),
        Directive::Delete => return Ok(Value::Null),
    }
    for (key, patch) in patch {
        let merged = merge(&key, current.remove(&key).unwrap_or_default(), patch)?;
        if !merged.is_null() {
            current.insert(key, merged);
        }
    }
    Ok(current.into())
}

fn merge_list(field: &str, mut current: Vec<Value>, mut patch: Vec<Value>) -> Result<Value, Error> {
    let is_directive = |entry: &Value| {
        entry
            .as_object()
            .is_some_and(|e| e.len() == 1 && e.contains_key(DIRECTIVE))
    };
    let word = patch
        .iter()
        .position(is_directive)
        .map(|at| patch.remove(at));
    match directive(field, word.as_ref().map(|entry| &entry[DIRECTIVE]))? {
        Directive::Merge => {}
        Directive::Replace => current.clear(),
        Directive::Delete => return Ok(Value::Null),
    }
    let Some(identity) = identity(field) else {
        return Ok(patch.into());
    };

    // Of entries with one identity, the last stands in the place of the first.
    let mut kept: IndexMap<_, _> = current.into_iter().map(|e| (identity.of(&e), e)).collect();
    let places = places(&kept);
    let mut first: IndexMap<_, Value> = IndexMap::new();
    for entry in patch {
        let id = identity.of(&entry);
        if id.0.is_empty() {
            return Err(failure(
                field,
                "an entry lacks the key that the list merges by",
            ));
        }
        let slot = match identity {
            Identity::Keys(..) => match find_loosely(&kept, &places, &id) {
                Some(index) => &mut kept[index],
                None => first.entry(id).or_default(),
            },
            Identity::Key(_) | Identity::Value => {
                let old = kept.get_mut(&id).map(Value::take);
                first.entry(id).or_insert(old.unwrap_or_default())
            }
        };
        *slot = merge(field, slot.take(), entry)?;
    }
    let entries = first.into_values().chain(kept.into_values());
    Ok(entries.filter(|entry| !entry.is_null()).collect())
}

type Id = (String, String);

impl Identity {
    /// A key that is left out is empty.
    fn of(&self, entry: &Value) -> Id {
        let text = |key: &Value| match key {
            Value::Null => String::new(),
            key => value::text(key).into_owned(),
        };
        match self {
            Self::Value => (text(entry), String::new()),
            Self::Key(key) => (text(&entry[key]), String::new()),
            Self::Keys(key, second) => (text(&entry[key]), text(&entry[second])),
        }
    }
}

/// Where the first entry with each first key stands.
fn places(entries: &IndexMap<Id, Value>) -> HashMap<String, usize> {
    let ids = entries.keys().enumerate().rev();
    ids.map(|(index, id)| (id.0.clone(), index)).collect()
}

fn find_loosely(
    entries: &IndexMap<Id, Value>,
    places: &HashMap<String, usize>,
    id: &Id,
) -> Option<usize> {
    entries.get_index_of(id).or_else(|| match id.1.as_str() {
        "" => places.get(&id.0).copied(),
        _ => entries.get_index_of(&(id.0.clone(), String::new())),
    })
}
