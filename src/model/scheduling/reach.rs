//! Where a volume can be mounted.

use serde_json::Value;

use super::{Node, is_zone_key, matches_terms};
use crate::text::json::Json;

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
        matches_terms(&node.name, &node.labels, &self.terms)
            && self.zones.iter().all(|(key, values)| {
                let own = node.labels.get(*key);
                own.is_none_or(|own| values.split("__").any(|value| value == own))
            })
    }

    /// Such a volume goes with its node. A zone's volume does not: the zone may have scaled to zero.
    pub fn is_local(&self) -> bool {
        let is_local = |term| listed(term).any(|(key, _)| is_node_key(key));
        !self.terms.is_empty() && self.terms.iter().all(is_local)
    }

    /// The zones in which any node could mount it. A local volume has none.
    pub fn zones(&self) -> Vec<&str> {
        if self.is_local() {
            return Vec::new();
        }
        let by_affinity = self
            .terms
            .iter()
            .flat_map(listed)
            .filter(|(key, _)| is_zone_key(key));
        let by_label = self.zones.iter().filter(|(key, _)| is_zone_key(key));
        (by_affinity.flat_map(|(_, values)| values.iter().map(Json::text)))
            .chain(by_label.flat_map(|(_, values)| values.split("__")))
            .collect()
    }

    /// Labels of which every node in reach has one; `None` where there are no such labels.
    pub(super) fn labels(&self) -> Option<Vec<(&str, &str)>> {
        let mut labels = Vec::new();
        for term in &self.terms {
            let (key, values) =
                listed(term).max_by_key(|(key, _)| (is_node_key(key), is_zone_key(key)))?;
            labels.extend(values.iter().map(|value| (key, value.text())));
        }
        (!labels.is_empty()).then_some(labels)
    }
}

fn is_node_key(key: &str) -> bool {
    NODE_KEY_ENDINGS.iter().any(|end| key.ends_with(end))
}

/// The keys of a term's `In` requirements, with their values.
fn listed(term: &Value) -> impl Iterator<Item = (&str, &[Value])> {
    let requirements = term["matchExpressions"].items().iter();
    (requirements.filter(|it| it["operator"] == "In"))
        .map(|it| (it["key"].text(), it["values"].items()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node() -> Node {
        Node::of(&json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "z1"}}}))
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
