//! Deciding what to say about one pod, and when.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use tokio::time::Instant;
use tracing::warn;

use super::{Controller, Tracked};
use crate::{
    cluster::{events, store::Key, work_queue::Next},
    jobs::{Course, HookPod},
    model::{
        digest::Digest,
        history::{ANNOTATION, Failure, Outcome, STORED_WITHIN_SECONDS},
    },
};

/// A pod that waits for a node for less than this is no news.
const PATIENCE_FOR_A_NODE: Duration = Duration::from_secs(15);
/// The kubelet often fails once to mount a volume, and then succeeds.
const PATIENCE_FOR_A_START: Duration = Duration::from_secs(5);
/// For the replica that admitted the pod to report.
const PATIENCE_FOR_A_PEER: Duration = Duration::from_secs(10);

/// Every replica writes the same Event, of which the API server stores one.
pub fn tell_if_lost(events: &events::Events, key: &Key, course: &Course) {
    if let (
        Some(runner),
        Some(Failure {
            outcome, reason, ..
        }),
    ) = (&course.runner, course.runner_fault())
    {
        let about = events::reference("Pod", &key.namespace, &key.name, &runner.uid);
        events.warn_once(&about, outcome.event_reason(), &reason, "");
    }
}

impl Controller {
    pub(super) fn report(&self, key: &Key) -> Next {
        let mut tracked = self.tracked();
        let Some(one) = tracked.get_mut(key) else {
            return Next::Done;
        };
        let next = match one.pod.clone() {
            None => self.await_pod(key, one),
            Some(pod) => self.follow(&pod, one),
        };
        // A pod that runs well needs remembering only by the replica that knows its rules.
        let is_needed =
            one.pod.is_some() && !one.is_gone && (one.admitted.is_some() || !one.runs_well());
        if next.is_none() && !is_needed {
            tracked.remove(key);
        }
        next.unwrap_or(Next::Done)
    }

    /// `None` once the pod is given up on.
    fn await_pod(&self, key: &Key, one: &mut Tracked) -> Option<Next> {
        let admitted = one.admitted.as_mut()?;
        let patience = Duration::from_secs(STORED_WITHIN_SECONDS.into());
        let unstored = admitted.unstored.as_mut()?;
        if !self.jobs.is_current() {
            unstored.since = Instant::now();
        }
        if let Some(left) = patience.checked_sub(unstored.since.elapsed()) {
            return Some(Next::After(left));
        }
        let unstored = admitted.unstored.take()?;
        let runner = match &unstored.runner_uid {
            Some((namespace, uid)) => events::reference("Pod", namespace, &unstored.runner, uid),
            None => self.runner(&Key::new(&key.namespace, &unstored.runner))?,
        };
        let (outcome, reason) = (Outcome::NotCreated, admitted.why_not_stored(&unstored));
        let note = BTreeMap::from_iter(unstored.note.map(|note| (ANNOTATION.to_owned(), note)));
        (self.cluster.events).warn_with(
            &runner,
            outcome.event_reason(),
            &format!("{}: {reason}", key.name),
            note,
        );
        warn!(
            namespace = key.namespace,
            pod = key.name,
            outcome = outcome.name(),
            reason,
            "pod in trouble"
        );
        None
    }

    /// `None` if there is nothing to do until the pod changes.
    fn follow(&self, pod: &HookPod, one: &mut Tracked) -> Option<Next> {
        let unseen = (pod.node.is_none()).then(|| {
            Failure::new(
                Outcome::Unschedulable,
                "no scheduler has looked at the pod yet".to_owned(),
            )
        });
        let Some(failure) = self.jobs.failure_of(pod).or(unseen) else {
            if pod.status.has_started
                && one.told.take().is_some()
                && let Some(runner) = &one.runner
            {
                let message = format!("{}: the pod has started", pod.key.name);
                (self.cluster.events).inform(runner, Outcome::Running.event_reason(), &message);
            }
            return None;
        };
        let patience = match &pod.status.failure {
            _ if pod.node.is_none() && failure.outcome == Outcome::Unschedulable => {
                PATIENCE_FOR_A_NODE
            }
            None => PATIENCE_FOR_A_START,
            Some(_) => Duration::ZERO,
        };
        let age = Timestamp::now()
            .duration_since(pod.created)
            .try_into()
            .unwrap_or_default();
        if age < patience {
            return (!one.is_gone).then(|| Next::After(patience.saturating_sub(age)));
        }
        // The scheduler's counts of nodes change all the time, while the cause stays the same.
        let cause = Digest::of(&failure.reason.replace(|c: char| c.is_ascii_digit(), ""));
        if one.told == Some(cause) {
            return None;
        }
        one.runner = one
            .runner
            .take()
            .or_else(|| self.runner(&self.jobs.runner_of(pod)).map(Box::new));
        if one.admitted.is_none() && pod.rules.is_some() {
            let earlier = one.left_to_peer.filter(|(left, _)| *left == cause);
            let (_, since) = *one
                .left_to_peer
                .insert(earlier.unwrap_or((cause, Instant::now())));
            if let Some(left) = PATIENCE_FOR_A_PEER.checked_sub(since.elapsed()) {
                return Some(Next::After(left));
            }
        }
        one.told = Some(cause);
        self.tell(pod, &failure, cause, one);
        None
    }

    fn tell(&self, pod: &HookPod, failure: &Failure, cause: Digest, one: &Tracked) {
        let (
            Failure {
                outcome, reason, ..
            },
            Key { namespace, name },
        ) = (failure, &pod.key);
        warn!(
            namespace,
            pod = name,
            outcome = outcome.name(),
            reason,
            "pod in trouble"
        );
        let rules = match &one.admitted {
            Some(admitted) => admitted.authors_of(failure),
            None => String::new(),
        };
        if let Some(runner) = &one.runner {
            let message = format!("{name}: {}.{rules}", reason.trim_end_matches(['.', ' ']));
            let occasion = format!("{} {}", pod.uid, cause.0);
            (self.cluster.events).warn_once(runner, outcome.event_reason(), &message, &occasion);
        }
    }

    fn runner(&self, key: &Key) -> Option<ObjectReference> {
        let runner = self.jobs.get(key)?.runner;
        Some(events::reference(
            "Pod",
            &key.namespace,
            &key.name,
            &runner.pod.uid,
        ))
    }
}
