//! Where the pod goes, relative to its runner.
//!
//! The hooks pin a pod by `nodeName`, or by affinity to a hostname label that they assume is the node's name, or not at all.

use serde_json::{Value, json};

use super::{Subject, journal::Journal};
use crate::{
    model::pod::{self, HOSTNAME_LABEL, Kind},
    patch::{merge, schema::POD},
    rules::Placement,
    text::json::Json,
};

const PREFERRED: [&str; 4] = [
    "spec",
    "affinity",
    "nodeAffinity",
    "preferredDuringSchedulingIgnoredDuringExecution",
];
/// The most that Kubernetes allows.
const PREFERENCE_WEIGHT: u8 = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the runner's work volume is {0}, so the pod could never start on another node; use placement: sameNode, or ReadWriteMany storage"
    )]
    WorkVolumeIsLocal(String),
    #[error("the runner has no node")]
    NoNode,
    #[error(transparent)]
    Merge(#[from] merge::Error),
}

pub fn needs_runner(placement: Placement, pod: &Value) -> bool {
    match placement {
        Placement::Keep => false,
        Placement::SameNode | Placement::PreferSameNode => true,
        Placement::AnyNode => pod::held_to(pod).is_some() || mounts_work_claim(pod),
    }
}

pub fn place(
    placement: Placement,
    pod: &mut Value,
    subject: &Subject<'_>,
    journal: &mut Journal<'_>,
) -> Result<(), Error> {
    let Some((runner, runner_pod)) = subject.facts.runner.known().zip(subject.runner_pod()) else {
        return Ok(());
    };
    if placement == Placement::Keep || subject.kind == Some(Kind::Runner) {
        return Ok(());
    }
    let node = runner.node.as_deref().ok_or(Error::NoNode)?;
    if placement != Placement::SameNode && mounts_work_claim(pod) {
        check_work_volume(runner_pod, journal)?;
    }
    let bypassed_scheduler = pod.make(&["spec"]).unset("nodeName").is_some();
    if pod::held_to(subject.pod) == Some(node) {
        remove_requirement(pod, &is(HOSTNAME_LABEL, node));
    }
    // The scheduler minds taints that a pinned pod ignored.
    if bypassed_scheduler || placement != Placement::AnyNode {
        merge::fill_field(
            pod.make(&["spec"]),
            POD.at(&["spec"]),
            "tolerations",
            &runner_pod["spec"]["tolerations"],
        )?;
    }
    match placement {
        Placement::SameNode => {
            merge::require_terms(pod, &[json!({"matchFields": [is("metadata.name", node)]})])?;
        }
        Placement::PreferSameNode => prefer(pod, node, subject, journal),
        Placement::Keep | Placement::AnyNode => {}
    }
    Ok(())
}

fn is(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "In", "values": [value]})
}

/// By label, because Karpenter adds no node for a pod whose affinity has `matchFields`.
fn prefer(pod: &mut Value, node: &str, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let hostname = subject.facts.node.as_ref().map_or(Some(node), |node| {
        node.labels.get(HOSTNAME_LABEL).map(String::as_str)
    });
    let Some(hostname) = hostname else {
        return journal.warn(format!(
            "the runner's node {node} cannot be preferred: it has no label {HOSTNAME_LABEL}"
        ));
    };
    let preference = json!({"weight": PREFERENCE_WEIGHT, "preference": {"matchExpressions": [is(HOSTNAME_LABEL, hostname)]}});
    let preferences = pod.make(&PREFERRED).make_list();
    if !preferences.contains(&preference) {
        preferences.push(preference);
    }
}

fn mounts_work_claim(pod: &Value) -> bool {
    pod["spec"]["volumes"].items().iter().any(|volume| {
        volume["name"] == pod::WORK_VOLUME && volume["persistentVolumeClaim"].is_object()
    })
}

fn check_work_volume(runner: &Value, journal: &mut Journal<'_>) -> Result<(), Error> {
    let work = runner["spec"]["volumes"]
        .items()
        .iter()
        .find(|volume| volume["name"] == pod::WORK_VOLUME)
        .unwrap_or(&Value::Null);
    match work["ephemeral"]["volumeClaimTemplate"]["spec"]["accessModes"].items() {
        [] => journal.warn("the pod may leave its runner's node, but will start elsewhere only if the work claim is ReadWriteMany".to_owned()),
        modes if modes.iter().any(|mode| mode == "ReadWriteMany") => {}
        [mode, ..] => return Err(Error::WorkVolumeIsLocal(mode.text().to_owned())),
    }
    Ok(())
}

/// Takes `pin` out of every required term, and whatever that leaves empty.
fn remove_requirement(pod: &mut Value, pin: &Value) {
    if !pod::required_terms(pod)
        .iter()
        .any(|term| term["matchExpressions"].items().contains(pin))
    {
        return;
    }
    let mut allows_any_node = false;
    for term in pod.make(&pod::REQUIRED_TERMS).make_list() {
        let had_requirements = term.entries().next().is_some();
        term.retain_items("matchExpressions", |requirement| requirement != pin);
        allows_any_node |= had_requirements && term.entries().next().is_none();
    }
    // An empty term would match no node at all.
    if allows_any_node {
        for depth in (1..=3).rev() {
            let parent = pod.make(&pod::REQUIRED_TERMS[..depth]);
            parent.unset(pod::REQUIRED_TERMS[depth]);
            if parent.entries().next().is_some() {
                break;
            }
        }
    }
}
