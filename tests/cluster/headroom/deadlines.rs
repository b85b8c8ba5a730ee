//! Waits that end at a deadline, and one that must outlast it.

use serde_json::{Value, json};

use super::{new_runner, node_of, stage::Stage};
use crate::harness::{RUNNER_NAMESPACE, Runner};

/// These share a test because each waits out the same real minute.
#[tokio::test]
async fn each_wait_ends_at_its_deadline_but_that_for_a_volume() {
    let stage = Stage::start().await;
    let waiting = Box::pin(begin(&stage)).await;
    Box::pin(conclude(&stage, waiting)).await;
}

struct Waiting {
    slow: Runner,
    stranded: Runner,
    rival: Runner,
    refused: Runner,
    disputed: Runner,
}

async fn with_claim(stage: &Stage, name: &str, cpu: &str) -> Runner {
    let claim = json!({"name": "work", "persistentVolumeClaim": {"claimName": name}});
    let edit = |pod: &mut Value| pod["spec"]["volumes"][0] = claim;
    let runner = new_runner(&stage.cluster, name, name, cpu, edit).await;
    stage.wait_for_state(&runner, "held").await;
    runner
}

async fn begin(stage: &Stage) -> Waiting {
    // Nobody provisions this class. The node fits two runners and their jobs exactly.
    let storage = format!(
        "
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{name: slow}}
provisioner: disk.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: slow, namespace: {RUNNER_NAMESPACE}}}
spec: {{storageClassName: slow, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}
"
    );
    stage.cluster.apply_yaml(&storage).await;
    stage.save_rule("slow", "1", |_| {}).await;
    stage.add_node("slow", "slow", &json!({"cpu": "3"})).await;
    let slow = with_claim(stage, "slow", "500m").await;

    // This claim does not exist. The rival would fit only in the stranded runner's share.
    stage.save_rule("stranded", "500m", |_| {}).await;
    (stage.add_node("stranded", "stranded", &json!({"cpu": "2"}))).await;
    let stranded = with_claim(stage, "stranded", "1").await;

    let absent_class = |rule: &mut Value| {
        rule["mutate"]["patchStrategicMerge"]["spec"]["runtimeClassName"] = "absent".into();
    };
    stage.save_rule("unreserved", "1", absent_class).await;
    let in_pool = |pod: &mut Value| pod["spec"]["nodeSelector"] = json!({"pool": "unreserved"});
    stage.add_node("unreserved", "unreserved", &json!({})).await;
    Waiting {
        slow,
        stranded,
        rival: stage.runner("rival", "stranded").await,
        refused: new_runner(&stage.cluster, "classless", "unreserved", "500m", in_pool).await,
        disputed: new_runner(&stage.cluster, "disputed", "slow", "500m", in_pool).await,
    }
}

async fn conclude(stage: &Stage, waiting: Waiting) {
    for (mut runner, cause) in [
        (waiting.refused, "RuntimeClass"),
        (waiting.disputed, "nodeSelector pool"),
    ] {
        for reason in ["PlaceholderNotCreated", "ReservationCancelled"] {
            stage.wait_for_event(&runner, reason, cause).await;
        }
        assert_eq!(runner.wait_for_node().await, "unreserved");
        stage.wait_for_state(&runner, "cancelled").await;
    }
    stage.wait_for_metric("timeouts_total").await;
    Box::pin(a_stranded_runner_is_made_again_elsewhere(
        stage,
        waiting.stranded,
        waiting.rival,
    ))
    .await;
    // It was released before the stranded runner, so its minute has passed too.
    a_slow_volume_is_waited_for_and_holds_up_no_other_runner(stage, &waiting.slow).await;
}

async fn a_stranded_runner_is_made_again_elsewhere(stage: &Stage, stranded: Runner, rival: Runner) {
    stage
        .wait_for_event(&rival, "PlaceholderNotPlaced", "Insufficient cpu")
        .await;
    stage
        .wait_for_event(&stranded, "RunnerDeleted", "persistentvolumeclaim")
        .await;
    assert_eq!(stage.pod(&stranded).await, None);
    stage.started(rival).await.finish().await;

    // The scheduler would otherwise pick the larger node again.
    (stage.add_node("stranded-2", "stranded", &json!({"cpu": "1500m"}))).await;
    let again = stage.runner("stranded", "stranded").await;
    assert_eq!(node_of(&stage.started(again).await.pod), Some("stranded-2"));
}

async fn a_slow_volume_is_waited_for_and_holds_up_no_other_runner(stage: &Stage, slow: &Runner) {
    stage
        .wait_for_event(slow, "RunnerNotScheduled", "the volume claim slow")
        .await;
    stage.wait_until_held("slow", 1000).await;
    let next = stage.started(stage.runner("slow-next", "slow").await).await;
    assert!(!stage.was_unschedulable(&next).await);
    assert_eq!(node_of(&stage.pod(slow).await.unwrap()), None);
}
