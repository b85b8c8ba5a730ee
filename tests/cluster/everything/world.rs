//! The cluster, its rules, and podtailor with every feature on.

use serde_json::{Value, json};
use tokio::sync::{Mutex, RwLock};

use crate::{
    harness::{Cluster, Component, Podtailor, RUNNER_NAMESPACE, node, rules_config_map, until},
    history::observer::Observer,
};

pub const TENANT: &str = "tenant";
pub const NAMESPACES: [&str; 2] = [RUNNER_NAMESPACE, TENANT];
/// Each with the CPUs of its jobs. The nodes cannot hold all the jobs at once if most are large.
pub const SCALE_SETS: [(&str, &str); 2] = [("small", "1"), ("large", "3")];
const CLAIMS_PER_NAMESPACE: usize = 8;

const RULES: &str = "
rules:
- name: cache
  caches: [{name: build, mountPath: /cache, size: 1Gi, storageClassName: static, coolDown: 0s, maxVolumes: 8, spare: 2}]
- {name: report, report: true, giveUpAfter: 1m, fastStart: node}
- name: learnt
  sizing: {max: {cpu: 16, memory: 64Gi}}
- name: images
  validations: [{expression: \"object.spec.containers.all(c, c.image != 'forbidden')\", message: that image is forbidden}]
- name: busy
  match: {pods: busyRunner}
  mutate: {patchStrategicMerge: {metadata: {annotations: {repository: '${{ job.repository }}'}}}}
";
const TENANTS_RULES: &str =
    "rules: [{name: own, mutate: {patchStrategicMerge: {metadata: {labels: {tenant: own}}}}}]";
const POLICY: &str = r#"
apiVersion: policies.kyverno.io/v1alpha1
kind: MutatingPolicy
metadata: {name: policy}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'policy': 'applied'}}}"}
"#;

pub struct World {
    pub observer: Mutex<Option<Observer>>,
    pub podtailor: Podtailor,
    pub cluster: Cluster,
    /// The harness retries nothing, so a job reads this around its calls, and a restart writes it.
    pub calm: RwLock<()>,
}

impl World {
    pub async fn start() -> Self {
        let cluster =
            Cluster::start_with(&[Component::Scheduler, Component::ControllerManager]).await;
        cluster.add_runner_namespace(TENANT).await;
        for name in ["node-a", "node-b"] {
            cluster
                .add_node(&node(name, &json!({}), &json!({"cpu": "8"})))
                .await;
        }
        add_volumes(&cluster).await;
        for namespace in NAMESPACES {
            add_limits(&cluster, namespace).await;
        }
        let on = json!({"enabled": true});
        let values = json!({
            "headroom": on, "caches": on, "busyRunners": on, "history": on, "reports": on,
            "runnerNamespaces": NAMESPACES, "rulesNamespaces": [TENANT],
        });
        let podtailor = Podtailor::setup()
            .values(values)
            .replicas(2)
            .start(&cluster)
            .await;
        let sizes = SCALE_SETS.map(|(name, cpu)| {
            let size = json!({"requests": {"cpu": cpu, "memory": "1Gi"}});
            let patch = json!({"spec": {"containers": [{"name": "$job", "resources": size}]}});
            json!({"name": name, "match": {"scaleSets": name}, "headroom": size, "mutate": {"patchStrategicMerge": patch}})
        });
        podtailor
            .save_rules("a-sizes", &json!({"rules": sizes}).to_string())
            .await;
        podtailor.save_rules("b-features", RULES).await;
        podtailor.save_rules("c-policy", POLICY).await;
        podtailor
            .save(&rules_config_map(TENANT, "own", TENANTS_RULES))
            .await;

        let world = Self {
            observer: Mutex::default(),
            podtailor,
            cluster,
            calm: RwLock::default(),
        };
        world.restart_observer().await;
        for namespace in NAMESPACES {
            until("the quota is counted", async || {
                world.cluster.get("ResourceQuota", namespace, "quota").await["status"]["used"]
                    .is_object()
            })
            .await;
        }
        world
    }

    /// Kills the observer, if one runs, and starts another on its database.
    pub async fn restart_observer(&self) {
        let mut observer = self.observer.lock().await;
        if let Some(old) = observer.take() {
            old.kill().await;
        }
        let database = self.cluster.dir().join("history.db");
        *observer = Some(
            Observer::start(&self.cluster, &[env!("CARGO_BIN_EXE_podtailor")], &database).await,
        );
    }

    pub async fn records(&self) -> Vec<Value> {
        self.observer.lock().await.as_ref().unwrap().records().await
    }

    /// What must be gone once every job has ended.
    pub async fn leftovers(&self) -> Vec<String> {
        let mut left = self.cluster.list("Pod", "", "").await;
        let claims = self.cluster.list("PersistentVolumeClaim", "", "").await;
        let is_held =
            |claim: &Value| claim["metadata"]["annotations"]["podtailor.dev/holder"].is_string();
        left.extend(claims.into_iter().filter(is_held));
        let quotas = self.cluster.list("ResourceQuota", "", "").await;
        left.extend(
            quotas
                .into_iter()
                .filter(|it| it["status"]["used"]["requests.cpu"] != "0"),
        );
        let name =
            |it: &Value| format!("{}/{}", it["metadata"]["namespace"], it["metadata"]["name"]);
        left.iter().map(name).collect()
    }
}

async fn add_volumes(cluster: &Cluster) {
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "static"}, "provisioner": "kubernetes.io/no-provisioner"});
    cluster.create(&class).await;
    for number in 0..NAMESPACES.len() * CLAIMS_PER_NAMESPACE {
        let name = format!("volume-{number}");
        let spec = json!({
            "storageClassName": "static", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "disks.example.com", "volumeHandle": name},
        });
        cluster.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})).await;
    }
}

/// The quota fits only some of the jobs at once. It refuses a container with no request, which the LimitRange then has to give.
async fn add_limits(cluster: &Cluster, namespace: &str) {
    let objects = format!(
        "
apiVersion: v1
kind: LimitRange
metadata: {{name: defaults, namespace: {namespace}}}
spec: {{limits: [{{type: Container, min: {{cpu: 50m}}, defaultRequest: {{cpu: 100m, memory: 64Mi}}}}]}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{name: quota, namespace: {namespace}}}
spec: {{hard: {{requests.cpu: '6', requests.memory: 200Gi}}}}
"
    );
    cluster.apply_yaml(&objects).await;
}
