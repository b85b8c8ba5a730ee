//! What to do next about a runner or a placeholder. These functions are pure.
//!
//! ```text
//! waiting ──▶ held ──▶ claimed ──▶ handed-over
//!    │        ▲  │        ▲
//!    ▼        │  ▼        │
//! cancelled   lost ───────┘
//! ```

mod gated;
mod released;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ledger::{Ledger, Offer},
    memory::History,
    pods::Placeholder,
    world::World,
};
use crate::{
    jobs::RunnerPod,
    model::{reservation::State, resource_list::Size},
};

/// How long a runner may wait for anything but capacity, a volume or the scheduler.
pub const TIMEOUT: Duration = Duration::from_mins(1);
/// How long it may wait for a volume or the scheduler. The scheduler itself gives a volume as long.
const LONG_TIMEOUT: Duration = Duration::from_mins(10);
/// A new rule can reach the replica that gated a runner before it reaches the leader.
const RULES_GRACE: Duration = Duration::from_secs(10);
/// A shorter wait is a busy moment, and not worth an Event.
const QUIET_TIME: Duration = Duration::from_secs(5);
/// The same, for a wait with no known cause. In a large burst the scheduler is many seconds behind.
const LONG_QUIET_TIME: Duration = Duration::from_secs(30);
/// After this long the scheduler tries a pod again at once, and so before any placeholder of lower priority.
const SCHEDULER_BACKOFF: Duration = Duration::from_secs(10);

/// What the rules want for a runner.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub size: Size,
    /// Of the first placeholder that would be created now.
    pub fingerprint: String,
    /// A key of the node selector to which the runner and the rules give different values.
    pub conflict: Option<String>,
    /// The autoscalers' annotations that the runner should have.
    pub protections: BTreeMap<&'static str, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Create a placeholder with this name, for a gated runner and its job.
    Reserve(String),
    /// Create a placeholder with this name and size, on the runner's node.
    Replace(String, Size),
    Shrink(Arc<Placeholder>, Size),
    Remove(Arc<Placeholder>),
    /// Write the reserved size and the autoscalers' annotations on the runner.
    Annotate,
    /// Remove the runner's gate, and send it to this placeholder's node.
    Release(Arc<Placeholder>),
    /// The same, for a runner that is ahead of this one in line.
    ReleaseOther(Arc<RunnerPod>, Arc<Placeholder>),
    Mark(State),
    /// End the reservation of a released runner, for this reason.
    GiveBack(String),
    /// Delete a gated runner whose own requests fill its quota. ARC creates it again.
    MakeRoom,
    /// Remove the runner's gate with no reservation, for this reason.
    GiveUp(String),
    /// Delete a runner that has not started, for this reason. ARC creates it again.
    DeleteRunner(String),
}

/// The reasons of the Events on a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    QuotaExceeded,
    PlaceholderNotCreated,
    PlaceholderNotPlaced,
    PlaceholderNotResized,
    RunnerNotReleased,
    RunnerNotScheduled,
    RunnerDeleted,
    WorkflowPodNotScheduled,
    ReservationCancelled,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::QuotaExceeded => "QuotaExceeded",
            Self::PlaceholderNotCreated => "PlaceholderNotCreated",
            Self::PlaceholderNotPlaced => "PlaceholderNotPlaced",
            Self::PlaceholderNotResized => "PlaceholderNotResized",
            Self::RunnerNotReleased => "RunnerNotReleased",
            Self::RunnerNotScheduled => "RunnerNotScheduled",
            Self::RunnerDeleted => "RunnerDeleted",
            Self::WorkflowPodNotScheduled => "WorkflowPodNotScheduled",
            Self::ReservationCancelled => "ReservationCancelled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub action: Option<Action>,
    /// What an Event on the runner should say now.
    pub notice: Option<(Reason, String)>,
    /// When time alone may change the decision.
    pub again_in: Option<Duration>,
    /// The runner waits for capacity or for another party's gate. Such a wait has no deadline.
    pub is_patient: bool,
}

