//! The note from which the observer makes a job's record, and running the rules again on such a record.

mod changes;
mod replay;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

pub use self::replay::{Difference, Replayed, replay};
use super::{Admission, Outcome, Status, Verdict};
use crate::{
    model::{
        context::Read,
        facts::{Gap, Runner, Topic},
        history::{ANNOTATION, Admitted, MatchedRule, Note, Request, secrets::Secrets},
        pod::Kind,
    },
    rules::{Rule, RuleSet},
    text::json::Json,
};

/// A pod's annotations may have 256 KiB in all, and the note must never be why a pod is refused.
const MAX_NOTE_BYTES: usize = 64 << 10;
const MAX_ANNOTATION_BYTES: usize = 250 << 10;
/// Of the pod, and of what the rules changed. Past this, the note says only which rules matched.
const MAX_PART_BYTES: usize = 24 << 10;

/// The value for [`ANNOTATION`], if the pod is one that the hooks make and has room for it.
pub fn note(rules: &RuleSet, admission: Admission<'_>, outcome: &Outcome<'_>) -> Option<String> {
    let kind = Kind::of(admission.pod).filter(|kind| !kind.is_runner())?;
    let (result, denial) = match &outcome.verdict {
        Verdict::Changed(pod) => (pod, None),
        Verdict::Unchanged => (admission.pod, None),
        Verdict::Denied(denial) => (admission.pod, Some(denial.public())),
    };
    let mut note = Note {
        scale_set: admission.facts.scale_set().map(str::to_owned),
        job: admission.facts.job.known().cloned(),
        denial,
        admitted_at: admission.now.try_into().ok(),
        sizing: outcome.sizing.as_deref().cloned(),
        admission: Admitted {
            rules_version: rules.version().to_owned(),
            matched: outcome.reports.iter().filter_map(matched).collect(),
            changes: Vec::new(),
            warnings: outcome.warnings.clone(),
        },
        inputs: None,
    };
    if is_small(admission.pod) {
        let mut secrets = Secrets::default();
        let inputs = inputs(rules, admission, &mut secrets);
        let mut changes = changes::between(admission.pod, result, outcome);
        if changes
            .iter()
            .map(|change| change.path.len() + bytes(&change.value))
            .sum::<usize>()
            <= MAX_PART_BYTES
        {
            for change in &mut changes {
                secrets.scrub_value(&mut change.value);
                secrets.scrub(&mut change.path);
            }
            // A step's variables are its workflow pod's, which are not at hand to be withheld.
            if kind == Kind::Workflow {
                (note.admission.changes, note.inputs) = (changes, inputs.ok());
            }
        }
    }
    let others = result["metadata"]["annotations"]
        .entries()
        .filter(|(key, _)| *key != ANNOTATION);
    let taken: usize = others
        .map(|(key, value)| key.len() + value.text().len())
        .sum();
    let room = MAX_NOTE_BYTES.min(MAX_ANNOTATION_BYTES.saturating_sub(taken));
    let fitting = |note: &Note<_>| {
        serde_json::to_string(note)
            .ok()
            .filter(|text| text.len() <= room)
    };
    fitting(&note).or_else(|| {
        fitting(&Note {
            admission: Admitted::default(),
            inputs: None,
            ..note
        })
    })
}

/// Puts the note on the outcome's pod. Where the rules changed nothing, it returns a copy of `arrived` with the note.
/// A note that the pod arrived with goes in any case, since a job could have written it.
pub fn attach(note: Option<&str>, arrived: &Value, outcome: &mut Outcome<'_>) -> Option<Value> {
    let mut copy = None;
    let pod = match &mut outcome.verdict {
        Verdict::Changed(pod) => pod,
        Verdict::Unchanged => copy.insert(arrived.clone()),
        Verdict::Denied(_) => return None,
    };
    match note {
        Some(note) => *pod.make(&["metadata", "annotations", ANNOTATION]) = note.into(),
        None => detach(pod),
    }
    copy
}

fn detach(pod: &mut Value) {
    if let Some(annotations) = pod.pointer_mut("/metadata/annotations") {
        annotations.unset(ANNOTATION);
    }
}

fn matched((rule, status): &(&Rule, Status)) -> Option<MatchedRule> {
    let instead = match status {
        Status::Applied => None,
        Status::Validated => Some("its validations hold".to_owned()),
        Status::Audited(finding) => Some(format!("in audit mode: {finding}")),
        Status::Refused => Some("refused the pod".to_owned()),
        Status::Missing(reason) => Some(format!("not applied: {reason}")),
        Status::Failed(cause) => Some(format!("failed: {cause}")),
        Status::Unmatched(_) => return None,
    };
    Some(MatchedRule {
        name: rule.name.to_string(),
        source: rule.source.to_string(),
        version: rule.fingerprint.version,
        description: rule.description(),
        instead,
    })
}

/// Written as the JSON of [`Inputs`](crate::model::history::Inputs).
#[derive(Serialize)]
struct Inputs<'a> {
    request: Request,
    runner: Option<&'a RawValue>,
    node: Option<Value>,
}

fn inputs<'a>(
    rules: &RuleSet,
    admission: Admission<'a>,
    secrets: &mut Secrets,
) -> serde_json::Result<Inputs<'a>> {
    let Admission {
        facts,
        namespace,
        user_info,
        ..
    } = admission;
    let readers = (rules.all().iter())
        .filter(|rule| !rule.fingerprint.variables.is_empty() && rule.reaches(namespace));
    let read: Vec<&str> = readers
        .flat_map(|rule| &rule.fingerprint.variables)
        .map(AsRef::as_ref)
        .collect();
    let (mut pod, runner) = (admission.pod.clone(), facts.runner.known());
    detach(&mut pod);
    secrets.withhold(&mut pod, |name| read.contains(&name));
    secrets.extend(runner.into_iter().flat_map(Runner::private_values));
    let missing = |topic| match facts.gap(topic) {
        Some(Gap::Missing(reason)) => Some(reason.to_owned()),
        _ => None,
    };
    let mut user_info = user_info.clone();
    if let Some(extra) = user_info.get_mut("extra").and_then(Value::as_object_mut) {
        extra.retain(|key, _| key.starts_with("authentication.kubernetes.io/pod-"));
    }
    let reads_namespace = rules.reads().contains(&Read::Namespaces);
    let namespace = reads_namespace.then(|| admission.context.namespace(namespace).ok());
    let request = Request {
        pod,
        user_info,
        namespace: namespace.flatten().as_deref().cloned().unwrap_or_default(),
        require_match: admission.require_match,
        loans: serde_json::to_value(admission.loans)?,
        no_runner: missing(Topic::Runner),
        no_job: missing(Topic::Job),
    };
    let node = (facts.node.as_ref())
        .map(|node| json!({"metadata": {"name": node.name, "labels": node.labels}}));
    Ok(Inputs {
        request,
        runner: runner.map(Runner::withheld_pod),
        node,
    })
}

/// Searching for secrets takes time in the square of the size.
fn is_small(pod: &Value) -> bool {
    let old_note = pod["metadata"]["annotations"][ANNOTATION].text();
    let spec = bytes(&pod["spec"]);
    spec <= MAX_PART_BYTES && spec + bytes(&pod["metadata"]) - old_note.len() <= MAX_NOTE_BYTES
}

/// About the length of its JSON.
fn bytes(value: &Value) -> usize {
    4 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(bytes).sum(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| key.len() + bytes(value))
            .sum(),
        _ => 0,
    }
}
