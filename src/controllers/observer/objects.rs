//! What the observer keeps of each kind of object that it watches.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::store::{Source, Trim},
    model::{
        facts::Job,
        history::{self, Note, OBSTACLES, Outcome, Resources, Status},
        pod::{self, Kind},
        reservation::{self, State},
        size::Size,
    },
    text::json::Json,
};

const CACHES_ANNOTATION: &str = "podtailor.dev/caches";

/// A workflow pod, or the pod of a container step.
#[derive(PartialEq)]
pub struct HookPod {
    pub uid: String,
    pub is_step: bool,
    pub runner: String,
    pub created_at: Timestamp,
    pub rules: Vec<String>,
    pub caches: BTreeMap<String, String>,
    pub resources: Resources,
    pub status: Status,
    pub note: Envelope,
}

impl Trim for HookPod {
    const WATCH: &'static str = "workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let (kind, metadata) = (Kind::of(pod)?, &pod["metadata"]);
        let rules = metadata["annotations"][crate::engine::ANNOTATION].text();
        let caches = metadata["annotations"][CACHES_ANNOTATION].text().split(',');
        let caches = caches.filter_map(|cache| cache.split_once('='));
        Some(Self {
            uid: metadata["uid"].text().to_owned(),
            is_step: kind != Kind::Workflow,
            runner: metadata["labels"][pod::RUNNER_LABEL].text().to_owned(),
            created_at: time(&metadata["creationTimestamp"]),
            rules: rules.split_terminator(',').map(str::to_owned).collect(),
            caches: caches
                .map(|(name, result)| (name.to_owned(), result.to_owned()))
                .collect(),
            resources: Resources::of(pod),
            status: Status::of(pod),
            note: if kind == Kind::Workflow {
                Envelope::of(pod)
            } else {
                Envelope::default()
            },
        })
    }

    fn carry_over(&mut self, before: &Self) {
        if self.uid == before.uid {
            self.note = before.note.clone();
        }
    }
}

/// The webhook's note. It is larger than all else that is kept of an object, so reading it takes it out.
#[derive(Clone, Default)]
pub struct Envelope(Arc<Mutex<Option<String>>>);

impl Envelope {
    fn of(object: &Value) -> Self {
        let text = object["metadata"]["annotations"][history::ANNOTATION].as_str();
        Self(Arc::new(Mutex::new(text.map(str::to_owned))))
    }

    pub fn take(&self) -> Option<Note> {
        let text = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()?;
        crate::engine::history::upgrade::read_note(&text)
    }
}

impl PartialEq for Envelope {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What an EphemeralRunner says.
#[derive(PartialEq)]
pub struct Assignment {
    pub scale_set: String,
    pub job: Option<Job>,
}

impl Trim for Assignment {
    const WATCH: &'static str = "ephemeralrunners";
    const SOURCE: Source = Source::EPHEMERAL_RUNNERS;

    fn trim(runner: &Value) -> Option<Self> {
        Some(Self {
            scale_set: scale_set(runner),
            job: Job::of(runner),
        })
    }
}

/// An Event that tells what no pod's status does.
#[derive(PartialEq)]
pub enum Warning {
    /// From the kubelet, about a workflow pod that it cannot start.
    Obstacle {
        pod: String,
        uid: String,
        reason: String,
        /// It may quote a value, and is never stored as it is.
        message: String,
    },
    /// From podtailor, about a pod that was never stored.
    NoPod(NoPod),
}

#[derive(PartialEq)]
pub struct NoPod {
    pub event_uid: String,
    pub at: Timestamp,
    pub runner: String,
    pub pod: String,
    pub outcome: Outcome,
    pub words: String,
    pub note: Envelope,
}

impl Trim for Warning {
    const WATCH: &'static str = "events";
    const SOURCE: Source =
        Source::new("events", "v1", "events").fields("type=Warning,involvedObject.kind=Pod");

    fn trim(event: &Value) -> Option<Self> {
        let (about, reason, message) = (
            &event["involvedObject"],
            event["reason"].text(),
            event["message"].text(),
        );
        let name = about["name"].text().to_owned();
        if OBSTACLES.contains(&reason) && name.ends_with("-workflow") {
            return Some(Self::Obstacle {
                pod: name,
                uid: about["uid"].text().to_owned(),
                reason: reason.to_owned(),
                message: message.to_owned(),
            });
        }
        let outcome = [Outcome::Denied, Outcome::NotCreated]
            .into_iter()
            .find(|outcome| {
                outcome.event_reason() == reason && event["source"]["component"] == "podtailor"
            })?;
        let (pod, words) = message.split_once(": ")?;
        Some(Self::NoPod(NoPod {
            event_uid: event["metadata"]["uid"].text().to_owned(),
            at: time(&event["metadata"]["creationTimestamp"]),
            runner: name,
            pod: pod.to_owned(),
            outcome,
            // An earlier version's Event may quote the job's variables. The note's words do not.
            words: if outcome == Outcome::Denied {
                "a rule refused the pod"
            } else {
                words
            }
            .to_owned(),
            note: Envelope::of(event),
        }))
    }
}

/// A runner whose reserved capacity no workflow pod has taken yet.
#[derive(PartialEq)]
pub struct IdleReservation {
    pub scale_set: String,
    pub size: Size,
}

impl Trim for IdleReservation {
    const WATCH: &'static str = "reservations";
    const SOURCE: Source =
        Source::new("reservations", "v1", "pods").labels(reservation::STATE_LABEL);
    const METADATA_ONLY: bool = true;

    fn trim(runner: &Value) -> Option<Self> {
        let size = runner["metadata"]["annotations"][reservation::SIZE_ANNOTATION].text();
        let size = Size::parse(size).filter(|_| State::of(runner) == Some(State::Held))?;
        Some(Self {
            scale_set: scale_set(runner),
            size,
        })
    }
}

fn scale_set(object: &Value) -> String {
    object["metadata"]["labels"][pod::SCALE_SET_LABEL]
        .text()
        .to_owned()
}

fn time(value: &Value) -> Timestamp {
    value.text().parse().unwrap_or_else(|_| Timestamp::now())
}
