//! Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
//! With the label on its template, the pod's own admission does the rest.
//!
//! A step that a rule denies is refused here, as a Job. The hooks report that at once, whereas a
//! refused pod is only created again until they time out.

use serde_json::{Value, json};

use super::{
    Admission, Need, Outcome, Subject, accounts::Accounts, journal::Journal, select, settle,
};
use crate::{
    model::{
        facts::Identity,
        pod::{self, Kind, RUNNER_LABEL},
    },
    rules::{Rule, RuleSet},
    text::json::Json,
};

const TEMPLATE_LABELS: [&str; 4] = ["spec", "template", "metadata", "labels"];

/// The pod that `job` will make, as far as that is known before the API server's defaults.
pub fn pod_of(job: &Value) -> Value {
    let (mut pod, name) = (job["spec"]["template"].clone(), pod::name(job));
    let metadata = pod.make(&["metadata"]);
    *metadata.make(&["generateName"]) = format!("{name}-").into();
    *metadata.make(&["namespace"]) = job["metadata"]["namespace"].clone();
    *metadata.make(&["ownerReferences"]) =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name}]);
    if let Some(runner) = job["metadata"]["labels"].get(RUNNER_LABEL) {
        *metadata.make(&["labels", RUNNER_LABEL]) = runner.clone();
    }
    pod
}

/// `admission` is that of [`pod_of`] the Job.
pub fn decide<'r>(
    rules: &'r RuleSet,
    job: &Value,
    admission: Admission<'_>,
) -> Result<Outcome<'r>, Need> {
    let mut journal = Journal::new(rules.all(), false);
    let runner = match Identity::of(job, admission.namespace, admission.user_info) {
        Identity::Proven { name, .. } | Identity::Claimed(name) => name,
        Identity::Unlabelled => return Ok(journal.close(None)),
        Identity::Disputed(warning) => {
            journal.warn(warning);
            return Ok(journal.close(None));
        }
    };
    let may_take_steps =
        |rule: &Rule| rule.matches.takes(Kind::Step) && rule.reaches(admission.namespace);
    // The label puts the pod behind a webhook that fails closed, which is worth it only if a rule may want the pod.
    if !pod::is_step_name(pod::name(job)) || !rules.all().iter().any(may_take_steps) {
        return Ok(journal.close(None));
    }
    if let Some(refusal) = refusal(rules, admission)? {
        return Ok(refusal);
    }
    let mut labelled = job.clone();
    *labelled.make(&TEMPLATE_LABELS).make(&[RUNNER_LABEL]) = runner.into();
    Ok(journal.close((labelled != *job).then_some(labelled)))
}

/// Only a `deny` counts. Other rules may fail here for want of a default that the pod will have.
fn refusal<'r>(rules: &'r RuleSet, admission: Admission<'_>) -> Result<Option<Outcome<'r>>, Need> {
    let subject = Subject::new(admission);
    let (mut journal, mut accounts) = (
        Journal::new(rules.all(), false),
        Accounts::new(admission.effort),
    );
    let denies = |rule: &Rule| rule.denies() && !rule.is_audit();
    let selected = select::rules(rules, denies, &subject, &mut journal, &mut accounts)?;
    if journal.has_failure() {
        journal = Journal::new(rules.all(), false);
    }
    if journal.denial.is_none() {
        settle::rules(selected.rules, &subject, &mut journal, &mut accounts);
    }
    accounts.confirm()?;
    Ok(journal.denial.is_some().then(|| journal.close(None)))
}
