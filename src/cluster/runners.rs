//! The facts about runners, their jobs, their workflow pods and their nodes, as the watches deliver them.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    Cluster,
    store::{Scope, Source, Store, Trim},
};
use crate::{
    model::{
        facts::{Fact, Facts, Identity, Job, LEGACY_RUNNER_LABEL, Node, Runner, WorkflowPod},
        pod::{self, Kind},
    },
    runtime::{Gate, Readiness},
};

pub(super) const LEGACY_RUNNER_PODS: Source =
    Source::new("legacy-runners", "v1", "pods").labels(LEGACY_RUNNER_LABEL);

pub struct Runners {
    pub pods: Store<Runner>,
    pub jobs: Store<Job>,
    pub nodes: Store<Node>,
    legacy_pods: Store<Runner>,
    workflow_pods: Store<WorkflowPod>,
    changed: watch::Sender<()>,
}

impl Runners {
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Self {
        let changed = watch::Sender::new(());
        Self {
            pods: follow(
                cluster,
                Runner::SOURCE,
                readiness.gate("runner pods"),
                &changed,
            ),
            legacy_pods: follow(
                cluster,
                LEGACY_RUNNER_PODS,
                readiness.gate("legacy runner pods"),
                &changed,
            ),
            jobs: follow(
                cluster,
                Job::SOURCE,
                readiness.gate("EphemeralRunners"),
                &changed,
            ),
            workflow_pods: follow(
                cluster,
                WorkflowPod::SOURCE,
                readiness.gate("workflow pods"),
                &changed,
            ),
            nodes: follow(cluster, Node::SOURCE, readiness.gate("nodes"), &changed),
            changed,
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn runner(&self, namespace: &str, name: &str) -> Option<Arc<Runner>> {
        self.pods.get(namespace, name)
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get("", name)
    }

    /// What has not been delivered is pending; or missing, once there is a reason to have `given_up`.
    pub fn facts(
        &self,
        pod: &Value,
        namespace: &str,
        identity: &Identity<'_>,
        given_up: Option<&str>,
    ) -> Facts {
        let node = |name: Option<&str>| self.nodes.get("", name.or_else(|| pod::held_to(pod))?);
        let (home, name, uid) = match identity {
            Identity::Proven {
                namespace,
                name,
                uid,
            } => (*namespace, *name, Some(*uid)),
            Identity::Claimed(name) => (namespace, *name, None),
            Identity::Disputed(_) | Identity::Unlabelled => {
                return Facts {
                    node: node(None),
                    ..Facts::missing("the pod's runner is not known")
                };
            }
        };
        // A runner that was made again has its old name, and may not have been seen on its node yet.
        let current = self.pods.get(home, name);
        let is_legacy = current.is_none();
        let runner = (current.or_else(|| self.legacy_pods.get(home, name)))
            .filter(|runner| uid.is_none_or(|uid| runner.uid == uid));
        let Some(runner) = runner.filter(|runner| runner.node.is_some() || given_up.is_some())
        else {
            let Some(reason) = given_up else {
                return Facts {
                    node: node(None),
                    ..Facts::pending()
                };
            };
            return Facts {
                node: node(None),
                ..Facts::missing(&format!("the runner pod {name} was not found {reason}"))
            };
        };
        let workflow_pod = (Kind::of(pod) == Some(Kind::Step))
            .then(|| self.workflow_pods.get(namespace, &pod::workflow_name(name)))
            .flatten();
        Facts {
            job: match self.jobs.get(home, name) {
                None if is_legacy => Fact::Missing(
                    "no job is known: ARC's legacy runners do not report theirs".into(),
                ),
                None if self.jobs.is_absent() => {
                    Fact::Missing("no job is known: the cluster has no EphemeralRunner CRD".into())
                }
                job => fact(job, given_up, "ARC reported no job for the runner"),
            },
            workflow_pod: fact(
                workflow_pod.filter(|found| found.runner == name),
                given_up,
                "the step's workflow pod was not found",
            ),
            node: node(runner.node.as_deref()),
            runner: Fact::Known(runner),
        }
    }
}

/// A store that opens `listed` after its first list, and signals `changed` after every change.
fn follow<T: Trim>(
    cluster: &Cluster,
    source: Source,
    listed: Gate,
    changed: &watch::Sender<()>,
) -> Store<T> {
    let store = cluster.watches.store_from::<T>(source, Scope::Cluster);
    let mut events = stream::select(store.changes().map(drop), store.health_changes());
    let (own, changed) = (store.clone(), changed.clone());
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

fn fact<T>(value: Option<Arc<T>>, given_up: Option<&str>, lack: &str) -> Fact<T> {
    match (value, given_up) {
        (Some(value), _) => Fact::Known(value),
        (None, Some(reason)) => Fact::Missing(format!("{lack} {reason}").into()),
        (None, None) => Fact::Pending,
    }
}

impl Trim for Runner {
    const WATCH: &'static str = "runners";
    const SOURCE: Source = Source::RUNNER_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        Some(Self::of(pod))
    }
}

impl Trim for Job {
    const WATCH: &'static str = "ephemeralrunners";
    const SOURCE: Source = Source::EPHEMERAL_RUNNERS;

    fn trim(ephemeral_runner: &Value) -> Option<Self> {
        Self::of(ephemeral_runner)
    }
}

impl Trim for WorkflowPod {
    const WATCH: &'static str = "workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        (Kind::of(pod) == Some(Kind::Workflow)).then(|| Self::of(pod))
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
