//! A cluster for one scenario. A scale set, its rule and its pool of nodes all have one name.

use serde_json::{Value, json};

use super::{
    PLACEHOLDERS, STATE, new_runner, node_of, placeholder_name, report_running, requested_on, rule,
    rules_text, values,
};
use crate::harness::{Cluster, Component, Podtailor, Runner, eventually, node, until};

pub struct Stage {
    pub podtailor: Podtailor,
    pub cluster: Cluster,
}

impl Stage {
    pub async fn start() -> Self {
        let cluster = Cluster::start_with(&[Component::Scheduler]).await;
        let mut values = values();
        // Some scenarios create runners while no replica is up.
        values["webhook"]["runnerFailurePolicy"] = "Ignore".into();
        let podtailor = Podtailor::setup()
            .values(values)
            .args(&[
                "--placeholder-user=none",
                "--placeholder-pull-secret=registry",
            ])
            .start(&cluster)
            .await;
        Self { podtailor, cluster }
    }

    /// A pool with one node of two CPUs, for jobs of one.
    pub async fn pool(&self, name: &str) {
        self.save_rule(name, "1", |_| {}).await;
        self.add_node(name, name, &json!({"cpu": "2"})).await;
    }

    pub async fn save_rule(&self, name: &str, cpu: &str, edit: impl FnOnce(&mut Value)) {
        let mut rule = rule(name, &json!({"cpu": cpu}));
        rule["mutate"]["patchStrategicMerge"]["spec"]["nodeSelector"] = json!({"pool": name});
        edit(&mut rule);
        self.podtailor.save_rules(name, &rules_text(&[rule])).await;
    }

    pub async fn add_node(&self, name: &str, pool: &str, capacity: &Value) {
        self.cluster
            .add_node(&node(name, &json!({"pool": pool}), capacity))
            .await;
    }

    /// A pool with one node that has CPUs to spare.
    pub async fn large_pool(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        self.save_rule(name, "1", edit).await;
        let capacity = json!({"cpu": "64", "memory": "256Gi"});
        self.add_node(name, name, &capacity).await;
    }

    pub async fn runner(&self, name: &str, pool: &str) -> Runner {
        new_runner(&self.cluster, name, pool, "500m", |_| {}).await
    }

    /// Waits until the runner has its reserved node, and starts it there.
    pub async fn started(&self, mut runner: Runner) -> Runner {
        runner.wait_for_node().await;
        assert!(report_running(&self.cluster, &runner).await);
        assert_eq!(runner.pod["metadata"]["labels"][STATE], "held");
        runner
    }

    /// One of those that were created for this runner.
    pub async fn placeholder(&self, runner: &Runner) -> Option<Value> {
        let uid = runner.pod["metadata"]["uid"].as_str().unwrap();
        let own = format!("podtailor.dev/reservation={uid}");
        self.cluster.list("Pod", PLACEHOLDERS, &own).await.pop()
    }

    /// Waits until the node's placeholders hold exactly this many thousandths of a CPU.
    pub async fn wait_until_held(&self, node: &str, cpu: u64) {
        eventually(&format!("{node} has {cpu}m reserved"), async || {
            let placeholders = self.cluster.list("Pod", PLACEHOLDERS, "").await;
            let held = requested_on(node, "cpu", &placeholders);
            if held == cpu { Ok(()) } else { Err(held) }
        })
        .await;
    }

    /// Whether the scheduler ever called a placeholder of the runner Unschedulable.
    pub async fn was_unschedulable(&self, runner: &Runner) -> bool {
        let events = self.cluster.list("Event", PLACEHOLDERS, "").await;
        let own = |event: &&Value| event["involvedObject"]["name"] == placeholder_name(runner);
        let reasons = || events.iter().filter(own).map(|event| &event["reason"]);
        reasons().any(|reason| reason == "FailedScheduling")
    }

    pub async fn pod(&self, runner: &Runner) -> Option<Value> {
        self.cluster
            .find("Pod", &runner.namespace, &runner.name)
            .await
    }

    pub async fn is_gated(&self, runner: &Runner) -> bool {
        self.pod(runner).await.unwrap()["spec"]["schedulingGates"].is_array()
    }

    pub async fn wait_for_state(&self, runner: &Runner, state: &str) {
        eventually(&format!("{} is {state}", runner.name), async || {
            let label = self.pod(runner).await.unwrap()["metadata"]["labels"][STATE].take();
            if label == state { Ok(()) } else { Err(label) }
        })
        .await;
    }

    pub async fn wait_for_event(&self, runner: &Runner, reason: &str, part: &str) {
        eventually(
            &format!("{} has a {reason} Event that says {part:?}", runner.name),
            async || {
                let events = self.cluster.list("Event", &runner.namespace, "").await;
                let own = events.iter().filter(|event| {
                    event["involvedObject"]["uid"] == runner.pod["metadata"]["uid"]
                });
                let said: Vec<_> = own
                    .map(|event| format!("{}: {}", event["reason"], event["message"]))
                    .collect();
                said.iter()
                    .any(|line| line.contains(reason) && line.contains(part))
                    .then_some(())
                    .ok_or(said)
            },
        )
        .await;
    }

    /// A metric moves only after the write that a test waits for.
    pub async fn wait_for_metric(&self, name: &str) {
        let name = format!("podtailor_headroom_{name}");
        until(&format!("{name} is above 0"), async || {
            self.podtailor.metric(&name).await > 0.0
        })
        .await;
    }

    pub async fn wait_for_no_placeholder(&self, runner: &Runner) {
        until(&format!("{} has no placeholder", runner.name), async || {
            self.placeholder(runner).await.is_none()
        })
        .await;
    }

    /// Creates the workflow pod, and returns it once it has the runner's node.
    pub async fn hand_over(&self, runner: &Runner, pod: &Value) -> Value {
        let admitted = runner.try_create(pod).await.unwrap();
        assert_eq!(admitted.warnings, [""; 0]);
        self.wait_for_state(runner, "handed-over").await;
        let pod = self
            .cluster
            .get(
                "Pod",
                pod["metadata"]["namespace"].as_str().unwrap(),
                &runner.workflow_pod_name(),
            )
            .await;
        assert_eq!(node_of(&pod), node_of(&runner.pod));
        pod
    }

    /// With no controller manager, a quota's status is ours to write.
    pub async fn set_quota(&self, namespace: &str, resource: &str, hard: &str) {
        let metadata = json!({"name": "quota", "namespace": namespace});
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {resource: hard}}});
        self.cluster.create(&quota).await;
        let status = json!({"status": {"hard": {resource: hard}, "used": {resource: "0"}}});
        self.cluster
            .patch("ResourceQuota", namespace, "quota/status", &status)
            .await;
        let probe = ordinary_pod("probe", namespace, "none", "1000");
        until("the quota holds", async || {
            self.cluster
                .try_dry_run(&probe)
                .await
                .is_err_and(|error| error.contains("exceeded quota"))
        })
        .await;
    }
}

/// A pod of no job, that passes the `restricted` level.
pub fn ordinary_pod(name: &str, namespace: &str, pool: &str, cpu: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "nodeSelector": {"pool": pool},
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "main",
                "image": "pause",
                "resources": {"requests": {"cpu": cpu}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
