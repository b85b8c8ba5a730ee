//! A container hook template (`ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE`), read as a rule.

mod differences;

use serde_json::Value;

pub use self::differences::drop_unknown_fields;
use crate::{
    model::pod::{self, Kind},
    patch::{
        merge::Compiler,
        schema::{Dialect, POD, Reader},
    },
    rules::{Action, Condition, Definition, Key, Matcher},
    text::{
        diagnostic::Faults,
        glob::Globs,
        json::Json,
        yaml::{Content, Node, Trail},
    },
};

pub fn recognises(document: &Node) -> bool {
    match document.get("kind").and_then(Node::text) {
        Some("PodTemplate" | "PodTemplateSpec") => true,
        // The hooks ignore `kind`, and no real object has such a container.
        Some(_) => {
            let containers = document.get("spec").and_then(|spec| spec.get("containers"));
            let mut containers = containers.into_iter().flat_map(Node::items);
            containers.any(|container| container.get("name").and_then(Node::text) == Some("$job"))
        }
        None => document
            .get("spec")
            .or_else(|| document.get("metadata"))
            .is_some(),
    }
}

/// `scale_sets` are globs; with none, the rule needs no runner.
pub fn compile(document: &Node, scale_sets: &[&str], faults: &mut Faults) -> Option<Definition> {
    // The hooks read `metadata` and `spec` from the top, where a real PodTemplate has `template`.
    let (mut template, at) = match document.get("template") {
        Some(template) => (template.clone(), Trail::Root.key("template")),
        None => (document.clone(), Trail::Root),
    };
    if let Content::Map(entries) = &mut template.content {
        // They read nothing else, so other keys are free to hold anchors.
        let has_spec = entries.iter().any(|(key, _)| key.name == "spec");
        entries.retain(|(key, _)| match key.name.as_str() {
            "metadata" | "spec" => true,
            "apiVersion" | "kind" => false,
            _ => !has_spec,
        });
        for (key, part) in entries {
            if let Some(shape) = POD.field(&key.name) {
                drop_unknown_fields(part, shape, &at.key(&key.name), faults);
            }
        }
    }
    differences::warn(&template, &at, faults);
    let mut value = Reader::pod(Dialect::POD, faults).conform(&template, &POD, &at)?;
    drop_what_the_hooks_ignore(&mut value);

    let mut conditions = vec![Condition::Pods(vec![Kind::Workflow, Kind::Step])];
    if !scale_sets.is_empty() && !scale_sets.contains(&"*") {
        conditions.push(Condition::Text(Key::ScaleSets, Globs::new(scale_sets)));
    }
    let merge = Compiler::new(Dialect::POD, faults).checked_pod(value, &at);
    Some(Definition {
        actions: vec![Action::Merge(merge)],
        ..Definition::new(Matcher { conditions })
    })
}

fn drop_what_the_hooks_ignore(template: &mut Value) {
    drop_nulls(template);
    if let Some(Value::Object(metadata)) = template.get_mut("metadata") {
        metadata.retain(|key, _| key == "labels" || key == "annotations");
    }
    pod::for_each_container(template, |container| {
        if container["name"].text().starts_with('$') {
            container.unset("image");
        }
    });
}

/// A bare `env:` adds nothing for the hooks, where a rule would read it as a deletion.
/// A bare `emptyDir:` still picks that source.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|key, value| {
            if key == "emptyDir" {
                value.make_map();
            }
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
