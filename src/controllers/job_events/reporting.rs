//! Deciding what to say about one pod, and when.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, ObjectReference},
    jiff::Timestamp,
};
use kube::{Api, api::ListParams};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Controller, Tracked, hook_pod::Unsettled};
use crate::{
    cluster::{client, events, store::Key, work_queue::Next},
    model::{
        digest::Digest,
        history::{ANNOTATION, OBSTACLES, Outcome, STORED_WITHIN_SECONDS, Trouble, quoting},
    },
};

/// A pod that waits for a node for less than this is no news.
const PATIENCE_FOR_A_NODE: Duration = Duration::from_secs(15);
/// Before the first look at the kubelet's Events. The pauses then grow with the pod's age.
const PATIENCE_FOR_A_START: Duration = Duration::from_secs(5);
/// For the replica that admitted the pod to report.
const PATIENCE_FOR_A_PEER: Duration = Duration::from_secs(10);

/// What to do about a pod, once the lock is released.
enum Step {
    Then(Next),
    Tell(Box<Unsettled>, Trouble),
    TellUnlessTold(Box<Unsettled>, Trouble),
    LookForObstacle(Box<Unsettled>),
}

impl Controller {
    pub(super) async fn report(&self, key: Key) -> Next {
        match self.step(&key) {
            Step::Then(next) => return next,
            Step::Tell(pod, trouble) => self.tell(&key, &pod, &trouble, false),
            Step::TellUnlessTold(pod, trouble) => {
                let is_told = self.has_peer_told(&key, &pod, &trouble).await;
                self.tell(&key, &pod, &trouble, is_told);
            }
            Step::LookForObstacle(pod) => {
                if let Some(trouble) = self.obstacle(&key, &pod).await {
                    let is_told =
                        self.is_peers(&key, &pod) && self.has_peer_told(&key, &pod, &trouble).await;
                    self.tell(&key, &pod, &trouble, is_told);
                }
            }
        }
        Next::After(Duration::from_secs(1))
    }

    fn step(&self, key: &Key) -> Step {
        let mut tracked = self.tracked();
        let Some(one) = tracked.get_mut(key) else {
            return Step::Then(Next::Done);
        };
        let step = match one.pod.clone().map(|pod| pod.unsettled.clone()) {
            None => self.await_pod(key, one).map(Step::Then),
            Some(Some(pod)) => step_of_unsettled(one, pod),
            Some(None) => {
                self.tell_of_recovery(key, one);
                None
            }
        };
        // A pod that runs well needs remembering only by the replica that knows its rules.
        let is_needed =
            one.pod.is_some() && !one.is_gone && (one.admitted.is_some() || one.told.is_some());
        if step.is_none() && !is_needed {
            tracked.remove(key);
        }
        step.unwrap_or(Step::Then(Next::Done))
    }

