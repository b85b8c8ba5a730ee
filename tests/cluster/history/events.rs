//! The Events that a runner gets with nothing turned on.

use serde_json::{Value, json};

use super::{SECRET, events_on, expect_event, job_state, workflow_pod, write_status};
use crate::harness::{Cluster, Podtailor, RUNNER_NAMESPACE, Runner};

const RULES: &str = "
rules:
- name: size
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 64Mi}}}]}}}
- name: team
  mutate: {patchStrategicMerge: {metadata: {labels: {team: ml}}}}
- name: pool
  mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: gpu}}}}
- name: identity
  match: {scaleSets: unknown-account}
  mutate: {patchStrategicMerge: {spec: {serviceAccountName: not-made-yet}}}
";

#[tokio::test]
async fn a_runner_hears_once_what_became_of_its_pod_and_which_rules_had_a_part() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup().replicas(2).start(&cluster).await;
    podtailor.save_rules("rules", RULES).await;
    let refused = Runner::named("refused")
        .scale_set("unknown-account")
        .create(&cluster)
        .await;
    refused
        .try_create(&workflow_pod(&refused, "true"))
        .await
        .unwrap_err();
    let (waiting, _) = start(&cluster, "waiting", None).await;
    let unschedulable = |message| json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]});
    write_status(
        &cluster,
        &waiting,
        unschedulable("0/3 nodes are available: 3 Insufficient memory."),
    )
    .await;
    let (quick, _) = start(&cluster, "quick", Some("node-a")).await;
    write_status(&cluster, &quick, json!({"phase": "Running"})).await;
    cluster
        .delete("Pod", RUNNER_NAMESPACE, &quick.workflow_pod_name())
        .await;

    let (unmounted, pod) = start(&cluster, "unmounted", Some("node-a")).await;
    let about = json!({"kind": "Pod", "namespace": RUNNER_NAMESPACE, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    cluster
        .create(&json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "mount", "namespace": RUNNER_NAMESPACE},
            "involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": "secret \"ca\" not found",
        }))
        .await;

    let told = ends_are_told(&cluster).await;
    a_failed_pull_is_told_and_then_its_recovery(&cluster).await;

    let likely = [
        "The rule identity set serviceAccountName",
        "the ServiceAccount not-made-yet exists",
    ];
    expect_event(&cluster, &refused, "PodNotCreated", &likely).await;
    expect_event(
        &cluster,
        &unmounted,
        "PodNotStarted",
        &["secret \"ca\" not found"],
    )
    .await;
    expect_event(
        &cluster,
        &waiting,
        "PodUnschedulable",
        &["Insufficient memory", "rule size"],
    )
    .await;
    write_status(
        &cluster,
        &waiting,
        unschedulable("0/3 nodes are available: 3 had untolerated taint."),
    )
    .await;
    expect_event(
        &cluster,
        &waiting,
        "PodUnschedulable",
        &["untolerated taint"],
    )
    .await;

    // By now the replica that did not admit these pods has had its turn.
    for (runner, reason) in &told {
        let messages = events_on(&cluster, runner, reason).await;
        assert!(
            messages.len() == 1 && !messages[0].contains("team"),
            "{messages:?}"
        );
    }
    assert_eq!(events_on(&cluster, &quick, "PodNotCreated").await, [""; 0]);
    assert!(
        podtailor
            .serving()
            .iter()
            .all(|replica| !replica.log().contains(SECRET))
    );
}

/// A runner, and its workflow pod as it was stored.
async fn start(cluster: &Cluster, name: &str, node: Option<&str>) -> (Runner, Value) {
    let runner = Runner::named(name).create(cluster).await;
    let mut pod = workflow_pod(&runner, "sleep 999");
    pod["spec"]["nodeName"] = node.into();
    let stored = runner.create(&pod).await;
    (runner, stored)
}

/// Returns each runner with the reason of its Event.
async fn ends_are_told(cluster: &Cluster) -> Vec<(Runner, &'static str)> {
    let oom_killed = job_state(
        "Failed",
        &json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
    );
    let no_command = json!({"terminated": {"reason": "StartError", "exitCode": 128, "message": format!("exec: {SECRET}-argument")}});
    let endings = [
        (
            "oom",
            oom_killed,
            "PodOOMKilled",
            "its memory limit is 64Mi. The rule size set resources.",
        ),
        (
            "start",
            job_state("Failed", &no_command),
            "PodNotStarted",
            "StartError: <withheld>",
        ),
        (
            "full",
            json!({"phase": "Failed", "reason": "OutOfcpu"}),
            "PodRejected",
            "OutOfcpu",
        ),
        (
            "evicted",
            json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}),
            "PodEvicted",
            "low on disk",
        ),
    ];
    let mut told = Vec::new();
    for (name, status, reason, words) in endings {
        let (runner, _) = start(cluster, name, Some("node-a")).await;
        write_status(cluster, &runner, status).await;
        cluster
            .delete("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
            .await;
        expect_event(cluster, &runner, reason, &[words]).await;
        told.push((runner, reason));
    }
    told
}

async fn a_failed_pull_is_told_and_then_its_recovery(cluster: &Cluster) {
    let (pulling, _) = start(cluster, "pulling", Some("node-a")).await;
    write_status(
        cluster,
        &pulling,
        job_state(
            "Pending",
            &json!({"waiting": {"reason": "ErrImagePull", "message": "429"}}),
        ),
    )
    .await;
    expect_event(
        cluster,
        &pulling,
        "PodImagePullFailed",
        &["ErrImagePull: 429"],
    )
    .await;
    write_status(
        cluster,
        &pulling,
        job_state("Running", &json!({"running": {}})),
    )
    .await;
    expect_event(cluster, &pulling, "PodRecovered", &["has started"]).await;
}
