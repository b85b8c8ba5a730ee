//! An ARC runner, made from `tests/recordings`.

use std::fs;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Api, RUNNER_NAMESPACE};

/// The recording that most tests use. Its pod is pinned to `node-a`.
pub const WORKFLOW_POD: &str = "hooks-0.7.0-workflow";
const RECORDED_NAME: &str = "linux-large-8kx2p-runner-a7q4d";
const RECORDED_SCALE_SET: &str = "linux-large";
const RECORDED_UID: &str = "c2298d35-dd1b-49c6-9064-cf281dcb9a15";

/// At first it is of the scale set `linux-large`, on `node-a`, and has a job of `acme/trainer`.
pub struct Runner {
    pub name: String,
    pub namespace: String,
    /// What `put` lays over the EphemeralRunner's status.
    job: Value,
    scale_set: String,
    uid: String,
}

impl Runner {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: RUNNER_NAMESPACE.into(),
            job: json!({}),
            scale_set: RECORDED_SCALE_SET.into(),
            uid: format!("uid-{name}"),
        }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.into();
        self
    }

    pub fn scale_set(mut self, scale_set: &str) -> Self {
        self.scale_set = scale_set.into();
        self
    }

    /// Changes the job, as in `{"jobRepositoryName": "acme/web"}`.
    pub fn job(mut self, changes: Value) -> Self {
        self.job = changes;
        self
    }

    /// Stores its pod and its EphemeralRunner, with no admission.
    pub fn put(self, api: &Api) -> Self {
        let mut objects = self.review("runner-objects")["items"].take();
        json_patch::merge(&mut objects[1]["status"], &self.job);
        for object in objects.as_array_mut().unwrap() {
            object["metadata"]["creationTimestamp"].take();
            api.put(object);
        }
        self
    }

    /// A recording such as [`WORKFLOW_POD`], as it would be for this runner and with its token.
    pub fn review(&self, recording: &str) -> Value {
        let path = format!(
            "{}/tests/recordings/{recording}.json",
            env!("CARGO_MANIFEST_DIR")
        );
        let text = fs::read_to_string(path).unwrap();
        let text = text
            .replace(RECORDED_NAME, &self.name)
            .replace(RECORDED_UID, &self.uid)
            .replace(RECORDED_SCALE_SET, &self.scale_set);
        let mut review: Value =
            serde_json::from_str(&text.replace(RUNNER_NAMESPACE, &self.namespace)).unwrap();
        if let Some(request) = review.get_mut("request") {
            request["uid"] = format!("{}-{recording}", self.uid).into();
        }
        review
    }

    pub fn workflow_pod_name(&self) -> String {
        format!("{}-workflow", self.name)
    }

    /// Reports, as a kubelet would, that the job's container runs.
    pub fn report_running(&self, api: &Api) {
        self.report(
            api,
            "Running",
            &json!({"running": {"startedAt": Timestamp::now().to_string()}}),
        );
    }

    pub fn report_oom_killed(&self, api: &Api) {
        self.report(
            api,
            "Failed",
            &json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
        );
    }

    fn report(&self, api: &Api, phase: &str, state: &Value) {
        let status = json!({"status": {"phase": phase, "containerStatuses": [{"name": "job", "state": state}]}});
        api.patch("pods", &self.namespace, &self.workflow_pod_name(), &status);
    }

    /// Sets what `metrics.k8s.io` says that the job's container uses.
    pub fn report_usage(&self, api: &Api, cpu: &str, memory: &str) {
        api.put(&json!({
            "kind": "PodMetrics",
            "metadata": {"name": self.workflow_pod_name(), "namespace": self.namespace, "labels": {"runner-pod": self.name}},
            "containers": [{"name": "job", "usage": {"cpu": cpu, "memory": memory}}],
        }));
    }

    /// Ends the job: deletes the workflow pod, the runner pod and the EphemeralRunner.
    pub fn finish(&self, api: &Api) {
        api.delete("pods", &self.namespace, &self.workflow_pod_name());
        api.delete("pods", &self.namespace, &self.name);
        api.delete("ephemeralrunners", &self.namespace, &self.name);
    }
}
