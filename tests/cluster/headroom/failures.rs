//! The ways in which a reservation can fail, and what comes of each.

use serde_json::json;

use super::{
    ARRIVALS, PLACEHOLDERS, STATE, new_runner, node_of, placeholder_name,
    stage::{Stage, ordinary_pod},
    workflow_pod,
};
use crate::harness::{NAMESPACE, RUNNER_NAMESPACE, Run, Runner, until};

#[tokio::test]
async fn no_failure_leaves_a_runner_waiting_without_a_word() {
    let stage = Stage::start().await;
    // It takes a minute, in which the others run.
    let stranded = strand_a_runner(&stage).await;
    tokio::join!(
        a_placeholder_that_an_ordinary_pod_preempts_is_replaced(&stage),
        a_runner_that_takes_the_last_pod_slot_is_made_again_elsewhere(&stage),
        a_placeholder_is_removed_for_a_workflow_pod_that_cannot_preempt(&stage),
        a_runner_waits_for_a_node_or_for_a_smaller_size(&stage),
        a_runner_keeps_its_own_constraints(&stage),
        a_job_that_outgrows_its_room_is_warned(&stage),
        removing_the_rule_lets_runners_go(&stage),
        no_runner_is_gated_where_none_would_be_let_go(&stage),
    );
    a_placeholder_that_cannot_be_created_is_tried_again(&stage).await;
    a_placeholder_that_cannot_be_resized_is_tried_again(&stage).await;
    a_stranded_runner_is_made_again_elsewhere(&stage, stranded).await;
    a_placeholder_uses_none_of_the_runners_quota(&stage).await;
    runners_start_while_podtailor_is_down_and_it_catches_up(&stage).await;
}

/// A runner whose volume is on no node, and a second whose placeholder fits only in the first one's share.
async fn strand_a_runner(stage: &Stage) -> [Runner; 2] {
    stage.save_rule("volume", "500m", |_| {}).await;
    stage
        .add_node("volume", "volume", &json!({"cpu": "2"}))
        .await;
    let claim = json!({"name": "work", "persistentVolumeClaim": {"claimName": "absent"}});
    let stranded = new_runner(&stage.cluster, "stranded", "volume", "1", |pod| {
        pod["spec"]["volumes"][0] = claim
    })
    .await;
    stage.wait_for_state(&stranded, "held").await;
    [stranded, stage.runner("rival", "volume").await]
}

async fn a_stranded_runner_is_made_again_elsewhere(stage: &Stage, [stranded, rival]: [Runner; 2]) {
    // The room that was freed for the stranded runner was kept from its rival.
    stage
        .wait_for_event(&rival, "PlaceholderNotPlaced", "anti-affinity")
        .await;
    stage
        .wait_for_event(&stranded, "RunnerDeleted", "persistentvolumeclaim")
        .await;
    assert_eq!(stage.pod(&stranded).await, None);
    stage.started(rival).await.finish().await;

    let again = stage.runner("stranded", "volume").await;
    stage
        .add_node("volume-2", "volume", &json!({"cpu": "1"}))
        .await;
    assert_eq!(node_of(&stage.started(again).await.pod), Some("volume-2"));
}

