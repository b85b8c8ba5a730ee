//! Which nodes a pod may run on, and which a volume can reach.

mod by_reach;
mod reach;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

pub use self::{
    by_reach::{ByReach, Place},
    reach::Reach,
};
use super::resource_list::Size;
use crate::{model::pod, text::json::Json};

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub created: Timestamp,
    /// Those that keep a pod off.
    taints: Vec<Value>,
    is_cordoned: bool,
    allocatable: Size,
}

impl Node {
    pub fn of(node: &Value) -> Self {
        let taints = node["spec"]["taints"].items().iter();
        Self {
            name: pod::name(node).to_owned(),
            labels: pod::labels(node),
            created: node["metadata"]["creationTimestamp"]
                .text()
                .parse()
                .unwrap_or_default(),
            taints: taints
                .filter(|taint| taint["effect"] != "PreferNoSchedule")
                .cloned()
                .collect(),
            is_cordoned: node["spec"]["unschedulable"] == true,
            allocatable: Size::of(&node["status"]["allocatable"]),
        }
    }
}

/// What a pod asks of its node.
pub struct Constraints<'a> {
    pod: &'a Value,
    size: Size,
}

impl<'a> Constraints<'a> {
    pub fn of(pod: &'a Value) -> Self {
        Self {
            pod,
            size: Size::of_pod(pod),
        }
    }

    /// Whether the pod could run on `node`, if the node were empty.
    pub fn allow(&self, node: &Node) -> bool {
        let spec = &self.pod["spec"];
        // The scheduler has no say about such a pod.
        if let Some(name) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) {
            return name == node.name;
        }
        let has_label =
            |(key, value): (&String, &Value)| node.labels.get(key).is_some_and(|own| value == own);
        let is_tolerated = |taint| {
            let mut tolerations = spec["tolerations"].items().iter();
            tolerations.any(|toleration| tolerates(toleration, taint))
        };
        !node.is_cordoned
            && spec["nodeSelector"].entries().all(has_label)
            && matches_terms(&node.name, &node.labels, pod::required_terms(self.pod))
            && node.taints.iter().all(is_tolerated)
            && self.size.beyond(&node.allocatable).next().is_none()
    }

    /// Whether nothing in the pod rules out a node in `zone` that does not exist yet.
    pub fn allow_zone(&self, zone: &str) -> bool {
        let terms = pod::required_terms(self.pod);
        let allows = |term: &Value| {
            let requirements = term["matchExpressions"].items().iter();
            requirements
                .filter(|it| is_zone_key(it["key"].text()))
                .all(|it| meets(Some(zone), it))
        };
        let mut selector = self.pod["spec"]["nodeSelector"].entries();
        selector.all(|(key, value)| !is_zone_key(key) || *value == zone)
            && (terms.is_empty() || terms.iter().any(allows))
    }
}

/// CSI drivers have keys of their own, such as `topology.ebs.csi.aws.com/zone`, with the same values.
fn is_zone_key(key: &str) -> bool {
    key.ends_with("/zone")
}

/// Whether a node meets a node affinity. No terms match every node, but an empty term matches none.
pub fn matches_terms(name: &str, labels: &BTreeMap<String, String>, terms: &[Value]) -> bool {
    let matches = |term: &Value| {
        let (by_label, by_name) = (
            term["matchExpressions"].items(),
            term["matchFields"].items(),
        );
        !(by_label.is_empty() && by_name.is_empty())
            && by_label
                .iter()
                .all(|it| meets(labels.get(it["key"].text()).map(String::as_str), it))
            && by_name.iter().all(|it| meets(Some(name), it))
    };
    terms.is_empty() || terms.iter().any(matches)
}

fn meets(value: Option<&str>, requirement: &Value) -> bool {
    let values = &requirement["values"];
    let is_listed = || value.is_some_and(|value| values.items().iter().any(|item| item == value));
    let numbers = || {
        let bound = values[0].text().parse::<i64>().ok()?;
        Some((value?.parse::<i64>().ok()?, bound))
    };
    match requirement["operator"].text() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers().is_some_and(|(number, bound)| number < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let covers =
        |field: &str| toleration[field].text().is_empty() || toleration[field] == taint[field];
    covers("key")
        && covers("effect")
        && match toleration["operator"].text() {
            "Exists" => true,
            "" | "Equal" => toleration["value"].text() == taint["value"].text(),
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node() -> Node {
        Node::of(&json!({
            "metadata": {"name": "a", "labels": {"pool": "ci", "cores": "8", "topology.kubernetes.io/zone": "z1"}},
            "spec": {"taints": [
                {"key": "ci", "value": "yes", "effect": "NoSchedule"},
                {"key": "spot", "effect": "PreferNoSchedule"},
            ]},
            "status": {"allocatable": {"cpu": "4"}},
        }))
    }

    #[test]
    fn a_node_accepts_the_pods_that_the_scheduler_could_put_on_it() {
        let terms = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
        let label = |key, operator, values: &[&str]| {
            terms(
                json!([{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]),
            )
        };
        let name = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let asking = |resources: Value| json!({"containers": [{"resources": resources}, {"resources": resources}]});
        for (change, expected) in [
            (json!({}), true),
            (json!({"nodeName": "a", "tolerations": null}), true),
            (json!({"nodeName": "b"}), false),
            (json!({"tolerations": null}), false),
            (json!({"tolerations": [{"operator": "Exists"}]}), true),
            (
                json!({"tolerations": [{"key": "ci", "value": "no"}]}),
                false,
            ),
            (json!({"nodeSelector": {"pool": "ci"}}), true),
            (json!({"nodeSelector": {"pool": "gpu"}}), false),
            (label("pool", "NotIn", &["ci"]), false),
            (label("absent", "NotIn", &["ci"]), true),
            (label("absent", "Exists", &[]), false),
            (label("pool", "DoesNotExist", &[]), false),
            (label("cores", "Gt", &["4"]), true),
            (label("cores", "Lt", &["4"]), false),
            (terms(json!([name("b"), name("a")])), true),
            (terms(json!([name("b"), {}])), false),
            (
                asking(json!({"requests": {"cpu": "2"}, "limits": {"cpu": "9"}})),
                true,
            ),
            (asking(json!({"requests": {"cpu": "3"}})), false),
            (
                json!({"initContainers": [{"resources": {"requests": {"cpu": "5"}}}]}),
                false,
            ),
            (asking(json!({"limits": {"nvidia.com/gpu": "1"}})), false),
        ] {
            let mut spec = json!({"tolerations": [{"key": "ci", "value": "yes"}]});
            json_patch::merge(&mut spec, &change);
            assert_eq!(
                Constraints::of(&json!({"spec": spec})).allow(&node()),
                expected,
                "{change}"
            );
        }
    }

    #[test]
    fn a_zone_is_allowed_unless_the_pod_asks_for_another() {
        let zone = |operator| {
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
                {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": operator, "values": ["z1"]}]},
            ]}}}})
        };
        for (spec, expected) in [
            (json!({"nodeSelector": {"pool": "gpu"}}), true),
            (
                json!({"nodeSelector": {"topology.ebs.csi.aws.com/zone": "z2"}}),
                false,
            ),
            (zone("In"), true),
            (zone("NotIn"), false),
        ] {
            assert_eq!(
                Constraints::of(&json!({"spec": spec})).allow_zone("z1"),
                expected,
                "{spec}"
            );
        }
    }
}
