//! Which places of a pod hold its structure, and may be stored. Every other place may hold a secret.
//!
//! This is an allow-list, so a field that Kubernetes adds tomorrow is withheld.

use serde_json::Value;

use crate::{model::quantity::Quantity, text::json::Json};

/// Stands in for a value that is not stored.
pub const WITHHELD: &str = "<withheld>";

/// A kind of place in a pod. The items of a list are at the list's own place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Pod,
    Metadata,
    Annotations,
    /// A map whose values are all shown, such as labels.
    Labels,
    Spec,
    Container,
    Variable,
    Handler,
    Volume,
    /// A tree of names, choices and numbers, such as an affinity or a security context.
    Settings,
    /// A map of resources.
    Amounts,
    /// Shown if it is a quantity.
    Amount,
    Shown,
    Withheld,
}

impl Place {
    #[must_use]
    #[rustfmt::skip]
    #[expect(clippy::match_same_arms, reason = "the table goes by place")]
    pub fn field(self, key: &str) -> Self {
        match (self, key) {
            (Self::Pod, "apiVersion" | "kind") => Self::Shown,
            (Self::Pod, "metadata") => Self::Metadata,
            (Self::Pod, "spec") => Self::Spec,
            (Self::Pod, "status") => Self::Settings,

            (Self::Metadata, "name" | "generateName" | "namespace" | "uid" | "creationTimestamp" | "finalizers") => Self::Shown,
            (Self::Metadata, "labels") => Self::Labels,
            (Self::Metadata, "annotations") => Self::Annotations,
            (Self::Metadata, "ownerReferences") => Self::Settings,
            // The engine reads these, and podtailor or the API server writes them.
            (Self::Annotations, "kubernetes.io/limit-ranger" | "podtailor.dev/reserved" | "podtailor.dev/caches") => Self::Shown,
            (Self::Labels, _) => Self::Shown,
            (Self::Amounts, _) => Self::Amount,

            (Self::Spec, "containers" | "initContainers" | "ephemeralContainers") => Self::Container,
            (Self::Spec, "volumes") => Self::Volume,
            (Self::Spec, "nodeSelector") => Self::Labels,
            (Self::Spec, "overhead") => Self::Amounts,
            (Self::Spec, "affinity" | "tolerations" | "topologySpreadConstraints" | "schedulingGates" | "resources"
                | "resourceClaims" | "securityContext" | "imagePullSecrets" | "dnsConfig" | "hostAliases" | "os"
                | "readinessGates") => Self::Settings,
            (Self::Spec, "nodeName" | "schedulerName" | "priorityClassName" | "priority" | "preemptionPolicy"
                | "runtimeClassName" | "serviceAccountName" | "serviceAccount" | "restartPolicy" | "dnsPolicy"
                | "hostname" | "subdomain" | "activeDeadlineSeconds" | "terminationGracePeriodSeconds") => Self::Shown,

            (Self::Container, "env") => Self::Variable,
            (Self::Container, "lifecycle" | "livenessProbe" | "readinessProbe" | "startupProbe") => Self::Handler,
            (Self::Container, "resources" | "ports" | "volumeMounts" | "volumeDevices" | "envFrom" | "securityContext"
                | "resizePolicy") => Self::Settings,
            (Self::Container, "name" | "image" | "imagePullPolicy" | "workingDir" | "restartPolicy"
                | "terminationMessagePath" | "terminationMessagePolicy") => Self::Shown,

            (Self::Variable, "name") => Self::Shown,
            (Self::Variable, "valueFrom") => Self::Settings,

            (Self::Handler, "postStart" | "preStop" | "httpGet" | "tcpSocket" | "grpc" | "sleep") => Self::Handler,
            (Self::Handler, "port" | "scheme" | "seconds" | "initialDelaySeconds" | "periodSeconds" | "timeoutSeconds"
                | "failureThreshold" | "successThreshold" | "terminationGracePeriodSeconds") => Self::Shown,

            (Self::Volume, "name" | "driver" | "fsType") => Self::Shown,
            (Self::Volume, "csi") => Self::Volume,
            (Self::Volume, "emptyDir" | "hostPath" | "persistentVolumeClaim" | "ephemeral" | "secret" | "configMap"
                | "projected" | "downwardAPI" | "image" | "nfs" | "nodePublishSecretRef") => Self::Settings,

            (Self::Settings, "metadata") => Self::Metadata,
            (Self::Settings, "matchLabels") => Self::Labels,
            (Self::Settings, "requests" | "limits") => Self::Amounts,
            (Self::Settings, "sizeLimit" | "divisor") => Self::Amount,
            (Self::Settings, "nodeAffinity" | "podAffinity" | "podAntiAffinity"
                | "requiredDuringSchedulingIgnoredDuringExecution" | "preferredDuringSchedulingIgnoredDuringExecution"
                | "nodeSelectorTerms" | "preference" | "podAffinityTerm" | "matchExpressions" | "matchFields"
                | "labelSelector" | "namespaceSelector" | "selector" | "claims" | "capabilities" | "seccompProfile"
                | "appArmorProfile" | "seLinuxOptions" | "sysctls" | "options" | "secretRef" | "configMapRef"
                | "secretKeyRef" | "configMapKeyRef" | "fieldRef" | "resourceFieldRef" | "items" | "sources" | "secret"
                | "configMap" | "downwardAPI" | "serviceAccountToken" | "volumeClaimTemplate" | "spec" | "resources"
                | "dataSource" | "dataSourceRef") => Self::Settings,
            (Self::Settings, "name" | "key" | "operator" | "value" | "values" | "effect" | "tolerationSeconds" | "weight"
                | "topologyKey" | "namespaces" | "matchLabelKeys" | "mismatchLabelKeys" | "maxSkew" | "minDomains"
                | "whenUnsatisfiable" | "nodeAffinityPolicy" | "nodeTaintsPolicy" | "resourceClaimName"
                | "resourceClaimTemplateName" | "request" | "runAsUser" | "runAsGroup" | "fsGroup" | "fsGroupChangePolicy"
                | "supplementalGroups" | "supplementalGroupsPolicy" | "procMount" | "add" | "drop" | "type" | "level"
                | "localhostProfile" | "nameservers" | "searches" | "ip" | "hostnames" | "conditionType" | "containerPort"
                | "hostPort" | "hostIP" | "protocol" | "mountPath" | "subPath" | "subPathExpr" | "mountPropagation"
                | "devicePath" | "prefix" | "resourceName" | "restartPolicy" | "apiVersion" | "apiGroup" | "kind" | "uid"
                | "fieldPath" | "resource" | "containerName" | "medium" | "path" | "server" | "claimName" | "secretName"
                | "defaultMode" | "mode" | "audience" | "expirationSeconds" | "accessModes" | "storageClassName"
                | "volumeMode" | "reference" | "pullPolicy" | "phase") => Self::Shown,
            _ => Self::Withheld,
        }
    }

