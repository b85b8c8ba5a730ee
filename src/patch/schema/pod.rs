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
        let keyed = |key| Self::Keyed {
            key,
            qualifier: None,
        };
        match shape.item().name() {
            "Container" => Self::Containers,
            "EnvVar"
            | "EphemeralContainer"
            | "LocalObjectReference"
            | "PodResourceClaim"
            | "PodSchedulingGate"
            | "ResourceClaim"
            | "Volume" => keyed("name"),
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
            _ => Self::Union,
        }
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
