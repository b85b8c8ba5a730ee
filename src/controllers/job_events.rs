//! Events on a runner about what became of its pods after admission. The hooks delete those pods, and say little.
//!
//! Only the replica that admitted a pod knows which rule wrote which field, so that replica reports. The others
//! wait, and report only if it has not.

mod admitted;
mod hook_pod;
mod reporting;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{StreamExt, channel::mpsc, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use self::{admitted::Admitted, hook_pod::HookPod};
use crate::{
    cluster::{
        Cluster,
        runners::Runners,
        store::{Change, Key, Scope, Store},
        work_queue,
    },
    engine::{Outcome, Verdict},
    model::{
        digest::Digest,
        facts::Runner,
        pod::{self, Kind},
    },
    runtime::RateLimit,
};

/// Past this many pods, new ones are reported as if another replica had admitted them.
const MAX_TRACKED: usize = 20_000;
/// Pods that wait for a list of Events. No other pod waits for anything.
const CONCURRENCY: usize = 256;

#[derive(Clone)]
pub struct JobEvents {
    controller: Arc<Controller>,
    admissions: mpsc::UnboundedSender<Key>,
}

struct Controller {
    cluster: Cluster,
    runners: Arc<Runners>,
    pods: Store<HookPod>,
    tracked: Mutex<HashMap<Key, Tracked>>,
    started: Timestamp,
    /// For lists of Events, which the API server answers by reading all those of the namespace.
    lists: RateLimit,
}

#[derive(Default)]
struct Tracked {
    admitted: Option<Admitted>,
    /// Kept after its deletion, until the last of it has been reported.
    pod: Option<Arc<HookPod>>,
    is_gone: bool,
    /// The cause that was last reported.
    told: Option<Digest>,
    /// The runner on which this replica reported it.
    runner: Option<Box<str>>,
    /// When the kubelet's Events are next looked at.
    look_at: Option<Instant>,
    /// A cause that another replica should report, and since when.
    left_to_peer: Option<(Digest, Instant)>,
}

impl JobEvents {
    pub fn start(cluster: &Cluster, runners: Arc<Runners>) -> Self {
        let controller = Arc::new(Controller {
            cluster: cluster.clone(),
            runners,
            pods: cluster.watches.store(Scope::Cluster),
            tracked: Mutex::default(),
            started: Timestamp::now(),
            lists: RateLimit::new(2, 20),
        });
        let (admissions, admitted) = mpsc::unbounded();
        let own = controller.clone();
        cluster.tasks.spawn("job Events", async move {
            let changes = own.pods.changes();
            let present = own.pods.all().into_iter().map(|(key, pod)| Change {
                key,
                before: None,
                after: Some(pod),
            });
            let seen = stream::iter(present)
                .chain(changes)
                .map(|change| own.track(change));
            let troubled = || {
                let tracked = own.tracked();
                let is_open = |one: &Tracked| {
                    one.is_gone || one.pod.as_ref().is_none_or(|pod| pod.unsettled.is_some())
                };
                tracked
                    .iter()
                    .filter(|(_, one)| is_open(one))
                    .map(|(key, _)| key.clone())
                    .collect()
            };
            work_queue::run(
                CONCURRENCY,
                stream::select(seen, admitted),
                troubled,
                |key| own.report(key),
            )
            .await;
        });
        Self {
            controller,
            admissions,
        }
    }

    /// Notes a pod that this replica has just admitted, and not in a dry run. `note` is for the observer.
    pub fn admitted(
        &self,
        namespace: &str,
        pod: &Value,
        runner: Option<&Runner>,
        outcome: &Outcome<'_>,
        note: Option<&str>,
    ) {
        let result = match &outcome.verdict {
            Verdict::Changed(result) => result,
            Verdict::Unchanged if note.is_some() => pod,
            _ => return,
        };
        if !matches!(Kind::of(pod), Some(Kind::Workflow | Kind::Step)) {
            return;
        }
        let key = Key::new(namespace, pod::name(pod));
        let admitted = Admitted::new(pod, result, runner, outcome, note);
        let mut tracked = self.controller.tracked();
        let is_full = tracked.len() >= MAX_TRACKED;
        match tracked.get_mut(&key) {
            // The API server will refuse a second pod of this name, and say so.
            Some(Tracked {
                pod: Some(_),
                is_gone: false,
                ..
            }) => {}
            Some(waiting @ Tracked { pod: None, .. }) => waiting.admitted = Some(admitted),
            _ if is_full => {}
            _ => {
                tracked.insert(
                    key.clone(),
                    Tracked {
                        admitted: Some(admitted),
                        ..Tracked::default()
                    },
                );
                drop(self.admissions.unbounded_send(key));
            }
        }
    }
}

impl Controller {
    fn tracked(&self) -> MutexGuard<'_, HashMap<Key, Tracked>> {
        self.tracked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn track(&self, Change { key, before, after }: Change<HookPod>) -> Key {
        let (mut tracked, is_gone) = (self.tracked(), after.is_none());
        let Some(pod) = after.or(before) else {
            return key;
        };
        let mut one = tracked.remove(&key).unwrap_or_default();
        match &one.pod {
            Some(known) if known.uid != pod.uid => one = Tracked::default(),
            // The deletion of an earlier pod of this name.
            None if is_gone && one.admitted.is_some() => {
                tracked.insert(key.clone(), one);
                return key;
            }
            _ => {}
        }
        if let Some(prefix) = pod.name_prefix.as_deref().filter(|_| one.pod.is_none()) {
            one = tracked
                .remove(&Key::new(&key.namespace, prefix))
                .unwrap_or_default();
        }
        if let Some(admitted) = &mut one.admitted {
            admitted.unstored = None;
        }
        tracked.insert(
            key.clone(),
            Tracked {
                pod: Some(pod),
                is_gone,
                ..one
            },
        );
        key
    }
}
