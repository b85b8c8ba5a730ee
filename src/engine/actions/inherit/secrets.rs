//! A job gets what reads one of its runner's Secrets only if the rule names it exactly.

use serde_json::Value;

use crate::{rules::Inherit, text::json::Json};

pub struct Guard<'a> {
    inherit: &'a Inherit,
    pub warnings: Vec<String>,
}

impl<'a> Guard<'a> {
    pub fn new(inherit: &'a Inherit) -> Self {
        Self {
            inherit,
            warnings: Vec::new(),
        }
    }

    pub fn allows_variable(&mut self, variable: &Value) -> bool {
        let name = variable["name"].text();
        let is_allowed = variable["valueFrom"]["secretKeyRef"].is_null()
            || self.inherit.exact_env.contains(name);
        if !is_allowed {
            self.warnings.push(format!(
                "the variable {name} was not inherited: it reads a Secret; to copy it, name it exactly in inherit.env"
            ));
        }
        is_allowed
    }

    pub fn allows_mount(&mut self, mount: &Value, volume: &Value) -> bool {
        let path = mount["mountPath"].text();
        let is_allowed = !reads_secret(volume) || self.inherit.exact_mounts.contains(path);
        if !is_allowed {
            self.warnings.push(format!(
                "the mount {path} was not inherited: it may read a Secret; to copy it, name it exactly in inherit.volumeMounts"
            ));
        }
        is_allowed
    }

    /// What may be copied of a field. A rule that takes a whole list names none of its entries.
    pub fn field(&mut self, field: &str, value: &Value) -> Value {
        let mut value = value.clone();
        match (field, &mut value) {
            ("envFrom", Value::Array(sources)) => {
                sources.retain(|source| self.allows_source(source));
            }
            ("initContainers" | "ephemeralContainers", Value::Array(containers)) => {
                for container in containers {
                    container.retain_items("env", |variable| self.allows_variable(variable));
                    container.retain_items("envFrom", |source| self.allows_source(source));
                }
            }
            _ => {}
        }
        value
    }

    fn allows_source(&mut self, source: &Value) -> bool {
        let secret = &source["secretRef"];
        if !secret.is_null() {
            self.warnings.push(format!(
                "the Secret {} of envFrom was not inherited; to give it to the job, add it with mutate",
                secret["name"].text()
            ));
        }
        secret.is_null()
    }
}

/// A CSI driver may mount a vault's secrets with no Secret named, and nothing tells such drivers from others.
fn reads_secret(volume: &Value) -> bool {
    volume.entries().any(|(kind, source)| match kind.as_str() {
        _ if source.is_null() => false,
        "secret" | "csi" => true,
        "projected" => source["sources"].items().iter().any(reads_secret),
        _ => !source["secretRef"].is_null() || !source["secretName"].is_null(),
    })
}
