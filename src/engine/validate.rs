//! `validations`: checks of the finished pod, after every rule and repair.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Admission, Need, Status, Subject, Target,
    accounts::Accounts,
    journal::{self, Journal},
    select::RUN_AGAIN,
    step_job,
};
use crate::{
    expression::{Expression, Variable},
    model::facts::Gap,
    patch::writes,
    rules::{OnFailure, Rule, Validation},
};

/// Why a validation does not hold.
enum Unmet {
    /// With its message, and whether that may hold the pod's variables.
    False(String, bool),
    Undecided(String),
    Failed(String),
}

/// `undecided` are rules that may not be for this pod at all, each with why that is not known.
pub fn pod<'r>(
    pod: &Value,
    undecided: &[(&'r Rule, String)],
    arrived: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Result<(), Need> {
    let matched = journal.matched().filter(|rule| rule.validations.is_some());
    let doubted = undecided.iter().map(|(rule, doubt)| (*rule, Some(doubt)));
    let rules: Vec<_> = matched.map(|rule| (rule, None)).chain(doubted).collect();
    let mut subject = Subject::new(Admission { pod, ..**arrived });
    subject.kind = arrived.kind;
    for (rule, doubt) in rules {
        for check in rule.validations.iter().flat_map(|all| &all.checks) {
            let unmet = accounts
                .pay(rule, || try_check(check, &subject, journal))
                .unwrap_or_else(|over_budget| Ok(Some(Unmet::Failed(over_budget))))?;
            match unmet {
                None => continue,
                Some(_)
                    if arrived.target == Target::StepTemplate
                        && step_job::awaits_default(check, pod) =>
                {
                    continue;
                }
                Some(unmet) => record(unmet, doubt, rule, journal),
            }
            if journal.denial.is_some() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The expression is tried first, since `a || b` may not need the fact that `b` reads.
fn try_check(
    check: &Validation,
    subject: &Subject<'_>,
    journal: &Journal<'_>,
) -> Result<Option<Unmet>, Need> {
    let error = match check.expression.holds(subject) {
        Ok(true) => return Ok(None),
        Ok(false) => return Ok(Some(refusal(check, subject, journal))),
        Err(error) => error,
    };
    let variables = check.expression.variables().iter();
    for topic in variables.filter_map(|&variable| subject.topic(variable)) {
        match subject.facts.gap(topic) {
            Some(Gap::Pending) => return Err(Need::Fact(topic)),
            Some(Gap::Missing(reason)) => return Ok(Some(Unmet::Undecided(reason.to_owned()))),
            None => {}
        }
    }
    Ok(Some(Unmet::Failed(error.to_string())))
}

fn refusal(check: &Validation, subject: &Subject<'_>, journal: &Journal<'_>) -> Unmet {
    let message = check.message.as_ref();
    let is_private = message.is_some_and(|message| {
        let mut variables = message.variables().iter();
        variables.any(|variable| {
            matches!(
                variable,
                Variable::Object | Variable::Env | Variable::Runner
            )
        })
    });
    let mut text = message.map_or_else(
        || format!("the finished pod fails `{}`", check.expression.source()),
        |message| message.describe(subject),
    );
    let writers = writers(&check.expression, journal);
    if !writers.is_empty() {
        text = format!("{text} (set by {})", journal::rule_names(&writers));
    }
    Unmet::False(text, is_private)
}

/// The rules that wrote what `expression` reads of the pod.
fn writers<'r>(expression: &Expression, journal: &Journal<'r>) -> Vec<&'r Rule> {
    let mut ranks = BTreeSet::new();
    for (variable, mut keys) in expression.paths() {
        keys.truncate(keys.iter().take_while(|key| **key != "*").count());
        ranks.extend(match variable {
            Variable::Object => journal.writes.writers(&writes::path(keys)),
            Variable::Env => {
                let env = ["spec", "containers", "job", "env"];
                journal
                    .writes
                    .writers(&writes::path(env.into_iter().chain(keys)))
            }
            Variable::Requests | Variable::Limits => {
                // A limit stands in for an absent request, and a repair may move one to meet the other.
                let amounts = ["requests", "limits"].map(|side| {
                    writes::path(["resources", side].into_iter().chain(keys.iter().copied()))
                });
                let is_read = |own: &str| amounts.iter().any(|amount| writes::overlap(own, amount));
                let side = usize::from(variable == Variable::Limits);
                let own_side = journal.writes.writers_where(|path| {
                    resources_in(path).is_some_and(|own| writes::overlap(own, &amounts[side]))
                });
                if own_side.is_empty() {
                    journal
                        .writes
                        .writers_where(|path| resources_in(path).is_some_and(is_read))
                } else {
                    own_side
                }
            }
            _ => Vec::new(),
        });
    }
    ranks
        .into_iter()
        .filter_map(|rank| journal.rule(rank))
        .collect()
}

/// The end of `path`, from a container's or the pod's `resources` on.
fn resources_in(path: &str) -> Option<&str> {
    path.find("/resources").map(|start| &path[start..])
}

/// With a `doubt`, the rule may not be for this pod at all.
fn record<'r>(unmet: Unmet, doubt: Option<&String>, rule: &'r Rule, journal: &mut Journal<'r>) {
    let skips = |choice: OnFailure| choice == OnFailure::Skip;
    // A tenant's rule could cause the error, and so get round the check.
    let may_fail =
        skips(rule.on_error) && (rule.is_tenants() || !journal.applied().any(Rule::is_tenants));
    let (status, reason, is_private, is_excused) = match (unmet, doubt.cloned()) {
        (Unmet::False(message, is_private), None) => (Status::Refused, message, is_private, false),
        (Unmet::False(message, is_private), Some(doubt)) => {
            let message = format!("{message}; the rule may not be for this pod, but {doubt}");
            (Status::Missing(doubt), message, is_private, false)
        }
        (Unmet::Undecided(reason), _) | (Unmet::Failed(_), Some(reason)) => {
            let message = format!("a validation cannot be decided: {reason}");
            (
                Status::Missing(reason),
                message,
                false,
                skips(rule.on_missing),
            )
        }
        (Unmet::Failed(cause), None) => (Status::Failed(cause.clone()), cause, false, may_fail),
    };
    if rule.is_audit() {
        let reason = if is_private {
            "a validation is false"
        } else {
            &reason
        };
        let finding = format!("would refuse the pod: {reason}");
        journal.warn(format!("rule {} (audit) {finding}", rule.name));
        journal.revise(rule, Status::Audited(finding));
    } else if is_excused {
        journal.warn(format!(
            "rule {} left out a validation: {reason}",
            rule.name
        ));
        if rule.only_validates() {
            journal.revise(rule, status);
        }
    } else {
        let reason = match status {
            Status::Missing(_) => format!("{reason}. {RUN_AGAIN}"),
            _ => reason,
        };
        journal.revise(rule, status);
        journal.deny(rule, reason, is_private);
    }
}
