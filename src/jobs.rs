//! The one view of jobs: each runner, the work that ARC gave it, and the pods that its hooks made.
//!
//! ```text
//! runner pods, EphemeralRunners, hook pods, Events ──▶ Jobs ──▶ admissions, and every feature
//! ```

mod course;
mod courses;
mod facts;
mod hook_pod;
mod obstacles;
mod pod;
mod runner_pod;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::watch;

use self::obstacles::Obstacles;
pub use self::{
    course::{Course, Sighting},
    courses::{Courses, SETTLING_TIME},
    hook_pod::HookPod,
    pod::{End, Pod},
    runner_pod::{Gates, RunnerPod},
};
use crate::{
    cluster::{
        Cluster,
        store::{Key, Scope, Source, Store, Trim},
    },
    model::{
        facts::{self as model, Node},
        history::Failure,
        pod::SCALE_SET_LABEL,
    },
    runtime::Readiness,
    text::json::Json,
};

#[derive(Clone)]
pub struct Jobs {
    pub runners: Store<RunnerPod>,
    pub assignments: Store<Assignment>,
    pub pods: Store<HookPod>,
    pub obstacles: Obstacles,
    /// Empty in the observer, which keeps its own with their records.
    pub courses: Courses,
    legacy_runners: Store<RunnerPod>,
    /// The observer needs no nodes, and has no grant for them.
    nodes: Option<Store<Node>>,
    changed: watch::Sender<()>,
}

/// What an EphemeralRunner says.
#[derive(PartialEq)]
pub struct Assignment {
    pub scale_set: String,
    pub work: Option<Arc<model::Job>>,
    /// When this process first saw that work.
    pub since: Instant,
}

/// One runner, as far as it is known now.
pub struct Job {
    pub runner: Arc<RunnerPod>,
    pub work: Option<Arc<model::Job>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The runner has no work yet.
    Idle,
    Busy,
    /// The runner has finished, has failed or is being deleted.
    Ended,
}

impl Job {
    pub fn phase(&self) -> Phase {
        match &self.work {
            _ if self.runner.pod.has_ended => Phase::Ended,
            Some(_) => Phase::Busy,
            None => Phase::Idle,
        }
    }
}

impl Jobs {
    /// The process is not ready until the view is listed.
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Self {
        let changed = watch::Sender::new(());
        let follower = Follower(cluster, readiness, &changed);
        Self {
            runners: follower.store(Source::RUNNER_PODS, "runner pods"),
            legacy_runners: follower.store(Source::LEGACY_RUNNER_PODS, "legacy runner pods"),
            assignments: follower.store(Source::EPHEMERAL_RUNNERS, "EphemeralRunners"),
            pods: follower.store(Source::HOOK_PODS, "workflow pods"),
            obstacles: Obstacles::start(cluster),
            courses: Courses::default(),
            nodes: None,
            changed,
        }
    }

    /// Adds what only a replica needs.
    pub fn for_replica(self, cluster: &Cluster, readiness: &Readiness) -> Self {
        self.courses.follow(cluster, &self);
        let nodes = Follower(cluster, readiness, &self.changed).store(Source::NODES, "nodes");
        Self {
            nodes: Some(nodes),
            ..self
        }
    }

    /// Until this returns, a pod's absence proves nothing.
    pub async fn listed(&self) {
        self.runners.listed().await;
        self.assignments.listed().await;
        self.pods.listed().await;
    }

    /// Whether the watches of pods are connected, so that a pod which the view lacks is most likely gone.
    pub fn is_current(&self) -> bool {
        self.runners.is_current() && self.pods.is_current()
    }

    /// Signals each change that could bring a fact to a waiting admission.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn get(&self, Key { namespace, name }: &Key) -> Option<Job> {
        Some(Job {
            runner: self.runners.get(namespace, name)?,
            work: self.work(namespace, name).unwrap_or_default(),
        })
    }

    /// The stores of externals that a namespace's runners use, unless the view may be behind.
    pub fn stores_in_use(&self, namespace: &str) -> Option<Vec<String>> {
        let runners = self.runners.in_namespace(namespace);
        let stores: BTreeSet<_> = runners
            .values()
            .filter_map(|it| it.store.as_ref())
            .collect();
        self.is_current()
            .then(|| stores.into_iter().cloned().collect())
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.as_ref()?.get("", name)
    }

    /// What is wrong with a pod now: from its status, or else from the kubelet's Events.
    pub fn failure_of(&self, pod: &HookPod) -> Option<Failure> {
        let status = &pod.status;
        (status.failure.clone()).or_else(|| {
            let obstacle = self
                .obstacles
                .of(&pod.uid)
                .filter(|_| !status.has_started)?;
            Some(obstacle.failure(status.is_computed))
        })
    }

    /// What ARC and the runner itself have said of its job. The error is that they disagree.
    pub fn work(&self, namespace: &str, runner: &str) -> Result<Option<Arc<model::Job>>, String> {
        let of_arc = (self.assignments.get(namespace, runner)).and_then(|it| it.work.clone());
        match (
            of_arc,
            (self.runners.get(namespace, runner)).and_then(|it| it.report.clone()),
        ) {
            (Some(of_arc), Some(own)) => {
                of_arc
                    .with(&own)
                    .map(|job| Some(job.into()))
                    .ok_or_else(|| {
                        let (arc, own) = (of_arc.as_ref(), own.as_ref());
                        format!(
                            "ARC reports the run {} of {}, but the runner the run {} of {}",
                            arc.run_id, arc.repository, own.run_id, own.repository
                        )
                    })
            }
            (of_arc, own) => Ok(of_arc.or(own)),
        }
    }
}

struct Follower<'a>(&'a Cluster, &'a Readiness, &'a watch::Sender<()>);

impl Follower<'_> {
    /// A store that holds back readiness until its first list, and signals every change.
    fn store<T: Trim>(&self, source: Source, title: &str) -> Store<T> {
        let Self(cluster, readiness, changed) = *self;
        let store = cluster.watches.store_from::<T>(source, Scope::Cluster);
        let mut events = stream::select(store.changes().map(drop), store.health_changes());
        let (own, changed, listed) = (store.clone(), changed.clone(), readiness.gate(title));
        cluster.tasks.spawn(T::WATCH, async move {
            while !own.is_listed() {
                events.next().await;
            }
            listed.open();
            while events.next().await.is_some() {
                changed.send_replace(());
            }
        });
        store
    }
}

impl Trim for Assignment {
    const WATCH: &'static str = "ephemeralrunners";
    const SOURCE: Source = Source::EPHEMERAL_RUNNERS;

    fn trim(runner: &Value) -> Option<Self> {
        Some(Self {
            scale_set: runner["metadata"]["labels"][SCALE_SET_LABEL]
                .text()
                .to_owned(),
            work: model::Job::of(runner).map(Arc::new),
            since: Instant::now(),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        if self.work == before.work {
            self.since = before.since;
        }
    }
}

impl Trim for Node {
    const WATCH: &'static str = "nodes";
    const SOURCE: Source = Source::NODES;
    const METADATA_ONLY: bool = true;

    fn trim(node: &Value) -> Option<Self> {
        Some(Self::of(node))
    }
}
