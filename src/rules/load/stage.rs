//! What a rule may read and write, given the kinds of pod that it takes.

use super::native::SHAPE;
use crate::{
    expression::Variable,
    model::pod::{self, Kind},
    rules::{Action, Condition, Definition, Placement},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        json::Json,
        yaml::{Node, Trail},
    },
};

pub fn check(rule: &Definition, node: &Node, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let takes = |kind| rule.matches.takes(kind);
    if !rule.caches.is_empty() && !takes(Kind::Workflow) {
        diagnostics.push(
            Diagnostic::error(&at.key("caches"), "only a workflow pod gets caches")
                .advise("add `workflow` to `match.pods`"),
        );
    }
    if takes(Kind::BusyRunner) {
        of_busy_runner(rule, node, at, diagnostics);
    } else if takes(Kind::Runner) && !takes(Kind::Workflow) && !takes(Kind::Step) {
        of_runner(rule, at, diagnostics);
    }
}

/// A runner pod has no job yet, and no runner but itself.
fn of_runner(rule: &Definition, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let mut report = |at: &Trail<'_>| {
        let diagnostic = Diagnostic::error(
            at,
            "this has no meaning for a runner pod, which is created before it has a job",
        );
        diagnostics.push(
            diagnostic
                .at_key()
                .advise("move it to a rule for `pods: workflow`"),
        );
    };
    let has = |wanted: fn(&Action) -> bool| rule.actions.iter().any(wanted);
    let checks = rule.validations.iter().flat_map(|all| &all.checks);
    let mut validations = checks.map(|check| &check.expression);
    let reads_job = |expression: &crate::expression::Expression| {
        expression.variables().contains(&Variable::Job)
    };
    let keys = [
        (
            "inherit",
            has(|action| matches!(action, Action::Inherit(_))),
        ),
        (
            "ownedByRunner",
            has(|action| matches!(action, Action::OwnByRunner)),
        ),
        (
            "placement",
            rule.placement
                .is_some_and(|placement| placement != Placement::Keep),
        ),
        ("preconditions", rule.preconditions.iter().any(reads_job)),
        ("validations", validations.any(reads_job)),
        ("mutate", rule.required.contains(&Variable::Job)),
    ];
    for (key, _) in keys.into_iter().filter(|(_, used)| *used) {
        report(&at.key(key));
    }
    for (section, condition) in rule.conditions() {
        if matches!(condition, Condition::Text(key, _) if key.needs_job()) {
            report(&at.key(section).key(condition.key()));
        }
    }
}

/// A busy runner is running already, so it cannot be refused, and its spec cannot change.
fn of_busy_runner(rule: &Definition, node: &Node, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    const LIMIT: &str = "a rule for `pods: busyRunner` can change only labels and annotations";
    const ALLOWED: [&str; 11] = [
        "name",
        "description",
        "priority",
        "match",
        "exclude",
        "preconditions",
        "mutate",
        "mode",
        "onError",
        "onMissing",
        "allowUnknownFields",
    ];
    let keys = node.entries().iter().map(|(key, _)| key.name.as_str());
    // The reader has reported the keys that no rule has.
    for key in keys.filter(|key| !ALLOWED.contains(key) && SHAPE.field(key).is_some()) {
        let diagnostic = Diagnostic::error(&at.key(key), LIMIT).at_key();
        diagnostics.push(diagnostic.advise("move this key to a rule of its own"));
    }
    let at = at.key("mutate");
    for outline in rule.outlines() {
        let sections = outline["metadata"].entries();
        for (section, entries) in
            sections.chain(outline.entries().filter(|(key, _)| *key != "metadata"))
        {
            if section != "labels" && section != "annotations" {
                diagnostics.push(Diagnostic::error(&at, LIMIT).help(format!("remove `{section}`")));
            } else if let Some((key, _)) =
                entries.entries().find(|(key, _)| pod::is_identifying(key))
            {
                let diagnostic = Diagnostic::error(
                    &at,
                    format!("`{}` is reserved for ARC and podtailor", key.escape_debug()),
                );
                diagnostics.push(diagnostic.advise("choose another key"));
            }
        }
    }
}
