//! What is kept of any pod.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::store::Key,
    model::{history::Status, pod, reservation::PRIORITY},
    text::json::Json,
};

/// How a pod was first seen to end, with the resource version that showed it. Runners and their pods come
/// by different watches, and only that version tells which ended first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(u64),
    Deleted(u64),
    /// It happened while the watch was broken.
    Unseen,
}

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
    pub end: Option<End>,
    /// Why the scheduler found no node for it, or why the kubelet rejected it or its resize.
    pub refusal: Option<String>,
    /// It has preempted other pods, and the scheduler keeps their capacity for it.
    pub is_nominated: bool,
    pub priority: i64,
    /// The scheduler will preempt placeholders for it.
    pub can_preempt: bool,
    pub status: Status,
}

impl Pod {
    pub fn of(pod: &Value) -> Self {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let node = owned(&spec["nodeName"]);
        let refusal = match node {
            Some(_) => owned(&status["message"])
                .or_else(|| owned(&condition(pod, "PodResizePending")["message"])),
            None => Some(condition(pod, "PodScheduled"))
                .filter(|it| it["reason"] != "SchedulingGated")
                .and_then(|it| owned(&it["message"])),
        };
        let (progress, version) = (Status::of(pod), metadata["resourceVersion"].text());
        let end = match version.parse().unwrap_or_default() {
            number if !metadata["deletionTimestamp"].is_null() => Some(End::Deleted(number)),
            number => progress.is_over.then_some(End::Exited(number)),
        };
        Self {
            end,
            key: Key::new(metadata["namespace"].text(), pod::name(pod)),
            uid: metadata["uid"].text().to_owned(),
            version: version.to_owned(),
            created: (metadata["creationTimestamp"].text().parse()).unwrap_or_default(),
            since: Instant::now(),
            node,
            has_ended: !metadata["deletionTimestamp"].is_null()
                || matches!(status["phase"].text(), "Succeeded" | "Failed"),
            refusal,
            is_nominated: !status["nominatedNodeName"].text().is_empty(),
            priority: spec["priority"].as_i64().unwrap_or_default(),
            can_preempt: spec["preemptionPolicy"] != "Never"
                && spec["priority"].as_i64().unwrap_or_default() > PRIORITY,
            status: progress,
        }
    }

    /// Keeps what only an earlier version of the same pod knows. `is_same_stage` keeps its age too.
    pub fn carry_over(&mut self, before: &Self, is_same_stage: bool) {
        if self.uid == before.uid {
            self.status.failure = self.status.failure_after(before.status.failure.as_ref());
            self.end = before.end.or(self.end);
            if is_same_stage {
                self.since = before.since;
            }
        }
    }

    /// Sorts the pod that should go first before the others: by priority, then by age.
    pub fn place_in_line(&self) -> (Reverse<i64>, Timestamp) {
        (Reverse(self.priority), self.created)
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

pub fn owned(text: &Value) -> Option<String> {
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

#[cfg(test)]
impl Pod {
    /// One that has just been created.
    pub fn named(namespace: &str, name: &str, uid: &str) -> Self {
        Self::of(
            &serde_json::json!({"metadata": {"namespace": namespace, "name": name, "uid": uid}}),
        )
    }
}
