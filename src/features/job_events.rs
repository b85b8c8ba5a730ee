//! Events on a runner about what became of its pods after admission. The hooks delete those pods, and say little.
//!
//! Only the replica that admitted a pod knows which rule wrote which field, so that replica reports. The others
//! wait, and then write an Event of the same name, which the API server turns down if it has one.

mod admitted;
mod reporting;

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, channel::mpsc, future::ready, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::time::Instant;

use self::admitted::Admitted;
use crate::{
    cluster::{
        Cluster,
        store::{Change, Key},
        work_queue,
    },
    engine::{Ruling, Verdict},
    features::{Feature, Switch},
    jobs::{HookPod, Jobs},
    model::{
        digest::Digest,
        facts::Runner,
        pod::{self, Kind},
    },
};

pub const FEATURE: Feature = Feature {
    name: "jobEvents",
    switch: Switch::Always,
    needs_leader: false,
    grants: &[],
    companion: None,
    is_used_by: |_| false,
    start: |start| start.admissions.job_events = Some(JobEvents::start(start.cluster, start.jobs)),
};

/// Past this many pods, new ones are reported as if another replica had admitted them.
const MAX_TRACKED: usize = 20_000;

#[derive(Clone)]
pub struct JobEvents {
    controller: Arc<Controller>,
    admissions: mpsc::UnboundedSender<Key>,
}

struct Controller {
    cluster: Cluster,
    jobs: Jobs,
    tracked: Mutex<HashMap<Key, Tracked>>,
}

#[derive(Default)]
struct Tracked {
    admitted: Option<Admitted>,
    /// Kept after its deletion, until the last of it has been reported.
    pod: Option<Arc<HookPod>>,
    is_gone: bool,
    /// The cause that was last reported.
    told: Option<Digest>,
    /// Looked up when the pod first fails, since the runner may be gone by the time of the report.
    runner: Option<Box<ObjectReference>>,
    /// A cause that another replica should report, and since when.
    left_to_peer: Option<(Digest, Instant)>,
}

impl Tracked {
    fn runs_well(&self) -> bool {
        let status = self.pod.as_ref().map(|pod| &pod.status);
        !self.is_gone && status.is_some_and(|it| it.has_started && it.failure.is_none())
    }
}

impl JobEvents {
    fn start(cluster: &Cluster, jobs: &Jobs) -> Self {
        let controller = Arc::new(Controller {
            cluster: cluster.clone(),
            jobs: jobs.clone(),
            tracked: Mutex::default(),
        });
        let (admissions, admitted) = mpsc::unbounded();
        let own = controller.clone();
        cluster.tasks.spawn("job Events", async move {
            let seen = own.jobs.pods.replay().map(|change| own.track(change));
            let changes =
                stream::select(seen, stream::select(admitted, own.jobs.obstacles.changes()));
            let open = || {
                let tracked = own.tracked();
                let open = tracked.iter().filter(|(_, one)| !one.runs_well());
                open.map(|(key, _)| key.clone()).collect()
            };
            work_queue::run(1, changes, open, |key| ready(own.report(&key))).await;
        });
        let (events, mut ended) = (cluster.events.clone(), jobs.courses.ended());
        cluster.tasks.spawn("lost runners", async move {
            while let Some((key, course)) = ended.next().await {
                reporting::tell_if_lost(&events, &key, &course);
            }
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
        outcome: &Ruling<'_>,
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
        self.tracked.lock()
    }

    fn track(&self, Change { key, before, after }: Change<HookPod>) -> Key {
        let (mut tracked, is_gone) = (self.tracked(), after.is_none());
        let Some(pod) = after.or(before).filter(|pod| pod.kind.is_some()) else {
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
