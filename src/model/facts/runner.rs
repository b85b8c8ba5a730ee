//! What is kept of a runner pod.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{
        fast_start::{self, FastStart},
        pod, report,
        reservation::State,
    },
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
    pub has_reports: bool,
    pub fast_start: Option<FastStart>,
    /// As text, which takes a tenth of the memory of a tree. Few rules need it parsed.
    pod: Box<str>,
}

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
        if let Some(annotations) = slim.pointer_mut("/metadata/annotations") {
            for bulky in [
                report::SCRIPT_ANNOTATION,
                report::CA_ANNOTATION,
                report::JOB_ANNOTATION,
            ] {
                annotations.unset(bulky);
            }
        }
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
            has_reports: metadata["annotations"][report::SCRIPT_ANNOTATION].is_string(),
            fast_start: FastStart::deserialize(&metadata["annotations"][fast_start::ANNOTATION])
                .ok(),
            pod: slim.to_string().into(),
        }
    }

    pub fn pod(&self) -> Value {
        serde_json::from_str(&self.pod).unwrap_or_default()
    }
}

/// ARC keeps a runner's registration in a Secret named as the runner. Its legacy controller puts it in a variable.
fn remove_credentials(pod: &mut Value, runner: &str) {
    let is_legacy = pod["metadata"]["labels"][LEGACY_RUNNER_LABEL].is_string();
    let holds_credentials = |volume: &Value| {
        pod::is_token_volume(volume["name"].text())
            || volume["name"] == report::VOLUME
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
        // It is long, and the same in every runner.
        if container["volumeMounts"]
            .items()
            .iter()
            .any(|it| it["mountPath"] == fast_start::LINKS)
        {
            container.unset("command");
        }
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
