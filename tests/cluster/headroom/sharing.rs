//! Reservations beside pods that have none, a quota, and runners of another priority.

use serde_json::json;

use super::{ARRIVALS, new_runner, node_of, report_running, stage::Stage, workflow_pod};
use crate::harness::{RUNNER_NAMESPACE, eventually};

#[tokio::test]
async fn another_scale_sets_pinned_pod_preempts_a_placeholder() {
    let stage = Stage::start().await;
    stage.pool("reserved").await;
    stage.started(stage.runner("idle", "reserved").await).await;
    stage.wait_until_held("reserved", 1000).await;
    let mut other = new_runner(&stage.cluster, "other", "unreserved", "100m", |_| {}).await;
    other.wait_for_node().await;
    assert!(report_running(&stage.cluster, &other).await);

    let mut pod = workflow_pod(&other, ARRIVALS[0]);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1"}});
    // With a nodeName, the kubelet would fail it with OutOfcpu.
    assert_eq!(node_of(&other.create(&pod).await), None);
    eventually("the pod has its runner's node", async || {
        let pod = stage
            .cluster
            .get("Pod", RUNNER_NAMESPACE, &other.workflow_pod_name())
            .await;
        (node_of(&pod) == Some("reserved"))
            .then_some(())
            .ok_or(pod["status"].clone())
    })
    .await;
}

#[tokio::test]
async fn a_runner_waits_until_its_quota_has_room_for_its_job() {
    let stage = Stage::start().await;
    stage.large_pool("pool", |_| {}).await;
    stage
        .set_quota(RUNNER_NAMESPACE, "requests.cpu", "2500m")
        .await;
    let first = stage.started(stage.runner("first", "pool").await).await;
    let second = stage.runner("second", "pool").await;
    stage
        .wait_for_event(&second, "QuotaExceeded", "no room for the job")
        .await;
    assert!(stage.is_gated(&second).await);
    stage
        .hand_over(&first, &workflow_pod(&first, ARRIVALS[0]))
        .await;

    first.finish().await;
    let used = json!({"status": {"used": {"requests.cpu": "500m"}}});
    stage
        .cluster
        .patch("ResourceQuota", RUNNER_NAMESPACE, "quota/status", &used)
        .await;
    let second = stage.started(second).await;
    stage
        .hand_over(&second, &workflow_pod(&second, ARRIVALS[0]))
        .await;
}

#[tokio::test]
async fn the_runner_of_the_highest_priority_gets_the_next_node() {
    let stage = Stage::start().await;
    stage.save_rule("pool", "1", |_| {}).await;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100});
    stage.cluster.create(&class).await;
    let ordinary = stage.runner("ordinary", "pool").await;
    let urgent = new_runner(&stage.cluster, "urgent", "pool", "500m", |pod| {
        pod["spec"]["priorityClassName"] = "urgent".into();
        pod["spec"]["priority"] = 100.into();
    });
    let urgent = urgent.await;
    for runner in [&ordinary, &urgent] {
        stage
            .wait_for_event(runner, "PlaceholderNotPlaced", "")
            .await;
    }
    stage.add_node("only", "pool", &json!({"cpu": "2"})).await;
    stage.started(urgent).await;
    assert!(stage.is_gated(&ordinary).await);
}
