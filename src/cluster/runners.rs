//! The facts about runners, their jobs, their workflow pods and their nodes, as the watches deliver them.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    Cluster,
    view::{Trim, View},
    watch::Watches,
};
use crate::{
    model::{
        facts::{Fact, Facts, Identity, Job, Node, Runner, WorkflowPod},
        pod::{self, Kind},
    },
    runtime::Readiness,
};

pub struct Runners {
    pods: View<Runner>,
    jobs: View<Job>,
    workflow_pods: View<WorkflowPod>,
    nodes: View<Node>,
    watches: Watches,
    changed: watch::Sender<()>,
}

impl Runners {
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Self {
        let changed = watch::Sender::new(());
        Self {
            pods: View::start(
                cluster,
                None,
                readiness.gate("runner pods"),
                changed.clone(),
            ),
            jobs: View::start(
                cluster,
                None,
                readiness.gate("EphemeralRunners"),
                changed.clone(),
            ),
            workflow_pods: View::start(
                cluster,
                None,
                readiness.gate("workflow pods"),
                changed.clone(),
            ),
            nodes: View::start(cluster, None, readiness.gate("nodes"), changed.clone()),
            watches: cluster.watches.clone(),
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
        let (name, uid) = match identity {
            Identity::Proven { name, uid } => (*name, Some(*uid)),
            Identity::Claimed(name) => (*name, None),
            Identity::Disputed(_) | Identity::Unlabelled => {
                return Facts {
                    node: node(None),
                    ..Facts::missing("the pod's runner is not known")
                };
            }
        };
        // A runner that was made again has its old name, and may not have been seen on its node yet.
        let runner = self
            .pods
            .get(namespace, name)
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
            job: match self.jobs.get(namespace, name) {
                None if self.watches.is_absent(Job::WATCH) => {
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

fn fact<T>(value: Option<Arc<T>>, given_up: Option<&str>, lack: &str) -> Fact<T> {
    match (value, given_up) {
        (Some(value), _) => Fact::Known(value),
        (None, Some(reason)) => Fact::Missing(format!("{lack} {reason}").into()),
        (None, None) => Fact::Pending,
    }
}

impl Trim for Runner {
    const WATCH: &'static str = "runners";
    const SELECTOR: &'static str = "actions-ephemeral-runner=True";

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        Some(Self::of(pod))
    }
}

impl Trim for Job {
    const WATCH: &'static str = "ephemeralrunners";
    const SELECTOR: &'static str = pod::SCALE_SET_LABEL;

    fn resource() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            "actions.github.com",
            "v1alpha1",
            "EphemeralRunner",
        ))
    }

    fn trim(ephemeral_runner: &Value) -> Option<Self> {
        Self::of(ephemeral_runner)
    }
}

impl Trim for WorkflowPod {
    const WATCH: &'static str = "workflow-pods";
    const SELECTOR: &'static str = pod::RUNNER_LABEL;

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        (Kind::of(pod) == Some(Kind::Workflow)).then(|| Self::of(pod))
    }
}

impl Trim for Node {
    const WATCH: &'static str = "nodes";
    const SELECTOR: &'static str = "";
    const METADATA_ONLY: bool = true;

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Node>(&())
    }

    fn trim(node: &Value) -> Option<Self> {
        Some(Self::of(node))
    }
}
