//! Withholding, from what podtailor 0.1 noted or stored, all that may be a secret.

use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::changes::Screen;
use crate::{
    model::history::{
        Admitted, FORMAT, Inputs, Note, OBSTACLES, Outcome, Record, Request,
        place::{Place, WITHHELD},
        quoting,
        reads::Spill,
    },
    text::json::Json,
};

const OLD_PRIVATE_DENIAL: &str = "its message, which may hold the pod's variables";

/// Reads a note of this version or an earlier one.
pub fn read_note(text: &str) -> Option<Note> {
    let mut note: Note = serde_json::from_str(text).ok()?;
    if note.format < FORMAT {
        if let Some(denial) = &mut note.denial {
            scrub_denial(denial, Some(&note.admission));
        }
        scrub_parts(Some(&mut note.admission), &mut note.inputs);
        note.format = FORMAT;
    }
    Some(note)
}

/// Scrubs a record's own fields. `admission` is only read.
pub fn scrub_record(record: &mut Record, admission: Option<&Admitted>) {
    match record.outcome {
        Outcome::Denied => scrub_denial(&mut record.reason, admission),
        outcome => scrub_reason(outcome, &mut record.reason),
    }
    for step in record.steps.values_mut() {
        scrub_reason(step.outcome, &mut step.reason);
    }
}

pub fn scrub_parts(admission: Option<&mut Admitted>, inputs: &mut Option<Inputs>) {
    let request = inputs
        .as_ref()
        .and_then(|inputs| serde_json::from_str::<Request>(inputs.request.get()).ok());
    if let Some(admission) = admission {
        // A variable was kept if a rule read it, and that rule may have copied it anywhere.
        let has_kept = request
            .as_ref()
            .is_some_and(|request| has_kept_variable(&request.pod));
        scrub_admission(
            admission,
            if has_kept {
                Spill::Values
            } else {
                Spill::Nowhere
            },
        );
    }
    *inputs = inputs
        .take()
        .zip(request)
        .and_then(|(inputs, mut request)| {
            Place::Pod.withhold(&mut request.pod);
            Place::Pod.withhold(&mut request.namespace);
            Some(Inputs {
                request: to_raw_value(&request).ok()?,
                runner: withheld(&inputs.runner)?,
                node: inputs.node,
            })
        });
}

fn withheld(pod: &RawValue) -> Option<Box<RawValue>> {
    let mut pod = serde_json::from_str(pod.get()).ok()?;
    Place::Pod.withhold(&mut pod);
    to_raw_value(&pod).ok()
}

/// The hooks' own variables, which are `true`, were always kept.
fn has_kept_variable(pod: &Value) -> bool {
    let mut variables =
        crate::model::pod::containers(pod).flat_map(|container| container["env"].items());
    variables.any(|variable| !matches!(variable["value"].text(), "" | "true" | WITHHELD))
}

fn scrub_admission(admission: &mut Admitted, spill: Spill) {
    let screen = Screen::default();
    for change in &mut admission.changes {
        screen.withhold(&mut change.path, &mut change.value, spill);
    }
    let remarks = admission
        .matched
        .iter_mut()
        .filter_map(|rule| rule.instead.as_mut());
    for remark in remarks.filter(|remark| !remark.starts_with("not applied")) {
        cut(remark);
    }
    for warning in admission
        .warnings
        .iter_mut()
        .filter(|warning| warning.starts_with("rule "))
    {
        cut(warning);
    }
}

/// Withholds a cause, or the paths that a rule would change.
fn cut(text: &mut String) {
    let paths = text
        .find("would change /")
        .map(|start| start + "would change ".len());
    let ends = [text.find(": ").map(|start| start + ": ".len()), paths];
    if let Some(end) = ends.into_iter().flatten().min() {
        text.replace_range(end.., WITHHELD);
    }
}

/// A rule's own message stays. The cause of a failure may quote a name that a rule computed.
fn scrub_denial(denial: &mut String, admission: Option<&Admitted>) {
    let mut remarks = admission
        .iter()
        .flat_map(|all| &all.matched)
        .filter_map(|rule| rule.instead.as_ref());
    if denial.ends_with(OLD_PRIVATE_DENIAL)
        || denial.contains('`')
        || remarks.any(|remark| remark.starts_with("failed"))
    {
        cut(denial);
    }
}

/// As in `container job: StartError: exec: …` and `FailedMount: …`.
fn scrub_reason(outcome: Outcome, text: &mut String) {
    let start = match text.split_once(": ") {
        _ if outcome != Outcome::NotStarted => return,
        Some((reason, _)) if OBSTACLES.contains(&reason) => 0,
        Some((container, _)) => container.len() + 2,
        None => return,
    };
    if let Some((reason, message)) = text[start..].split_once(": ") {
        let quoted = quoting::quote(reason, message, false);
        text.replace_range(start.., &quoted);
    }
}
