//! What is known about a pod besides the pod itself: its runner, its job, its node.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    model::{
        pod::{self, RUNNER_LABEL},
        reservation::State,
    },
    text::json::Json,
};

#[derive(Debug)]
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
    pub fn of(object: &'a Value, namespace: &str, user_info: &'a Value) -> Self {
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
            .unwrap_or_default();
        if name == label && home == namespace {
            Self::Proven {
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
pub struct Runner {
    pub name: String,
    pub uid: String,
    pub scale_set: Option<String>,
    pub node: Option<String>,
    pub has_reservation: bool,
    /// As text, which takes a tenth of the memory of a tree. Few rules need it parsed.
    pod: Box<str>,
}

impl Runner {
    /// Keeps what rules can use, which the runner's credentials are not.
    pub fn of(pod: &Value) -> Self {
        let (metadata, name) = (&pod["metadata"], pod::name(pod));
        let kept = ["name", "namespace", "uid", "labels", "annotations"];
        let metadata: Value = metadata
            .entries()
            .filter(|(key, _)| kept.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let mut slim =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
        // It repeats the whole pod, credentials included.
        if let Some(annotations) = slim["metadata"].get_mut("annotations") {
            annotations.unset("kubectl.kubernetes.io/last-applied-configuration");
        }
        remove_credentials(&mut slim, name);
        let owned = |value: &Value| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        Self {
            name: name.to_owned(),
            uid: metadata["uid"].text().to_owned(),
            scale_set: owned(&metadata["labels"][pod::SCALE_SET_LABEL]),
            node: owned(&pod["spec"]["nodeName"]),
            has_reservation: State::of(pod).is_some_and(State::is_reserved),
            pod: slim.to_string().into(),
        }
    }

    pub fn pod(&self) -> Value {
        serde_json::from_str(&self.pod).unwrap_or_default()
    }
}

/// ARC keeps a runner's registration in a Secret named as the runner.
fn remove_credentials(pod: &mut Value, runner: &str) {
    let holds_credentials = |volume: &Value| {
        pod::is_token_volume(volume["name"].text())
            || volume["secret"]["secretName"] == runner
            || volume["projected"]["sources"]
                .items()
                .iter()
                .any(|source| source["secret"]["name"] == runner)
    };
    let secret_volumes: Vec<Value> = pod["spec"]["volumes"]
        .items()
        .iter()
        .filter(|volume| holds_credentials(volume))
        .map(|volume| volume["name"].clone())
        .collect();
    pod["spec"].retain_items("volumes", |volume| {
        !secret_volumes.contains(&volume["name"])
    });
    pod::for_each_container(pod, |container| {
        container.retain_items("env", |variable| {
            !variable["name"].text().starts_with("ACTIONS_RUNNER_INPUT_")
                && variable["valueFrom"]["secretKeyRef"]["name"] != runner
        });
        container.retain_items("envFrom", |source| source["secretRef"]["name"] != runner);
        container.retain_items("volumeMounts", |mount| {
            !secret_volumes.contains(&mount["name"]) && mount["mountPath"] != pod::TOKEN_MOUNT_PATH
        });
    });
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
    pub runner: String,
    pub devices: Vec<String>,
    env: Box<str>,
}

impl WorkflowPod {
    pub fn of(pod: &Value) -> Self {
        Self {
            runner: pod["metadata"]["labels"][RUNNER_LABEL].text().to_owned(),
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
