//! Events about jobs, busy runners, the observer and its commands, and sizing.

mod busy_runners;
mod events;
pub mod observer;
mod real_pods;
mod recovery;

use serde_json::{Value, json};

use crate::harness::{Api, RUNNER_NAMESPACE, Runner, eventually};

/// In each job's variables, command and arguments.
const SECRET: &str = "hunter2-planted";

/// The workflow pod of the 0.8 hooks, with its job container alone, which runs `script`.
fn workflow_pod(runner: &Runner, script: &str) -> Value {
    let mut pod = runner.recording("hooks-0.8.1-workflow");
    let mut job = pod["spec"]["containers"][0].take();
    job["command"] = json!(["sh", "-c", format!("{script} # {SECRET}-command")]);
    job["args"] = json!([format!("{SECRET}-argument")]);
    job["env"] = json!([{"name": "DATABASE_URL", "value": format!("{SECRET}-variable")}]);
    pod["spec"]["containers"] = json!([job]);
    pod["spec"]["initContainers"] = json!([]);
    pod
}

/// Writes the status of the runner's workflow pod, as a scheduler or a kubelet would.
async fn write_status(admin: &Api, runner: &Runner, status: Value) {
    let name = format!("{}/status", runner.workflow_pod_name());
    admin
        .patch("Pod", RUNNER_NAMESPACE, &name, &json!({"status": status}))
        .await;
}

fn job_state(phase: &str, state: &Value) -> Value {
    let job = json!({"name": "job", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    json!({"phase": phase, "containerStatuses": [job]})
}

/// The messages of podtailor's Events with this reason on the runner.
async fn events_on(admin: &Api, runner: &Runner, reason: &str) -> Vec<String> {
    let events = admin.list("Event", RUNNER_NAMESPACE, "").await;
    let own = events.iter().filter(|event| {
        event["involvedObject"]["name"] == runner.name && event["reason"] == reason
    });
    own.map(|event| event["message"].as_str().unwrap().to_owned())
        .collect()
}

/// Waits for one that has all of `words`.
async fn expect_event(admin: &Api, runner: &Runner, reason: &str, words: &[&str]) {
    eventually(
        &format!("{} has a {reason} Event with {words:?}", runner.name),
        async || {
            let messages = events_on(admin, runner, reason).await;
            let is_found = messages
                .iter()
                .any(|message| words.iter().all(|word| message.contains(word)));
            is_found.then_some(()).ok_or(messages)
        },
    )
    .await;
}
