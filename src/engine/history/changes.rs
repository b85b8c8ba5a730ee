//! What the rules changed, field by field, as a person would list it.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{
    engine::Ruling,
    model::history::{
        Change,
        place::{Place, WITHHELD, is_name},
        reads::Spill,
    },
    patch::{
        diff::{self, Pair},
        schema::{POD, Shape},
    },
    rules::Rule,
    text::{
        json::{Json, pointer_key},
        yaml::Trail,
    },
};

/// These only repeat what the record says in its own fields.
const OWN_ANNOTATIONS: &str = "/metadata/annotations/podtailor.dev~1";

/// Each change, less what may be a secret.
pub fn between(old: &Value, new: &Value, outcome: &Ruling<'_>) -> Vec<Change> {
    let (mut changes, screen) = (Vec::new(), Screen::of(outcome, old));
    walk(old, new, &mut |path, value| {
        let writers = outcome.writers(path);
        let mut change = Change {
            path: path.to_owned(),
            value: value.clone(),
            rules: writers.iter().map(|rule| rule.name.to_string()).collect(),
        };
        // A repair may repeat what any rule wrote.
        let spill = spill_of(writers).unwrap_or(screen.spill);
        screen.withhold(&mut change.path, &mut change.value, spill);
        changes.push(change);
    });
    changes
}

fn spill_of<'r>(rules: impl IntoIterator<Item = &'r Rule>) -> Option<Spill> {
    rules.into_iter().map(|rule| rule.reading().spill).max()
}

/// Withholds parts of changes: by their place, and wherever a rule may have copied a withheld value.
#[derive(Default)]
pub struct Screen<'a> {
    /// The furthest of all the rules that applied.
    spill: Spill,
    /// Text that no rule computed: it is spelt out in a patch, or is a name that the pod arrived with.
    plain: HashSet<&'a str>,
}

impl<'a> Screen<'a> {
    fn of(outcome: &Ruling<'a>, arrived: &'a Value) -> Self {
        let spelt = outcome.applied().flat_map(|rule| &rule.reading().spelt);
        let mut screen = Self {
            spill: spill_of(outcome.applied()).unwrap_or_default(),
            plain: spelt.map(AsRef::as_ref).collect(),
        };
        if screen.spill == Spill::Names {
            let containers = crate::model::pod::containers(arrived);
            screen
                .plain
                .extend(containers.map(|container| container["name"].text()));
        }
        screen
    }

    /// `spill` is that of the rules which wrote at `path`.
    pub fn withhold(&self, path: &mut String, value: &mut Value, spill: Spill) {
        let (mut place, mut shape, mut field) = (Place::Pod, &*POD, String::new());
        let mut shown = String::new();
        for token in path.split('/').skip(1) {
            let step = pointer_key(token);
            let is_plain = spill != Spill::Names || self.plain.contains(step.as_str());
            let is_shown = match shape {
                Shape::Struct(_) => true,
                Shape::Map(_) => is_plain,
                // Another rule may have named the container that this one writes into.
                Shape::List(_) if place == Place::Container && self.spill == Spill::Names => {
                    self.plain.contains(step.as_str())
                }
                Shape::List(_) => is_plain && place != Place::Withheld,
                // In a field that is not known, a key cannot be told from the name of an entry.
                _ => false,
            };
            shown.push('/');
            shown.push_str(if is_shown { token } else { WITHHELD });
            if let Shape::List(item) = shape {
                shape = item;
            } else {
                (place, shape) = (
                    place.field(&step),
                    shape.field(&step).unwrap_or(&Shape::Any),
                );
                field = step;
            }
        }
        *path = shown;
        place.withhold(value);
        if spill != Spill::Nowhere {
            self.withhold_computed(value, place, shape, &field, spill);
        }
    }

    fn withhold_computed(
        &self,
        value: &mut Value,
        place: Place,
        shape: &Shape,
        field: &str,
        spill: Spill,
    ) {
        match value {
            Value::String(text) => {
                let is_plain = place == Place::Amount
                    || self.plain.contains(text.as_str())
                    || spill == Spill::Values && is_name(field);
                if !is_plain {
                    WITHHELD.clone_into(text);
                }
            }
            Value::Number(number)
                if place != Place::Amount && !self.plain.contains(number.to_string().as_str()) =>
            {
                *value = WITHHELD.into();
            }
            Value::Array(items) => {
                for item in items {
                    self.withhold_computed(item, place, shape.item(), field, spill);
                }
            }
            Value::Object(map) => {
                for (key, mut value) in std::mem::take(map) {
                    let inner = shape.field(&key).unwrap_or(&Shape::Any);
                    self.withhold_computed(&mut value, place.field(&key), inner, &key, spill);
                    let is_plain = spill == Spill::Values
                        || matches!(shape, Shape::Struct(_))
                        || self.plain.contains(key.as_str());
                    map.insert(if is_plain { key } else { WITHHELD.to_owned() }, value);
                }
            }
            _ => {}
        }
    }
}

/// Calls `found` with the path and the new value, for each field or list entry that differs.
fn walk(old: &Value, new: &Value, found: &mut impl FnMut(&str, &Value)) {
    compare(old, new, &Trail::Root, &mut |at, _, new| {
        let path = diff::pointer(at);
        if !path.starts_with(OWN_ANNOTATIONS) {
            found(&path, new);
        }
    });
}

fn compare(
    old: &Value,
    new: &Value,
    at: &Trail<'_>,
    found: &mut impl FnMut(&Trail<'_>, &Value, &Value),
) {
    let is_keyed = |list: &Value| list.items().iter().all(Value::is_object);
    match new {
        _ if old == new => {}
        Value::Object(map) if !map.is_empty() || old.is_object() => {
            diff::pair_fields(
                old.as_object().unwrap_or(&Map::new()),
                map,
                |key, old, new| {
                    let [old, new] = [old, new].map(|side| side.unwrap_or(&Value::Null));
                    compare(old, new, &at.key(key), found);
                },
            );
        }
        Value::Array(items) if is_keyed(old) && is_keyed(new) => {
            for pair in diff::line_up(old.items(), items) {
                let (removed, added) = match pair {
                    Pair::Kept(old, new) => {
                        compare(old, new, &at.key(&name_of(new)), found);
                        continue;
                    }
                    Pair::Swapped(old, new) => (Some(old), Some(new)),
                    Pair::Added(new) => (None, Some(new)),
                    Pair::Removed(old) => (Some(old), None),
                };
                if let Some(old) = removed {
                    found(&at.key(&name_of(old)), old, &Value::Null);
                }
                if let Some(new) = added {
                    found(&at.key(&name_of(new)), &Value::Null, new);
                }
            }
        }
        _ => found(at, old, new),
    }
}

pub fn name_of(entry: &Value) -> String {
    match diff::identity(entry) {
        Value::String(name) => name.clone(),
        Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}
