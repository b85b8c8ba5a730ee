//! What is kept about a job: what it got, and what became of it.
//!
//! Records are stored as JSON. A field may be added, with a default, but never renamed or given another meaning.

mod note;
pub mod place;
pub mod quoting;
pub mod reads;
mod status;

use std::{collections::BTreeMap, fmt};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    note::{ANNOTATION, Admitted, Change, FORMAT, Inputs, MatchedRule, Note, Request, field_of},
    status::{COMPUTED_ANNOTATION, Failure, OBSTACLES, Status},
};
use super::{
    digest::Digest,
    facts::Job,
    pod,
    resource_list::Size,
    sizing::{self, Amounts, Decision, Resource, Run, float, whole},
};

/// A pod that a replica has not seen this long after its admission was never stored.
pub const STORED_WITHIN_SECONDS: u8 = 10;
/// Usage is sampled seconds apart, so the true peak is taken to be this much above the highest sample.
const SAMPLING_ALLOWANCE: f64 = 1.1;
/// With fewer samples, a run may have been seen only during its checkout.
const ENOUGH_SAMPLES: u64 = 3;

/// A pod's status cannot tell a passed job from a failed one. This says only what the cluster did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Running,
    Finished,
    Denied,
    NotCreated,
    Unschedulable,
    Rejected,
    ImagePull,
    NotStarted,
    OomKilled,
    Evicted,
}

impl Outcome {
    pub const ENDINGS: [Self; 9] = [
        Self::Finished,
        Self::Denied,
        Self::NotCreated,
        Self::Unschedulable,
        Self::Rejected,
        Self::ImagePull,
        Self::NotStarted,
        Self::OomKilled,
        Self::Evicted,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// The reason of the Event on the runner pod.
    pub fn event_reason(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Running => ("running", "PodRecovered"),
            Self::Finished => ("finished", "PodRecovered"),
            Self::Denied => ("denied", "PodDenied"),
            Self::NotCreated => ("not-created", "PodNotCreated"),
            Self::Unschedulable => ("unschedulable", "PodUnschedulable"),
            Self::Rejected => ("rejected", "PodRejected"),
            Self::ImagePull => ("image-pull", "PodImagePullFailed"),
            Self::NotStarted => ("not-started", "PodNotStarted"),
            Self::OomKilled => ("oom-killed", "PodOOMKilled"),
            Self::Evicted => ("evicted", "PodEvicted"),
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Running | Self::Finished)
    }

    /// Whether a pod cannot recover from it.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Rejected | Self::OomKilled | Self::Evicted)
    }

    /// The fields of a pod's spec, or of its containers, that can lead to it.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Running | Self::Finished | Self::Denied => &[],
            Self::NotCreated => &[
                "serviceAccountName",
                "priorityClassName",
                "runtimeClassName",
                "resources",
                "securityContext",
                "volumes",
            ],
            Self::Unschedulable | Self::Rejected => &[
                "resources",
                "nodeSelector",
                "affinity",
                "tolerations",
                "topologySpreadConstraints",
                "schedulerName",
                "schedulingGates",
                "runtimeClassName",
            ],
            Self::ImagePull => &["image", "imagePullPolicy", "imagePullSecrets"],
            Self::NotStarted => &["volumes", "env", "envFrom", "command", "securityContext"],
            Self::OomKilled => &["resources"],
            Self::Evicted => &["resources", "priorityClassName", "activeDeadlineSeconds"],
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One job. Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The uid of the workflow pod, or of the Event that said that there was none.
    pub id: String,
    pub namespace: String,
    pub runner: String,
    pub pod: String,
    pub scale_set: String,
    pub repository: String,
    pub workflow: String,
    pub workflow_ref: String,
    pub job: String,
    pub run_id: Option<i64>,
    /// The names of the rules that applied.
    pub rules: Vec<String>,
    pub node: String,
    pub admitted_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub scheduled_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub outcome: Outcome,
    pub reason: String,
    /// The job container was OOM-killed, or evicted for memory.
    pub out_of_memory: bool,
    /// What went wrong with the pods of container steps, by name.
    pub steps: BTreeMap<String, Failure>,
    pub resources: Resources,
    pub usage: Option<Usage>,
    /// By name: `warm`, `cold` or `emptyDir`.
    pub caches: BTreeMap<String, String>,
    pub sizing: Option<Box<Decision>>,
    /// Known only with `serve --history`.
    pub admission: Option<Box<Admitted>>,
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
        let (size, job) = (Size::of_pod(pod), pod::container(pod, pod::JOB_CONTAINER));
        Self {
            pod_requests: Amounts::of(&size),
            gpus: gpus(&size),
            requests: Amounts::of(&Size::of(&job["resources"]["requests"])),
            limits: Amounts::of(&Size::of(&job["resources"]["limits"])),
        }
    }
}

/// Each vendor has its own name, such as `nvidia.com/gpu` or `gpu.intel.com/i915`.
pub fn gpus(size: &Size) -> u64 {
    let gpus = (size.0.iter()).filter(|(name, _)| pod::is_device(name) && name.contains("gpu"));
    let billionths: i128 = gpus.map(|(_, count)| count.billionths()).sum();
    (billionths / 1_000_000_000).try_into().unwrap_or_default()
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
}

