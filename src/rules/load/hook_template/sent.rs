//! What the hooks send of a template: they parse it with js-yaml, and their Kubernetes client
//! leaves out the fields that it does not know.

use serde_json::Value;

use crate::{
    patch::schema::{DIRECTIVE, Dialect, POD, Reader, Shape, if_absent},
    text::{
        diagnostic::{Diagnostic, Diagnostics, did_you_mean},
        yaml::{Content, Node, Trail},
    },
};

/// The largest file mode that the API server accepts.
const MAX_MODE: i64 = 0o777;

/// Who parses the template's numbers: `0400` is decimal for the hooks, and octal for Helm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Hooks,
    Helm,
}

/// The template's `metadata` and `spec`, with each scalar in its field's type.
pub fn of(template: &Node, numbers: Numbers, diagnostics: &mut Diagnostics) -> Value {
    let mut template = template.clone();
    if template.get("template").is_some() {
        // With no `spec` beside it, this is a real PodTemplate, whose author expects it to apply.
        let report = if template.get("spec").is_some() {
            Diagnostic::warning
        } else {
            Diagnostic::never_works
        };
        let diagnostic = report(
            &Trail::Root.key("template"),
            "the hooks read nothing under `template`, so it is left out",
        );
        diagnostics.push(
            diagnostic
                .at_key()
                .advise("to use it, move its `metadata` and `spec` to the top"),
        );
    }
    keep(&mut template, &["metadata", "spec"]);
    if let Content::Map(entries) = &mut template.content {
        for (_, metadata) in entries.iter_mut().filter(|(key, _)| key.name == "metadata") {
            keep(metadata, &["labels", "annotations"]);
        }
    }
    drop_unknown_fields(&mut template, &POD, &Trail::Root, diagnostics);
    if numbers == Numbers::Hooks {
        read_as_decimal(&mut template, &POD, &Trail::Root, diagnostics);
    }
    let sent = Reader::pod(Dialect::POD, diagnostics).conform(&template, &POD, &Trail::Root);
    sent.unwrap_or_default()
}

fn keep(node: &mut Node, keys: &[&str]) {
    if let Content::Map(entries) = &mut node.content {
        entries.retain(|(key, _)| keys.contains(&key.name.as_str()));
    }
}

/// The hooks' Kubernetes client leaves out the fields that it does not know.
fn drop_unknown_fields(
    node: &mut Node,
    shape: &Shape,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) {
    match (&mut node.content, shape) {
        (Content::List(items), _) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_unknown_fields(item, shape.item(), &at.index(index), diagnostics);
            }
        }
        (Content::Map(entries), Shape::Struct(_)) => entries.retain_mut(|(key, value)| {
            let (name, at) = (key.name.as_str(), at.key(&key.name));
            if let Some(field) = shape.field(name) {
                drop_unknown_fields(value, field, &at, diagnostics);
                return true;
            }
            // These were written for a rule, and stay errors.
            if name == DIRECTIVE || if_absent(name).is_some() {
                return true;
            }
            let message = format!(
                "unknown field `{}`: it is left out, as by the hooks",
                name.escape_debug()
            );
            let help = did_you_mean(name, shape.field_names()).or_else(|| {
                POD.home_of(name)
                    .map(|path| format!("it belongs at `{path}`"))
            });
            diagnostics.push(Diagnostic::warning(&at, message).at_key().help(help));
            false
        }),
        _ => {}
    }
}

fn read_as_decimal(node: &mut Node, shape: &Shape, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    match &mut node.content {
        Content::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                read_as_decimal(item, shape.item(), &at.index(index), diagnostics);
            }
        }
        Content::Map(entries) => {
            for (key, value) in entries {
                read_as_decimal(
                    value,
                    shape.at(&[&key.name]),
                    &at.key(&key.name),
                    diagnostics,
                );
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
            diagnostics.push(
                Diagnostic::warning(at, message)
                    .help(format!("if it is meant as octal, write {value}")),
            );
            *value = decimal.into();
        }
        _ => {}
    }
}