async fn a_placeholder_that_an_ordinary_pod_preempts_is_replaced(stage: &Stage) {
    stage.pool("lost").await;
    let runner = stage.started(stage.runner("lost", "lost").await).await;
    stage
        .cluster
        .create(&ordinary_pod("intruder", "default", "lost", "1"))
        .await;
    stage.wait_for_state(&runner, "lost").await;
    stage
        .wait_for_event(&runner, "PlaceholderNotPlaced", "Insufficient cpu")
        .await;
    assert!(
        stage
            .podtailor
            .metric("podtailor_headroom_placeholders_lost_total")
            .await
            >= 1.0
    );
    assert!(
        stage
            .podtailor
            .metric(r#"podtailor_headroom_reservations{state="lost"}"#)
            .await
            >= 1.0
    );

    stage.cluster.delete("Pod", "default", "intruder").await;
    stage.wait_for_state(&runner, "held").await;
    stage
        .hand_over(&runner, &workflow_pod(&runner, ARRIVALS[0]))
        .await;
    assert!(
        stage
            .podtailor
            .metric("podtailor_headroom_handover_seconds_count")
            .await
            >= 1.0
    );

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

async fn a_runner_that_takes_the_last_pod_slot_is_made_again_elsewhere(stage: &Stage) {
    stage.save_rule("slot", "1", |_| {}).await;
    stage
        .add_node("slot", "slot", &json!({"cpu": "64", "pods": "1"}))
        .await;
    let runner = stage.runner("slot", "slot").await;
    stage
        .wait_for_event(&runner, "RunnerDeleted", "lost before")
        .await;
    stage.cluster.delete("Pod", RUNNER_NAMESPACE, "slot").await;

    let again = stage.runner("slot", "slot").await;
    stage
        .wait_for_event(&again, "PlaceholderNotPlaced", "node affinity")
        .await;
    stage.add_node("slot-2", "slot", &json!({})).await;
    assert_eq!(node_of(&stage.started(again).await.pod), Some("slot-2"));
}

async fn a_placeholder_is_removed_for_a_workflow_pod_that_cannot_preempt(stage: &Stage) {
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

async fn a_runner_waits_for_a_node_or_for_a_smaller_size(stage: &Stage) {
    stage.pool("scarce").await;
    stage.save_rule("scarce", "3", |_| {}).await;
    let first = stage.runner("scarce-1", "scarce").await;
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

/// Its node affinity, its wish to be alone, and another party's gate. The rule brings metadata.
async fn a_runner_keeps_its_own_constraints(stage: &Stage) {
    let metadata = json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}});
    stage
        .save_rule("own", "1", |rule| rule["headroom"]["metadata"] = metadata)
        .await;
    for (name, cpu) in [("own-1", "4"), ("own-2", "4"), ("own-3", "64")] {
        stage.add_node(name, "own", &json!({"cpu": cpu})).await;
    }
    let on = |node| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let affinity = json!({
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on("own-1"), on("own-2")]}},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {},
            "matchLabelKeys": ["actions.github.com/scale-set-name"],
        }]},
    });
    let mut nodes = Vec::new();
    for name in ["own-a", "own-b"] {
        let runner = new_runner(&stage.cluster, name, "own", "500m", |pod| {
            pod["spec"]["affinity"] = affinity.clone();
            pod["spec"]["schedulingGates"] = json!([{"name": "example.com/queue"}]);
        });
        let runner = runner.await;
        let admit =
            json!({"spec": {"schedulingGates": [runner.pod["spec"]["schedulingGates"][1]]}});
        stage
            .cluster
            .patch("Pod", RUNNER_NAMESPACE, name, &admit)
            .await;
        let runner = stage.started(runner).await;
        let placeholder = stage.placeholder(&runner).await.unwrap();
        assert_eq!(
            placeholder["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"],
            "true"
        );
        assert_eq!(
            placeholder["spec"]["containers"][0]["resources"]["requests"]["cpu"],
            "1"
        );
        assert!(placeholder["spec"]["volumes"].is_null(), "it has a token");
        nodes.push(node_of(&runner.pod).unwrap().to_owned());
    }
    nodes.sort();
    assert_eq!(nodes, ["own-1", "own-2"]);
}

async fn a_job_that_outgrows_its_room_is_warned(stage: &Stage) {
    stage.pool("greedy").await;
    stage
        .save_rule("greedy", "1", |rule| {
            rule["headroom"]["requests"]["cpu"] = "750m".into()
        })
        .await;
    let runner = stage.started(stage.runner("greedy", "greedy").await).await;
    runner.create(&workflow_pod(&runner, ARRIVALS[1])).await;
    stage
        .wait_for_event(
            &runner,
            "PodWarning",
            "asks for 1 of cpu, and headroom reserved 750m",
        )
        .await;
    stage.wait_for_state(&runner, "handed-over").await;
}

async fn removing_the_rule_lets_runners_go(stage: &Stage) {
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

async fn no_runner_is_gated_where_none_would_be_let_go(stage: &Stage) {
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

async fn a_placeholder_that_cannot_be_created_is_tried_again(stage: &Stage) {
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

async fn a_placeholder_that_cannot_be_resized_is_tried_again(stage: &Stage) {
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

    let runner = stage.runner("rigid", "rigid").await;
    stage
        .wait_for_event(&runner, "PlaceholderNotResized", "pods/resize")
        .await;
    assert!(stage.is_gated(&runner).await);
    grant(granted).await;
    stage.started(runner).await;
}

async fn a_placeholder_uses_none_of_the_runners_quota(stage: &Stage) {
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

async fn runners_start_while_podtailor_is_down_and_it_catches_up(stage: &Stage) {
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
    assert_eq!(said.trim(), "arc-runners: 1 let go");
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
