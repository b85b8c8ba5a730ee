//! The one reader of container hook templates (`ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE`).
//!
//! ```text
//! template ──▶ sent ──▶ convert ──▶ a rule's `mutate`, which is compiled here or printed by `import`
//! ```

mod convert;
mod sent;

use serde_json::Value;

pub use self::{convert::Converted, sent::Numbers};
use crate::{
    model::pod::Kind,
    patch::{json_patch::JsonPatch, merge::Compiler, schema::Dialect},
    rules::{Action, Condition, Definition, Key, Matcher},
    text::{
        diagnostic::{Diagnostic, Diagnostics, Severity, did_you_mean},
        glob::Globs,
        yaml::{Node, Trail},
    },
};

/// The hooks apply a template before any rule sees the pod, so its rule is the base for its owner's others.
pub const PRIORITY: i32 = i32::MIN;

pub fn read(template: &Node, numbers: Numbers, diagnostics: &mut Diagnostics) -> Converted {
    convert::template(sent::of(template, numbers, diagnostics), diagnostics)
}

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
pub fn compile(document: &Node, scale_sets: &[&str], diagnostics: &mut Diagnostics) -> Definition {
    check_top(document, diagnostics);
    let sent = sent::of(document, Numbers::Hooks, diagnostics);
    // The conversion moves entries, so mistakes are looked for where they still have their lines.
    Compiler::new(Dialect::POD, diagnostics).checked_pod(sent.clone(), &Trail::Root);
    let converted = convert::template(sent, diagnostics);
    for (field, lost) in &converted.losses {
        let diagnostic = Diagnostic::warning(
            &Trail::Root.key("spec").key(field),
            format!("as under the hooks, this overwrites the pod's `{field}`"),
        );
        diagnostics.push(diagnostic.at_key().help(format!(
            "{lost} To keep that, set `{field}` in a rule, which merges"
        )));
    }

    let mut conditions = vec![Condition::Pods(vec![Kind::Workflow, Kind::Step])];
    if !scale_sets.is_empty() && !scale_sets.contains(&"*") {
        conditions.push(Condition::Text(Key::ScaleSets, Globs::new(scale_sets)));
    }
    Definition {
        actions: actions(converted.mutations, diagnostics),
        priority: PRIORITY,
        is_hook_template: true,
        ..Definition::new(Matcher { conditions })
    }
}

/// Beside a `spec`, other keys are free to hold anchors. With none, such a key is more likely a misspelling.
fn check_top(document: &Node, diagnostics: &mut Diagnostics) {
    if document.get("spec").or(document.get("template")).is_some() {
        return;
    }
    for (key, _) in document.entries() {
        if !["apiVersion", "kind", "metadata"].contains(&key.name.as_str()) {
            let message = format!("unknown field `{}`", key.name.escape_debug());
            let diagnostic = Diagnostic::error(&Trail::Root.key(&key.name), message);
            diagnostics.push(
                diagnostic
                    .at_key()
                    .help(did_you_mean(&key.name, ["spec", "rules"])),
            );
        }
    }
}

/// Compiles each `mutate` as that of an imported rule is compiled.
fn actions(mutations: Vec<Value>, diagnostics: &mut Diagnostics) -> Vec<Action> {
    if diagnostics.errors() > 0 {
        return Vec::new();
    }
    let dialect = Dialect {
        directives: true,
        expressions: true,
        ..Dialect::POD
    };
    let mut found = Diagnostics::default();
    let mut compiler = Compiler::new(dialect, &mut found);
    compiler.lints = false;
    let mut actions = Vec::new();
    for mutate in mutations.into_iter().map(Node::from) {
        let merge = mutate.get("patchStrategicMerge");
        actions.extend(
            merge
                .and_then(|merge| compiler.pod(merge, &Trail::Root))
                .map(Action::Merge),
        );
        if let Some(operations) = mutate.get("patchesJson6902") {
            actions.push(Action::JsonPatch(JsonPatch::compile(
                operations,
                &mut compiler,
                &Trail::Root,
            )));
        }
    }
    // Only a rule is forbidden to repeat an entry, so such a template may be stored already.
    let errors = found.into_vec().into_iter();
    for error in errors.filter(|diagnostic| diagnostic.severity == Severity::Error) {
        diagnostics.push(Diagnostic {
            severity: Severity::NeverWorks,
            ..error
        });
    }
    actions
}
