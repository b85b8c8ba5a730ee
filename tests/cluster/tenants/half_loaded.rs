//! A leader that cannot list one tenant's rules.

use serde_json::{Value, json};

use super::{revoke, start_replica};
use crate::harness::{Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, rules_config_map, until};

/// A runner as another replica's admission leaves it.
fn gated_runner(namespace: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "runner-a",
            "namespace": namespace,
            "labels": {"actions-ephemeral-runner": "True", "podtailor.dev/headroom": "waiting"},
            "annotations": {"podtailor.dev/reserved": "cpu=2"},
        },
        "spec": {
            "schedulingGates": [{"name": "podtailor.dev/headroom"}],
            "containers": [{"name": "runner", "image": "runner:1"}],
        },
    })
}

#[tokio::test]
async fn a_controller_leaves_a_namespace_alone_until_its_rules_are_known() {
    let cluster = Cluster::start().await;
    let values = json!({
        "headroom": {"enabled": true},
        "runnerNamespaces": [RUNNER_NAMESPACE, "ruleless"],
        "rulesNamespaces": [RUNNER_NAMESPACE],
        "tenantsMay": ["headroom"],
        // The runners are created while no replica is up.
        "webhook": {"runnerFailurePolicy": "Ignore"},
    });
    let setup = Podtailor::setup()
        .values(values)
        .args(&["--shutdown-delay=0s"]);
    let podtailor = setup.replicas(0).start(&cluster).await;
    let rules = "rules: [{name: room, headroom: {requests: {cpu: 2}}}]";
    cluster
        .apply(&rules_config_map(RUNNER_NAMESPACE, "team", rules))
        .await;
    for namespace in [RUNNER_NAMESPACE, "ruleless"] {
        cluster.create(&gated_runner(namespace)).await;
    }
    let binding = revoke(&cluster, RUNNER_NAMESPACE).await;
    // As under Argo CD, which never creates a Lease.
    cluster.delete("Lease", NAMESPACE, "podtailor").await;
    let replica = start_replica(&podtailor).await;

    let is_gated = async |namespace| {
        cluster.get("Pod", namespace, "runner-a").await["spec"]["schedulingGates"].is_array()
    };
    until("the runner that no rule matches is ungated", async || {
        !is_gated("ruleless").await
    })
    .await;
    assert_eq!(replica.metric("podtailor_leader").await, Some(1.0));

    cluster.create(&binding).await;
    until("the tenant's runner has a placeholder", async || {
        cluster.list("Pod", "podtailor-headroom", "").await.len() == 1
    })
    .await;
    assert!(is_gated(RUNNER_NAMESPACE).await);

    replica.terminate();
    assert!(replica.wait_for_exit().await.success());
    let lease = cluster.get("Lease", NAMESPACE, "podtailor").await;
    assert_eq!(lease["spec"]["holderIdentity"], Value::Null);
}
