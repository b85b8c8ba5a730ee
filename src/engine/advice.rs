//! Warnings about results that the API server accepts, and that go wrong later.

use serde_json::Value;

use super::{Subject, actions::placement, journal::Journal};
use crate::{
    model::{
        pod::{self, Kind},
        sizing::{Decision, Resource},
    },
    text::json::Json,
};

pub fn give(pod: &Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    about_unknown_static_size(journal);
    about_resource_claims(pod, journal);
    if let Some(node) = pod::held_to(pod) {
        about_unknown_node(pod, node, subject, journal);
        about_resources(pod, node, subject, journal);
    }
    placement::warn_of_work_volume(pod, subject, journal);
    if subject.kind == Some(Kind::Step) {
        about_shared_devices(pod, subject, journal);
    }
}

fn skips_scheduler(pod: &Value) -> bool {
    !pod["spec"]["nodeName"].text().is_empty()
}

/// Where the node's labels are known, a mismatch is a defect.
fn about_unknown_node(pod: &Value, node: &str, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    if placement::fit::held_node(pod, subject).is_some() {
        return;
    }
    let fate = if skips_scheduler(pod) {
        "the kubelet will fail it (NodeAffinity)"
    } else {
        "it will stay Pending"
    };
    let mut selector = pod["spec"]["nodeSelector"].entries();
    if selector.any(|(key, value)| subject.pod["spec"]["nodeSelector"][key] != *value) {
        journal.warn(format!("the pod is held to the node {node}: unless that node matches the nodeSelector, {fate}; see placement"));
    }
    if skips_scheduler(pod) && pod::required_terms(pod) != pod::required_terms(subject.pod) {
        journal.warn(format!("the pod is pinned to the node {node}: unless that node matches the node affinity, {fate}; see placement"));
    }
}

fn about_resources(pod: &Value, node: &str, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    fn resources(pod: &Value) -> impl Iterator<Item = &Value> {
        let all = pod::containers(pod)
            .chain([&pod["spec"]])
            .map(|owner| &owner["resources"]);
        all.filter(|resources| resources.entries().next().is_some())
    }
    if skips_scheduler(pod)
        && resources(pod).next().is_some()
        && resources(pod).ne(resources(subject.pod))
    {
        journal.warn(format!(
            "the pod is pinned to the node {node} by nodeName, so nothing checks that its resources fit: a full node fails it (OutOfcpu); see placement"
        ));
    }
}

/// A size from release 0.1 cannot tell whether the job has chosen another static size since.
fn about_unknown_static_size(journal: &mut Journal<'_>) {
    let unsure = (journal.sizing.as_deref())
        .filter(|it| it.is_applied() && it.learnt.is_some_and(|learnt| learnt.base.is_none()));
    let is_far_below = |it: &&Decision| {
        let mut requests = Resource::ALL
            .into_iter()
            .filter_map(|resource| it.requests.get(resource).zip(it.before.get(resource)));
        requests.all(|(learnt, before)| learnt < before / 10)
    };
    if let Some(Decision {
        requests, before, ..
    }) = unsure.filter(is_far_below)
    {
        journal.warn(format!("sizing overrides {before} with {requests}, which may have been learnt under another static size; `podtailor sizes --forget` resets it"));
    }
}

/// Only the scheduler allocates the devices of a claim.
fn about_resource_claims(pod: &Value, journal: &mut Journal<'_>) {
    let spec = &pod["spec"];
    if spec["nodeName"].is_string() && !spec["resourceClaims"].items().is_empty() {
        journal.warn("the pod has a nodeName, so nothing allocates its resourceClaims and it never starts; add `placement: sameNode`".to_owned());
    }
}

/// A step runs while its workflow pod does, so the job holds two of each.
fn about_shared_devices(pod: &Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let shares_a_rule = journal.applied().any(|rule| rule.acts_on(Kind::Workflow));
    let is_shared = |device: &&str| match subject.facts.workflow_pod.known() {
        Some(workflow_pod) => workflow_pod.devices.iter().any(|held| held == device),
        None => shares_a_rule,
    };
    if let Some(device) = pod::devices(pod).find(is_shared) {
        journal.warn(format!("this step and its workflow pod both get {device}, and they run at the same time: the step waits or fails unless another is free"));
    }
}
