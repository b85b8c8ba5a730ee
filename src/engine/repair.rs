//! Changes that must go with a rule's own, because the API server's admission plugins
//! have already run once and will run again on what we return.

mod resources;
mod service_account;

use serde_json::Value;

use super::{
    Subject,
    journal::{self, Journal},
};
use crate::{model::pod, patch::writes::Writes, text::json::Json};

/// Repairs that run after each rule. `mark` is where the last rule's writes begin.
pub fn after_rule(pod: &mut Value, writes: &Writes, mark: usize) {
    service_account::align_spellings(pod, writes, mark);
}

pub fn pod(pod: &mut Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    if subject.kind.is_none() {
        return;
    }
    let arrived = subject.pod;
    forget_derived(
        pod,
        arrived,
        "priorityClassName",
        &["priority", "preemptionPolicy"],
        journal,
    );
    forget_derived(pod, arrived, "runtimeClassName", &["overhead"], journal);
    service_account::repair(pod, arrived);
    if pod::owning_job(arrived).is_some() {
        keep_sidecars_out(pod, arrived, journal);
    }
    resources::repair(pod, arrived, journal);
}

/// The API server filled in `derived` from the old class, and rejects them beside a new one.
/// It does not fill them in a third time, so they go only when the class changes.
fn forget_derived(
    pod: &mut Value,
    arrived: &Value,
    class: &str,
    derived: &[&str],
    journal: &Journal<'_>,
) {
    if pod["spec"][class].text() == arrived["spec"][class].text() {
        return;
    }
    let class_writer = journal.writes.last_writer(&format!("/spec/{class}"));
    let class_writer = class_writer.and_then(|rank| journal.rule(rank));
    for field in derived {
        let is_operators = |rule| journal.is_overruled(rule, &format!("/spec/{field}"));
        if pod["spec"][field] == arrived["spec"][field] && !class_writer.is_some_and(is_operators) {
            pod.make(&["spec"]).unset(field);
        }
    }
}

/// A Job with a plain sidecar never completes.
fn keep_sidecars_out(pod: &mut Value, arrived: &Value, journal: &mut Journal<'_>) {
    let mut sidecars = Vec::new();
    pod.make(&["spec"]).retain_items("containers", |container| {
        let name = container["name"].text();
        let is_sidecar = pod::container(arrived, name).is_null();
        sidecars.extend(is_sidecar.then(|| name.to_owned()));
        !is_sidecar
    });
    if !sidecars.is_empty() {
        journal.warn(format!(
            "the sidecar {} was left out, since a step's Job would never complete; an init container with restartPolicy: Always can go in",
            journal::some_of(&sidecars)
        ));
    }
}
