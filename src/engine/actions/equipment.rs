//! What a new runner gets from the rules for its future workflow pod.

use serde_json::Value;

use super::report;
use crate::{
    engine::{Status, Subject, accounts::Accounts, journal::Journal, select},
    model::{fast_start::FastStart, pod::Kind, report::JOB_ANNOTATION},
    rules::{Equipment, Rule, RuleSet},
    text::json::Json,
};

/// Returns the fast start that the runner should get, which no validation judges.
pub fn give<'r>(
    rules: &'r RuleSet,
    runner: &mut Value,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Option<FastStart> {
    // Only the runner's own report may say what its job is.
    if let Some(annotations) = runner.pointer_mut("/metadata/annotations") {
        annotations.unset(JOB_ANNOTATION);
    }
    let matched = matching(rules, subject, journal, accounts);
    let wanted = (matched.iter()).fold(Equipment::default(), |so_far, rule| {
        so_far.then(rule.equipment)
    });
    let result = report::equip(wanted, runner, subject);
    for rule in matched {
        match &result {
            Err(reason)
                if rule.equipment.report.is_some() || rule.equipment.give_up_after.is_some() =>
            {
                journal.warn(format!("rule {} has no effect: {reason}", rule.name));
                journal.revise(rule, Status::Unmatched(reason.clone()));
            }
            _ => journal.revise(rule, Status::Applied),
        }
    }
    wanted.fast_start
}

fn matching<'r>(
    rules: &'r RuleSet,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Vec<&'r Rule> {
    // The runner stands in for its workflow pod, of which these rules read nothing.
    let mut stand_in = Subject::new(**subject);
    stand_in.kind = Some(Kind::Workflow);
    let mut matched = Vec::new();
    for rule in (rules.all().iter())
        .filter(|rule| !rule.equipment.is_empty() && rule.reaches(subject.namespace))
    {
        let verdict = accounts.pay(rule, || select::matches_before_job(rule, &stand_in));
        match verdict.and_then(|result| result.map_err(|error| error.to_string())) {
            Ok(false) => {}
            Ok(true) if rule.is_audit() => {
                journal.revise(rule, Status::Audited("would equip the runner".to_owned()));
            }
            Ok(true) => matched.push(rule),
            Err(error) => {
                journal.warn(format!("rule {} has no effect: {error}", rule.name));
                journal.revise(rule, Status::Failed(error));
            }
        }
    }
    matched
}
