//! Where the pod goes, relative to its runner.
//!
//! The hooks set `nodeName`, or require or prefer a hostname label that they assume is the node's name, or do nothing.

pub mod fit;

use serde_json::{Value, json};

use crate::{
    engine::{Subject, journal::Journal},
    model::{
        pod::{self, HOSTNAME_LABEL, Kind},
        reservation::drain_tolerations,
    },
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
    #[error("the runner pod is not scheduled to a node")]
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
    remove_preference(pod, &preference(node));
    // The scheduler respects taints that a pod with a nodeName ignored.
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
            // A runner can take a job after a drain has begun, and this pod has no other node to go to.
            let (spec, tolerations) = (pod.make(&["spec"]), drain_tolerations());
            merge::fill_field(spec, POD.at(&["spec"]), "tolerations", &tolerations)?;
        }
        Placement::PreferSameNode => prefer(pod, node, subject, journal),
        Placement::Keep | Placement::AnyNode => {}
    }
    Ok(())
}

/// For a pod whose runner's tolerations are not known. Its `nodeName` ignored every `NoSchedule` taint.
pub fn schedule_where_pinned(pod: &mut Value) -> Result<(), Error> {
    let node = pod.make(&["spec"]).unset("nodeName").unwrap_or_default();
    merge::require_terms(
        pod,
        &[json!({"matchFields": [is("metadata.name", node.text())]})],
    )?;
    let all = json!([{"operator": "Exists", "effect": "NoSchedule"}]);
    Ok(merge::fill_field(
        pod.make(&["spec"]),
        POD.at(&["spec"]),
        "tolerations",
        &all,
    )?)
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
    let preference = preference(hostname);
    let preferences = pod.make(&PREFERRED).make_list();
    if !preferences.contains(&preference) {
        preferences.push(preference);
    }
}

/// The hooks write theirs in the same way.
fn preference(hostname: &str) -> Value {
    json!({"weight": PREFERENCE_WEIGHT, "preference": {"matchExpressions": [is(HOSTNAME_LABEL, hostname)]}})
}

fn remove_preference(pod: &mut Value, preference: &Value) {
    let preferences = PREFERRED.iter().fold(&*pod, |value, key| &value[key]);
    if preferences.items().contains(preference) {
        let preferences = pod.make(&PREFERRED).make_list();
        preferences.retain(|other| other != preference);
        if preferences.is_empty() {
            remove_with_empty_parents(pod, &PREFERRED);
        }
    }
}

fn remove_with_empty_parents(pod: &mut Value, path: &[&str]) {
    for depth in (1..path.len()).rev() {
        let parent = pod.make(&path[..depth]);
        parent.unset(path[depth]);
        if parent.entries().next().is_some() {
            break;
        }
    }
}

/// For a pod that the hooks, and no `placement`, left free to go to any node.
pub fn warn_of_work_volume(pod: &Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let is_free = pod::held_to(pod).is_none() && mounts_work_claim(pod);
    if let Some(runner) = is_free.then(|| subject.runner_pod()).flatten()
        && let Some(mode) = local_access_mode(runner)
    {
        journal.warn(format!("the runner's work volume is {mode}, so the pod can start only on the runner's node, but nothing holds it there; use placement: sameNode"));
    }
}

fn mounts_work_claim(pod: &Value) -> bool {
    pod["spec"]["volumes"].items().iter().any(|volume| {
        volume["name"] == pod::WORK_VOLUME && volume["persistentVolumeClaim"].is_object()
    })
}

/// Empty if the runner uses an existing claim, which podtailor cannot see.
fn access_modes(runner: &Value) -> &[Value] {
    let mut volumes = runner["spec"]["volumes"].items().iter();
    let work = volumes.find(|volume| volume["name"] == pod::WORK_VOLUME);
    work.unwrap_or(&Value::Null)["ephemeral"]["volumeClaimTemplate"]["spec"]["accessModes"].items()
}

/// The work volume's access mode, if that ties it to one node.
fn local_access_mode(runner: &Value) -> Option<&str> {
    let modes = access_modes(runner);
    let is_shared = modes.iter().any(|mode| mode == "ReadWriteMany");
    modes.first().filter(|_| !is_shared).map(Json::text)
}

fn check_work_volume(runner: &Value, journal: &mut Journal<'_>) -> Result<(), Error> {
    if let Some(mode) = local_access_mode(runner) {
        return Err(Error::WorkVolumeIsLocal(mode.to_owned()));
    }
    if access_modes(runner).is_empty() {
        journal.warn("the pod may leave its runner's node, but will start elsewhere only if the work claim is ReadWriteMany".to_owned());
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
        remove_with_empty_parents(pod, &pod::REQUIRED_TERMS[..4]);
    }
}
