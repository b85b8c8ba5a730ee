//! What the controller keeps of runner pods, placeholders and workflow pods.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::placeholder::{self, FINGERPRINT_ANNOTATION};
use crate::{
    cluster::store::{Key, Source, Trim},
    model::{
        pod::{self, Kind},
        reservation::{GATE, PRIORITY, PROTECTIONS, RESERVATION_LABEL, State, reserved_size},
        size::Size,
    },
    text::json::Json,
};

/// What matters of any pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    /// When this process first saw the pod at its present stage. No other host's clock is trusted.
    pub since: Instant,
    pub node: Option<String>,
    /// It has finished, has failed or is being deleted.
    pub has_ended: bool,
    /// Why the scheduler found no node for it, or why the kubelet rejected it or its resize.
    pub refusal: Option<String>,
    /// It has preempted other pods, and the scheduler keeps their capacity for it.
    pub is_nominated: bool,
    /// The scheduler will preempt placeholders for it.
    pub can_preempt: bool,
}

impl Pod {
    fn of(pod: &Value) -> Self {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let node = owned(&spec["nodeName"]);
        let refusal = match node {
            Some(_) => owned(&status["message"])
                .or_else(|| owned(&condition(pod, "PodResizePending")["message"])),
            None => Some(condition(pod, "PodScheduled"))
                .filter(|it| it["reason"] != "SchedulingGated")
                .and_then(|it| owned(&it["message"])),
        };
        Self {
            key: Key::new(metadata["namespace"].text(), pod::name(pod)),
            uid: metadata["uid"].text().to_owned(),
            version: metadata["resourceVersion"].text().to_owned(),
            created: (metadata["creationTimestamp"].text().parse()).unwrap_or_default(),
            since: Instant::now(),
            node,
            has_ended: !metadata["deletionTimestamp"].is_null()
                || matches!(status["phase"].text(), "Succeeded" | "Failed"),
            refusal,
            is_nominated: !status["nominatedNodeName"].text().is_empty(),
            can_preempt: spec["preemptionPolicy"] != "Never"
                && spec["priority"].as_i64().unwrap_or_default() > PRIORITY,
        }
    }

    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.since)
    }

    /// The refusal, unless the scheduler has since made way for the pod.
    pub fn standing_refusal(&self) -> Option<&str> {
        self.refusal.as_deref().filter(|_| !self.is_nominated)
    }

    /// The scheduler gives its reasons only as text. Each caller is safe, but slower, if the wording changes.
    pub fn is_refused_for(&self, reasons: &[&str]) -> bool {
        self.standing_refusal()
            .is_some_and(|refusal| reasons.iter().any(|reason| refusal.contains(reason)))
    }
}

fn owned(text: &Value) -> Option<String> {
    text.as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = pod["status"]["conditions"].items().iter();
    conditions
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gates {
    /// podtailor's gate is not among them.
    None,
    OursAlone,
    /// Whoever set the other may still narrow the runner's nodes.
    OursAndAnother,
}

/// A runner whose reservation is neither handed over nor cancelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Runner {
    pub pod: Pod,
    pub state: State,
    pub gates: Gates,
    /// The node that it is on, or that it was released to.
    pub destination: Option<String>,
    /// It may have a job.
    pub has_started: bool,
    /// What is reserved for its workflow pod.
    pub reserved: Size,
    /// The part of its own requests that its first placeholder holds too.
    pub share: Size,
    /// Which of [`PROTECTIONS`] it has.
    pub protections: Vec<&'static str>,
    pub volume_claims: Vec<String>,
}

impl Trim for Runner {
    const WATCH: &'static str = "headroom-runners";
    const SOURCE: Source = Source::RUNNER_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let state = State::of(pod).filter(|state| State::OPEN.contains(state))?;
        let gates = pod["spec"]["schedulingGates"].items();
        let mut containers = pod["status"]["containerStatuses"].items().iter();
        let annotations = &pod["metadata"]["annotations"];
        let volume_claim = |volume: &Value| match volume.get("ephemeral") {
            Some(_) => Some(format!("{}-{}", pod::name(pod), volume["name"].text())),
            None => owned(&volume["persistentVolumeClaim"]["claimName"]),
        };
        Some(Self {
            pod: Pod::of(pod),
            state,
            gates: match gates {
                _ if gates.iter().all(|gate| gate["name"] != GATE) => Gates::None,
                [_] => Gates::OursAlone,
                _ => Gates::OursAndAnother,
            },
            destination: (pod::held_to(pod).filter(|_| state.is_reserved())).map(str::to_owned),
            // A pod is Pending until the last of its containers starts.
            has_started: pod["status"]["phase"] != "Pending"
                || containers.any(|container| container["state"]["waiting"].is_null()),
            reserved: reserved_size(pod).unwrap_or_default(),
            share: placeholder::runner_share(pod),
            protections: (PROTECTIONS.into_iter())
                .filter(|key| annotations.get(key).is_some())
                .collect(),
            volume_claims: (pod["spec"]["volumes"].items().iter())
                .filter_map(volume_claim)
                .collect(),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        if self.pod.uid == before.pod.uid && self.state.is_reserved() == before.state.is_reserved()
        {
            self.pod.since = before.pod.since;
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    pub pod: Pod,
    /// Of the runner that it was created for.
    pub runner_uid: String,
    /// Only a gated runner's placeholder has one.
    pub fingerprint: Option<String>,
    /// The part of a job's size that it was created for.
    pub created_for: Size,
    /// Its container's requests and limits as stored, which admission plugins may have changed.
    pub requests: Size,
    pub limits: Size,
    pub tolerations: Vec<Value>,
}

impl Trim for Placeholder {
    const WATCH: &'static str = "placeholders";
    // Runners and workflow pods have this label too.
    const SOURCE: Source = Source::new("placeholders", "v1", "pods")
        .labels(RESERVATION_LABEL)
        .fields("metadata.namespace=podtailor-headroom");

    fn trim(pod: &Value) -> Option<Self> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let resources = &spec["containers"][0]["resources"];
        Some(Self {
            pod: Pod::of(pod),
            runner_uid: metadata["labels"][RESERVATION_LABEL].text().to_owned(),
            fingerprint: owned(&metadata["annotations"][FINGERPRINT_ANNOTATION]),
            created_for: reserved_size(pod).unwrap_or_default(),
            requests: Size::of(&resources["requests"]),
            limits: Size::of(&resources["limits"]),
            tolerations: spec["tolerations"].items().to_vec(),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        if self.pod.uid == before.pod.uid && self.pod.node == before.pod.node {
            self.pod.since = before.pod.since;
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workflow {
    pub pod: Pod,
    /// The runner that its label names, if that is in the same namespace.
    pub runner: Key,
    /// Set by admission when it knew the runner, which may then be in another namespace.
    pub runner_uid: Option<String>,
}

impl Trim for Workflow {
    const WATCH: &'static str = "headroom-workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let runner = metadata["labels"][pod::RUNNER_LABEL].text();
        (Kind::of(pod) == Some(Kind::Workflow) && pod::name(pod) == pod::workflow_name(runner))
            .then(|| Self {
                // podtailor never writes to it, so a new version alone is no news.
                pod: Pod {
                    version: String::new(),
                    ..Pod::of(pod)
                },
                runner: Key::new(metadata["namespace"].text(), runner),
                runner_uid: owned(&metadata["labels"][RESERVATION_LABEL]),
            })
    }

    fn carry_over(&mut self, before: &Self) {
        if self.pod.uid == before.pod.uid {
            self.pod.since = before.pod.since;
        }
    }
}
