//! The leader's in-memory state for each subject: deadlines, pauses between writes, nodes to avoid.
//!
//! After a failover it is empty, so retries come sooner and deadlines start again.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    time::{Duration, Instant},
};

use super::{
    decide::{self, Action, Case, Decision, Wanted},
    world::{Subject, World},
};
use crate::model::reservation::State;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Bounds how long a runner still waits after the cause of a failure is gone.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// No runner waits for a resize, and some clusters never allow one.
const LONGEST_RESIZE_PAUSE: Duration = Duration::from_mins(5);
/// A write that was not needed again for this long starts from the first pause.
const CALM: Duration = Duration::from_mins(1);
/// Long enough for an autoscaler to add another node.
const AVOID_TIME: Duration = Duration::from_mins(2);
/// Longer than a runner's longest wait for its node, so that its deletions add up.
const DELETIONS_COUNT_FOR: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Memory(HashMap<Subject, History>);

/// Belongs to a name, and so outlasts a pod that is created again.
#[derive(Default)]
pub struct History {
    /// The runner pod that `stalled_since` and `failure` are about.
    uid: String,
    /// Since when the gated runner has waited for something other than capacity.
    stalled_since: Option<Instant>,
    /// Why the last write failed, if it did.
    pub failure: Option<String>,
    pub deletions: u32,
    /// The nodes on which the runner could not start, and when it was deleted from each.
    deleted_from: Vec<(String, Instant)>,
    /// For each kind of write: the earliest time for the next, and the pause that led to it.
    pauses: HashMap<WriteKind, (Instant, Duration)>,
}

type WriteKind = (Discriminant<Action>, Option<String>);

impl Memory {
    /// The subject's next step. It has an action only if that may be tried now.
    pub fn judge(
        &mut self,
        world: &World,
        subject: &Subject,
        wanted: Option<&Wanted>,
        now: Instant,
    ) -> Decision {
        let mut decision = match subject {
            Subject::Placeholder(name) => (world.placeholder(name))
                .map(|placeholder| decide::placeholder(world, placeholder, now)),
            Subject::Runner(key) => world.runner(key).map(|runner| {
                let history = self.0.entry(subject.clone()).or_default();
                if history.uid != runner.pod.uid {
                    history.uid.clone_from(&runner.pod.uid);
                    (history.stalled_since, history.failure) = (None, None);
                }
                let case = Case {
                    world,
                    runner,
                    wanted,
                    history,
                    now,
                };
                let decision = case.decide();
                let is_stalled = runner.state == State::Waiting && !decision.is_patient;
                history.stalled_since = is_stalled.then(|| history.stalled_since.unwrap_or(now));
                decision
            }),
        }
        .unwrap_or_default();
        if let Some(action) = &decision.action {
            let history = self.0.entry(subject.clone()).or_default();
            let (is_due, pause) = history.take_turn(action, now);
            decision.action.take_if(|_| !is_due);
            // Also after a write, in case the watch never shows its result.
            decision.again_in = Some(decision.again_in.map_or(pause, |time| time.min(pause)));
        }
        decision
    }

    pub fn note_result(&mut self, subject: &Subject, failure: Option<String>) {
        self.0.entry(subject.clone()).or_default().failure = failure;
    }

    pub fn note_deletion(&mut self, subject: &Subject, node: Option<&str>, now: Instant) {
        let history = self.0.entry(subject.clone()).or_default();
        history.deletions += 1;
        let node = node.unwrap_or_default().to_owned();
        history.deleted_from.push((node, now));
    }

    pub fn avoided_nodes(&self, subject: &Subject, now: Instant) -> Vec<String> {
        let histories = self.0.get(subject).into_iter();
        let nodes = histories.flat_map(|history| history.avoided_nodes(now));
        nodes.map(str::to_owned).collect()
    }

    /// Drops what can no longer affect a decision.
    pub fn forget(&mut self, world: &World, now: Instant) {
        self.0.retain(|subject, history| {
            history.pauses.retain(|_, (due, _)| now < *due + CALM);
            let last_deletion = history.deleted_from.last();
            matches!(subject, Subject::Runner(key) if world.runner(key).is_some())
                || !history.pauses.is_empty()
                || last_deletion.is_some_and(|(_, time)| now < *time + DELETIONS_COUNT_FOR)
        });
    }
}

impl History {
    pub fn stalled_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.stalled_since.unwrap_or(now))
    }

    pub fn avoids(&self, node: &str, now: Instant) -> bool {
        self.avoided_nodes(now).any(|avoided| avoided == node)
    }

    fn avoided_nodes(&self, now: Instant) -> impl Iterator<Item = &str> {
        let recent = self.deleted_from.iter();
        recent.filter_map(move |(node, time)| (now < *time + AVOID_TIME).then_some(node.as_str()))
    }

    /// Whether the action may be tried now, and the time until its next turn.
    ///
    /// Successes are paced as failures are, so that writes which undo each other cannot loop quickly.
    fn take_turn(&mut self, action: &Action, now: Instant) -> (bool, Duration) {
        let (state, longest) = match action {
            Action::Mark(state) => (Some(state.name().to_owned()), LONGEST_PAUSE),
            Action::ReleaseOther(other, _) => (Some(other.pod.uid.clone()), LONGEST_PAUSE),
            Action::Shrink(..) => (None, LONGEST_RESIZE_PAUSE),
            _ => (None, LONGEST_PAUSE),
        };
        let kind = (discriminant(action), state);
        let pause = match self.pauses.get(&kind) {
            Some((due, _)) if now < *due => return (false, *due - now),
            Some((due, pause)) if now < *due + CALM => longest.min(*pause * 2),
            _ => FIRST_PAUSE,
        };
        self.pauses.insert(kind, (now + pause, pause));
        (true, pause)
    }
}
