//! The `x-kubernetes-list-type` and `x-kubernetes-map-type` of each part of a Pod.

use serde_json::Value;

use crate::patch::schema::Shape;

pub enum Structure {
    Scalar,
    /// A list or a map that is replaced whole.
    Atomic,
    Fields,
    /// A list whose entries go by these fields, or with none by their whole value.
    Keyed(&'static [&'static str]),
}

impl Structure {
    /// Of the value that `field` holds.
    pub fn of(field: &str, shape: &Shape) -> Self {
        match (shape, shape.item().name()) {
            (Shape::List(_), entry) => Self::Keyed(match (field, entry) {
                ("finalizers", _) => &[],
                (
                    _,
                    "Container"
                    | "EnvVar"
                    | "EphemeralContainer"
                    | "LocalObjectReference"
                    | "PodResourceClaim"
                    | "PodSchedulingGate"
                    | "ResourceClaim"
                    | "Volume",
                ) => &["name"],
                (_, "ContainerPort") => &["containerPort", "protocol"],
                (_, "HostAlias") => &["ip"],
                (_, "OwnerReference") => &["uid"],
                (_, "TopologySpreadConstraint") => &["topologyKey", "whenUnsatisfiable"],
                (_, "VolumeDevice") => &["devicePath"],
                (_, "VolumeMount") => &["mountPath"],
                _ => return Self::Atomic,
            }),
            (Shape::Map(_), _) if field == "nodeSelector" => Self::Atomic,
            (
                _,
                "ConfigMapKeySelector"
                | "FileKeySelector"
                | "LabelSelector"
                | "LocalObjectReference"
                | "NodeSelector"
                | "ObjectFieldSelector"
                | "OwnerReference"
                | "ResourceFieldSelector"
                | "SecretKeySelector"
                | "TypedLocalObjectReference",
            ) => Self::Atomic,
            (Shape::Map(_) | Shape::Struct(_), _) => Self::Fields,
            _ => Self::Scalar,
        }
    }
}

/// What tells `entry` from the others of its list, or the field that it lacks.
pub fn key(entry: &Value, keys: &'static [&'static str]) -> Result<Value, &'static str> {
    if keys.is_empty() {
        return Ok(entry.clone());
    }
    let part = |key: &&'static str| match &entry[key] {
        Value::Null if *key == "protocol" => Ok("TCP".into()),
        Value::Null => Err(*key),
        value => Ok(value.clone()),
    };
    keys.iter().map(part).collect()
}
