//! What a pod says about the addresses from which it can call.

use std::{net::IpAddr, time::Duration};

use serde_json::Value;

use crate::{
    cluster::store::{Key, Source, Trim},
    model::{
        facts::LEGACY_RUNNER_LABEL,
        pod::{self, IS_RUNNER_LABEL, RUNNER_LABEL},
    },
    text::json::Json,
};

#[derive(Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    /// In RFC 3339 and UTC, so that a later time sorts later.
    pub created: String,
    /// Empty until the pod is scheduled.
    pub node: String,
    /// The first is the one that the field selector `status.podIP` finds.
    pub addresses: Vec<IpAddr>,
    pub grace_period: Duration,
    /// Whether it is a runner, workflow or step pod.
    pub is_job: bool,
    pub is_on_host_network: bool,
    /// A finished pod still shows its addresses, although another pod may have them by now.
    pub is_finished: bool,
    /// The kubelet reports a pod's address only after it has tried to start every container, or the
    /// first init container. So a job's container can run unreported while a service's image is pulled.
    pub can_run_unreported: bool,
}

impl Pod {
    pub fn has(&self, address: IpAddr) -> bool {
        !self.is_finished && self.addresses.contains(&address)
    }

    /// Whether it may have an address of its own that the kubelet has yet to report.
    pub fn is_unreported(&self) -> bool {
        self.addresses.is_empty()
            && !(self.node.is_empty() || self.is_finished || self.is_on_host_network)
    }
}

impl Trim for Pod {
    const WATCH: &'static str = "callers";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "pods");

    fn trim(pod: &Value) -> Option<Self> {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let labels = &metadata["labels"];
        let is_from_hooks = labels.get(RUNNER_LABEL).is_some()
            || pod::owning_job(pod).is_some_and(pod::is_step_name);
        let is_runner =
            labels[IS_RUNNER_LABEL] == "True" || labels.get(LEGACY_RUNNER_LABEL).is_some();
        let addresses = status["podIPs"].items().iter();
        Some(Self {
            key: Key::of(pod),
            uid: metadata["uid"].text().to_owned(),
            created: metadata["creationTimestamp"].text().to_owned(),
            node: spec["nodeName"].text().to_owned(),
            addresses: addresses
                .filter_map(|entry| entry["ip"].text().parse::<IpAddr>().ok())
                .map(|address| address.to_canonical())
                .collect(),
            grace_period: Duration::from_secs(
                (spec["terminationGracePeriodSeconds"].as_u64()).unwrap_or_default(),
            ),
            is_job: is_from_hooks || is_runner,
            is_on_host_network: spec["hostNetwork"] == true,
            is_finished: matches!(status["phase"].text(), "Succeeded" | "Failed"),
            can_run_unreported: is_from_hooks
                && spec["containers"].items().len() > 1
                && spec["initContainers"].items().is_empty(),
        })
    }
}

/// A job's pod with addresses of its own. One on the host network has its node's, from which the
/// API server may call too.
#[derive(Debug, PartialEq)]
pub struct JobPod(pub Pod);

impl Trim for JobPod {
    const WATCH: &'static str = Pod::WATCH;
    const SOURCE: Source = Pod::SOURCE;

    fn trim(pod: &Value) -> Option<Self> {
        let pod = Pod::trim(pod)?;
        (pod.is_job && !pod.is_on_host_network).then_some(Self(pod))
    }
}
