//! What the controller keeps of a placeholder.

use serde_json::{Value, json};

use super::placeholder::FINGERPRINT_ANNOTATION;
use crate::{
    cluster::store::{Source, Trim},
    jobs::Pod,
    model::{
        digest::Digest,
        reservation::{RESERVATION_LABEL, reserved_size},
        resource_list::Size,
    },
    text::json::Json,
};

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
    /// Equal for placeholders that the same nodes would take, their size aside.
    pub shape: String,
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
            fingerprint: metadata["annotations"][FINGERPRINT_ANNOTATION]
                .as_str()
                .map(str::to_owned),
            created_for: reserved_size(pod).unwrap_or_default(),
            requests: Size::of(&resources["requests"]),
            limits: Size::of(&resources["limits"]),
            shape: {
                let fields = [
                    "nodeSelector",
                    "affinity",
                    "tolerations",
                    "runtimeClassName",
                    "schedulerName",
                ];
                Digest::of(&json!(fields.map(|field| &spec[field])).to_string())
                    .0
                    .to_string()
            },
            tolerations: spec["tolerations"].items().to_vec(),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        self.pod
            .carry_over(&before.pod, self.pod.node == before.pod.node);
    }
}
