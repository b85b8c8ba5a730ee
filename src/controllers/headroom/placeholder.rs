//! The pod that holds a workflow pod's room.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::seen::Key;
use crate::{
    engine::reservation::{self, ANTI_AFFINITY, Plan},
    model::{
        pod::{self, HOSTNAME_LABEL},
        reservation::{HOME, RESERVATION_LABEL, SIZE_ANNOTATION, STATE_LABEL, State},
        size::Size,
    },
    patch::{merge, schema::POD},
    text::json::Json,
};

/// A digest of the rest. A waiting runner's placeholder is made again when it would come out otherwise.
pub const FINGERPRINT_ANNOTATION: &str = "podtailor.dev/fingerprint";
/// As a placeholder's [`STATE_LABEL`]: the room that it gave up is for its runner, which has no node yet.
pub const SETTLING: &str = "settling";
/// All that the `resize` subresource can change.
pub const RESIZABLE: [&str; 2] = ["cpu", "memory"];
const CONTAINER: &str = "placeholder";
/// The pause image's own.
const USER: u32 = 65535;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// What all placeholders have in common.
pub struct Template {
    pub image: String,
    pub runner_namespaces: Vec<String>,
}

impl Template {
    /// For a gated runner: room for it and its job, on a node that suits both and is not a `shunned` hostname.
    pub fn first(
        &self,
        runner: &Value,
        plan: &Plan,
        shunned: &[String],
    ) -> Result<Value, merge::Error> {
        let mut share = Size::of_pod(runner);
        share
            .0
            .retain(|resource, _| RESIZABLE.contains(&resource.as_str()));
        // A resize may lower a request, but not remove it.
        let mut least = Size::of(&json!({"cpu": "1m", "memory": "1Mi"}));
        least.0.retain(|resource, _| share.0.contains_key(resource));
        let job = plan.size.clone().at_least(&least);
        let mut pod = self.bare(
            runner,
            plan,
            &job,
            &plan.size.clone().plus(&share).at_least(&job),
        )?;

        for source in [&runner["spec"], &plan.constraints] {
            for field in ["nodeSelector", "affinity"] {
                merge::fill_field(
                    pod.make(&["spec"]),
                    POD.at(&["spec"]),
                    field,
                    &source[field],
                )?;
            }
        }
        let conflicts = reservation::conflicts(runner, plan)
            .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
        let shunned = (!shunned.is_empty())
            .then(|| json!({"key": HOSTNAME_LABEL, "operator": "NotIn", "values": shunned}));
        let requirements: Vec<_> = conflicts.chain(shunned).collect();
        if !requirements.is_empty() {
            merge::require_terms(&mut pod, &[json!({"matchExpressions": requirements})])?;
        }
        rehome_pod_affinity(&mut pod, runner);
        pod.make(&ANTI_AFFINITY)
            .make_list()
            .push(self.keep_off_promised_room());
        Ok(with_fingerprint(pod))
    }

    /// For a runner that has its node already.
    pub fn replacement(
        &self,
        runner: &Value,
        plan: &Plan,
        node: &str,
    ) -> Result<Value, merge::Error> {
        let mut pod = self.bare(runner, plan, &plan.size, &plan.size)?;
        merge::require_terms(&mut pod, &[json!({"matchFields": [on_node(node)]})])?;
        Ok(pod)
    }

