//! What the hooks send of a template: they parse it with js-yaml, and their Kubernetes client
//! leaves out the fields that it does not know.

use serde_json::Value;

use super::Numbers;
use crate::{
    patch::schema::{Dialect, POD, Reader, Shape},
    rules::drop_unknown_fields,
    text::{
        diagnostic::{Fault, Faults},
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
    drop_unknown_fields(&mut template, &POD, &Trail::Root, faults);
    if numbers == Numbers::Hooks {
        read_as_decimal(&mut template, &POD, &Trail::Root, faults);
    }
    let sent = Reader::pod(Dialect::POD, faults).conform(&template, &POD, &Trail::Root);
    sent.unwrap_or_default()
}

fn keep(node: &mut Node, keys: &[&str]) {
    if let Content::Map(entries) = &mut node.content {
        entries.retain(|(key, _)| keys.contains(&key.name.as_str()));
    }
}

fn read_as_decimal(node: &mut Node, shape: &Shape, at: &Trail<'_>, faults: &mut Faults) {
    match &mut node.content {
        Content::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                read_as_decimal(item, shape.item(), &at.index(index), faults);
            }
        }
        Content::Map(entries) => {
            for (key, value) in entries {
                read_as_decimal(value, shape.at(&[&key.name]), &at.key(&key.name), faults);
            }
        }
        Content::Typed(value, spelling) if matches!(shape, Shape::Integer { .. }) => {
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
