//! What the pools need to know of runners and workflow pods.

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
use kube::api::ApiResource;
use serde_json::Value;

use crate::{cluster::view::Trim, engine::Want, model::pod, text::json::Json};

#[derive(Debug)]
pub struct Runner {
    pub uid: String,
    pub node: Option<String>,
}

impl Trim for Runner {
    const WATCH: &'static str = "cache-runners";
    const SELECTOR: &'static str = "actions-ephemeral-runner=True";

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        Some(Self {
            uid: pod["metadata"]["uid"].text().to_owned(),
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
        })
    }
}

/// A pod that the hooks made.
#[derive(Debug)]
pub struct JobPod {
    pub uid: String,
    pub created: Timestamp,
    pub node: Option<String>,
    pub claims: Vec<String>,
    /// The caches that it went without, each with its key's digest. This is how the leader learns
    /// of a miss that another replica saw.
    pub misses: Vec<(String, String)>,
}

impl Trim for JobPod {
    const WATCH: &'static str = "cache-workflow-pods";
    const SELECTOR: &'static str = pod::RUNNER_LABEL;

    fn resource() -> ApiResource {
        ApiResource::erase::<core::Pod>(&())
    }

    fn trim(pod: &Value) -> Option<Self> {
        let metadata = &pod["metadata"];
        Some(Self {
            uid: metadata["uid"].text().to_owned(),
            created: metadata["creationTimestamp"].text().parse().ok()?,
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            claims: claims_of(pod).map(str::to_owned).collect(),
            misses: Want::missed_by(pod)
                .map(|(cache, digest)| (cache.to_owned(), digest.to_owned()))
                .collect(),
        })
    }
}

pub fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].items().iter();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}
