//! What is known about a pod besides the pod itself: its runner, its job, its node.

mod runner;

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::runner::{LEGACY_RUNNER_LABEL, Runner};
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
    Job,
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
}

impl Facts {
    pub fn missing(reason: &str) -> Self {
        let reason = Arc::<str>::from(reason);
        Self {
            runner: Fact::Missing(reason.clone()),
            job: Fact::Missing(reason.clone()),
            workflow_pod: Fact::Missing(reason),
            node: None,
        }
    }

    pub fn pending() -> Self {
        Self {
            runner: Fact::Pending,
            job: Fact::Pending,
            workflow_pod: Fact::Pending,
            node: None,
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

/// The job that a runner has taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Job {
    /// `acme/trainer`
    pub repository: String,
    /// `ci.yml`
    pub workflow: String,
    /// `refs/heads/main`
    pub workflow_ref: String,
    /// The job's display name.
    pub name: String,
    pub run_id: i64,
}

impl Job {
    /// The job in an EphemeralRunner's status, once ARC has heard of one.
    pub fn of(ephemeral_runner: &Value) -> Option<Self> {
        let status = &ephemeral_runner["status"];
        let repository = status["jobRepositoryName"]
            .as_str()
            .filter(|name| !name.is_empty())?;
        let (workflow, workflow_ref) = split_workflow_ref(status["jobWorkflowRef"].text());
        Some(Self {
            repository: repository.to_owned(),
            workflow: workflow.to_owned(),
            workflow_ref: workflow_ref.to_owned(),
            name: status["jobDisplayName"].text().to_owned(),
            run_id: status["workflowRunId"].as_i64().unwrap_or_default(),
        })
    }

    /// False proves little: `pull_request_target` and a called workflow have a branch's ref.
    pub fn is_pull_request(&self) -> bool {
        self.workflow_ref.starts_with("refs/pull/")
    }

    /// What expressions see as `job`: the fields, and what follows from them.
    pub fn variable(&self) -> Value {
        let mut job = json!(self);
        *job.make(&["isPullRequest"]) = self.is_pull_request().into();
        job
    }
}

/// `owner/repo/.github/workflows/ci.yml@refs/heads/main`. Both the file and the ref may hold an `@`.
fn split_workflow_ref(text: &str) -> (&str, &str) {
    let after_extension = |(at, _): &(usize, &str)| {
        [".yml", ".yaml"]
            .iter()
            .any(|extension| text[..*at].ends_with(extension))
    };
    let at = text
        .match_indices('@')
        .find(after_extension)
        .map(|(at, _)| at)
        .or_else(|| text.find('@'));
    let (path, reference) = at.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
    (path.rsplit('/').next().unwrap_or_default(), reference)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_ref_splits_at_the_at_sign_that_ends_the_file() {
        for (text, expected) in [
            (
                "a/b/.github/workflows/ci.yml@refs/heads/main",
                ("ci.yml", "refs/heads/main"),
            ),
            (
                "a/b/.github/workflows/v@2.yaml@refs/tags/x@1",
                ("v@2.yaml", "refs/tags/x@1"),
            ),
            (
                "a/b/.github/workflows/ci.yml@refs/heads/x/deploy.yml@refs/heads/main",
                ("ci.yml", "refs/heads/x/deploy.yml@refs/heads/main"),
            ),
            (
                "a/b/dynamic/dependabot/dependabot-updates@refs/heads/main",
                ("dependabot-updates", "refs/heads/main"),
            ),
            ("", ("", "")),
        ] {
            assert_eq!(split_workflow_ref(text), expected);
        }
    }
}
