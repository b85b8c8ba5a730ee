//! What is kept of a workflow pod, or of the pod of a container step.

use std::{ops::Deref, sync::Arc};

use serde_json::Value;

use super::{Pod, pod::owned};
use crate::{
    cluster::store::{Key, Source, Trim},
    engine::{self, actions::caches},
    model::{
        facts::WorkflowPod,
        history::Resources,
        pod::{self, Kind},
        reservation::RESERVATION_LABEL,
    },
    text::json::Json,
};

#[derive(Clone, Debug, PartialEq)]
pub struct HookPod {
    pub pod: Pod,
    /// `None` for a pod that only has the hooks' label.
    pub kind: Option<Kind>,
    /// The runner that its label names, if that is in the same namespace.
    pub runner: Key,
    /// Set by admission when the runner had a reservation. That runner may be in another namespace.
    pub runner_uid: Option<String>,
    /// Its [`pod::HOME_ANNOTATION`].
    pub home: Option<String>,
    /// What its admission knew it by, if the API server made up its name.
    pub name_prefix: Option<String>,
    /// The names of the rules that changed it, with commas between them.
    pub rules: Option<String>,
    pub resources: Resources,
    pub claims: Vec<String>,
    /// By name: `warm`, `cold` or `emptyDir`.
    pub caches: Vec<(String, String)>,
    /// The caches that it went without, each with its key's digest. This is how the leader learns
    /// of a miss that another replica saw.
    pub misses: Vec<(String, String)>,
    /// Kept only for a pod that missed.
    pub node_pool: Option<String>,
    /// What the rules for its steps see of a workflow pod.
    pub facts: Option<Arc<WorkflowPod>>,
}

impl HookPod {
    /// Whether it is the workflow pod that the hooks of its runner would make.
    pub fn is_workflow_pod(&self) -> bool {
        self.kind == Some(Kind::Workflow) && self.key.name == pod::workflow_name(&self.runner.name)
    }
}

impl Deref for HookPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl Trim for HookPod {
    const WATCH: &'static str = "workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let (metadata, kind) = (&pod["metadata"], Kind::of(pod));
        let pairs = |annotation: &str| -> Vec<_> {
            let entries = metadata["annotations"][annotation].text().split(',');
            let pairs = entries.filter_map(|entry| entry.split_once('='));
            pairs
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect()
        };
        let misses = pairs(caches::MISSES);
        Some(Self {
            // podtailor never writes to it, so a new version alone is no news.
            pod: Pod {
                version: String::new(),
                ..Pod::of(pod)
            },
            kind,
            runner: Key::new(
                metadata["namespace"].text(),
                metadata["labels"][pod::RUNNER_LABEL].text(),
            ),
            runner_uid: owned(&metadata["labels"][RESERVATION_LABEL]),
            home: owned(&metadata["annotations"][pod::HOME_ANNOTATION]),
            name_prefix: owned(&metadata["generateName"]),
            rules: owned(&metadata["annotations"][engine::ANNOTATION]),
            resources: Resources::of(pod),
            claims: caches::claims_of(pod).map(str::to_owned).collect(),
            caches: pairs(caches::RESULTS),
            node_pool: (!misses.is_empty()).then(|| caches::node_pool(pod)),
            misses,
            facts: (kind == Some(Kind::Workflow)).then(|| WorkflowPod::of(pod).into()),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        self.pod.carry_over(&before.pod, true);
    }
}
