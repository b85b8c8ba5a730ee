//! What the pools need to know of runners and workflow pods.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::store::{Source, Trim},
    engine::Want,
    model::pod,
    text::json::Json,
};

#[derive(Debug, PartialEq)]
pub struct Runner {
    pub uid: String,
    pub node: Option<String>,
}

impl Trim for Runner {
    const WATCH: &'static str = "cache-runners";
    const SOURCE: Source = Source::RUNNER_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        Some(Self {
            uid: pod["metadata"]["uid"].text().to_owned(),
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
        })
    }
}

/// A pod that the hooks made.
#[derive(Debug, Default, PartialEq)]
pub struct JobPod {
    pub uid: String,
    pub created: Timestamp,
    pub node: Option<String>,
    pub claims: Vec<String>,
    /// The caches that it went without, each with its key's digest. This is how the leader learns
    /// of a miss that another replica saw.
    pub misses: Vec<(String, String)>,
    /// Kept only for a pod that missed.
    pub node_pool: Option<String>,
}

impl Trim for JobPod {
    const WATCH: &'static str = "cache-workflow-pods";
    const SOURCE: Source = Source::HOOK_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        Some(Self {
            uid: metadata["uid"].text().to_owned(),
            created: metadata["creationTimestamp"].text().parse().ok()?,
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            claims: claims_of(pod).map(str::to_owned).collect(),
            node_pool: Want::missed_by(pod).next().map(|_| node_pool(pod)),
            misses: Want::missed_by(pod)
                .map(|(cache, digest)| (cache.to_owned(), digest.to_owned()))
                .collect(),
        })
    }
}

/// Stands for the kind of node that an autoscaler would add for the pod: a digest of what selects it.
pub fn node_pool(pod: &Value) -> String {
    let (selector, devices) = (
        &pod["spec"]["nodeSelector"],
        pod::devices(pod).collect::<Vec<_>>(),
    );
    let selection = json!([selector, pod::required_terms(pod), devices]);
    Want::sha256(selection.to_string().as_bytes())
}

pub fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].items().iter();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}
