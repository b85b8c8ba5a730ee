//! What the controller keeps of the three pods of a reservation.

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::ApiResource;
use serde_json::Value;

use super::placeholder::{FINGERPRINT_ANNOTATION, SETTLING};
use crate::{
    cluster::view::Trim,
    engine::reservation::ANTI_AFFINITY,
    model::{
        pod::{self, Kind},
        reservation::{GATE, HOME, PRIORITY, RESERVATION_LABEL, STATE_LABEL, State},
        size::Size,
    },
    text::json::Json,
};

/// Names a runner, and is the name of its placeholder: `<namespace>.<runner>`. A namespace has no dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub String);

impl Key {
    pub fn new(namespace: &str, runner: &str) -> Self {
        Self(format!("{namespace}.{runner}"))
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().0
    }

    pub fn runner(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().1
    }
}

/// What matters of any pod.
#[derive(Clone, Debug, Default)]
pub struct Basics {
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    pub node: Option<String>,
    /// It has finished, failed or is being deleted.
    pub has_ended: bool,
    /// Why the scheduler or the kubelet turned it down.
    pub refusal: Option<String>,
}

impl Basics {
    fn of(pod: &Value) -> Self {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let node = owned(&pod["spec"]["nodeName"]);
        let refusal = match node {
            Some(_) => owned(&status["message"])
                .or_else(|| owned(&condition(pod, "PodResizePending")["message"])),
            None => Some(condition(pod, "PodScheduled"))
                .filter(|it| it["reason"] != "SchedulingGated")
                .and_then(|it| owned(&it["message"])),
        };
        Self {
            uid: metadata["uid"].text().to_owned(),
            version: metadata["resourceVersion"].text().to_owned(),
            created: metadata["creationTimestamp"]
                .text()
                .parse()
                .unwrap_or_default(),
            node,
            has_ended: !metadata["deletionTimestamp"].is_null()
                || matches!(status["phase"].text(), "Succeeded" | "Failed"),
            refusal,
        }
    }
}

fn owned(text: &Value) -> Option<String> {
    text.as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    let conditions = pod["status"]["conditions"].items();
    conditions
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// One of a reservation's pods.
pub trait Member: Trim {
    fn key(&self) -> &Key;
    /// Whether this is the same pod as `before`, and has come no further.
    fn is_still(&self, before: &Self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gates {
    None,
    OursAlone,
    /// Whoever set the other may yet narrow the runner's nodes.
    OursAndAnother,
}

#[derive(Clone, Debug)]
pub struct Runner {
    pub key: Key,
    pub pod: Basics,
    pub state: State,
    pub gates: Gates,
    /// The node that it was let go to.
    pub destination: Option<String>,
    /// It may have a job.
    pub has_started: bool,
}

impl Trim for Runner {
    const WATCH: &'static str = "headroom-runners";
    const SELECTOR: &'static str =
        "actions-ephemeral-runner=True,podtailor.dev/headroom in (waiting,held,lost,claimed)";

    fn resource() -> ApiResource {
        ApiResource::erase::<Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        let gates = pod["spec"]["schedulingGates"].items();
        let containers = pod["status"]["containerStatuses"].items();
        Some(Self {
            key: Key::new(pod["metadata"]["namespace"].text(), pod::name(pod)),
            pod: Basics::of(pod),
            state: State::of(pod)?,
            gates: match gates {
                _ if gates.iter().all(|gate| gate["name"] != GATE) => Gates::None,
                [_] => Gates::OursAlone,
                _ => Gates::OursAndAnother,
            },
            destination: pod::held_to(pod).map(str::to_owned),
            // A pod is Pending until the last of its containers starts.
            has_started: pod["status"]["phase"] != "Pending"
                || containers
                    .iter()
                    .any(|container| container["state"]["waiting"].is_null()),
        })
    }
}

impl Member for Runner {
    fn key(&self) -> &Key {
        &self.key
    }

    fn is_still(&self, before: &Self) -> bool {
        self.pod.uid == before.pod.uid && self.state == before.state
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shrinking {
    /// Its spec still has the runner's share.
    NotAsked,
    /// The kubelet still reports more than its spec, and the scheduler counts that.
    Asked,
    Done,
}

#[derive(Clone, Debug)]
pub struct Placeholder {
    pub key: Key,
    pub pod: Basics,
    pub runner_uid: String,
    pub fingerprint: String,
    pub shrinking: Shrinking,
    pub is_settling: bool,
}

impl Trim for Placeholder {
    const WATCH: &'static str = "placeholders";
    const SELECTOR: &'static str = RESERVATION_LABEL;

    fn resource() -> ApiResource {
        ApiResource::erase::<Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        let asked = Size::of(&pod["spec"]["containers"][0]["resources"]["requests"]);
        let status = &pod["status"]["containerStatuses"][0];
        let reported = Size::of(&status["resources"]["requests"])
            .at_least(&Size::of(&status["allocatedResources"]));
        let wanted = super::placeholder::final_size(pod);
        let is_over = |size: &Size| {
            size.beyond(&wanted)
                .any(|resource| super::placeholder::RESIZABLE.contains(&resource))
        };
        Some(Self {
            key: Key(pod::name(pod).to_owned()),
            pod: Basics::of(pod),
            runner_uid: metadata["labels"][RESERVATION_LABEL].text().to_owned(),
            fingerprint: metadata["annotations"][FINGERPRINT_ANNOTATION]
                .text()
                .to_owned(),
            shrinking: match (is_over(&asked), is_over(&reported)) {
                (true, _) => Shrinking::NotAsked,
                (false, true) => Shrinking::Asked,
                (false, false) => Shrinking::Done,
            },
            is_settling: metadata["labels"][STATE_LABEL] == SETTLING,
        })
    }
}

impl Member for Placeholder {
    fn key(&self) -> &Key {
        &self.key
    }

    fn is_still(&self, before: &Self) -> bool {
        self.pod.uid == before.pod.uid && self.pod.node == before.pod.node
    }
}

#[derive(Clone, Debug)]
pub struct Workflow {
    pub key: Key,
    pub pod: Basics,
    /// The scheduler will take the placeholder out of its way.
    pub preempts: bool,
}

impl Workflow {
    /// A runner that is made again has its old name, and may find its predecessor's workflow pod.
    pub fn belongs_to(&self, runner: &Runner) -> bool {
        self.key == runner.key
            && runner.pod.node.is_some()
            && self.pod.created >= runner.pod.created
    }
}

impl Trim for Workflow {
    const WATCH: &'static str = "headroom-workflow-pods";
    const SELECTOR: &'static str = pod::RUNNER_LABEL;

    fn resource() -> ApiResource {
        ApiResource::erase::<Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let runner = metadata["labels"][pod::RUNNER_LABEL].text();
        let terms = ANTI_AFFINITY
            .iter()
            .fold(pod, |value, key| &value[key])
            .items();
        (Kind::of(pod) == Some(Kind::Workflow) && pod::name(pod) == pod::workflow_name(runner))
            .then(|| Self {
                key: Key::new(metadata["namespace"].text(), runner),
                pod: Basics {
                    refusal: None,
                    ..Basics::of(pod)
                },
                preempts: terms.iter().any(|term| term["namespaces"][0] == HOME)
                    && spec["preemptionPolicy"] != "Never"
                    && spec["priority"].as_i64().unwrap_or_default() > PRIORITY,
            })
    }
}

impl Member for Workflow {
    fn key(&self) -> &Key {
        &self.key
    }

    fn is_still(&self, before: &Self) -> bool {
        self.pod.uid == before.pod.uid
    }
}
