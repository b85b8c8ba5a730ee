//! The manifest of a placeholder: a pod that does nothing but request capacity.

use serde_json::{Value, json};

use super::{pod_affinity, pods::Placeholder};
use crate::{
    engine::actions::headroom::{self, Plan},
    model::{
        digest::Digest,
        pod::{self, HOSTNAME_LABEL},
        reservation::{
            HOME, RESERVATION_LABEL, RESIZABLE, SIZE_ANNOTATION, drain_tolerations, runner_share,
        },
        resource_list::Size,
    },
    patch::{merge, schema::POD},
    text::json::Json,
};

/// A digest of the manifest. A gated runner's placeholder is created again when that changes.
pub const FINGERPRINT_ANNOTATION: &str = "podtailor.dev/fingerprint";
const CONTAINER: &str = "placeholder";

/// What all placeholders have in common.
#[derive(Clone)]
pub struct Template {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub user: Option<u32>,
}

impl Template {
    /// For a gated runner: its own size and its job's, on a node that suits both.
    ///
    /// Autoscalers must be able to add a node for it, so podtailor adds no constraint of its own.
    pub fn first(&self, runner: &Value, plan: &Plan) -> Result<Value, merge::Error> {
        let size = plan.size.clone().plus(&runner_share(runner));
        let mut pod = self.bare(runner, plan, &plan.size, &size)?;
        for source in [&runner["spec"], &plan.constraints] {
            for field in ["nodeSelector", "affinity"] {
                let spec = pod.make(&["spec"]);
                merge::fill_field(spec, POD.at(&["spec"]), field, &source[field])?;
            }
        }
        pod_affinity::translate(&mut pod, runner);
        *pod.make(&["metadata", "annotations", FINGERPRINT_ANNOTATION]) = fingerprint(&pod).into();
        Ok(pod)
    }

    /// For a runner that has its node, on which `size` is no longer held.
    pub fn replacement(
        &self,
        runner: &Value,
        plan: &Plan,
        size: &Size,
        node: &str,
    ) -> Result<Value, merge::Error> {
        let mut pod = self.bare(runner, plan, size, size)?;
        merge::require_terms(&mut pod, &[json!({"matchFields": [on_node(node)]})])?;
        let (spec, tolerations) = (pod.make(&["spec"]), drain_tolerations());
        merge::fill_field(spec, POD.at(&["spec"]), "tolerations", &tolerations)?;
        Ok(pod)
    }

    fn bare(
        &self,
        runner: &Value,
        plan: &Plan,
        job: &Size,
        requests: &Size,
    ) -> Result<Value, merge::Error> {
        let mut limits = requests.clone();
        // The API server requires a limit for devices and huge pages.
        (limits.0).retain(|name, _| pod::is_device(name) || name.starts_with("hugepages-"));
        let pull_secrets = self.pull_secrets.iter().map(|name| json!({"name": name}));
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": HOME,
                "labels": plan.metadata.labels,
                "annotations": plan.metadata.annotations,
            },
            "spec": {
                "priorityClassName": HOME,
                "schedulerName": runner["spec"]["schedulerName"],
                // The API server adds this class's node selector, tolerations and overhead.
                "runtimeClassName": plan.constraints["runtimeClassName"],
                "tolerations": runner["spec"]["tolerations"],
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "imagePullSecrets": pull_secrets.collect::<Value>(),
                "securityContext": {"runAsNonRoot": true, "runAsUser": self.user, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "resources": {"requests": amounts(requests), "limits": amounts(&limits)},
                    // A node with swap changes a memory request only by a restart.
                    "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
                    "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
                }],
            },
        });
        *pod.make(&["metadata", "labels", RESERVATION_LABEL]) = runner["metadata"]["uid"].clone();
        *pod.make(&["metadata", "annotations", SIZE_ANNOTATION]) = job.to_string().into();
        headroom::tolerate(&mut pod, plan)?;
        Ok(pod)
    }
}

/// Only a preference, because Karpenter adds no node for a pod with a required term on the hostname.
pub fn avoid(pod: &mut Value, hostnames: &[String]) {
    if !hostnames.is_empty() {
        let elsewhere = json!({"key": HOSTNAME_LABEL, "operator": "NotIn", "values": hostnames});
        let preferred = "preferredDuringSchedulingIgnoredDuringExecution";
        let terms = pod.make(&["spec", "affinity", "nodeAffinity", preferred]);
        let term = json!({"weight": 100, "preference": {"matchExpressions": [elsewhere]}});
        terms.make_list().push(term);
    }
}

/// A resize may lower a request but not remove it, and a memory limit must still let the container start.
pub fn smallest_size() -> Size {
    Size::of(&json!({"cpu": "1m", "memory": "16Mi"}))
}

/// The first 64 bits of the SHA-256 of the JSON.
fn fingerprint(pod: &Value) -> String {
    let mut sorted = pod.clone();
    sorted.sort_all_objects();
    Digest::of(&sorted.to_string()).to_string()
}

fn amounts(size: &Size) -> Value {
    let amounts = size.0.iter();
    amounts
        .map(|(resource, amount)| (resource.clone(), amount.to_string()))
        .collect()
}

pub fn on_node(node: &str) -> Value {
    json!({"key": "metadata.name", "operator": "In", "values": [node]})
}

/// A strategic merge patch for the `resize` subresource.
pub fn resize_patch(placeholder: &Placeholder, size: &Size) -> Value {
    let requests = size.only(&RESIZABLE);
    // Some platforms set limits to requests. They must stay equal, since a resize may not change the QoS class.
    let mut limits = requests.clone();
    (limits.0).retain(|name, _| placeholder.limits.get(name) == placeholder.requests.get(name));
    let resources = json!({"requests": amounts(&requests), "limits": amounts(&limits)});
    json!({
        "metadata": {"uid": placeholder.pod.uid},
        "spec": {"containers": [{"name": CONTAINER, "resources": resources}]},
    })
}

#[cfg(test)]
mod tests;