    /// `None` once the pod is given up on.
    fn await_pod(&self, key: &Key, one: &mut Tracked) -> Option<Next> {
        let admitted = one.admitted.as_mut()?;
        let patience = Duration::from_secs(STORED_WITHIN_SECONDS.into());
        let unstored = admitted.unstored.as_mut()?;
        if !self.pods.is_current() {
            unstored.since = Instant::now();
        }
        if let Some(left) = patience.checked_sub(unstored.since.elapsed()) {
            return Some(Next::After(left));
        }
        let unstored = admitted.unstored.take()?;
        let runner = match &unstored.runner_uid {
            Some(uid) => events::reference("Pod", &key.namespace, &unstored.runner, uid),
            None => self.runner(&key.namespace, &unstored.runner)?,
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

    fn tell(&self, key: &Key, pod: &Unsettled, trouble: &Trouble, peer_has_told: bool) {
        let mut tracked = self.tracked();
        let Some(one) = tracked.get_mut(key) else {
            return;
        };
        if one.told.replace(cause(trouble)) == one.told || peer_has_told {
            return;
        }
        let rules = match (&one.admitted, pod.rules.as_deref()) {
            (Some(admitted), _) => admitted.authors_of(trouble.outcome),
            (None, Some(rules)) => format!(" These rules changed the pod: {rules}."),
            (None, None) => String::new(),
        };
        let Trouble {
            outcome, reason, ..
        } = trouble;
        warn!(
            namespace = key.namespace,
            pod = key.name,
            outcome = outcome.name(),
            reason,
            "pod in trouble"
        );
        if let Some(runner) = self.runner(&key.namespace, &pod.runner) {
            let message = format!(
                "{}: {}.{rules}",
                key.name,
                reason.trim_end_matches(['.', ' '])
            );
            self.cluster
                .events
                .warn(&runner, outcome.event_reason(), &message);
            one.runner = Some(pod.runner.as_str().into());
        }
    }

    fn tell_of_recovery(&self, key: &Key, one: &mut Tracked) {
        (one.told, one.look_at) = (None, None);
        if let Some(runner) =
            (one.runner.take()).and_then(|name| self.runner(&key.namespace, &name))
        {
            let message = format!("{}: the pod has started", key.name);
            self.cluster
                .events
                .inform(&runner, Outcome::Running.event_reason(), &message);
        }
    }

    fn runner(&self, namespace: &str, name: &str) -> Option<ObjectReference> {
        let runner = self.runners.runner(namespace, name)?;
        Some(events::reference("Pod", namespace, name, &runner.uid))
    }

    fn is_peers(&self, key: &Key, pod: &Unsettled) -> bool {
        self.tracked()
            .get(key)
            .is_some_and(|one| is_peers(one, pod))
    }

    async fn has_peer_told(&self, key: &Key, pod: &Unsettled, trouble: &Trouble) -> bool {
        let selector = format!(
            "involvedObject.name={},reason={}",
            pod.runner,
            trouble.outcome.event_reason()
        );
        match self.list(&key.namespace, &selector).await {
            Some(events) => events.iter().any(|event| {
                let words = event
                    .message
                    .as_deref()
                    .and_then(|message| message.strip_prefix(&key.name));
                words.is_some_and(|words| {
                    without_digits(words)
                        .contains(without_digits(&trouble.reason).trim_end_matches(['.', ' ']))
                })
            }),
            // A pod that is older than this replica may have been admitted by the one that it replaced.
            None => pod.created_at > self.started,
        }
    }

    async fn obstacle(&self, key: &Key, pod: &Unsettled) -> Option<Trouble> {
        let events = self
            .list(
                &key.namespace,
                &format!("involvedObject.uid={},type=Warning", pod.uid),
            )
            .await?;
        let is_obstacle = |event: &Event| {
            event
                .reason
                .as_deref()
                .is_some_and(|reason| OBSTACLES.contains(&reason))
        };
        let latest = events
            .into_iter()
            .filter(is_obstacle)
            .max_by_key(|event| event.last_timestamp.clone())?;
        Some(Trouble::new(
            Outcome::NotStarted,
            quoting::quote(&latest.reason?, &latest.message?, pod.status.is_computed),
        ))
    }

    /// `None` where the grant is missing, as with an older chart.
    async fn list(&self, namespace: &str, fields: &str) -> Option<Vec<Event>> {
        self.lists.acquire().await;
        let api = Api::<Event>::namespaced(self.cluster.client.clone(), namespace);
        let listed = Box::pin(api.list(&ListParams::default().fields(fields))).await;
        let listed = listed.inspect_err(|error| {
            debug!(
                namespace,
                error = client::explain(error),
                "cannot list Events"
            );
        });
        Some(listed.ok()?.items)
    }
}

/// `None` if there is nothing to do until the pod changes.
fn step_of_unsettled(one: &mut Tracked, pod: Box<Unsettled>) -> Option<Step> {
    let age: Duration = Timestamp::now()
        .duration_since(pod.created_at)
        .try_into()
        .unwrap_or_default();
    let (now, after) = (Instant::now(), |pause| Some(Step::Then(Next::After(pause))));
    let trouble = match (&pod.status.trouble, &pod.status.node) {
        (Some(trouble), _) if trouble.outcome != Outcome::Unschedulable => trouble.clone(),
        (_, None) if age < PATIENCE_FOR_A_NODE => {
            return after(PATIENCE_FOR_A_NODE.saturating_sub(age)).filter(|_| !one.is_gone);
        }
        (Some(trouble), _) => trouble.clone(),
        (None, None) => Trouble::new(
            Outcome::Unschedulable,
            "no scheduler has looked at the pod yet".to_owned(),
        ),
        (None, Some(_)) if one.is_gone || pod.status.is_over => return None,
        (None, Some(_)) => {
            let patience = PATIENCE_FOR_A_START
                + if is_peers(one, &pod) {
                    PATIENCE_FOR_A_PEER
                } else {
                    Duration::ZERO
                };
            let look_at = *one.look_at.get_or_insert(now + patience);
            if now < look_at {
                return after(look_at - now);
            }
            one.look_at = Some(now + age.max(patience));
            return Some(Step::LookForObstacle(pod));
        }
    };
    let cause = cause(&trouble);
    if one.told == Some(cause) {
        return None;
    } else if !is_peers(one, &pod) {
        return Some(Step::Tell(pod, trouble));
    }
    let waited_since = one
        .left_to_peer
        .filter(|(left, _)| *left == cause)
        .map_or(now, |(_, since)| since);
    one.left_to_peer = Some((cause, waited_since));
    match PATIENCE_FOR_A_PEER.checked_sub(waited_since.elapsed()) {
        Some(left) => after(left),
        None => Some(Step::TellUnlessTold(pod, trouble)),
    }
}

/// Whether another replica patched the pod. Of a pod that none did, all say the same, which makes one Event.
fn is_peers(one: &Tracked, pod: &Unsettled) -> bool {
    one.admitted.is_none() && pod.rules.is_some()
}

fn cause(trouble: &Trouble) -> Digest {
    Digest::of(&without_digits(&trouble.reason))
}

/// The scheduler's counts of nodes change all the time, while the cause stays the same.
fn without_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}