impl Usage {
    pub fn add(&mut self, pod: Load, job: Load) {
        self.samples += 1;
        let weight = 1.0 / float(self.samples);
        let mix = |mean, sample| whole(float(mean) * (1.0 - weight) + float(sample) * weight);
        self.mean.cpu_millis = mix(self.mean.cpu_millis, pod.cpu_millis);
        self.mean.memory_bytes = mix(self.mean.memory_bytes, pod.memory_bytes);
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
        })
    }

    pub fn set_facts(&mut self, job: &Job) {
        self.repository.clone_from(&job.repository);
        self.workflow.clone_from(&job.workflow);
        self.workflow_ref.clone_from(&job.workflow_ref);
        self.job.clone_from(&job.name);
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

    /// Takes in the pod's latest status.
    pub fn follow(&mut self, status: &Status, now: Timestamp) {
        self.set_failure(status.failure_after(self.failure().as_ref()));
        if let Some(node) = &status.node {
            self.node.clone_from(node);
            (self.scheduled_at).get_or_insert(status.scheduled_at.unwrap_or(self.created_at));
        }
        if status.has_started {
            self.started_at
                .get_or_insert(status.started_at.unwrap_or(now));
        }
    }

    pub fn end(&mut self, at: Timestamp) {
        self.ended_at = Some(at.max(self.started_at.unwrap_or(self.created_at)));
        let (outcome, reason) = match (self.scheduled_at, self.started_at) {
            _ if self.outcome.is_failure() => return,
            (_, Some(_)) => (Outcome::Finished, ""),
            (None, _) => (
                Outcome::Unschedulable,
                "the pod was deleted before it had a node",
            ),
            _ => (
                Outcome::NotStarted,
                "the pod was deleted before its containers started",
            ),
        };
        (self.outcome, self.reason) = (outcome, reason.to_owned());
    }

    /// Without a `sizing` rule a job has the default key, so that its history is there when a rule comes.
    pub fn size_key(&self) -> Option<Digest> {
        let (job, decision) = (self.facts()?, self.sizing.as_deref());
        let name = decision.and_then(|decision| decision.name);
        let key = |is_pull_request| sizing::key(&self.namespace, name, &job, is_pull_request);
        // An annotation that names any other key was not made for this pod.
        let is_own = decision.is_none_or(|it| it.key == key(false) || it.key == key(true));
        is_own.then(|| key(job.is_pull_request()))
    }

    /// The job container's requests without sizing.
    pub fn static_size(&self) -> Amounts {
        let (before, is_sized) = (self.sizing.as_ref()).map_or((Amounts::default(), false), |it| {
            (it.before, it.is_applied())
        });
        Amounts::from_fn(|it| {
            before
                .get(it)
                .or(self.resources.requests.get(it).filter(|_| !is_sized))
        })
    }

    /// Whether the pod was turned down, and its learnt size may be why.
    pub fn was_refused_as_sized(&self) -> bool {
        self.sizing
            .as_ref()
            .filter(|it| it.is_applied())
            .is_some_and(|decision| {
                let was_raised = Resource::ALL
                    .iter()
                    .any(|it| decision.requests.get(*it) > decision.before.get(*it));
                self.outcome == Outcome::NotCreated
                    || (was_raised
                        && matches!(self.outcome, Outcome::Unschedulable | Outcome::Rejected))
            })
    }

    /// The CPU to give a job that a full node held to its learnt request.
    pub fn cpu_if_starved(&self) -> Option<u64> {
        let (decision, usage) = (
            self.sizing.as_ref().filter(|it| it.is_applied())?,
            self.usage?,
        );
        let request = decision.requests.cpu_millis?;
        let was_held = usage.peak.cpu_millis.abs_diff(request) <= request / 14
            && usage.mean.cpu_millis >= request / 2;
        was_held.then(|| {
            decision
                .before
                .cpu_millis
                .unwrap_or_default()
                .max(2 * request)
        })
    }

    /// Whether the job container's own limit is what it ran into.
    pub fn hit_memory_limit(&self) -> bool {
        self.out_of_memory
            && self.outcome == Outcome::OomKilled
            && self.resources.limits.memory_bytes.is_some()
    }

    /// What an ended job teaches about its size, if anything.
    pub fn as_run(&self) -> Option<Run> {
        let ended = self.ended_at?.as_second();
        let sampled = self.usage.map(|usage| float(usage.peak.memory_bytes));
        let mut memory = sampled.map(|peak| whole(peak * SAMPLING_ALLOWANCE));
        let request = self.resources.requests.memory_bytes;
        // The kubelet also evicts pods that are within their requests, once the others are gone.
        let was_within = self.outcome == Outcome::Evicted
            && memory.is_some()
            && memory <= request
            && !self.reason.contains("Container job was using");
        if self.out_of_memory && !was_within {
            let limit = (self.resources.limits.memory_bytes).filter(|_| self.hit_memory_limit());
            memory = limit.or(memory.max(request));
        } else if self.outcome != Outcome::Finished {
            return None;
        }
        let started = self.started_at.unwrap_or(self.created_at).as_second();
        Some(Run {
            ended,
            seconds: match self.usage {
                Some(usage) if usage.samples >= ENOUGH_SAMPLES => {
                    (ended - started).max(1).unsigned_abs()
                }
                _ => 0,
            },
            memory_bytes: memory?,
            cpu_millis: self.usage.map(|usage| usage.peak.cpu_millis.max(1)),
            ran_out: self.out_of_memory,
        })
    }
}
