//! A rule in podtailor's own format, checked and compiled.

use std::sync::LazyLock;

use super::{
    advice,
    spec::{HostPorts, OnFailure, OneOrMany, Placement, RuleSpec},
    stage,
};
use crate::{
    expression::Variable,
    model::pod::Kind,
    patch::{
        json_patch::JsonPatch,
        merge::Compiler,
        schema::{Dialect, Reader, Shape},
    },
    rules::{
        Action, Condition, Definition, Equipment, Fingerprint, Headroom, Inherit, Matcher, Phrase,
        Sizing, Validations, keys::caches,
    },
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        yaml::{Node, Trail},
    },
};

pub static SHAPE: LazyLock<Shape> = LazyLock::new(Shape::of::<RuleSpec>);

/// Names go in an annotation, with commas between them, and in metrics.
const MAX_NAME: usize = 128;

/// The rule and its name. It goes on past a fault, so that one check reports them all.
pub fn compile(
    node: &Node,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) -> Option<(String, Definition)> {
    let mut spec: RuleSpec = Reader::read(node, &SHAPE, at, diagnostics)?;
    let dialect = Dialect {
        directives: true,
        expressions: true,
        unknown_fields: spec.allow_unknown_fields,
        ..Dialect::POD
    };
    let mut compiler = Compiler::new(dialect, diagnostics);
    let names_pods = (spec.matches.as_ref()).is_some_and(|matches| matches.pods.is_some());
    let mut rule = selection(&mut spec, &mut compiler, at);
    rule.caches = caches::compile(
        std::mem::take(&mut spec.caches),
        &mut compiler,
        &at.key("caches"),
    );
    rule.validations = Validations::compile(
        std::mem::take(&mut spec.validations),
        &mut compiler,
        &at.key("validations"),
    );
    let deny = spec
        .deny
        .take()
        .and_then(|text| denial(text, &mut compiler, &at.key("deny")));
    // What was read so far is looked up when it is needed, and its absence does not skip the rule.
    compiler.variables.clear();
    rule.actions = changes(&mut spec, &rule, node, &mut compiler, at);
    rule.required = Variable::ALL
        .into_iter()
        .chain(Variable::PARTS_OF_JOB)
        .filter(|one| compiler.variables.contains(one))
        .collect();
    rule.equipment = Equipment::compile(&spec, &rule, at, compiler.diagnostics);
    rule.fingerprint = Fingerprint::of(&node.to_json());
    rule.placement = spec.placement;
    rule.description = spec.description;
    rule.priority = spec.priority.unwrap_or(rule.priority);
    rule.mode = spec.mode.unwrap_or(rule.mode);
    rule.on_error = spec.on_error.unwrap_or(rule.on_error);
    if let Some(headroom) = spec.headroom {
        rule.placement.get_or_insert(Placement::SameNode);
        rule.headroom = Some(Headroom::compile(headroom, &rule, node, at, diagnostics).into());
    }
    stage::check(&rule, node, at, diagnostics);
    advice::give(&rule, at, diagnostics);
    if let Some(message) = deny {
        rule.actions = vec![Action::Deny(message)];
        rule.required.clear();
        rule.placement = None;
    }
    rule.on_missing = spec.on_missing.unwrap_or(if only_saves(&rule) {
        OnFailure::Skip
    } else {
        OnFailure::Deny
    });
    if !names_pods {
        judge_steps_too(&mut rule);
    }
    let name = spec.name?;
    check_name(&name, &at.key("name"), diagnostics);
    Some((name, rule))
}

/// Whether a job that goes without the rule loses only time or money.
fn only_saves(rule: &Definition) -> bool {
    let saves = |action: &Action| matches!(action, Action::MountCaches | Action::Sizing(_));
    rule.actions.iter().all(saves) && rule.validations.is_none() && rule.placement.is_none()
}

/// A job could otherwise get round a restriction by doing its work in a container step.
fn judge_steps_too(rule: &mut Definition) {
    if !rule.denies() && rule.validations.is_none() {
        return;
    }
    rule.spares_steps = !rule.denies();
    if let Some(Condition::Pods(kinds)) = rule.matches.conditions.first_mut() {
        kinds.push(Kind::Step);
    }
}

/// A rule that has its `match`, `exclude` and `preconditions`, and does nothing yet.
fn selection(spec: &mut RuleSpec, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Definition {
    let mut matches = spec.matches.take().unwrap_or_default();
    matches.pods.get_or_insert(OneOrMany(vec![Kind::Workflow]));
    let mut rule = Definition::new(Matcher::compile(
        matches,
        &at.key("match"),
        compiler.diagnostics,
    ));
    rule.exclude = (spec.exclude.take())
        .map(|exclude| Matcher::compile(exclude, &at.key("exclude"), compiler.diagnostics))
        // With no conditions it would hold for every pod, which nobody means by `exclude: {}`.
        .filter(|exclude| !exclude.conditions.is_empty());
    let at = at.key("preconditions");
    let sources = OneOrMany::flatten(spec.preconditions.take());
    rule.preconditions = (sources.iter().enumerate())
        .filter_map(|(index, source)| compiler.condition(source, &at.index(index)))
        .collect();
    rule
}

/// The actions that change the pod, in the order in which they run.
fn changes(
    spec: &mut RuleSpec,
    rule: &Definition,
    node: &Node,
    compiler: &mut Compiler<'_>,
    at: &Trail<'_>,
) -> Vec<Action> {
    let inherit = spec.inherit.take().map(|inherit| {
        let at = at.key("inherit");
        Inherit::compile(
            inherit,
            spec.allow_unknown_fields,
            &at,
            compiler.diagnostics,
        )
    });
    let sizing = (spec.sizing.take())
        .map(|sizing| Sizing::compile(sizing, &rule.matches, compiler, &at.key("sizing")));
    let (mutate, at) = (node.get("mutate"), at.key("mutate"));
    let part = |key| Some((mutate?.get(key)?, at.key(key)));
    let merge = part("patchStrategicMerge").and_then(|(node, at)| compiler.pod(node, &at));
    let operations =
        part("patchesJson6902").map(|(node, at)| JsonPatch::compile(node, compiler, &at));
    let host_ports = (spec.host_ports)
        .or(spec.headroom.is_some().then_some(HostPorts::Isolate))
        .filter(|ports| *ports != HostPorts::Keep);
    let actions = [
        inherit.map(|inherit| Action::Inherit(inherit.into())),
        host_ports.map(Action::HostPorts),
        (!rule.caches.is_empty()).then_some(Action::MountCaches),
        merge.map(Action::Merge),
        operations.map(Action::JsonPatch),
        sizing.map(|sizing| Action::Sizing(sizing.into())),
        spec.owned_by_runner.then_some(Action::OwnByRunner),
    ];
    let mut actions: Vec<_> = actions.into_iter().flatten().collect();
    actions.shrink_to_fit();
    actions
}

fn denial(text: String, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Option<Phrase> {
    if matches!(text.trim(), "" | "true" | "false") {
        compiler.diagnostics.push(
            Diagnostic::error(at, "`deny` takes a message")
                .advise("say why the pod is refused, or remove `deny`"),
        );
    }
    Phrase::compile(text, compiler, at)
}

fn check_name(name: &str, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    if name.is_empty()
        || name.len() > MAX_NAME
        || name.contains(|c: char| c == ',' || c.is_control())
    {
        diagnostics.push(Diagnostic::error(at, "not a usable name").help(format!(
            "a name has 1 to {MAX_NAME} characters, on one line, with no comma"
        )));
    }
}