    fn bare(
        &self,
        runner: &Value,
        plan: &Plan,
        job: &Size,
        now: &Size,
    ) -> Result<Value, merge::Error> {
        let metadata = &runner["metadata"];
        let mut limits = now.clone();
        // Devices and huge pages need one. On the rest it would change the class of service at the resize.
        limits
            .0
            .retain(|resource, _| pod::is_device(resource) || resource.starts_with("hugepages-"));
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": Key::new(metadata["namespace"].text(), pod::name(runner)).0,
                "namespace": HOME,
                "labels": plan.metadata.labels,
                "annotations": plan.metadata.annotations,
            },
            "spec": {
                "priorityClassName": HOME,
                "schedulerName": runner["spec"]["schedulerName"],
                "tolerations": runner["spec"]["tolerations"],
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    "resources": {"requests": amounts(now), "limits": amounts(&limits)},
                    "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
                }],
            },
        });
        *pod.make(&["metadata", "labels", RESERVATION_LABEL]) = metadata["uid"].clone();
        *pod.make(&["metadata", "annotations", SIZE_ANNOTATION]) = job.to_string().into();
        reservation::tolerate(&mut pod, plan)?;
        Ok(pod)
    }

    /// Room that looks free may be on its way to a runner, a replacement or a workflow pod. Labels say where.
    fn keep_off_promised_room(&self) -> Value {
        let namespaces: Vec<_> = self
            .runner_namespaces
            .iter()
            .map(String::as_str)
            .chain([HOME])
            .collect();
        let states = [SETTLING, State::Lost.name(), State::Claimed.name()];
        json!({
            "topologyKey": HOSTNAME_LABEL,
            "namespaces": namespaces,
            "labelSelector": {"matchExpressions": [{"key": STATE_LABEL, "operator": "In", "values": states}]},
        })
    }
}

/// Makes terms that were written in the runner's namespace, with its labels, mean the same on the placeholder.
fn rehome_pod_affinity(pod: &mut Value, runner: &Value) {
    let Some(affinity) = pod.make(&["spec"]).get_mut("affinity") else {
        return;
    };
    let rehome = |term: &mut Value| {
        if term["namespaces"].items().is_empty() && term["namespaceSelector"].is_null() {
            *term.make(&["namespaces"]) = json!([runner["metadata"]["namespace"]]);
        }
        // The API server has worked the runner's into the selector.
        term.unset("matchLabelKeys");
        term.unset("mismatchLabelKeys");
    };
    for kind in ["podAffinity", "podAntiAffinity"] {
        let Some(terms) = affinity.get_mut(kind) else {
            continue;
        };
        terms.items_mut(REQUIRED).iter_mut().for_each(rehome);
        for weighted in terms.items_mut(PREFERRED) {
            rehome(weighted.make(&["podAffinityTerm"]));
        }
        if kind == "podAffinity" {
            // The first of a group that wants to be together is excused, and a placeholder is never of the group.
            terms.retain_items(REQUIRED, |term| !selects(term, runner));
            continue;
        }
        // Anti-affinity works both ways, and would keep the placeholder's own runner out.
        for term in terms
            .items_mut(REQUIRED)
            .iter_mut()
            .filter(|term| selects(term, runner))
        {
            let other = json!({"key": RESERVATION_LABEL, "operator": "NotIn", "values": [runner["metadata"]["uid"]]});
            term.make(&["labelSelector", "matchExpressions"])
                .make_list()
                .push(other);
        }
    }
}

fn selects(term: &Value, pod: &Value) -> bool {
    let selector = LabelSelector::deserialize(&term["labelSelector"]).ok();
    selector
        .and_then(|selector| Selector::try_from(selector).ok())
        .is_some_and(|selector| selector.matches(&pod::labels(pod)))
}

fn with_fingerprint(mut pod: Value) -> Value {
    let mut hasher = DefaultHasher::new();
    pod.hash(&mut hasher);
    *pod.make(&["metadata", "annotations", FINGERPRINT_ANNOTATION]) =
        format!("{:016x}", hasher.finish()).into();
    pod
}

fn amounts(size: &Size) -> Value {
    size.0
        .iter()
        .map(|(resource, amount)| (resource.clone(), amount.to_string()))
        .collect()
}

pub fn on_node(node: &str) -> Value {
    json!({"key": "metadata.name", "operator": "In", "values": [node]})
}

/// What a placeholder holds once its runner has taken its share.
pub fn final_size(placeholder: &Value) -> Size {
    Size::parse(placeholder["metadata"]["annotations"][SIZE_ANNOTATION].text()).unwrap_or_default()
}

/// The strategic merge patch that takes a placeholder to its [`final_size`].
pub fn shrinking(placeholder: &Value) -> Value {
    json!({"spec": {"containers": [{"name": CONTAINER, "resources": {"requests": amounts(&final_size(placeholder))}}]}})
}

#[cfg(test)]
mod tests;
