//! What is known about a pod besides the pod itself: its runner, its job, its node.

mod job;
mod runner;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

pub use self::{
    job::Job,
    runner::{LEGACY_RUNNER_LABEL, Runner},
};
use crate::{
    model::pod::{self, RUNNER_LABEL},
    text::json::Json,
};

#[derive(Clone, Debug)]
pub enum Fact<T> {
    Known(Arc<T>),
    /// Not known yet, and worth waiting for.
    Pending,
    /// Not to be had, for this reason.
    Missing(Arc<str>),
}

impl<T> Fact<T> {
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }

    pub fn or_missing(value: Option<T>, reason: &str) -> Self {
        value.map_or_else(
            || Self::Missing(reason.into()),
            |value| Self::Known(Arc::new(value)),
        )
    }

    fn gap(&self) -> Option<Gap<'_>> {
        match self {
            Self::Known(_) => None,
            Self::Pending => Some(Gap::Pending),
            Self::Missing(reason) => Some(Gap::Missing(reason)),
        }
    }
}

/// A fact that a rule can need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Runner,
    /// A watch that is behind may have seen the runner only before it was scheduled.
    RunnersNode,
    ScaleSet,
    /// Its repository and run, which ARC and the runner both report.
    Job,
    /// Its name and workflow, which only ARC knows.
    JobName,
    /// Its ref, event, attempt and actor, which only the runner knows.
    JobReport,
    WorkflowPod,
}

/// Why a fact is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap<'a> {
    Pending,
    Missing(&'a str),
}

#[derive(Debug)]
pub struct Facts {
    pub runner: Fact<Runner>,
    pub job: Fact<Job>,
    /// For a step: the workflow pod that it runs beside.
    pub workflow_pod: Fact<WorkflowPod>,
    /// The runner's node, or else the one that the pod arrived pinned to.
    pub node: Option<Arc<Node>>,
    /// What is not known of the job by now is missing.
    pub is_final: bool,
}

impl Facts {
    pub fn missing(reason: &str) -> Self {
        let reason = Arc::<str>::from(reason);
        Self {
            runner: Fact::Missing(reason.clone()),
            job: Fact::Missing(reason.clone()),
            workflow_pod: Fact::Missing(reason),
            node: None,
            is_final: true,
        }
    }

    pub fn pending() -> Self {
        Self {
            runner: Fact::Pending,
            job: Fact::Pending,
            workflow_pod: Fact::Pending,
            node: None,
            is_final: false,
        }
    }

    /// A runner pod is its own runner, and has no job yet.
    pub fn of_runner_pod(pod: &Value) -> Self {
        Self {
            runner: Fact::Known(Arc::new(Runner::of(pod))),
            ..Self::missing("a runner pod has no job yet")
        }
    }

    pub fn scale_set(&self) -> Option<&str> {
        self.runner.known()?.scale_set.as_deref()
    }

    pub fn gap(&self, topic: Topic) -> Option<Gap<'_>> {
        match topic {
            Topic::Runner => self.runner.gap(),
            Topic::RunnersNode => self.runner.gap().or_else(|| {
                let is_unscheduled = self.runner.known()?.node.is_none();
                is_unscheduled.then_some(Gap::Missing("the runner pod has not been seen on a node"))
            }),
            Topic::ScaleSet => self.runner.gap().or_else(|| {
                self.scale_set()
                    .is_none()
                    .then_some(Gap::Missing("the runner names no scale set"))
            }),
            Topic::Job => self.job.gap(),
            Topic::JobName => self.job.gap().or_else(|| {
                let gap = if self.is_final { Gap::Missing("ARC has not reported the job's name and workflow") } else { Gap::Pending };
                self.job.known()?.lacks_name().then_some(gap)
            }),
            Topic::JobReport => self.job.gap().or_else(|| {
                let may_come = !self.is_final && self.runner.known().is_some_and(|it| it.has_reports);
                let gap = if may_come { Gap::Pending } else { Gap::Missing("the runner has not reported the job's ref and event, which takes a rule with `report: true`") };
                self.job.known()?.event.is_none().then_some(gap)
            }),
            Topic::WorkflowPod => self.workflow_pod.gap(),
        }
    }
}

/// Which runner a request comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum Identity<'a> {
    /// The API server authenticated this pod.
    Proven {
        /// The hooks can be told to create their pods in another namespace than the runner's.
        namespace: &'a str,
        name: &'a str,
        uid: &'a str,
    },
    /// Only the label says so, as on a Job's pod.
    Claimed(&'a str),
    /// The label names another pod than the one that sent the request.
    Disputed(String),
    Unlabelled,
}

impl<'a> Identity<'a> {
    pub fn of(object: &'a Value, namespace: &'a str, user_info: &'a Value) -> Self {
        let Some(label) = object["metadata"]["labels"][RUNNER_LABEL].as_str() else {
            return Self::Unlabelled;
        };
        let extra = |key: &str| user_info["extra"][key][0].as_str();
        let Some(name) = extra("authentication.kubernetes.io/pod-name") else {
            return Self::Claimed(label);
        };
        // system:serviceaccount:<namespace>:<name>
        let home = user_info["username"]
            .text()
            .split(':')
            .nth(2)
            .unwrap_or(namespace);
        if name == label {
            Self::Proven {
                namespace: home,
                name,
                uid: extra("authentication.kubernetes.io/pod-uid").unwrap_or_default(),
            }
        } else {
            Self::Disputed(format!(
                "no runner: the label {RUNNER_LABEL} says {label}, but the request came from the pod {home}/{name}"
            ))
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct WorkflowPod {
    pub devices: Vec<String>,
    env: Box<str>,
}

impl WorkflowPod {
    pub fn of(pod: &Value) -> Self {
        Self {
            devices: pod::devices(pod).map(str::to_owned).collect(),
            env: pod::literal_env(pod::container(pod, pod::JOB_CONTAINER))
                .to_string()
                .into(),
        }
    }

    pub fn env(&self) -> Value {
        serde_json::from_str(&self.env).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Node {
    pub fn of(node: &Value) -> Self {
        Self {
            name: pod::name(node).to_owned(),
            labels: pod::labels(node),
        }
    }
}
