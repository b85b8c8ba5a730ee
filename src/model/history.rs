//! What is kept about a job: what it got, and what became of it.
//!
//! Records are stored as JSON. A field may be added, with a default, but never renamed or given another meaning.

pub mod blame;
mod hours;
mod lessons;
mod note;
mod outcome;
pub mod place;
pub mod quoting;
pub mod reads;
mod status;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    hours::{Hours, Prices},
    note::{ANNOTATION, Admitted, Change, FORMAT, Inputs, MatchedRule, Note, Request},
    outcome::Outcome,
    status::{COMPUTED_ANNOTATION, Failure, OBSTACLES, Status},
};
use super::{
    facts::Job,
    pod,
    resource_list::Size,
    sizing::{Amounts, Decision},
};

/// A pod that a replica has not seen this long after its admission was never stored.
pub const STORED_WITHIN_SECONDS: u8 = 10;

/// One job. Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The uid of the runner. Where that is not known: of the workflow pod, or of the Event that said that there was none.
    pub id: String,
    pub namespace: String,
    pub runner: String,
    /// Empty for a job that ran in its runner. The resources, node, times and usage are then the runner's.
    pub pod: String,
    /// Release 0.1 had it as the `id`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod_uid: String,
    pub scale_set: String,
    pub repository: String,
    pub workflow: String,
    pub workflow_ref: String,
    pub job: String,
    pub run_id: Option<i64>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// The names of the rules that applied.
    pub rules: Vec<String>,
    pub node: String,
    pub admitted_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub scheduled_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub waits: Waits,
    pub outcome: Outcome,
    pub reason: String,
    /// The job container was OOM-killed, or evicted for memory.
    pub out_of_memory: bool,
    /// What went wrong with the pods of container steps, by name.
    pub steps: BTreeMap<String, Failure>,
    pub resources: Resources,
    /// What the runner requested, apart from any time that `resources` count.
    #[serde(skip_serializing_if = "Hours::is_zero")]
    pub runner_hours: Hours,
    #[serde(skip_serializing_if = "Hours::is_zero")]
    pub step_hours: Hours,
    /// Of the runner and of the workflow pod, less those that ARC and podtailor set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub usage: Option<Usage>,
    /// The job has dind, whose containers may be missing from `usage`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_usage_partial: bool,
    /// By name: `warm`, `cold` or `emptyDir`.
    pub caches: BTreeMap<String, String>,
    pub sizing: Option<Box<Decision>>,
    /// Known only with `serve --history`.
    pub admission: Option<Box<Admitted>>,
}

/// In seconds, where known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    /// The runner was gated, or had no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<f64>,
    /// The admission waited for ARC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling: Option<f64>,
    /// From having a node until the init containers were done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init: Option<f64>,
    /// From then until the job's container ran: volumes, images and the runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<f64>,
}

impl Waits {
    /// Those that are known, in the order in which a job meets them.
    pub fn all(self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [
            ("capacity", self.capacity),
            ("facts", self.facts),
            ("scheduling", self.scheduling),
            ("init", self.init),
            ("pull", self.pull),
        ];
        all.into_iter()
            .filter_map(|(name, seconds)| Some((name, seconds?)))
    }

    /// Takes in those of a workflow pod.
    pub fn of_pod(&mut self, status: &Status) {
        self.scheduling = seconds_between(status.created_at, status.scheduled_at);
        self.init = seconds_between(status.scheduled_at, status.initialized_at);
        self.pull = seconds_between(
            status.initialized_at.or(status.scheduled_at),
            status.started_at,
        )
        .or(self.pull);
    }
}

pub fn seconds_between(from: Option<Timestamp>, to: Option<Timestamp>) -> Option<f64> {
    Some(to?.duration_since(from?).as_secs_f64().max(0.0))
}

/// Those by which a bill can be split.
pub fn own_labels(pod: &Value) -> BTreeMap<String, String> {
    const MOST: usize = 32;
    let is_own = |key: &str| {
        !pod::is_identifying(key)
            && !["app.kubernetes.io/", "helm.sh/"]
                .iter()
                .any(|it| key.starts_with(it))
    };
    let is_shown = pod["metadata"]["annotations"][COMPUTED_ANNOTATION].is_null();
    (pod::labels(pod).into_iter())
        .filter(|(key, _)| is_shown && is_own(key))
        .take(MOST)
        .collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    pub pod_requests: Amounts,
    pub gpus: u64,
    /// Of the job container.
    pub requests: Amounts,
    pub limits: Amounts,
}

