//! An upgrade: this build starts on a cluster that holds what release 0.1 stored.
//!
//! `tests/stored/0.1.json` is what that release wrote on a test cluster, as the API server returned
//! it, less `managedFields`. Never edit it: add another beside it. Its private keys were made for this test alone.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Component, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, Setup, eventually, node,
    project_path, recording, replace_claims, until,
};

const CLAIM: &str = "PersistentVolumeClaim";
const HOOKS: &str = "hooks-0.7.0-workflow";

/// The certificates were made to outlast this test.
fn setup() -> Setup {
    let values = json!({
        "headroom": {"enabled": true},
        "caches": {"enabled": true},
        "runnerNamespaces": [RUNNER_NAMESPACE],
        // The stored runners are restored while no replica is up.
        "webhook": {"runnerFailurePolicy": "Ignore"},
    });
    Podtailor::setup()
        .values(values)
        .args(&["--ca-lifetime=99y", "--cert-lifetime=90y"])
}

/// Creates the objects in their order. The API server gives each a new UID, so every mention of
/// the old one is replaced. Returns them as they were recorded, but for that.
async fn restore(cluster: &Cluster, release: &str) -> Vec<Value> {
    let mut text =
        fs::read_to_string(project_path(&format!("tests/stored/{release}.json"))).unwrap();
    let parse = |text: &str| serde_json::from_str::<Vec<Value>>(text).unwrap();
    for at in 0..parse(&text).len() {
        let mut object = parse(&text).swap_remove(at);
        let old_uid = object["metadata"]["uid"].take();
        object["metadata"]["resourceVersion"] = Value::Null;
        let [kind, namespace, name] = identify(&object);
        let stored = match cluster.find(kind, namespace, name).await {
            Some(_) => {
                cluster
                    .patch(kind, namespace, name, &json!({"data": object["data"]}))
                    .await
            }
            None => cluster.create(&object).await,
        };
        text = text.replace(
            old_uid.as_str().unwrap(),
            stored["metadata"]["uid"].as_str().unwrap(),
        );
        if object["status"].is_object() {
            // A runner's label has its own UID.
            let labels = parse(&text)[at]["metadata"]["labels"].take();
            cluster
                .patch(
                    kind,
                    namespace,
                    name,
                    &json!({"metadata": {"labels": labels}}),
                )
                .await;
            cluster
                .patch(
                    kind,
                    namespace,
                    &format!("{name}/status"),
                    &json!({"status": object["status"]}),
                )
                .await;
        }
    }
    parse(&text)
}

fn identify(object: &Value) -> [&str; 3] {
    let metadata = &object["metadata"];
    [&object["kind"], &metadata["namespace"], &metadata["name"]]
        .map(|text| text.as_str().unwrap_or_default())
}

#[tokio::test]
async fn all_that_the_first_release_stored_still_opens() {
    let cluster = Cluster::start_with(&[Component::Scheduler]).await;
    cluster
        .add_node(&node("node-a", &json!({}), &json!({})))
        .await;
    let podtailor = setup().replicas(0).start(&cluster).await;
    let recorded = restore(&cluster, "0.1").await;
    let find = |kind: &str, namespace: &str| {
        recorded
            .iter()
            .find(|object| identify(object)[..2] == [kind, namespace])
            .unwrap()
    };
    podtailor.add_replica().await;
    podtailor.wait_until_called().await;

    // The API server has just trusted the replica, which must have served the stored certificate.
    let secret = cluster.get("Secret", NAMESPACE, "podtailor-tls").await;
    assert_eq!(secret["data"], find("Secret", NAMESPACE)["data"]);

    let claim = identify(find(CLAIM, RUNNER_NAMESPACE))[2];
    until("the claim of the job that ended during the upgrade is free", async || {
        cluster.get(CLAIM, RUNNER_NAMESPACE, claim).await["metadata"]["annotations"]["podtailor.dev/holder"].is_null()
    })
    .await;
    let runner = Runner::named("next")
        .scale_set("cached")
        .create(&cluster)
        .await;
    let admitted = runner.try_dry_run(&runner.recording(HOOKS)).await.unwrap();
    // The ConfigMap `broken` does not load, so only its stored text can give this label.
    assert_eq!(admitted.object["metadata"]["labels"]["from"], "last-good");
    // A pull request may have written to the claim, so it stays in the pool and is never lent again.
    assert!(
        admitted.warnings.join("\n").contains("no free claim")
            && !admitted.object.to_string().contains(claim),
        "{:?}",
        admitted.warnings
    );
    runner.finish().await;

    a_held_reservation_is_handed_over(&cluster, find("Pod", "podtailor-headroom")).await;
}

/// The node has room for the runner and one job, so the workflow pod fits only in the placeholder's place.
async fn a_held_reservation_is_handed_over(cluster: &Cluster, placeholder: &Value) {
    let [kind, namespace, name] = identify(placeholder);
    let runner = async || cluster.get("Pod", RUNNER_NAMESPACE, "held").await;
    let kept = cluster.get(kind, namespace, name).await;
    assert_eq!(kept["metadata"]["uid"], placeholder["metadata"]["uid"]);
    assert_eq!(
        runner().await["metadata"]["labels"]["podtailor.dev/headroom"],
        "held"
    );

    let mut pod = recording(HOOKS);
    replace_claims(&mut pod);
    pod["metadata"]["name"] = "held-workflow".into();
    pod["metadata"]["labels"]["runner-pod"] = "held".into();
    cluster.create(&pod).await;
    eventually(
        "the workflow pod takes the placeholder's place",
        async || {
            let pod = cluster.get("Pod", RUNNER_NAMESPACE, "held-workflow").await;
            let state = runner().await["metadata"]["labels"]["podtailor.dev/headroom"].take();
            let is_done = pod["spec"]["nodeName"] == "node-a" && state == "handed-over";
            (is_done && cluster.find(kind, namespace, name).await.is_none())
                .then_some(())
                .ok_or((state, pod["status"].to_string()))
        },
    )
    .await;
}
