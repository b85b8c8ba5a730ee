//! The names and labels in which a reservation is kept. Pods hold all of its state.

use serde_json::{Value, json};

/// Where the placeholders live, and the name of their PriorityClass.
pub const HOME: &str = "podtailor-headroom";
/// Of that PriorityClass: below any ordinary pod, and above the -10 under which autoscalers ignore one.
pub const PRIORITY: i64 = -1;
/// The scheduling gate that holds a runner back.
pub const GATE: &str = "podtailor.dev/headroom";
/// On a runner, its [`State`].
pub const STATE_LABEL: &str = "podtailor.dev/headroom";
/// On a placeholder, and on its runner once that is let go: the runner's uid.
pub const RESERVATION_LABEL: &str = "podtailor.dev/reservation";
/// On a runner: the size that is reserved for its workflow pod.
pub const SIZE_ANNOTATION: &str = "podtailor.dev/reserved";

/// How far a runner's reservation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The runner is gated.
    Waiting,
    /// The runner was let go, to its placeholder's node.
    Held,
    /// The placeholder went, and its replacement has no node yet.
    Lost,
    /// The workflow pod exists, and has no node yet.
    Claimed,
    HandedOver,
    /// The runner goes on without a reservation.
    Cancelled,
}

impl State {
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

pub fn label_patch(state: State) -> Value {
    json!({"metadata": {"labels": {STATE_LABEL: state.name()}}})
}

/// A strategic merge patch that leaves other parties' gates where they are.
pub fn ungate_patch(state: State) -> Value {
    let mut patch = label_patch(state);
    patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
    patch
}
