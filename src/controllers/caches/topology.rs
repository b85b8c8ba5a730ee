//! Which nodes a pod may run on, and which a volume can reach.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    cluster::store::{Source, Trim},
    model::{pod, quantity::Quantity},
    text::json::Json,
};

/// The scheduler minds these labels on a volume as it does its affinity. Nodes have the first of each pair.
const ZONE_LABELS: [[&str; 2]; 2] = [
    [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
    ],
    [
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/region",
    ],
];
/// How the topology keys of local disks end: `kubernetes.io/hostname`, `topology.topolvm.io/node`, `openebs.io/nodename`.
const NODE_KEY_ENDINGS: [&str; 3] = ["/hostname", "/node", "/nodename"];

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    labels: BTreeMap<String, String>,
    /// Those that keep a pod off.
    taints: Vec<Value>,
    is_cordoned: bool,
    allocatable: BTreeMap<String, Quantity>,
}

impl Trim for Node {
    const WATCH: &'static str = "cache-nodes";
    const SOURCE: Source = Source::NODES;

    fn trim(node: &Value) -> Option<Self> {
        let taints = node["spec"]["taints"].items().iter();
        let allocatable = node["status"]["allocatable"].entries();
        Some(Self {
            name: pod::name(node).to_owned(),
            labels: pod::labels(node),
            taints: taints
                .filter(|taint| taint["effect"] != "PreferNoSchedule")
                .cloned()
                .collect(),
            is_cordoned: node["spec"]["unschedulable"] == true,
            allocatable: allocatable
                .filter_map(|(name, amount)| Some((name.clone(), Quantity::of(amount)?)))
                .collect(),
        })
    }
}

impl Node {
    /// Whether the pod could run here, if the node had room.
    pub fn accepts(&self, pod: &Value) -> bool {
        let spec = &pod["spec"];
        // The scheduler has no say about such a pod.
        if let Some(name) = spec["nodeName"].as_str().filter(|name| !name.is_empty()) {
            return name == self.name;
        }
        let has_label =
            |(key, value): (&String, &Value)| self.labels.get(key).is_some_and(|own| value == own);
        let is_tolerated = |taint| {
            let mut tolerations = spec["tolerations"].items().iter();
            tolerations.any(|toleration| tolerates(toleration, taint))
        };
        !self.is_cordoned
            && spec["nodeSelector"].entries().all(has_label)
            && self.matches_any(pod::required_terms(pod))
            && self.taints.iter().all(is_tolerated)
            && self.is_large_enough(pod)
    }

    fn is_large_enough(&self, pod: &Value) -> bool {
        let mut asked = BTreeMap::<_, Quantity>::new();
        for container in pod["spec"]["containers"].items() {
            let resources = &container["resources"];
            // A limit stands for a request that is left out.
            let amounts = resources["limits"].entries();
            let amounts: BTreeMap<_, _> = amounts.chain(resources["requests"].entries()).collect();
            for (name, amount) in amounts {
                let sum = asked.entry(name).or_default();
                *sum = *sum + Quantity::of(amount).unwrap_or_default();
            }
        }
        asked
            .into_iter()
            .all(|(name, sum)| sum <= self.allocatable.get(name).copied().unwrap_or_default())
    }

    /// No terms match every node, but an empty term matches none.
    fn matches_any(&self, terms: &[Value]) -> bool {
        let matches = |term: &Value| {
            let (labels, fields) = (
                term["matchExpressions"].items(),
                term["matchFields"].items(),
            );
            !(labels.is_empty() && fields.is_empty())
                && labels
                    .iter()
                    .all(|rule| meets(self.labels.get(rule["key"].text()), rule))
                && fields.iter().all(|rule| meets(Some(&self.name), rule))
        };
        terms.is_empty() || terms.iter().any(matches)
    }
}

fn meets(value: Option<&String>, requirement: &Value) -> bool {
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

/// Where a volume can be mounted.
#[derive(Debug, PartialEq)]
pub struct Reach {
    terms: Vec<Value>,
    /// A node's label, and the values that it may have, with `__` between them.
    zones: Vec<(&'static str, String)>,
}

impl Reach {
    pub fn of(volume: &Value) -> Self {
        let required = &volume["spec"]["nodeAffinity"]["required"];
        let labels = &volume["metadata"]["labels"];
        let zones = ZONE_LABELS.iter().filter_map(|keys| {
            let values = keys.iter().find_map(|key| labels[key].as_str())?;
            Some((keys[0], values.to_owned()))
        });
        Self {
            terms: required["nodeSelectorTerms"].items().to_vec(),
            zones: zones.collect(),
        }
    }

    pub fn is_everywhere(&self) -> bool {
        self.terms.is_empty() && self.zones.is_empty()
    }

    pub fn includes(&self, node: &Node) -> bool {
        node.matches_any(&self.terms)
            && self.zones.iter().all(|(key, values)| {
                let own = node.labels.get(*key);
                own.is_none_or(|own| values.split("__").any(|value| value == own))
            })
    }

    /// Such a volume goes with its node. A zone's volume does not: the zone may have scaled to zero.
    pub fn is_local(&self) -> bool {
        let names_a_node = |rule: &Value| {
            let key = rule["key"].text();
            rule["operator"] == "In" && NODE_KEY_ENDINGS.iter().any(|end| key.ends_with(end))
        };
        let is_local = |term: &Value| term["matchExpressions"].items().iter().any(names_a_node);
        !self.terms.is_empty() && self.terms.iter().all(is_local)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node() -> Node {
        Node::trim(&json!({
            "metadata": {"name": "a", "labels": {"pool": "ci", "cores": "8", "topology.kubernetes.io/zone": "z1"}},
            "spec": {"taints": [
                {"key": "ci", "value": "yes", "effect": "NoSchedule"},
                {"key": "spot", "effect": "PreferNoSchedule"},
            ]},
            "status": {"allocatable": {"cpu": "4"}},
        }))
        .unwrap()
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
            (asking(json!({"limits": {"nvidia.com/gpu": "1"}})), false),
        ] {
            let mut spec = json!({"tolerations": [{"key": "ci", "value": "yes"}]});
            json_patch::merge(&mut spec, &change);
            assert_eq!(node().accepts(&json!({"spec": spec})), expected, "{change}");
        }
    }

    #[test]
    fn a_zone_label_on_a_volume_limits_its_reach() {
        for (key, zones, expected) in [
            ("topology.kubernetes.io/zone", "z2", false),
            ("topology.kubernetes.io/zone", "z2__z1", true),
            ("failure-domain.beta.kubernetes.io/zone", "z2", false),
        ] {
            let reach = Reach::of(&json!({"metadata": {"labels": {key: zones}}}));
            assert_eq!(reach.includes(&node()), expected, "{key}: {zones}");
        }
    }
}
