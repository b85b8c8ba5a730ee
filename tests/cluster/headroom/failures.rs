//! The ways in which a reservation can fail, and what comes of each.

use serde_json::json;

use super::{
    ARRIVALS, PLACEHOLDERS, STATE, node_of, placeholder_name,
    stage::{Stage, ordinary_pod},
    workflow_pod,
};
use crate::harness::{NAMESPACE, RUNNER_NAMESPACE, Run, until};

#[tokio::test]
async fn a_placeholder_that_an_ordinary_pod_preempts_is_replaced() {
    let stage = &Stage::start().await;
    stage.pool("lost").await;
    let runner = stage.started(stage.runner("lost", "lost").await).await;
    stage.wait_until_held("lost", 1000).await;
    stage
        .cluster
        .create(&ordinary_pod("intruder", "default", "lost", "1"))
        .await;
    stage.wait_for_state(&runner, "lost").await;
    stage
        .wait_for_event(&runner, "PlaceholderNotPlaced", "Insufficient cpu")
        .await;
    for metric in ["placeholders_lost_total", r#"reservations{state="lost"}"#] {
        stage.wait_for_metric(metric).await;
    }

    stage.cluster.delete("Pod", "default", "intruder").await;
    stage.wait_for_state(&runner, "held").await;
    stage.wait_until_held("lost", 1000).await;
    stage
        .hand_over(&runner, &workflow_pod(&runner, ARRIVALS[0]))
        .await;
    stage.wait_for_metric("handover_seconds_count").await;

    // None comes after the hand-over, or the next runner would not fit.
    stage
        .cluster
        .delete("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
        .await;
    let next = stage.started(stage.runner("lost-next", "lost").await).await;
    assert_eq!(stage.placeholder(&runner).await, None);
    next.finish().await;
    stage.wait_for_no_placeholder(&next).await;
}

#[tokio::test]
async fn a_runner_that_takes_the_last_pod_slot_is_made_again_elsewhere() {
    let stage = &Stage::start().await;
    stage.save_rule("slot", "1", |_| {}).await;
    stage
        .add_node("slot", "slot", &json!({"cpu": "64", "pods": "1"}))
        .await;
    let runner = stage.runner("slot", "slot").await;
    stage
        .wait_for_event(&runner, "RunnerDeleted", "before it started")
        .await;
    stage.cluster.delete("Pod", RUNNER_NAMESPACE, "slot").await;

    let again = stage.runner("slot", "slot").await;
    stage
        .wait_for_event(&again, "PlaceholderNotPlaced", "Too many pods")
        .await;
    // Karpenter would add no node for a placeholder with a required term on the node's name.
    let uid = again.pod["metadata"]["uid"].as_str().unwrap();
    let own = format!("podtailor.dev/reservation={uid}");
    for placeholder in stage.cluster.list("Pod", PLACEHOLDERS, &own).await {
        let affinity = placeholder["spec"]["affinity"].to_string();
        assert!(!affinity.contains("required"), "{affinity}");
    }
    stage.add_node("slot-2", "slot", &json!({})).await;
    assert_eq!(node_of(&stage.started(again).await.pod), Some("slot-2"));
}

#[tokio::test]
async fn a_placeholder_is_removed_for_a_workflow_pod_that_cannot_preempt() {
    let stage = &Stage::start().await;
    stage.pool("meek").await;
    let classes = [
        ("polite", 0, "Never"),
        ("lowly", -5, "PreemptLowerPriority"),
    ];
    for ((name, value, policy), arrival) in classes.into_iter().zip(ARRIVALS) {
        let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "preemptionPolicy": policy});
        stage.cluster.create(&class).await;
        let runner = stage.started(stage.runner(name, "meek").await).await;
        let mut pod = workflow_pod(&runner, arrival);
        pod["spec"]["priorityClassName"] = name.into();
        stage.hand_over(&runner, &pod).await;
        runner.finish().await;
    }
}

#[tokio::test]
async fn a_runner_waits_for_a_node_and_is_told_todays_cause() {
    let stage = &Stage::start().await;
    stage.pool("scarce").await;
    stage.save_rule("scarce", "3", |_| {}).await;
    let cordon = async |is_on: bool| {
        let patch = json!({"spec": {"unschedulable": is_on}});
        stage.cluster.patch("Node", "", "scarce", &patch).await;
    };
    cordon(true).await;
    let first = stage.runner("scarce-1", "scarce").await;
    stage
        .wait_for_event(&first, "PlaceholderNotPlaced", "were unschedulable")
        .await;
    cordon(false).await;
    stage
        .wait_for_event(&first, "PlaceholderNotPlaced", "Insufficient cpu")
        .await;
    assert!(stage.is_gated(&first).await);
    // As an autoscaler would.
    stage.add_node("scarce-2", "scarce", &json!({})).await;
    stage.started(first).await;

    let second = stage.runner("scarce-2", "scarce").await;
    until("it has a placeholder", async || {
        stage.placeholder(&second).await.is_some()
    })
    .await;
    stage.save_rule("scarce", "1", |_| {}).await;
    let second = stage.started(second).await;
    assert_eq!(
        second.pod["metadata"]["annotations"]["podtailor.dev/reserved"],
        "cpu=1"
    );
}

