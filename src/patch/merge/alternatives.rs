//! Fields of which only one may be set, such as a volume's sources: setting one drops the others.

use serde_json::{Map, Value};

use crate::patch::schema::Shape;

#[derive(Clone, Copy, Debug)]
pub enum Alternatives {
    None,
    Among(&'static [&'static str]),
    AllBut(&'static [&'static str]),
    /// `localhostProfile` goes only with `type: Localhost`.
    Profile,
}

impl Alternatives {
    pub fn of(shape: &Shape) -> Self {
        match shape.name() {
            "Volume" | "PodResourceClaim" => Self::AllBut(&["name"]),
            "EnvVarSource" | "LifecycleHandler" => Self::AllBut(&[]),
            "EnvVar" => Self::Among(&["value", "valueFrom"]),
            "Probe" => Self::Among(&["exec", "grpc", "httpGet", "tcpSocket"]),
            "VolumeMount" => Self::Among(&["subPath", "subPathExpr"]),
            "AppArmorProfile" | "SeccompProfile" => Self::Profile,
            _ => Self::None,
        }
    }

    pub fn includes(self, field: &str) -> bool {
        match self {
            Self::None | Self::Profile => false,
            Self::Among(fields) => fields.contains(&field),
            Self::AllBut(fields) => !fields.contains(&field),
        }
    }

    /// Whether `map` has already picked something other than `field`.
    pub fn has_rival(self, map: &Map<String, Value>, field: &str) -> bool {
        match self {
            Self::Profile => {
                field == "localhostProfile"
                    && map.get("type").is_some_and(|kind| kind != "Localhost")
            }
            _ => {
                self.includes(field)
                    && map
                        .keys()
                        .any(|other| other != field && self.includes(other))
            }
        }
    }

    pub fn drop_rivals(self, map: &mut Map<String, Value>, field: &str) {
        match self {
            Self::Profile if self.has_rival(map, "localhostProfile") => {
                drop(map.remove("localhostProfile"));
            }
            _ if self.has_rival(map, field) => {
                map.retain(|other, _| other == field || !self.includes(other));
            }
            _ => {}
        }
    }
}