    /// Whether all that Kubernetes defines at and below this place is shown.
    pub fn is_structural(self) -> bool {
        matches!(
            self,
            Self::Labels | Self::Settings | Self::Amounts | Self::Amount | Self::Shown
        )
    }

    /// Puts [`WITHHELD`] in place of each string and number that may be a secret. Keys, booleans and empty strings stay.
    pub fn withhold(self, value: &mut Value) {
        match value {
            Value::Object(map) => {
                for (key, value) in map {
                    self.field(key).withhold(value);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.withhold(item)),
            Value::Null | Value::Bool(_) => {}
            _ if self == Self::Shown || *value == "" => {}
            _ if self == Self::Amount && Quantity::of(value).is_some() => {}
            _ => *value = WITHHELD.into(),
        }
    }
}

/// Whether the value of this field is what paths and messages call an entry, a volume or a node by.
pub fn is_name(field: &str) -> bool {
    matches!(field, "name" | "key" | "mountPath" | "nodeName")
}

pub fn is_withheld(value: &Value) -> bool {
    value.text().contains(WITHHELD)
}

pub fn holds_withheld(value: &Value) -> bool {
    is_withheld(value)
        || value.items().iter().any(holds_withheld)
        || value.entries().any(|(_, value)| holds_withheld(value))
}