#[tokio::test]
async fn removing_the_rule_lets_runners_go() {
    let stage = &Stage::start().await;
    stage.pool("removed").await;
    let held = stage
        .started(stage.runner("removed-1", "removed").await)
        .await;
    let mut gated = stage.runner("removed-2", "removed").await;
    until("it has a placeholder", async || {
        stage.placeholder(&gated).await.is_some()
    })
    .await;
    stage
        .cluster
        .delete("ConfigMap", NAMESPACE, "removed")
        .await;
    gated.wait_for_node().await;
    for runner in [&held, &gated] {
        stage.wait_for_state(runner, "cancelled").await;
        stage.wait_for_no_placeholder(runner).await;
        runner.finish().await;
    }
}

#[tokio::test]
async fn no_runner_is_gated_where_none_would_be_let_go() {
    let stage = &Stage::start().await;
    stage.save_rule("outside", "1", |_| {}).await;
    stage.cluster.add_namespace("unlisted").await;
    let mut pod = ordinary_pod("outside", "unlisted", "outside", "1");
    pod["metadata"]["labels"] =
        json!({"actions-ephemeral-runner": "True", "actions.github.com/scale-set-name": "outside"});
    let admitted = stage.cluster.try_dry_run(&pod).await.unwrap();
    assert!(admitted.object["spec"]["schedulingGates"].is_null());
    assert!(
        admitted
            .warnings
            .concat()
            .contains("--runner-namespace=unlisted"),
        "{admitted:?}"
    );
}

#[tokio::test]
async fn a_placeholder_that_cannot_be_created_is_tried_again() {
    let stage = &Stage::start().await;
    stage.pool("refused").await;
    stage.set_quota(PLACEHOLDERS, "pods", "0").await;
    let runner = stage.runner("refused", "refused").await;
    stage
        .wait_for_event(&runner, "PlaceholderNotCreated", "exceeded quota")
        .await;
    assert!(stage.is_gated(&runner).await);
    stage
        .cluster
        .delete("ResourceQuota", PLACEHOLDERS, "quota")
        .await;
    stage.started(runner).await;
}

#[tokio::test]
async fn a_runner_starts_though_its_placeholder_cannot_be_resized() {
    let stage = &Stage::start().await;
    stage.pool("rigid").await;
    let granted = stage.cluster.get("Role", PLACEHOLDERS, PLACEHOLDERS).await["rules"].take();
    let grant = async |rules| {
        stage
            .cluster
            .patch("Role", PLACEHOLDERS, PLACEHOLDERS, &json!({"rules": rules}))
            .await
    };
    grant(json!([granted[0]])).await;
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": "system:serviceaccount:podtailor:podtailor",
        "resourceAttributes": {"namespace": PLACEHOLDERS, "resource": "pods", "subresource": "resize", "verb": "patch"},
    }});
    until("resizing is forbidden", async || {
        stage.cluster.create(&review).await["status"]["allowed"] == false
    })
    .await;

    let runner = stage.started(stage.runner("rigid", "rigid").await).await;
    stage
        .wait_for_event(&runner, "PlaceholderNotResized", "pods/resize")
        .await;
    stage
        .hand_over(&runner, &workflow_pod(&runner, ARRIVALS[0]))
        .await;
    stage.wait_until_held("rigid", 0).await;
    grant(granted).await;
}

#[tokio::test]
async fn a_placeholder_uses_none_of_the_runners_quota() {
    let stage = &Stage::start().await;
    stage.pool("quota").await;
    stage
        .set_quota(RUNNER_NAMESPACE, "requests.cpu", "1500m")
        .await;
    let runner = stage.started(stage.runner("quota", "quota").await).await;
    stage
        .hand_over(&runner, &workflow_pod(&runner, ARRIVALS[1]))
        .await;
    stage
        .cluster
        .delete("ResourceQuota", RUNNER_NAMESPACE, "quota")
        .await;
}

#[tokio::test]
async fn runners_start_while_podtailor_is_down_and_it_catches_up() {
    let stage = &Stage::start().await;
    stage.pool("down").await;
    stage.add_node("down-2", "down", &json!({"cpu": "2"})).await;
    let robbed = stage.started(stage.runner("robbed", "down").await).await;
    let gone = stage.started(stage.runner("gone", "down").await).await;
    let mut waiting = stage.runner("waiting", "down").await;
    let replica = stage.podtailor.replica(0);
    replica.terminate();
    replica.wait_for_exit().await;

    let mut unaided = stage.runner("unaided", "down").await;
    assert!(unaided.pod["metadata"]["labels"][STATE].is_null());
    unaided.wait_for_node().await;
    unaided.finish().await;

    let mut ungate = stage.cluster.command(env!("CARGO_BIN_EXE_podtailor"));
    let said = ungate
        .args(["ungate", "--runner-namespace", RUNNER_NAMESPACE])
        .run()
        .await;
    assert_eq!(
        said.trim(),
        "arc-runners: removed the scheduling gate from 1 runner"
    );
    waiting.wait_for_node().await;
    waiting.finish().await;

    stage
        .cluster
        .delete("Pod", PLACEHOLDERS, &placeholder_name(&waiting))
        .await;
    stage
        .cluster
        .delete("Pod", PLACEHOLDERS, &placeholder_name(&robbed))
        .await;
    gone.finish().await;
    stage.podtailor.add_replica().await;
    stage.wait_for_no_placeholder(&gone).await;
    until("the robbed runner has its room again", async || {
        stage
            .placeholder(&robbed)
            .await
            .is_some_and(|pod| node_of(&pod) == node_of(&robbed.pod))
    })
    .await;
}
