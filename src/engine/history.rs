//! The note from which the observer makes a job's record, and running the rules again on such a record.

mod changes;
mod doubt;
mod replay;
#[cfg(test)]
mod tests;
pub mod upgrade;
mod wording;

use serde::Serialize;
use serde_json::{Value, json};

pub use self::{
    replay::{Difference, Replayed, replay},
    wording::Wording,
};
use super::{Admission, Ruling, Status, Verdict, actions::fast_start};
use crate::{
    model::{
        context::Read,
        facts::{Gap, Topic},
        history::{
            ANNOTATION, Admitted, COMPUTED_ANNOTATION, FORMAT, MatchedRule, Note, Request,
            place::Place,
            reads::{ReadObject, Spill},
        },
        pod::{self, Kind},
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
pub fn note(rules: &RuleSet, admission: Admission<'_>, outcome: &Ruling<'_>) -> Option<String> {
    let kind = Kind::of(admission.pod).filter(|kind| !kind.is_runner())?;
    let wording = Wording::of(outcome);
    let (result, denial) = match &outcome.verdict {
        Verdict::Changed(pod) => (pod, None),
        Verdict::Unchanged => (admission.pod, None),
        Verdict::Denied(denial) => (admission.pod, Some(wording.denial(denial))),
    };
    let mut note = Note {
        format: FORMAT,
        scale_set: admission.facts.scale_set().map(str::to_owned),
        job: admission.facts.job.known().cloned(),
        denial,
        admitted_at: admission.now.try_into().ok(),
        waited: Some(admission.waited.as_secs_f64()),
        sizing: outcome.sizing.as_deref().cloned(),
        admission: Admitted {
            rules_version: rules.version().to_owned(),
            matched: outcome
                .reports
                .iter()
                .filter_map(|report| matched(report, &wording))
                .collect(),
            changes: Vec::new(),
            warnings: wording.warnings(),
        },
        inputs: None,
    };
    // `replay` covers only workflow pods.
    if kind == Kind::Workflow && is_small(admission.pod) {
        let mut changes = changes::between(admission.pod, result, outcome);
        changes.retain(|change| !fast_start::is_own(change, result));
        let sizes = changes
            .iter()
            .map(|change| change.path.len() + bytes(&change.value));
        if sizes.sum::<usize>() <= MAX_PART_BYTES {
            note.admission.changes = changes;
            note.inputs = inputs(rules, admission, outcome).ok();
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
pub fn attach(note: Option<&str>, arrived: &Value, outcome: &mut Ruling<'_>) -> Option<Value> {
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

/// Marks a pod of the hooks in which one of the `applied` rules may have copied a withheld value to a shown place.
pub(super) fn mark<'r>(pod: &mut Value, applied: impl Iterator<Item = &'r Rule>) {
    if Kind::of(pod).is_none_or(Kind::is_runner) {
        return;
    }
    let mark = match applied.map(|rule| rule.reading().spill).max() {
        Some(Spill::Names) => "names",
        Some(Spill::Values) => "values",
        _ => return,
    };
    *pod.make(&["metadata", "annotations", COMPUTED_ANNOTATION]) = mark.into();
}

fn detach(pod: &mut Value) {
    if let Some(annotations) = pod.pointer_mut("/metadata/annotations") {
        annotations.unset(ANNOTATION);
    }
}

fn fixed_remark(status: &Status) -> Option<&'static str> {
    match status {
        Status::Validated => Some("its validations hold"),
        Status::Refused => Some("refused the pod"),
        _ => None,
    }
}

fn matched((rule, status): &(&Rule, Status), wording: &Wording<'_, '_>) -> Option<MatchedRule> {
    let instead = match status {
        Status::Applied | Status::Validated | Status::Refused => {
            fixed_remark(status).map(str::to_owned)
        }
        Status::Audited(finding) => Some(format!("in audit mode: {}", wording.remark(finding))),
        Status::Missing(reason) => Some(format!("not applied: {reason}")),
        Status::Failed(cause) => Some(format!("failed: {}", wording.cause(cause))),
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
struct Inputs {
    request: Request,
    runner: Option<Value>,
    node: Option<Value>,
}

fn inputs(
    rules: &RuleSet,
    admission: Admission<'_>,
    outcome: &Ruling<'_>,
) -> serde_json::Result<Inputs> {
    let Admission {
        facts,
        namespace,
        user_info,
        ..
    } = admission;
    let mut readers = rules.candidates(namespace, facts);
    readers.retain(|rule| !rule.reading().reads.is_empty() && rule.reaches(namespace));
    let withheld = |original: &Value, source: ReadObject| {
        let mut stored = original.clone();
        pod::remove_apply_records(&mut stored);
        detach(&mut stored);
        Place::Pod.withhold(&mut stored);
        let reads = readers.iter().flat_map(|rule| &rule.reading().reads);
        for read in reads.filter(|read| read.source == source) {
            read.keep_literals(original, &mut stored);
        }
        stored
    };
    // A refusal ends the admission before every rule has had its turn.
    let is_admitted = !matches!(outcome.verdict, Verdict::Denied(_));
    let unmatched = (readers.iter()).filter(|rule| {
        is_admitted && !outcome.reports.iter().any(|(own, _)| own.rank == rule.rank)
    });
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
        pod: withheld(admission.pod, ReadObject::Pod),
        user_info,
        namespace: (namespace.flatten()).map_or(Value::Null, |namespace| {
            withheld(&namespace, ReadObject::Namespace)
        }),
        require_match: admission.require_match,
        is_node_reserved: admission.is_node_reserved,
        loans: serde_json::to_value(admission.loans)?,
        no_runner: missing(Topic::Runner),
        no_job: missing(Topic::Job),
        judged: unmatched.map(|rule| rule.fingerprint.version).collect(),
    };
    let node = (facts.node.as_ref())
        .map(|node| json!({"metadata": {"name": node.name, "labels": node.labels}}));
    Ok(Inputs {
        request,
        runner: (facts.runner.known()).map(|runner| withheld(&runner.pod(), ReadObject::Runner)),
        node,
    })
}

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
