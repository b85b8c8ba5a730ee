//! Headroom, with a real scheduler and the chart's own grants.

mod autoscalers;
mod burst;
mod deadlines;
mod failures;
mod full_node;
mod job_needs;
mod sharing;
mod stage;

use serde_json::{Value, json};

use crate::harness::{Api, RUNNER_NAMESPACE, Runner, replace_claims};

const PLACEHOLDERS: &str = "podtailor-headroom";
const STATE: &str = "podtailor.dev/headroom";
/// Pinned with `nodeName`, and held by the hooks' hostname affinity.
const ARRIVALS: [&str; 2] = ["hooks-0.7.0-workflow", "hooks-0.7.0-scheduler-workflow"];

fn values() -> Value {
    json!({"headroom": {"enabled": true}, "runnerNamespaces": [RUNNER_NAMESPACE]})
}

/// A rule that reserves `size` for a scale set's jobs, and gives them just that.
fn rule(scale_set: &str, size: &Value) -> Value {
    json!({
        "name": scale_set,
        "match": {"scaleSets": scale_set},
        "headroom": {"requests": size},
        "mutate": {"patchStrategicMerge": {"spec": {"containers": [{"name": "$job", "resources": {"limits": size}}]}}},
    })
}

fn rules_text(rules: &[Value]) -> String {
    json!({"rules": rules}).to_string()
}

/// A runner for the scheduler to place, with no storage unless `edit` gives it some.
async fn new_runner(
    api: &Api,
    name: &str,
    scale_set: &str,
    cpu: &str,
    edit: impl FnOnce(&mut Value),
) -> Runner {
    let runner = Runner::named(name)
        .scale_set(scale_set)
        .unscheduled()
        .without_ephemeral_runner();
    let runner = runner.edit(replace_claims).edit(|pod| {
        pod["spec"]["nodeSelector"] = json!({});
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
    });
    runner.edit(edit).create(api).await
}

/// A recorded workflow pod, less its services and its storage.
fn workflow_pod(runner: &Runner, recording: &str) -> Value {
    let mut pod = runner.recording(recording);
    replace_claims(&mut pod);
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .retain(|container| container["name"] == "job");
    pod
}

fn placeholder_name(runner: &Runner) -> String {
    format!("{}.{}", runner.namespace, runner.name)
}

/// A quantity in thousandths of its unit.
fn thousandths(quantity: &Value) -> u64 {
    let text = quantity.as_str().unwrap_or("0");
    let units = [("m", 1), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("", 1000)];
    let amount = units
        .iter()
        .find_map(|(suffix, unit)| Some(text.strip_suffix(suffix)?.parse::<u64>().ok()? * unit));
    amount.unwrap()
}

/// The thousandths of `resource` that the first containers of `pods` request on `node`.
fn requested_on<'a>(node: &str, resource: &str, pods: impl IntoIterator<Item = &'a Value>) -> u64 {
    let on_node = pods.into_iter().filter(|pod| node_of(pod) == Some(node));
    on_node
        .map(|pod| thousandths(&pod["spec"]["containers"][0]["resources"]["requests"][resource]))
        .sum()
}

fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

/// What a kubelet would report. Returns false if the runner has been deleted.
async fn report_running(api: &Api, runner: &Runner) -> bool {
    let pods =
        kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(api.client(), &runner.namespace);
    let patch = kube::api::Patch::Merge(json!({"status": {"phase": "Running"}}));
    match pods
        .patch_status(&runner.name, &kube::api::PatchParams::default(), &patch)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => false,
        patched => patched.map(|_| true).unwrap(),
    }
}
