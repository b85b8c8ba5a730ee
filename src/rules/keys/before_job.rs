//! What a rule may ask if it acts when the runner is created.

use crate::{
    expression::Variable,
    model::pod::Kind,
    rules::{Condition, Definition, Key},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        yaml::Trail,
    },
};

/// The rule must come out the same for a runner as it later does for that runner's workflow pod.
pub fn check(
    key: &str,
    unknown_yet: &str,
    rule: &Definition,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) {
    if !rule.matches.takes(Kind::Workflow) || rule.matches.takes(Kind::Runner) {
        let diagnostic = Diagnostic::error(
            &at.key("match").key("pods"),
            format!("a rule with {key} is for workflow pods"),
        );
        diagnostics.push(
            diagnostic.advise(
                "remove `pods`; podtailor finds their runners without `runner` being listed",
            ),
        );
    }
    for (section, condition) in rule.conditions() {
        if !matches!(
            condition,
            Condition::Pods(_)
                | Condition::RunnerSelector(_)
                | Condition::Text(Key::Namespaces | Key::ScaleSets, _)
        ) {
            let diagnostic = Diagnostic::error(&at.key(section).key(condition.key()), unknown_yet);
            diagnostics.push(diagnostic.at_key().help(format!(
                "a rule with {key} matches by namespaces, scaleSets and runnerSelector"
            )));
        }
    }
    for (index, precondition) in rule.preconditions.iter().enumerate() {
        if let Some(help) = unknown_variable(key, precondition.variables()) {
            let at = at.key("preconditions");
            diagnostics.push(Diagnostic::error(&at.index(index), unknown_yet).help(help));
        }
    }
}

/// What to say of the first of `variables` that is not known before the job.
pub fn unknown_variable(key: &str, variables: &[Variable]) -> Option<String> {
    let is_known = |variable: &&Variable| matches!(variable, Variable::Runner | Variable::ScaleSet);
    let unknown = variables.iter().find(|variable| !is_known(variable))?;
    Some(format!(
        "it reads `{}`; with {key}, only `runner` and `scaleSet` can be read here",
        unknown.name()
    ))
}
