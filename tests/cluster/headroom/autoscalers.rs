//! What an autoscaler sees of a reservation, and what becomes of a job when it drains the node.

use futures::future::join_all;
use serde_json::{Value, json};

use super::{ARRIVALS, PLACEHOLDERS, stage::Stage, workflow_pod};
use crate::harness::{RUNNER_NAMESPACE, until};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[tokio::test]
async fn no_placeholder_of_a_burst_that_fits_is_ever_unschedulable() {
    let stage = &Stage::start().await;
    stage.large_pool("burst", |_| {}).await;
    let start = async |number| {
        let runner = stage.runner(&format!("burst-{number}"), "burst").await;
        stage.started(runner).await
    };
    let runners = join_all((0..8).map(start)).await;
    stage.wait_until_held("burst", 8000).await;
    for runner in &runners {
        assert!(!stage.was_unschedulable(runner).await, "{}", runner.name);
    }
}

#[tokio::test]
async fn a_workflow_pod_that_cannot_start_leaves_its_node_open() {
    let stage = &Stage::start().await;
    stage.large_pool("stuck", |_| {}).await;
    let runner = stage.started(stage.runner("stuck", "stuck").await).await;
    let mut pod = workflow_pod(&runner, ARRIVALS[1]);
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "absent"}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    runner.create(&pod).await;
    stage.wait_for_state(&runner, "claimed").await;
    stage
        .wait_for_event(&runner, "WorkflowPodNotScheduled", "absent")
        .await;
    let next = stage.started(stage.runner("stuck-2", "stuck").await).await;
    assert!(!stage.was_unschedulable(&next).await);
    stage.wait_until_held("stuck", 2000).await;
}

#[tokio::test]
async fn a_runner_that_has_ended_holds_up_no_other() {
    let stage = &Stage::start().await;
    stage.large_pool("ended", |_| {}).await;
    let runner = stage.started(stage.runner("ended", "ended").await).await;
    let done = json!({"status": {"phase": "Succeeded"}});
    (stage
        .cluster
        .patch("Pod", RUNNER_NAMESPACE, "ended/status", &done))
    .await;
    stage.wait_for_no_placeholder(&runner).await;
    stage.started(stage.runner("ended-2", "ended").await).await;
    stage.wait_until_held("ended", 1000).await;
}

#[tokio::test]
async fn a_job_starts_on_a_node_that_is_being_drained() {
    let stage = &Stage::start().await;
    stage.pool("drain").await;
    let runner = stage.started(stage.runner("drain", "drain").await).await;
    let taints = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"]
        .map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let drain = json!({"spec": {"unschedulable": true, "taints": taints}});
    stage.cluster.patch("Node", "", "drain", &drain).await;
    let evicted = stage.placeholder(&runner).await.unwrap();
    let name = evicted["metadata"]["name"].as_str().unwrap();
    stage.cluster.delete("Pod", PLACEHOLDERS, name).await;
    stage.wait_until_held("drain", 1000).await;
    let pod = workflow_pod(&runner, ARRIVALS[0]);
    stage.hand_over(&runner, &pod).await;
}

#[tokio::test]
async fn only_protecting_annotations_follow_the_job() {
    let stage = &Stage::start().await;
    for (name, evictable, expected) in [
        ("kept", "false", json!("false")),
        ("free", "true", Value::Null),
    ] {
        let annotations = json!({DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: evictable});
        let annotate = |rule: &mut Value| rule["headroom"]["metadata"]["annotations"] = annotations;
        stage.large_pool(name, annotate).await;
        let runner = stage.started(stage.runner(name, name).await).await;
        let pod = workflow_pod(&runner, ARRIVALS[0]);
        let workflow = stage.hand_over(&runner, &pod).await;
        for pod in [workflow, stage.pod(&runner).await.unwrap()] {
            let annotations = &pod["metadata"]["annotations"];
            assert_eq!(annotations[DO_NOT_DISRUPT], "true");
            assert_eq!(annotations[SAFE_TO_EVICT], expected);
        }
    }
}

/// Each pod here must preempt a placeholder, perhaps a neighbour's, while another waits to take what is freed.
#[tokio::test]
async fn jobs_on_a_full_node_keep_their_capacity_from_a_queue() {
    let stage = &Stage::start().await;
    stage.save_rule("full", "1", |_| {}).await;
    stage
        .add_node("full", "full", &json!({"cpu": "4500m"}))
        .await;
    let mut runners = Vec::new();
    for name in ["full-1", "full-2", "full-3"] {
        runners.push(stage.started(stage.runner(name, "full").await).await);
    }
    let queued = stage.runner("full-4", "full").await;
    // This also shows that the check on which the other scenarios rely can fail.
    until("the queued runner waits for room", async || {
        stage.was_unschedulable(&queued).await
    })
    .await;
    for (runner, left) in runners.iter().zip([2000, 1000, 0]) {
        let pod = workflow_pod(runner, ARRIVALS[0]);
        stage.hand_over(runner, &pod).await;
        stage.wait_until_held("full", left).await;
    }
    assert!(stage.is_gated(&queued).await);
    runners[0].finish().await;
    stage.started(queued).await;
}
