//! What the hooks send of a template: they parse it with js-yaml, and their Kubernetes client
//! leaves out the fields that it does not know.

use serde_json::Value;

use super::Numbers;
use crate::{
    patch::schema::{Dialect, POD, Reader, Shape},
    text::{
        diagnostic::{Fault, Faults, did_you_mean},
        yaml::{Content, Node, Trail},
    },
};

/// The largest file mode that the API server accepts.
const MAX_MODE: i64 = 0o777;

/// The template's `metadata` and `spec`, with each scalar in its field's type.
pub fn of(template: &Node, numbers: Numbers, faults: &mut Faults) -> Value {
    let mut template = template.clone();
    if template.get("template").is_some() {
        let fault = Fault::warning(
            &Trail::Root.key("template"),
            "the hooks read nothing under `template`, so it is left out",
        );
        faults.push(
            fault
                .at_key()
                .advise("to import it, move its `metadata` and `spec` to the top"),
        );
    }
    keep(&mut template, &["metadata", "spec"]);
    if let Content::Map(entries) = &mut template.content {
        for (_, metadata) in entries.iter_mut().filter(|(key, _)| key.name == "metadata") {
            keep(metadata, &["labels", "annotations"]);
        }
    }
    prune(&mut template, &POD, numbers, &Trail::Root, faults);
    let sent = Reader::pod(Dialect::POD, faults).conform(&template, &POD, &Trail::Root);
    sent.unwrap_or_default()
}

fn keep(node: &mut Node, keys: &[&str]) {
    if let Content::Map(entries) = &mut node.content {
        entries.retain(|(key, _)| keys.contains(&key.name.as_str()));
    }
}

fn prune(node: &mut Node, shape: &Shape, numbers: Numbers, at: &Trail<'_>, faults: &mut Faults) {
    match &mut node.content {
        Content::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, shape.item(), numbers, &at.index(index), faults);
            }
        }
        Content::Map(entries) if matches!(shape, Shape::Struct(_)) => {
            entries.retain_mut(|(key, value)| {
                let at = at.key(&key.name);
                let Some(field) = shape.field(&key.name) else {
                    let message = format!(
                        "the hooks drop the unknown field `{}`, so it is left out",
                        key.name.escape_debug()
                    );
                    let help = did_you_mean(&key.name, shape.field_names()).or_else(|| {
                        POD.home_of(&key.name)
                            .map(|path| format!("it belongs at `{path}`"))
                    });
                    faults.push(Fault::warning(&at, message).at_key().help(help));
                    return false;
                };
                prune(value, field, numbers, &at, faults);
                true
            });
        }
        Content::Typed(value, spelling)
            if numbers == Numbers::Hooks && matches!(shape, Shape::Integer { .. }) =>
        {
            let Some(decimal) = spelling
                .parse::<i64>()
                .ok()
                .filter(|decimal| value != decimal)
            else {
                return;
            };
            // The API server refused such a pod, so there is none to be faithful to.
            if matches!(at, Trail::Key(_, "defaultMode" | "mode")) && decimal > MAX_MODE {
                return;
            }
            let message = format!(
                "the hooks read {spelling} as the decimal number {decimal}, and so does the rule"
            );
            faults.push(
                Fault::warning(at, message).help(format!("if it is meant as octal, write {value}")),
            );
            *value = decimal.into();
        }
        _ => {}
    }
}