impl Decision {
    fn act(action: Action) -> Self {
        Self {
            action: Some(action),
            ..Self::default()
        }
    }

    fn wait() -> Self {
        Self {
            again_in: Some(Duration::from_secs(2)),
            ..Self::default()
        }
    }

    fn tell_if(mut self, is_due: bool, reason: Reason, message: String) -> Self {
        self.notice = is_due.then_some((reason, message));
        self
    }
}

/// One runner, and all that a decision about it may read.
pub struct Case<'a> {
    pub world: &'a World,
    pub runner: &'a RunnerPod,
    /// Nothing if no rule asks for a reservation any more.
    pub wanted: Option<&'a Wanted>,
    pub history: &'a History,
    pub now: Instant,
}

impl Case<'_> {
    pub fn decide(&self) -> Decision {
        match self.runner.state {
            State::Waiting => gated::decide(self),
            _ => released::decide(self),
        }
    }

    fn placeholders(&self) -> impl Iterator<Item = &Arc<Placeholder>> {
        self.world.placeholders_of(&self.runner.pod.uid)
    }

    /// `<namespace>.<runner>`, with a number if an earlier placeholder still has that name.
    fn free_name(&self) -> String {
        let key = &self.runner.pod.key;
        let first = format!("{}.{}", key.namespace, key.name);
        let (mut name, mut number) = (first.clone(), 1);
        while self.world.placeholder(&name).is_some() {
            number += 1;
            name = format!("{first}.{number}");
        }
        name
    }

    fn cancel(&self) -> Decision {
        if self.runner.pod.age(self.now) < RULES_GRACE {
            Decision::wait()
        } else {
            Decision::act(Action::Mark(State::Cancelled))
        }
    }

    /// The ledger reads sizes from runners' annotations. A job can create a pod with any, so the rules decide.
    fn annotate(&self, wanted: &Wanted) -> Option<Decision> {
        let is_unprotected = |key| !self.runner.protections.contains(key);
        (self.runner.reserved != wanted.size || wanted.protections.keys().any(is_unprotected))
            .then(|| Decision::act(Action::Annotate))
    }
}

pub fn placeholder(world: &World, placeholder: &Arc<Placeholder>, now: Instant) -> Decision {
    let (pod, remove) = (&placeholder.pod, Action::Remove(placeholder.clone()));
    if pod.has_ended {
        let cause = pod.node.as_ref().zip(pod.refusal.as_ref());
        let message = |(node, cause)| format!("the node {node} rejected the placeholder: {cause}");
        return Decision {
            notice: cause.map(|cause| (Reason::PlaceholderNotPlaced, message(cause))),
            ..Decision::act(remove)
        };
    }
    let Some(node) = &pod.node else {
        return match world.by_uid(&placeholder.runner_uid) {
            Some(_) => Decision::default(),
            None => Decision::act(remove),
        };
    };
    let mut ledger = Ledger::of(world, node, now);
    let is_in_the_way = ledger.offers.get(&pod.key.name) == Some(&Offer::InTheWay);
    let action = match ledger.cuts.remove(&pod.key.name) {
        Some(size) if size.is_empty() => Some(remove),
        Some(size) => Some(Action::Shrink(placeholder.clone(), size)),
        None => (is_in_the_way && pod.age(now) >= SCHEDULER_BACKOFF).then_some(remove),
    };
    let message = |cause| format!("the node {node} has not resized the placeholder: {cause}");
    Decision {
        action,
        notice: (pod.refusal.as_ref()).map(|cause| (Reason::PlaceholderNotResized, message(cause))),
        again_in: (ledger.is_provisional || is_in_the_way).then_some(Duration::from_secs(1)),
        is_patient: false,
    }
}

/// The scheduler's reasons, less its report on preemption, which a placeholder never tries.
fn scheduler_says(refusal: &str) -> &str {
    let reasons = refusal.split(" preemption:").next().unwrap_or_default();
    reasons.trim_end_matches(" no new claims to deallocate,")
}

#[cfg(test)]
mod tests;
