//! The names and labels in which a reservation is kept. Pods hold all of its state.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::resource_list::Size;
use crate::text::json::Json;

/// Where the placeholders live, and the name of their PriorityClass.
pub const HOME: &str = "podtailor-headroom";
/// Of that PriorityClass: below any ordinary pod, and above the -10 under which autoscalers ignore one.
pub const PRIORITY: i64 = -1;
/// The scheduling gate that holds a runner back.
pub const GATE: &str = "podtailor.dev/headroom";
/// On a runner, its [`State`].
pub const STATE_LABEL: &str = "podtailor.dev/headroom";
/// The runner's uid: on its placeholders, on the runner once it is released, and on its workflow pod.
pub const RESERVATION_LABEL: &str = "podtailor.dev/reservation";
/// On a runner: the size that is reserved for its workflow pod.
pub const SIZE_ANNOTATION: &str = "podtailor.dev/reserved";
/// On a runner: the limits that its workflow pod will have, where the rules spell them out.
pub const LIMITS_ANNOTATION: &str = "podtailor.dev/reserved-limits";
/// All that the `resize` subresource can change.
pub const RESIZABLE: [&str; 2] = ["cpu", "memory"];
/// The annotations by which Karpenter and Cluster Autoscaler are told to leave a pod's node alone.
pub const PROTECTIONS: [&str; 2] = [DO_NOT_DISRUPT, SAFE_TO_EVICT];
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Set by a cordon, by Karpenter 1 and its beta, and by Cluster Autoscaler, while a node still runs its pods.
const DRAIN_TAINTS: [&str; 4] = [
    "node.kubernetes.io/unschedulable",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
];

/// How far a runner's reservation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No rule asked for one.
    Unreserved,
    /// The runner is gated.
    Waiting,
    /// The runner was released to its placeholder's node.
    Held,
    /// Another pod took the capacity, and a new placeholder does not fit.
    Lost,
    /// The workflow pod exists, and has no node yet.
    Claimed,
    HandedOver,
    /// The runner goes on without a reservation.
    Cancelled,
}

impl State {
    /// The states in which the controller still has work to do.
    pub const OPEN: [Self; 4] = [Self::Waiting, Self::Held, Self::Lost, Self::Claimed];
    const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Held,
        Self::Lost,
        Self::Claimed,
        Self::HandedOver,
        Self::Cancelled,
    ];

    pub fn of(runner: &Value) -> Option<Self> {
        let label = runner["metadata"]["labels"][STATE_LABEL].as_str()?;
        Self::ALL.into_iter().find(|state| state.name() == label)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unreserved => "",
            Self::Waiting => "waiting",
            Self::Held => "held",
            Self::Lost => "lost",
            Self::Claimed => "claimed",
            Self::HandedOver => "handed-over",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether a placeholder may stand on the runner's node, for its workflow pod to preempt.
    pub fn is_reserved(self) -> bool {
        matches!(self, Self::Held | Self::Lost | Self::Claimed)
    }
}

/// The runner's requests that a placeholder can give back by a resize.
pub fn runner_share(runner: &Value) -> Size {
    Size::of_pod(runner).only(&RESIZABLE)
}

pub fn label_patch(state: State) -> Value {
    json!({"metadata": {"labels": {STATE_LABEL: state.name()}}})
}

/// A strategic merge patch that leaves other parties' gates where they are.
pub fn ungate_patch(state: State) -> Value {
    let mut patch = label_patch(state);
    patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
    patch
}

pub fn reserved_size(pod: &Value) -> Option<Size> {
    Size::parse(pod["metadata"]["annotations"][SIZE_ANNOTATION].text())
}

/// Those of [`PROTECTIONS`] that protect. A placeholder may be safe to evict, but that must never pass to a job.
pub fn protections<T: AsRef<str>>(
    annotation: impl Fn(&str) -> Option<T>,
) -> BTreeMap<&'static str, String> {
    let present = PROTECTIONS
        .into_iter()
        .filter_map(|key| Some((key, annotation(key)?.as_ref().to_owned())));
    present
        .filter(|(key, value)| (value == "false") == (*key == SAFE_TO_EVICT))
        .collect()
}

/// For a pod that must join its runner even on a node that is being drained.
pub fn drain_tolerations() -> Value {
    let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
    DRAIN_TAINTS.into_iter().map(toleration).collect()
}
