//! The shape of a Pod, and what Kubernetes knows of it that its schema does not say.

use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::PodTemplateSpec;

use super::Shape;

/// A Pod's `metadata` and `spec`.
pub static POD: LazyLock<Shape> = LazyLock::new(Shape::of::<PodTemplateSpec>);

/// How a list takes in new entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListMerge {
    /// By name, with `$x` selectors.
    Containers,
    /// By `key`, and by `qualifier` too where the new entry has one.
    Keyed {
        key: &'static str,
        qualifier: Option<&'static str>,
    },
    Tolerations,
    /// Required node affinity.
    NodeTerms,
    /// The list gains the entries that it lacks.
    Union,
    Replace,
}

impl ListMerge {
    /// How the list `shape`, held by the field `field`, merges.
    pub fn of(field: &str, shape: &Shape) -> Self {
        // A test fails on any list of a Pod that gets this far.
        Self::stated(field, shape).unwrap_or(Self::Union)
    }

    fn stated(field: &str, shape: &Shape) -> Option<Self> {
        let keyed = |key| Self::Keyed {
            key,
            qualifier: None,
        };
        Some(match shape.item().name() {
            "Container" => Self::Containers,
            "EnvVar"
            | "EphemeralContainer"
            | "LocalObjectReference"
            | "PodDNSConfigOption"
            | "PodResourceClaim"
            | "PodSchedulingGate"
            | "ResourceClaim"
            | "Sysctl"
            | "Volume" => keyed("name"),
            "ContainerResizePolicy" => keyed("resourceName"),
            "PodReadinessGate" => keyed("conditionType"),
            "DownwardAPIVolumeFile" | "KeyToPath" => keyed("path"),
            "HostAlias" => keyed("ip"),
            "OwnerReference" => keyed("uid"),
            "VolumeDevice" => keyed("devicePath"),
            "VolumeMount" => keyed("mountPath"),
            "ContainerPort" => Self::Keyed {
                key: "containerPort",
                qualifier: Some("protocol"),
            },
            "TopologySpreadConstraint" => Self::Keyed {
                key: "topologyKey",
                qualifier: Some("whenUnsatisfiable"),
            },
            "Toleration" => Self::Tolerations,
            "NodeSelectorTerm" => Self::NodeTerms,
            // Kubernetes merges this one list of scalars, and a Job loses track of a pod without its own.
            "" if field == "finalizers" => Self::Union,
            "" => Self::Replace,
            // These have no key: two that differ at all may stand side by side.
            "ContainerRestartRule"
            | "EnvFromSource"
            | "HTTPHeader"
            | "LabelSelectorRequirement"
            | "ManagedFieldsEntry"
            | "NodeSelectorRequirement"
            | "PodAffinityTerm"
            | "PreferredSchedulingTerm"
            | "VolumeProjection"
            | "WeightedPodAffinityTerm" => Self::Union,
            _ => return None,
        })
    }

    /// Whether the entries of a list of `item` load without their key, or with it repeated.
    /// Stored rules may hold such entries for these types, so only `check` and `/validate` refuse them.
    pub fn is_lenient(item: &Shape) -> bool {
        matches!(
            item.name(),
            "ContainerResizePolicy"
                | "DownwardAPIVolumeFile"
                | "KeyToPath"
                | "PodDNSConfigOption"
                | "PodReadinessGate"
                | "Sysctl"
        )
    }

    pub fn key(self) -> Option<&'static str> {
        match self {
            Self::Containers => Some("name"),
            Self::Keyed { key, .. } => Some(key),
            _ => None,
        }
    }
}

/// A stricter shape than the schema's "string", for fields where a slip would get every pod rejected.
pub fn narrowed(owner: &str, field: &str) -> Option<Shape> {
    let choices: &[&str] = match (owner, field) {
        ("ObjectMeta", "labels")
        | ("PodSpec", "nodeSelector")
        | ("LabelSelector", "matchLabels") => {
            return Some(Shape::Map(Arc::new(Shape::LabelValue)));
        }
        ("Container", "imagePullPolicy") => &["Always", "IfNotPresent", "Never"],
        ("ContainerPort", "protocol") => &["SCTP", "TCP", "UDP"],
        ("LabelSelectorRequirement", "operator") => &["DoesNotExist", "Exists", "In", "NotIn"],
        ("NodeSelectorRequirement", "operator") => {
            &["DoesNotExist", "Exists", "Gt", "In", "Lt", "NotIn"]
        }
        ("PodSecurityContext", "fsGroupChangePolicy") => &["Always", "OnRootMismatch"],
        ("PodSpec", "dnsPolicy") => &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"],
        ("PodSpec", "preemptionPolicy") => &["Never", "PreemptLowerPriority"],
        ("PodSpec", "restartPolicy") => &["Always", "Never", "OnFailure"],
        ("AppArmorProfile" | "SeccompProfile", "type") => {
            &["Localhost", "RuntimeDefault", "Unconfined"]
        }
        ("Toleration", "effect") => &["NoExecute", "NoSchedule", "PreferNoSchedule"],
        ("Toleration", "operator") => &["Equal", "Exists"],
        ("TopologySpreadConstraint", "whenUnsatisfiable") => &["DoNotSchedule", "ScheduleAnyway"],
        _ => return None,
    };
    Some(Shape::Choice(
        choices.iter().map(|&choice| choice.to_owned()).collect(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unstated(field: &str, shape: &Shape, found: &mut Vec<String>) {
        if matches!(shape, Shape::List(_)) && ListMerge::stated(field, shape).is_none() {
            found.push(format!("{field}: {}", shape.item().name()));
        }
        if let Shape::Struct(of) = shape.item() {
            for (field, shape) in &of.fields {
                unstated(field, shape, found);
            }
        }
    }

    #[test]
    fn every_list_of_a_pod_has_a_stated_merge() {
        let mut found = Vec::new();
        unstated("", &POD, &mut found);
        assert_eq!(found, [""; 0]);
    }
}
