//! Hooks up to 0.7 run a container step as a Job, and label the Job but not its pod.
//! With the label on its template, the pod's own admission does the rest.
//!
//! A step that a rule would refuse is refused here, as a Job. The hooks report that at once, whereas a
//! refused pod is only created again until they time out.

use serde_json::{Value, json};

use super::{Admission, Need, Ruling, Status, Subject, Target, journal::Journal, pipeline};
use crate::{
    expression::Variable,
    model::{
        facts::Identity,
        pod::{self, Kind, RUNNER_LABEL},
    },
    patch::writes,
    rules::{Rule, RuleSet, Validation},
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
    if pod["spec"]["serviceAccountName"].text().is_empty() {
        *pod.make(&["spec", "serviceAccountName"]) = "default".into();
        *pod.make(&["spec", "serviceAccount"]) = "default".into();
    }
    pod
}

/// Whether `check` reads a field that the Job's `pod` lacks, and that the pod's own admission may fill in.
pub fn awaits_default(check: &Validation, pod: &Value) -> bool {
    const DEFAULTED: [&str; 7] = [
        "enableServiceLinks",
        "imagePullSecrets",
        "overhead",
        "preemptionPolicy",
        "priority",
        "priorityClassName",
        "tolerations",
    ];
    // A LimitRange gives the amounts that a container lacks, and a limit gives its request.
    let lacks = |sides: &[&str], resource: &str| {
        let lacks_it = |container: &Value| {
            (sides.iter()).all(|side| container["resources"][side][resource].is_null())
        };
        pod::containers(pod).all(lacks_it)
    };
    let lacks_any = |side| ["cpu", "memory"].iter().any(|it| lacks(&[side], it));
    (check.expression.paths()).any(|(variable, keys)| match (variable, &keys[..]) {
        (Variable::Requests, [resource]) => lacks(&["requests", "limits"], resource),
        (Variable::Limits, [resource]) => lacks(&["limits"], resource),
        (Variable::Requests | Variable::Limits, _) => true,
        (Variable::Object, _) => {
            let path = writes::path(keys.iter().copied());
            let reads = |field: &[&str]| {
                writes::overlap(&path, &writes::path(field.iter().copied()))
                    && check.expression.depends_on(field)
            };
            let reads_amounts = |side| reads(&["spec", "containers", "*", "resources", side]);
            (DEFAULTED.iter()).any(|field| pod["spec"][field].is_null() && reads(&["spec", field]))
                || (["requests", "limits"].into_iter())
                    .any(|side| reads_amounts(side) && lacks_any(side))
        }
        _ => false,
    })
}

/// `admission` is that of [`pod_of`] the Job.
pub fn decide<'r>(
    rules: &'r RuleSet,
    job: &Value,
    admission: Admission<'_>,
) -> Result<Ruling<'r>, Need> {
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
    // The label puts the pod behind a webhook that fails closed, which is worth it only if podtailor may change the pod.
    let may_meet_placeholders =
        admission.is_node_reserved || rules.with_headroom().next().is_some();
    if !pod::is_step_name(pod::name(job))
        || !(may_meet_placeholders || rules.all().iter().any(may_take_steps))
    {
        return Ok(journal.close(None));
    }
    if let Some(refusal) = refusal(rules, admission)? {
        return Ok(refusal);
    }
    let mut labelled = job.clone();
    *labelled.make(&TEMPLATE_LABELS).make(&[RUNNER_LABEL]) = runner.into();
    Ok(journal.close((labelled != *job).then_some(labelled)))
}

fn refusal<'r>(rules: &'r RuleSet, admission: Admission<'_>) -> Result<Option<Ruling<'r>>, Need> {
    let subject = Subject::new(Admission {
        target: Target::StepTemplate,
        ..admission
    });
    let mut outcome = pipeline(rules, |_| true, &subject)?;
    // A rule may fail here for want of a default that the pod will have, but it must not hide a `deny`.
    if !outcome.is_refused_in_doubt() && matches!(outcome.refusal(), Some((_, Status::Failed(_)))) {
        outcome = pipeline(rules, |rule| rule.denies(), &subject)?;
    }
    let is_certain = matches!(outcome.refusal(), Some((_, Status::Refused)));
    Ok((is_certain || outcome.is_refused_in_doubt()).then_some(outcome))
}
