//! What is kept of a runner pod.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    model::{history::secrets, pod, reservation::State},
    text::json::Json,
};

/// ARC's legacy controller (`actions.summerwind.dev`) puts this label, with no value, on runner pods.
pub const LEGACY_RUNNER_LABEL: &str = "actions-runner";

#[derive(Debug, PartialEq, Eq)]
pub struct Runner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub scale_set: Option<String>,
    pub node: Option<String>,
    pub has_reservation: bool,
    /// As text, which takes a tenth of the memory of a tree. Few rules need it parsed.
    /// Its private values are kept apart, so that job history can store the text as it is.
    withheld_pod: JsonText,
    private_values: JsonText,
}

#[derive(Debug)]
struct JsonText(Box<RawValue>);

impl JsonText {
    fn of(value: &impl Serialize) -> Self {
        Self(to_raw_value(value).unwrap_or_default())
    }

    fn parse<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }
}

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for JsonText {}

impl Runner {
    /// Keeps what rules can use, which the runner's credentials are not.
    pub fn of(pod: &Value) -> Self {
        let (metadata, name) = (&pod["metadata"], pod::name(pod));
        let kept = ["name", "namespace", "uid", "labels", "annotations"];
        let metadata: Value = metadata
            .entries()
            .filter(|(key, _)| kept.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let mut slim =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]});
        pod::remove_apply_records(&mut slim);
        remove_credentials(&mut slim, name);
        let private_values = secrets::take(&mut slim, |_| false);
        let owned = |value: &Value| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        Self {
            namespace: metadata["namespace"].text().to_owned(),
            name: name.to_owned(),
            uid: metadata["uid"].text().to_owned(),
            scale_set: owned(&metadata["labels"][pod::SCALE_SET_LABEL]),
            node: owned(&pod["spec"]["nodeName"]),
            has_reservation: State::of(pod).is_some_and(State::is_reserved),
            withheld_pod: JsonText::of(&slim),
            private_values: JsonText::of(&private_values),
        }
    }

    pub fn pod(&self) -> Value {
        let mut pod = self.withheld_pod.parse();
        secrets::put_back(&mut pod, self.private_values());
        pod
    }

    /// The pod as JSON, less [`Self::private_values`].
    pub fn withheld_pod(&self) -> &RawValue {
        &self.withheld_pod.0
    }

    /// The values of its variables, commands and arguments.
    pub fn private_values(&self) -> Vec<String> {
        self.private_values.parse()
    }
}

/// ARC keeps a runner's registration in a Secret named as the runner. Its legacy controller puts it in a variable.
fn remove_credentials(pod: &mut Value, runner: &str) {
    let is_legacy = pod["metadata"]["labels"][LEGACY_RUNNER_LABEL].is_string();
    let holds_credentials = |volume: &Value| {
        pod::is_token_volume(volume["name"].text())
            || volume["secret"]["secretName"] == runner
            || volume["projected"]["sources"]
                .items()
                .iter()
                .any(|source| source["secret"]["name"] == runner)
    };
    let secret_volumes: Vec<Value> = pod["spec"]["volumes"]
        .items()
        .iter()
        .filter(|volume| holds_credentials(volume))
        .map(|volume| volume["name"].clone())
        .collect();
    pod["spec"].retain_items("volumes", |volume| {
        !secret_volumes.contains(&volume["name"])
    });
    pod::for_each_container(pod, |container| {
        container.retain_items("env", |variable| {
            let name = variable["name"].text();
            !(name.starts_with("ACTIONS_RUNNER_INPUT_") || is_legacy && name == "RUNNER_TOKEN")
                && variable["valueFrom"]["secretKeyRef"]["name"] != runner
        });
        container.retain_items("envFrom", |source| source["secretRef"]["name"] != runner);
        container.retain_items("volumeMounts", |mount| {
            !secret_volumes.contains(&mount["name"]) && mount["mountPath"] != pod::TOKEN_MOUNT_PATH
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_see_the_values_that_history_does_not() {
        let container = json!({
            "name": "runner",
            "command": ["hunter2-command", ""],
            "env": [
                {"name": "CI", "value": "true"},
                {"name": "LOOKALIKE", "value": secrets::WITHHELD},
                {"name": "PROXY", "value": "hunter2-proxy"},
            ],
            "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Key", "value": "hunter2-key"}]}},
        });
        let spec = json!({"initContainers": [{"name": "init", "args": ["hunter2-init"]}], "containers": [container]});
        let runner = Runner::of(&json!({"metadata": {"name": "one"}, "spec": spec}));
        assert_eq!(runner.pod()["spec"], spec);
        assert!(!runner.withheld_pod().get().contains("hunter2"));
    }
}
