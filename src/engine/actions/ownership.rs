//! Tying a pod of the hooks to its runner.

use serde_json::{Value, json};

use super::caches;
use crate::{
    engine::Subject,
    model::{
        facts::Runner,
        pod::{self, HOME_ANNOTATION, Kind},
        reservation::RESERVATION_LABEL,
    },
    text::json::Json,
};

/// Returns the runner, unless it cannot be an owner: Kubernetes would delete at once a pod whose owner
/// is in another namespace, and a second owner would keep a Job's pod alive after its Job.
pub fn own_by_runner<'s>(pod: &mut Value, subject: &'s Subject<'_>) -> Option<&'s Runner> {
    let runner = subject.facts.runner.known()?;
    if pod::owning_job(subject.pod).is_some() || is_elsewhere(runner, subject) {
        return None;
    }
    let owners = pod.make(&["metadata", "ownerReferences"]).make_list();
    owners.retain(|owner| owner["uid"] != runner.uid || owner["name"] == runner.name);
    if !owners.iter().any(|owner| owner["uid"] == runner.uid) {
        owners.push(
            json!({"apiVersion": "v1", "kind": "Pod", "name": runner.name, "uid": runner.uid}),
        );
    }
    Some(runner)
}

/// A runner that is killed deletes no pod, so one that holds a cache or a reservation must go with it.
pub fn tie_to_runner(pod: &mut Value, subject: &Subject<'_>) {
    let is_hooks = subject.kind.is_some_and(|kind| !kind.is_runner());
    let holds =
        caches::has_lent_claim(pod) || pod["metadata"]["labels"][RESERVATION_LABEL].is_string();
    if holds && subject.kind == Some(Kind::Workflow) {
        own_by_runner(pod, subject);
    }
    if let Some(runner) =
        (subject.facts.runner.known()).filter(|it| is_hooks && is_elsewhere(it, subject))
    {
        *pod.make(&["metadata", "annotations", HOME_ANNOTATION]) =
            format!("{}/{}", runner.namespace, runner.uid).into();
    }
}

/// Only the runner's own token proves that. Offline, a pod may be moved to any namespace.
fn is_elsewhere(runner: &Runner, subject: &Subject<'_>) -> bool {
    runner.namespace != subject.namespace && !subject.user_info.is_null()
}
