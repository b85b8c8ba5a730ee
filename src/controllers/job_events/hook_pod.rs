//! What every replica keeps of a workflow pod or a step's pod, to report on it.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::store::{Source, Trim},
    engine,
    model::{
        digest::Digest,
        history::{Status, Trouble},
        pod::{self, Kind},
    },
    text::json::Json,
};

#[derive(PartialEq)]
pub struct HookPod {
    pub uid: Digest,
    /// What its admission knew it by, if the API server made up its name.
    pub name_prefix: Option<Box<str>>,
    /// `None` for a pod that runs well, which is most of them.
    pub unsettled: Option<Box<Unsettled>>,
}

#[derive(Clone, PartialEq)]
pub struct Unsettled {
    pub uid: String,
    pub runner: String,
    pub created_at: Timestamp,
    /// Their names, with commas between them; `None` if podtailor did not change the pod.
    pub rules: Option<String>,
    pub status: Status,
}

impl HookPod {
    fn trouble(&self) -> Option<&Trouble> {
        self.unsettled.as_ref()?.status.trouble.as_ref()
    }
}

impl Trim for HookPod {
    const WATCH: &'static str = "workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        Kind::of(pod).filter(|kind| matches!(kind, Kind::Workflow | Kind::Step))?;
        let (metadata, status) = (&pod["metadata"], Status::of(pod));
        let unsettled = (!status.has_started || status.trouble.is_some()).then(|| Unsettled {
            uid: metadata["uid"].text().to_owned(),
            runner: metadata["labels"][pod::RUNNER_LABEL].text().to_owned(),
            created_at: metadata["creationTimestamp"]
                .text()
                .parse()
                .unwrap_or_default(),
            rules: metadata["annotations"][engine::ANNOTATION]
                .as_str()
                .map(str::to_owned),
            status,
        });
        Some(Self {
            uid: Digest::of(metadata["uid"].text()),
            name_prefix: metadata["generateName"].as_str().map(Into::into),
            unsettled: unsettled.map(Box::new),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        let Some(trouble) = before.trouble().filter(|_| before.uid == self.uid) else {
            return;
        };
        match &mut self.unsettled {
            Some(now) => now.status.trouble = now.status.trouble_after(Some(trouble)),
            None if trouble.outcome.is_final() => self.unsettled.clone_from(&before.unsettled),
            None => {}
        }
    }
}
