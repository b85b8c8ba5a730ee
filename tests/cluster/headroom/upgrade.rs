//! Pods in the shapes that the first release left them, which kept pods apart by anti-affinity.

use serde_json::{Value, json};

use super::{
    ARRIVALS, PLACEHOLDERS, STATE, new_runner, node_of, placeholder_name,
    stage::{Stage, ordinary_pod},
    workflow_pod,
};
use crate::harness::{RUNNER_NAMESPACE, Runner};

const RESERVATION: &str = "podtailor.dev/reservation";

fn anti_affinity(namespaces: &[&str], selector: &Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
        "topologyKey": "kubernetes.io/hostname",
        "namespaces": namespaces,
        "labelSelector": selector,
    }]})
}

/// With no `node` the runner is gated.
async fn older_runner(stage: &Stage, name: &str, label: &str, node: Option<&str>) -> Runner {
    let edit = |pod: &mut Value| {
        pod["metadata"]["labels"][STATE] = label.into();
        pod["metadata"]["annotations"]["podtailor.dev/reserved"] = "cpu=1".into();
        match node {
            Some(node) => pod["spec"]["nodeName"] = node.into(),
            None => pod["spec"]["schedulingGates"] = json!([{"name": STATE}]),
        }
    };
    new_runner(&stage.cluster, name, "older", "500m", edit).await
}

async fn older_placeholder(stage: &Stage, runner: &Runner, is_settling: bool) {
    let mut pod = ordinary_pod(&placeholder_name(runner), PLACEHOLDERS, "older", "1");
    pod["metadata"]["labels"][RESERVATION] = runner.pod["metadata"]["uid"].clone();
    pod["metadata"]["annotations"] =
        json!({"podtailor.dev/reserved": "cpu=1", "podtailor.dev/fingerprint": "0123456789abcdef"});
    if is_settling {
        pod["metadata"]["labels"][STATE] = "settling".into();
        pod["spec"]["nodeName"] = "older".into();
    }
    let states = json!({"key": STATE, "operator": "In", "values": ["settling", "lost", "claimed"]});
    pod["spec"]["affinity"]["podAntiAffinity"] = anti_affinity(
        &[RUNNER_NAMESPACE, PLACEHOLDERS],
        &json!({"matchExpressions": [states]}),
    );
    pod["spec"]["priorityClassName"] = PLACEHOLDERS.into();
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    stage.cluster.create(&pod).await;
}

pub async fn older_pods_still_start(stage: &Stage) {
    let protection = json!({"karpenter.sh/do-not-disrupt": "true"});
    let protect = |rule: &mut Value| rule["headroom"]["metadata"]["annotations"] = protection;
    stage.large_pool("older", protect).await;
    let replica = stage.podtailor.replica(0);
    replica.terminate();
    replica.wait_for_exit().await;

    let held = older_runner(stage, "older-held", "held", Some("older")).await;
    let lost = older_runner(stage, "older-lost", "lost", Some("older")).await;
    let shrunk = older_runner(stage, "older-shrunk", "waiting", None).await;
    let queued = older_runner(stage, "older-queued", "waiting", None).await;
    for (runner, is_settling) in [(&held, true), (&shrunk, true), (&queued, false)] {
        older_placeholder(stage, runner, is_settling).await;
    }
    stage.podtailor.add_replica().await;

    stage.wait_for_state(&lost, "held").await;
    let (shrunk, queued) = tokio::join!(stage.started(shrunk), stage.started(queued));
    stage.wait_until_held("older", 4000).await;
    for runner in [held, lost, shrunk, queued] {
        let mut pod = workflow_pod(&runner, ARRIVALS[0]);
        // As an older replica admits it during a rolling upgrade.
        let own = json!({"matchLabels": {RESERVATION: runner.pod["metadata"]["uid"]}});
        pod["spec"]["affinity"]["podAntiAffinity"] = anti_affinity(&[PLACEHOLDERS], &own);
        assert_eq!(
            node_of(&stage.hand_over(&runner, &pod).await),
            Some("older")
        );
        let annotations = &stage.pod(&runner).await.unwrap()["metadata"]["annotations"];
        assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    }
    stage.wait_until_held("older", 0).await;
}
