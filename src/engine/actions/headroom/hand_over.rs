//! The workflow pod of a runner that has a reservation.
//!
//! The pod needs nothing special to take the capacity: it goes through the scheduler, which preempts placeholders for it.

use serde_json::Value;

use super::protect;
use crate::{
    engine::{Subject, actions::placement, journal::Journal},
    model::{
        pod,
        reservation::{RESERVATION_LABEL, reserved_size},
        resource_list::Size,
    },
    rules::Placement,
    text::json::Json,
};

pub fn hand_over(pod: &mut Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let runner = (subject.facts.runner.known()).filter(|runner| runner.has_reservation);
    let rule = journal.applied().rfind(|rule| rule.headroom.is_some());
    if let Some(runner) = (runner.is_some() || rule.is_some())
        .then(|| subject.runner_pod())
        .flatten()
    {
        protect(pod, |key| runner["metadata"]["annotations"][key].as_str());
    }
    if let Some(headroom) = rule.and_then(|rule| rule.headroom.as_ref()) {
        protect(pod, |key| headroom.metadata.annotations.get(key));
    }
    let Some(runner) = runner else {
        if let Some(rule) = rule {
            journal.warn(format!(
                "rule {} has headroom, but this pod's runner has no reservation, so the pod may wait for capacity",
                rule.name
            ));
        }
        return;
    };
    *pod.make(&["metadata", "labels", RESERVATION_LABEL]) = runner.uid.as_str().into();
    // The rule may have been skipped or removed since. With a nodeName, the pod could not preempt, and would fail.
    let is_placed = journal.applied().any(|rule| rule.placement.is_some());
    if !is_placed && let Err(error) = placement::place(Placement::SameNode, pod, subject, journal) {
        return journal.warn(format!("the pod cannot use its reservation: {error}"));
    }
    if !pod["spec"]["nodeName"].text().is_empty() || pod::held_to(pod) != runner.node.as_deref() {
        return journal.warn(
            "the pod does not use its reservation, because a later rule changed its placement"
                .to_owned(),
        );
    }
    if let Some(reserved) = subject.runner_pod().and_then(reserved_size) {
        // The placeholder has a RuntimeClass's overhead on top of the reserved size.
        let asked = Size::of_pod(pod).minus(&Size::of(&pod["spec"]["overhead"]));
        for resource in asked.beyond(&reserved) {
            journal.warn(format!(
                "the pod asks for {} of {resource}, and headroom reserved {}: it may wait for the rest",
                asked.get(resource),
                reserved.get(resource)
            ));
        }
    }
}
