//! What the observer watches besides the view of jobs: the webhook's notes, on pods and on Events.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    cluster::store::{Source, Trim},
    engine::history::upgrade,
    model::{
        history::{self, Note, Outcome},
        pod::Kind,
    },
    text::json::Json,
};

/// The note on an object. It is larger than all else that is kept of that, so reading it takes it out.
pub struct Noted {
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    text: Mutex<Option<String>>,
}

impl Noted {
    fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let text = metadata["annotations"][history::ANNOTATION].as_str();
        Self {
            uid: metadata["uid"].text().to_owned(),
            labels: history::own_labels(object),
            text: Mutex::new(text.map(str::to_owned)),
        }
    }

    pub fn take(&self) -> Option<Note> {
        upgrade::read_note(&self.text.lock().take()?)
    }
}

/// An object keeps the note that it was created with.
impl PartialEq for Noted {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid
    }
}

impl Trim for Noted {
    const WATCH: &'static str = "notes";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        (Kind::of(pod) == Some(Kind::Workflow)).then(|| Self::of(pod))
    }
}

/// podtailor's Event about a pod that was never stored.
#[derive(PartialEq)]
pub struct NoPod {
    pub at: Timestamp,
    pub runner: String,
    pub pod: String,
    pub outcome: Outcome,
    pub words: String,
    pub note: Noted,
}

impl Trim for NoPod {
    const WATCH: &'static str = "events";
    const SOURCE: Source = Source::POD_WARNINGS;

    fn trim(event: &Value) -> Option<Self> {
        let mut outcomes = [Outcome::Denied, Outcome::NotCreated].into_iter();
        let outcome = outcomes.find(|outcome| {
            event["reason"] == outcome.event_reason() && event["source"]["component"] == "podtailor"
        })?;
        let (pod, words) = event["message"].text().split_once(": ")?;
        let created = event["metadata"]["creationTimestamp"].text();
        Some(Self {
            at: created.parse().unwrap_or_else(|_| Timestamp::now()),
            runner: event["involvedObject"]["name"].text().to_owned(),
            pod: pod.to_owned(),
            outcome,
            // An earlier version's Event may quote the job's variables. The note's words do not.
            words: if outcome == Outcome::Denied {
                "a rule refused the pod"
            } else {
                words
            }
            .to_owned(),
            note: Noted::of(event),
        })
    }
}
