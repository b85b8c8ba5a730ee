//! An amount of each resource: what a rule reserves, or what a pod asks of its node.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::{model::quantity::Quantity, text::json::Json};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size(pub BTreeMap<String, Quantity>);

impl Size {
    /// From a map such as a container's `requests`.
    pub fn of(amounts: &Value) -> Self {
        Self(
            amounts
                .entries()
                .filter_map(|(resource, amount)| Some((resource.clone(), Quantity::of(amount)?)))
                .collect(),
        )
    }

    /// From `cpu=8,memory=32Gi`, as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        let entry = |entry: &str| {
            let (resource, amount) = entry.split_once('=')?;
            Some((resource.to_owned(), amount.parse().ok()?))
        };
        text.split(',').map(entry).collect::<Option<_>>().map(Self)
    }

    /// What the scheduler will count for `pod`.
    pub fn of_pod(pod: &Value) -> Self {
        let spec = &pod["spec"];
        let mut size = Self::of_containers(spec, Self::requested_by);
        size.0.extend(Self::of(&spec["resources"]["requests"]).0);
        for (resource, limit) in Self::of(&spec["resources"]["limits"]).0 {
            size.0.entry(resource).or_insert(limit);
        }
        size.plus(&Self::of(&spec["overhead"]))
    }

    /// The limits of `pod`, added up as its requests are. A container with no limit adds nothing.
    pub fn limits_of_pod(pod: &Value) -> Self {
        let limits = |owner: &Value| Self::of(&owner["resources"]["limits"]);
        let mut size = Self::of_containers(&pod["spec"], limits);
        size.0.extend(limits(&pod["spec"]).0);
        size
    }

    /// The most that run at the same time.
    fn of_containers(spec: &Value, size_of: impl Fn(&Value) -> Self) -> Self {
        let (mut running, mut peak) = (Self::default(), Self::default());
        for container in spec["initContainers"].items() {
            let with_it = running.clone().plus(&size_of(container));
            peak = peak.at_least(&with_it);
            if container["restartPolicy"] == "Always" {
                running = with_it;
            }
        }
        let containers = spec["containers"].items().iter().map(size_of);
        containers
            .fold(running, |sum, size| sum.plus(&size))
            .at_least(&peak)
    }

    /// A limit stands in for an absent request.
    fn requested_by(container: &Value) -> Self {
        let mut size = Self::of(&container["resources"]["limits"]);
        size.0
            .extend(Self::of(&container["resources"]["requests"]).0);
        size
    }

    pub fn get(&self, resource: &str) -> Quantity {
        self.0.get(resource).copied().unwrap_or_default()
    }

    pub fn plus(self, other: &Self) -> Self {
        self.combine(other, |own, other| own + other)
    }

    pub fn at_least(self, other: &Self) -> Self {
        self.combine(other, Ord::max)
    }

    /// What is left of each resource. One that is used up is left out.
    pub fn minus(&self, other: &Self) -> Self {
        self.keep(|resource, amount| amount.saturating_sub(other.get(resource)))
    }

    pub fn at_most(&self, other: &Self) -> Self {
        self.keep(|resource, amount| amount.min(other.get(resource)))
    }

    pub fn only(&self, resources: &[&str]) -> Self {
        self.keep(|resource, amount| {
            if resources.contains(&resource) {
                amount
            } else {
                Quantity::default()
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this has at least as much of every resource.
    pub fn covers(&self, other: &Self) -> bool {
        other.beyond(self).next().is_none()
    }

    /// Keeps `part` of each amount, where that is more than zero.
    fn keep(&self, part: impl Fn(&str, Quantity) -> Quantity) -> Self {
        let parts = (self.0.iter()).map(|(resource, amount)| (resource, part(resource, *amount)));
        Self(
            parts
                .filter(|(_, amount)| *amount > Quantity::default())
                .map(|(resource, amount)| (resource.clone(), amount))
                .collect(),
        )
    }

    fn combine(mut self, other: &Self, both: impl Fn(Quantity, Quantity) -> Quantity) -> Self {
        for (resource, amount) in &other.0 {
            self.0
                .insert(resource.clone(), both(self.get(resource), *amount));
        }
        self
    }

    /// The resources of which this has more than `other`.
    pub fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(|(resource, amount)| **amount > other.get(resource))
            .map(|(resource, _)| resource.as_str())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self
            .0
            .iter()
            .map(|(resource, amount)| format!("{resource}={amount}"))
            .collect();
        f.write_str(&entries.join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_counted_as_the_scheduler_counts_it() {
        let asks = |cpu: &str| json!({"requests": {"cpu": cpu}});
        let mut pod = json!({"spec": {
            "initContainers": [
                {"restartPolicy": "Always", "resources": asks("100m")},
                {"resources": {"requests": {"cpu": "200m", "memory": "4Gi"}}},
            ],
            "containers": [
                {"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "9", "memory": "1Gi"}}},
                {"resources": asks("250m")},
            ],
            "overhead": {"cpu": "10m"},
        }});
        assert_eq!(Size::of_pod(&pod).to_string(), "cpu=1360m,memory=4Gi");
        pod["spec"]["initContainers"][1]["resources"] = asks("3");
        assert_eq!(Size::of_pod(&pod).to_string(), "cpu=3110m,memory=1Gi");
        pod["spec"]["resources"] = asks("4");
        assert_eq!(Size::of_pod(&pod).to_string(), "cpu=4010m,memory=1Gi");
    }

    #[test]
    fn a_size_reads_back_from_its_text() {
        let size = Size::of(&json!({"cpu": 0.5, "memory": "1G", "nvidia.com/gpu": "1"}));
        assert_eq!(Size::parse(&size.to_string()), Some(size));
        assert_eq!(Size::parse("cpu=lots"), None);
    }
}
