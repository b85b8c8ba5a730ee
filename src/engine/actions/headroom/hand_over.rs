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

/// Sends a pinned pod of the hooks through the scheduler where placeholders may fill its node. With a
/// `nodeName` it could not preempt them, and the kubelet would fail it.
pub fn unpin(pod: &mut Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let (node, runner) = (&pod["spec"]["nodeName"], subject.facts.runner.known());
    let is_reserved = subject.is_node_reserved || runner.is_some_and(|it| it.has_reservation);
    let is_hooks = subject.kind.is_some_and(|kind| !kind.is_runner());
    if !is_reserved
        || !is_hooks
        || node.text().is_empty()
        || *node != subject.pod["spec"]["nodeName"]
    {
        return;
    }
    let mut placed = pod.clone();
    let result = if runner.is_some_and(|runner| runner.node.as_deref() == node.as_str()) {
        placement::place(Placement::SameNode, &mut placed, subject, journal)
    } else {
        placement::schedule_where_pinned(&mut placed)
    };
    match result {
        Ok(()) => *pod = placed,
        Err(error) => journal.warn(format!("the pod cannot preempt placeholders: {error}")),
    }
}
