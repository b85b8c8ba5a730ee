//! The objects that a rule names, which must exist for its pods to start.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Definition;
use crate::{model::pod, text::json::Json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    ServiceAccount,
    PriorityClass,
    RuntimeClass,
    StorageClass,
    Secret,
    ConfigMap,
    Claim,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub kind: ReferenceKind,
    pub name: String,
}

impl Definition {
    /// Those that are spelt out and not optional, each once.
    pub fn references(&self) -> Vec<Reference> {
        let mut found = Found::default();
        self.outlines().for_each(|pod| found.in_pod(&pod));
        for cache in &self.caches {
            let class = cache.pool.storage_class_name.as_deref();
            found.add(ReferenceKind::StorageClass, class.unwrap_or_default());
        }
        found.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Found(BTreeSet<Reference>);

impl Found {
    fn add(&mut self, kind: ReferenceKind, name: &str) {
        if !name.is_empty() {
            let name = name.to_owned();
            self.0.insert(Reference { kind, name });
        }
    }

    fn unless_optional(&mut self, kind: ReferenceKind, owner: &Value, field: &str) {
        if owner["optional"] != true {
            self.add(kind, owner[field].text());
        }
    }

    fn in_pod(&mut self, pod: &Value) {
        use ReferenceKind::{
            Claim, ConfigMap, PriorityClass, RuntimeClass, Secret, ServiceAccount, StorageClass,
        };
        let spec = &pod["spec"];
        let account = spec.get("serviceAccountName");
        self.add(
            ServiceAccount,
            account.unwrap_or(&spec["serviceAccount"]).text(),
        );
        self.add(PriorityClass, spec["priorityClassName"].text());
        self.add(RuntimeClass, spec["runtimeClassName"].text());
        for secret in spec["imagePullSecrets"].items() {
            self.add(Secret, secret["name"].text());
        }
        for volume in spec["volumes"].items() {
            self.unless_optional(Secret, &volume["secret"], "secretName");
            self.unless_optional(ConfigMap, &volume["configMap"], "name");
            self.add(Claim, volume["persistentVolumeClaim"]["claimName"].text());
            self.add(Secret, volume["csi"]["nodePublishSecretRef"]["name"].text());
            let template = &volume["ephemeral"]["volumeClaimTemplate"];
            self.add(StorageClass, template["spec"]["storageClassName"].text());
            for source in volume["projected"]["sources"].items() {
                self.unless_optional(Secret, &source["secret"], "name");
                self.unless_optional(ConfigMap, &source["configMap"], "name");
            }
        }
        for container in pod::containers(pod) {
            for source in container["envFrom"].items() {
                self.unless_optional(Secret, &source["secretRef"], "name");
                self.unless_optional(ConfigMap, &source["configMapRef"], "name");
            }
            for variable in container["env"].items() {
                let source = &variable["valueFrom"];
                self.unless_optional(Secret, &source["secretKeyRef"], "name");
                self.unless_optional(ConfigMap, &source["configMapKeyRef"], "name");
            }
        }
    }
}