impl Resources {
    pub fn of(pod: &Value) -> Self {
        let (size, job) = (
            Size::of_pod(pod),
            pod::container(pod, pod::main_container(pod)),
        );
        Self {
            pod_requests: Amounts::of(&size),
            gpus: gpus(&size),
            requests: Amounts::of(&Size::of(&job["resources"]["requests"])),
            limits: Amounts::of(&Size::of(&job["resources"]["limits"])),
        }
    }
}

/// Each vendor has its own names. Others, such as `nvidia.com/gpumem`, measure a part of a device.
pub fn gpus(size: &Size) -> u64 {
    let is_gpu = |name: &str| match name.split_once('/') {
        Some(("gpu.intel.com", kind)) => matches!(kind, "i915" | "xe"),
        Some((_, kind)) => {
            matches!(kind, "gpu" | "vgpu") || kind.starts_with("gpu.") || kind.starts_with("mig-")
        }
        None => false,
    };
    let gpus = size.0.iter().filter(|(name, _)| is_gpu(name));
    let billionths: i128 = gpus.map(|(_, count)| count.billionths()).sum();
    (billionths / 1_000_000_000).try_into().unwrap_or_default()
}

/// The observer answers with [`Measured`] below this, for the uid of a runner.
pub const MEASURED_ROUTE: &str = "/v1/measured";

/// What a job's report takes from history.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measured {
    pub peak: Option<Load>,
    pub is_partial: bool,
    pub prices: Option<Prices>,
}

/// CPU and memory at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub samples: u64,
    /// Of the whole pod.
    pub mean: Load,
    /// Of the job container.
    pub peak: Load,
    /// Of the whole pod's samples. Release 0.1 kept only their mean.
    pub sum: Option<Load>,
}

impl Usage {
    pub fn add(&mut self, pod: Load, job: Load) {
        let sum = self.sum.unwrap_or(Load {
            cpu_millis: self.mean.cpu_millis.saturating_mul(self.samples),
            memory_bytes: self.mean.memory_bytes.saturating_mul(self.samples),
        });
        let sum = self.sum.insert(Load {
            cpu_millis: sum.cpu_millis.saturating_add(pod.cpu_millis),
            memory_bytes: sum.memory_bytes.saturating_add(pod.memory_bytes),
        });
        self.samples += 1;
        self.mean.cpu_millis = sum.cpu_millis / self.samples;
        self.mean.memory_bytes = sum.memory_bytes / self.samples;
        self.peak.cpu_millis = self.peak.cpu_millis.max(job.cpu_millis);
        self.peak.memory_bytes = self.peak.memory_bytes.max(job.memory_bytes);
    }
}

impl Record {
    pub fn facts(&self) -> Option<Job> {
        (!self.repository.is_empty()).then(|| Job {
            repository: self.repository.clone(),
            workflow: self.workflow.clone(),
            workflow_ref: self.workflow_ref.clone(),
            name: self.job.clone(),
            run_id: self.run_id.unwrap_or_default(),
            git_ref: self.git_ref.clone(),
            event: self.event.clone(),
            attempt: self.attempt,
            actor: self.actor.clone(),
        })
    }

    pub fn set_facts(&mut self, job: Job) {
        (self.repository, self.workflow, self.workflow_ref, self.job) =
            (job.repository, job.workflow, job.workflow_ref, job.name);
        (self.git_ref, self.event, self.attempt, self.actor) =
            (job.git_ref, job.event, job.attempt, job.actor);
        self.run_id = Some(job.run_id).filter(|id| *id != 0);
    }

    pub fn failure(&self) -> Option<Failure> {
        self.outcome.is_failure().then(|| Failure {
            outcome: self.outcome,
            reason: self.reason.clone(),
            out_of_memory: self.out_of_memory,
        })
    }

    pub fn set_failure(&mut self, failure: Option<Failure>) {
        let failure = failure.unwrap_or_default();
        (self.outcome, self.reason) = (failure.outcome, failure.reason);
        self.out_of_memory = failure.out_of_memory;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_follows_a_change_however_late_it_comes() {
        let mut usage = Usage::default();
        for cpu_millis in [100, 250].into_iter().flat_map(|it| [it; 360]) {
            usage.add(
                Load {
                    cpu_millis,
                    memory_bytes: 0,
                },
                Load::default(),
            );
        }
        assert_eq!(usage.mean.cpu_millis, 175);
    }

    #[test]
    fn only_whole_devices_count_as_gpus() {
        let count = |text| gpus(&Size::parse(text).unwrap());
        assert_eq!(count("nvidia.com/mig-1g.5gb=2"), 2);
        assert_eq!(
            count("nvidia.com/gpu=1,nvidia.com/gpumem=3000,gpu.intel.com/millicores=9"),
            1
        );
    }
}
