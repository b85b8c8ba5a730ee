//! The objects that most tests need.

use serde_json::{Value, json};

use super::{Api, eventually, until};

/// The namespace of the recordings.
pub const RUNNER_NAMESPACE: &str = "arc-runners";
/// The service account of the recorded runner.
pub const RUNNER_ACCOUNT: &str = "linux-large-gha-rs-kube-mode";

/// One of ARC's `CustomResourceDefinition`s, with no schema. It has no status subresource either,
/// so that one write makes a runner with a job.
pub fn arc_crd(kind: &str) -> String {
    let plural = kind.to_lowercase() + "s";
    format!(
        "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {plural}.actions.github.com}}
spec:
  group: actions.github.com
  scope: Namespaced
  names: {{kind: {kind}, plural: {plural}}}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}
"
    )
}

/// One YAML document.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A labelled ConfigMap that holds `rules` under the key `rules.yaml`.
pub fn rules_config_map(namespace: &str, name: &str, rules: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": {"podtailor.dev/rules": "true"}},
        "data": {"rules.yaml": rules},
    })
}

/// A Ready Node with no kubelet, for [`Api::add_node`]. `capacity` is laid over 4 CPUs and 16Gi.
pub fn node(name: &str, labels: &Value, capacity: &Value) -> Value {
    let mut room = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
    json_patch::merge(&mut room, capacity);
    let mut all_labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
    });
    json_patch::merge(&mut all_labels, labels);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": all_labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

impl Api {
    /// Creates a [`node`], without the `not-ready` taint that the API server gives a new one.
    pub async fn add_node(&self, node: &Value) {
        self.create(node).await;
        let name = node["metadata"]["name"].as_str().unwrap();
        let taints = json!({"spec": {"taints": node["spec"]["taints"]}});
        self.patch("Node", "", name, &taints).await;
    }

    /// A namespace with the `default` service account, without which no pod is admitted.
    pub async fn add_namespace(&self, name: &str) {
        if self.find("Namespace", "", name).await.is_none() {
            self.apply(
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            )
            .await;
        }
        self.add_service_account(name, "default").await;
    }

    pub async fn add_service_account(&self, namespace: &str, name: &str) {
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await;
    }

    /// A namespace in which runners may do what ARC's chart allows them.
    pub async fn add_runner_namespace(&self, name: &str) {
        self.add_namespace(name).await;
        self.add_service_account(name, RUNNER_ACCOUNT).await;
        self.apply_yaml(&format!(
            "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: runner, namespace: {name}}}
rules:
- {{apiGroups: [''], resources: [pods, secrets], verbs: [get, list, create, delete]}}
- {{apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: runner, namespace: {name}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: runner}}
subjects: [{{kind: ServiceAccount, name: {RUNNER_ACCOUNT}, namespace: {name}}}]
"
        ))
        .await;
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": format!("system:serviceaccount:{name}:{RUNNER_ACCOUNT}"),
                "resourceAttributes": {"namespace": name, "resource": "pods", "verb": "create"},
            },
        });
        until("runners may create pods", async || {
            self.create(&review).await["status"]["allowed"] == true
        })
        .await;
    }

    /// A cluster starts with it. To test its absence, delete the `CustomResourceDefinition`
    /// `ephemeralrunners.actions.github.com`.
    pub async fn install_runner_crd(&self) {
        self.apply_yaml(&arc_crd("EphemeralRunner")).await;
        let client = self.client();
        eventually("EphemeralRunners are served", async || {
            let list = hyper::Request::get("/apis/actions.github.com/v1alpha1/ephemeralrunners");
            client.request_text(list.body(Vec::new()).unwrap()).await
        })
        .await;
    }

    /// Waits until a pod's phase is `phase`, and returns the pod.
    pub async fn wait_for_phase(&self, namespace: &str, name: &str, phase: &str) -> Value {
        eventually(&format!("the pod {name} is {phase}"), async || {
            let pod = self.get("Pod", namespace, name).await;
            let status = &pod["status"];
            if status["phase"] == phase {
                return Ok(pod);
            }
            assert_ne!(status["phase"], "Failed", "the pod {name} failed: {status}");
            Err(status.to_string())
        })
        .await
    }
}
