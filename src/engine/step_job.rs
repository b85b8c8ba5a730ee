//! Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
//! With the label on its template, the pod's own admission does the rest.

use serde_json::Value;

use super::{Outcome, Verdict};
use crate::{
    model::{
        facts::Identity,
        pod::{self, Kind, RUNNER_LABEL},
    },
    rules::{Member, RuleSet},
    text::json::Json,
};

const TEMPLATE_LABELS: [&str; 4] = ["spec", "template", "metadata", "labels"];

pub fn decide<'r>(
    rules: &'r RuleSet,
    job: &Value,
    namespace: &str,
    user_info: &Value,
) -> Outcome<'r> {
    let mut outcome = Outcome::unchanged();
    let runner = match Identity::of(job, namespace, user_info) {
        Identity::Proven { name, .. } | Identity::Claimed(name) => name,
        Identity::Unlabelled => return outcome,
        Identity::Disputed(warning) => {
            outcome.warnings.push(warning);
            return outcome;
        }
    };
    let is_labelled =
        TEMPLATE_LABELS.iter().fold(job, |value, key| &value[key])[RUNNER_LABEL] == runner;
    // The label puts the pod behind a webhook that fails closed, which is worth it only if a rule may want the pod.
    if !is_labelled
        && pod::is_step_name(pod::name(job))
        && rules
            .members()
            .iter()
            .any(|member| may_take_steps(member, namespace))
    {
        let mut job = job.clone();
        *job.make(&TEMPLATE_LABELS).make(&[RUNNER_LABEL]) = runner.into();
        outcome.verdict = Verdict::Changed(job);
    }
    outcome
}

fn may_take_steps(member: &Member, namespace: &str) -> bool {
    member
        .confined_to
        .as_deref()
        .is_none_or(|tenant| tenant == namespace)
        && member.rule.reaches(namespace)
        && member
            .rule
            .native()
            .is_none_or(|native| native.matches.takes(Kind::Step))
}
