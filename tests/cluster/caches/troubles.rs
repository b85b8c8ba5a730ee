//! Scenarios for `life_cycle`'s cluster, in which storage or nodes are not there when they are wanted.

use serde_json::{Value, json};

use super::{
    CLAIM, claims, create_with_claim, lent,
    life_cycle::{define, wait_until_gone},
    runner, volume, wait_until_free, waiting_class,
};
use crate::harness::{
    Cluster, Podtailor, RUNNER_NAMESPACE, eventually, node, until, unused_address,
};

const ZONE: &str = "topology.kubernetes.io/zone";

async fn first_claim(cluster: &Cluster, cache: &str) -> String {
    eventually(&format!("{cache} has a claim"), async || {
        let claim = claims(cluster, cache).await.pop().ok_or("none")?;
        Ok::<_, &str>(claim["metadata"]["name"].as_str().unwrap().to_owned())
    })
    .await
}

pub async fn a_pool_whose_claims_meet_a_500_holds_up_no_other(
    cluster: &Cluster,
    podtailor: &Podtailor,
) {
    let kind = "ValidatingWebhookConfiguration";
    let webhook = json!({
        "name": "down.example.com",
        "clientConfig": {"url": format!("https://{}", unused_address())},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["persistentvolumeclaims"]}],
        "objectSelector": {"matchLabels": {"podtailor.dev/cache": "aaa"}},
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    cluster.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "down"}, "webhooks": [webhook]})).await;
    let probe = json!({
        "apiVersion": "v1",
        "kind": CLAIM,
        "metadata": {"name": "probe", "namespace": RUNNER_NAMESPACE, "labels": {"podtailor.dev/cache": "aaa"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    until("the webhook is called", async || {
        cluster.try_dry_run(&probe).await.is_err()
    })
    .await;

    define(podtailor, &[("aaa", json!({}))]).await;
    until("aaa's spare has failed", async || {
        podtailor.replica(0).log().contains("down.example.com")
    })
    .await;
    define(podtailor, &[("aaa", json!({})), ("bbb", json!({}))]).await;
    first_claim(cluster, "bbb").await;

    // Its unanswered claim is not sent again once no rule names it.
    define(podtailor, &[("ccc", json!({}))]).await;
    first_claim(cluster, "ccc").await;
    cluster.delete(kind, "", "down").await;
    until("the webhook is gone", async || {
        cluster.try_dry_run(&probe).await.is_ok()
    })
    .await;
    define(podtailor, &[("ddd", json!({}))]).await;
    first_claim(cluster, "ddd").await;
    assert_eq!(claims(cluster, "aaa").await, [Value::Null; 0]);
}

pub async fn a_claim_that_the_provisioner_hands_back_goes_at_once(
    cluster: &Cluster,
    podtailor: &Podtailor,
) {
    cluster
        .create(&waiting_class("exhausted", "full.example.com"))
        .await;
    define(
        podtailor,
        &[("refused", json!({"storageClassName": "exhausted"}))],
    )
    .await;
    let claim = first_claim(cluster, "refused").await;
    let hand_back =
        json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": null}}});
    cluster
        .patch(CLAIM, RUNNER_NAMESPACE, &claim, &hand_back)
        .await;
    wait_until_gone(cluster, &claim).await;
}

pub async fn a_cache_stays_warm_on_a_node_pool_that_scales_from_zero(
    cluster: &Cluster,
    podtailor: &Podtailor,
) {
    cluster
        .add_node(&node(
            "gpu-1",
            &json!({"pool": "gpu", ZONE: "z1"}),
            &json!({}),
        ))
        .await;
    cluster
        .create(&waiting_class("zonal", "kubernetes.io/no-provisioner"))
        .await;
    let mut disk = volume("zonal-disk", "zonal", "z1", "/unused");
    disk["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["key"] =
        ZONE.into();
    cluster.create(&disk).await;
    define(
        podtailor,
        &[(
            "models",
            json!({"storageClassName": "zonal", "maxVolumes": 1}),
        )],
    )
    .await;

    let mut results = Vec::new();
    for name in ["with-node", "from-zero"] {
        let runner = runner(cluster, name, "acme/web", "node-a").await;
        let mut pod = runner.recording("hooks-0.8.1-workflow");
        pod["spec"]["nodeSelector"] = json!({"pool": "gpu"});
        let claim = create_with_claim(&runner, &pod, "models").await;
        let mut stored = cluster
            .get("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
            .await;
        results.push(stored["metadata"]["annotations"]["podtailor.dev/caches"].take());
        cluster.delete("Node", "", "gpu-1").await;

        // Only a replica that still sees the node lends to a pod of another kind.
        pod["spec"]["nodeSelector"][ZONE] = "z1".into();
        cluster
            .delete("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
            .await;
        until("podtailor has seen the node go", async || {
            lent(&runner.dry_run(&pod).await, "models").is_none()
        })
        .await;
        runner.finish().await;
        wait_until_free(cluster, &claim).await;
    }
    assert_eq!(results, ["models=cold", "models=warm"]);
}
