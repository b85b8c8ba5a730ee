//! An ARC runner: its EphemeralRunner, its pod, and that pod's token.

use std::ops::Deref;

use serde_json::{Value, json};

use super::{
    Api, RUNNER_NAMESPACE, eventually,
    fixtures::RUNNER_ACCOUNT,
    recordings::{self, as_sent},
};

const RECORDED_RUNNER: &str = "linux-large-8kx2p-runner-a7q4d";
const RECORDED_NODE: &str = "node-a";
/// The hooks cut the runner's name, so that `<name>-workflow` fits in 63 characters.
const KEPT_IN_WORKFLOW_NAME: usize = 54;

/// A runner that exists. It dereferences to the [`Api`] that its pod-bound token reaches.
#[derive(Clone)]
pub struct Runner {
    pub name: String,
    pub namespace: String,
    /// As it was stored.
    pub pod: Value,
    own: Api,
    admin: Api,
}

/// A runner to be created. At first it is the recorded one: of the scale set `linux-large`, on
/// `node-a`, with a ReadWriteOnce work volume, and running a job of `acme/trainer`.
#[must_use]
pub struct NewRunner {
    pod: Value,
    ephemeral_runner: Option<Value>,
}

impl Runner {
    pub fn named(name: &str) -> NewRunner {
        let mut objects = replace(&recordings::read("runner-objects"), RECORDED_RUNNER, name);
        let mut ephemeral_runner = as_sent(objects["items"][1].take());
        ephemeral_runner["status"] = recorded_status();
        NewRunner {
            pod: as_sent(objects["items"][0].take()),
            ephemeral_runner: Some(ephemeral_runner),
        }
    }

    /// The object of a recording such as `hooks-0.7.0-workflow`, as this runner's hooks would send
    /// it. Where the recording is pinned to a node, the runner must have one.
    pub fn recording(&self, name: &str) -> Value {
        let object = recordings::recording(name);
        // A Job's pod has no such label.
        let recorded = object["metadata"]["labels"]["runner-pod"].as_str();
        let mut object = replace(&object, recorded.unwrap_or(RECORDED_RUNNER), &self.name);
        if let Some(node) = self.pod["spec"]["nodeName"].as_str() {
            object = replace(&object, &json_string(RECORDED_NODE), &json_string(node));
        }
        if name.ends_with("-workflow") {
            object["metadata"]["name"] = self.workflow_pod_name().into();
        }
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        object
    }

    pub fn workflow_pod_name(&self) -> String {
        format!("{:.KEPT_IN_WORKFLOW_NAME$}-workflow", self.name)
    }

    /// Reports the recorded job, with `changes` laid over it, as ARC's listener does.
    pub async fn report_job(&self, changes: &Value) {
        let mut status = recorded_status();
        json_patch::merge(&mut status, changes);
        let patch = json!({"status": status});
        self.admin
            .patch("EphemeralRunner", &self.namespace, &self.name, &patch)
            .await;
    }

    /// Waits until the scheduler has placed the runner, updates `pod`, and returns the node.
    pub async fn wait_for_node(&mut self) -> String {
        self.pod = eventually(&format!("{} has a node", self.name), async || {
            let pod = self.admin.get("Pod", &self.namespace, &self.name).await;
            match pod["spec"]["nodeName"] {
                Value::Null => Err(pod["status"].to_string()),
                _ => Ok(pod),
            }
        })
        .await;
        self.pod["spec"]["nodeName"].as_str().unwrap().to_owned()
    }

    /// Ends the job: deletes the workflow pod, the runner pod and the EphemeralRunner.
    pub async fn finish(&self) {
        let Self {
            admin, namespace, ..
        } = self;
        admin
            .delete("Pod", namespace, &self.workflow_pod_name())
            .await;
        admin.delete("Pod", namespace, &self.name).await;
        admin.delete("EphemeralRunner", namespace, &self.name).await;
    }
}

impl Deref for Runner {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.own
    }
}

impl NewRunner {
    /// One that [`Api::add_runner_namespace`] made.
    pub fn namespace(self, namespace: &str) -> Self {
        self.replace(RUNNER_NAMESPACE, namespace)
    }

    pub fn scale_set(self, scale_set: &str) -> Self {
        self.replace("linux-large", scale_set)
    }

    pub fn node(self, node: &str) -> Self {
        self.edit(|pod| pod["spec"]["nodeName"] = node.into())
    }

    /// Leaves the node to the scheduler. Most tests then want `.edit(replace_claims)` too.
    pub fn unscheduled(self) -> Self {
        self.edit(|pod| pod["spec"]["nodeName"] = Value::Null)
    }

    /// Changes the pod.
    pub fn edit(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.pod);
        self
    }

    /// Lays `changes` over the EphemeralRunner's status, as in `{"jobRepositoryName": "acme/web"}`.
    pub fn job(mut self, changes: &Value) -> Self {
        json_patch::merge(self.status(), changes);
        self
    }

    /// No job is reported until [`Runner::report_job`].
    pub fn idle(mut self) -> Self {
        *self.status() = json!({"phase": "Running", "ready": true});
        self
    }

    pub fn without_ephemeral_runner(mut self) -> Self {
        self.ephemeral_runner = None;
        self
    }

    pub async fn create(self, admin: &Api) -> Runner {
        self.try_create(admin).await.unwrap()
    }

    /// The error is why the pod was refused.
    pub async fn try_create(mut self, admin: &Api) -> Result<Runner, String> {
        if let Some(object) = &self.ephemeral_runner {
            let owner = admin.create(object).await;
            self.pod["metadata"]["ownerReferences"] = json!([{
                "apiVersion": owner["apiVersion"], "kind": owner["kind"],
                "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
                "controller": true, "blockOwnerDeletion": true,
            }]);
        }
        let pod = admin.try_create(&self.pod).await?.object;
        let text = |field: &str| pod["metadata"][field].as_str().unwrap().to_owned();
        let (name, namespace) = (text("name"), text("namespace"));
        let token = admin.token(&namespace, RUNNER_ACCOUNT, Some(&pod)).await;
        Ok(Runner {
            name,
            namespace,
            pod,
            own: admin.with_token(&token),
            admin: admin.clone(),
        })
    }

    fn status(&mut self) -> &mut Value {
        &mut self.ephemeral_runner.as_mut().unwrap()["status"]
    }

    /// Replaces each string that is `old` as a whole.
    fn replace(self, old: &str, new: &str) -> Self {
        let replace = |object| replace(&object, &json_string(old), &json_string(new));
        Self {
            pod: replace(self.pod),
            ephemeral_runner: self.ephemeral_runner.map(replace),
        }
    }
}

fn recorded_status() -> Value {
    recordings::read("runner-objects")["items"][1]["status"].take()
}

fn replace(object: &Value, old: &str, new: &str) -> Value {
    serde_json::from_str(&object.to_string().replace(old, new)).unwrap()
}

fn json_string(text: &str) -> String {
    json!(text).to_string()
}
