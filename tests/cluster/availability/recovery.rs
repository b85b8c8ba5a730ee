//! After a failure, it comes back by itself with the right rules.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::certificates::trusting_client;
use crate::harness::{
    Cluster, NAMESPACE, Podtailor, Replica, eventually, recording, rules_config_map, until,
};

const REVIEW: &str = include_str!("../../recordings/hooks-0.8.1-workflow.json");

/// A rule that adds its name to the pod's node selector.
fn selecting(name: &str) -> String {
    let patch = json!({"spec": {"nodeSelector": {name: "yes"}}});
    json!({"rules": [{"name": name, "mutate": {"patchStrategicMerge": patch}}]}).to_string()
}

/// Waits until the API server admits a workflow pod, and returns its node selector.
async fn node_selector(cluster: &Cluster) -> Value {
    let pod = recording("hooks-0.8.1-workflow");
    let admit = async || cluster.try_dry_run(&pod).await;
    eventually("a pod is admitted", admit).await.object["spec"]["nodeSelector"].take()
}

/// Calls one replica, without the API server. Returns the status and the body.
async fn call(client: &reqwest::Client, replica: &Replica) -> reqwest::Result<(u16, String)> {
    let request = client.post(format!("https://{}/mutate", replica.address));
    let request = request.header("content-type", "application/json");
    let response = request.body(REVIEW).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

async fn patch_from(client: &reqwest::Client, replica: &Replica) -> String {
    let (_, answer) = call(client, replica).await.unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    answer["response"]["patch"].as_str().unwrap().to_owned()
}

/// Takes away podtailor's right to read rules, and returns the patch that gives it back.
async fn hide_rules(cluster: &Cluster) -> Value {
    let granted = cluster.get("Role", NAMESPACE, "podtailor").await["rules"].take();
    let mut rules = granted.as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!(["configmaps"]));
    let revoke = json!({"rules": rules});
    cluster.patch("Role", NAMESPACE, "podtailor", &revoke).await;
    json!({"rules": granted})
}

#[tokio::test]
async fn after_kill_9_its_peer_serves_and_its_successor_has_the_same_rules() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup().replicas(2).start(&cluster).await;
    podtailor.save_rules("gpu", &selecting("gpu")).await;
    let client = trusting_client(&cluster).await;
    let before = patch_from(&client, &podtailor.replica(0)).await;

    podtailor.replica(0).kill();
    assert_eq!(node_selector(&cluster).await, json!({"gpu": "yes"}));

    let started = Instant::now();
    let successor = podtailor.add_replica().await;
    println!("a new replica was ready within {:?}", started.elapsed());
    assert_eq!(patch_from(&client, &successor).await, before);
    podtailor.replica(1).kill();
    assert_eq!(node_selector(&cluster).await, json!({"gpu": "yes"}));
}

#[tokio::test]
async fn it_serves_its_rules_while_the_api_server_is_away_and_then_catches_up_on_a_deletion() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor.save_rules("kept", &selecting("kept")).await;
    podtailor.save_rules("gone", &selecting("gone")).await;
    let (client, replica) = (trusting_client(&cluster).await, podtailor.replica(0));
    let before = patch_from(&client, &replica).await;
    let staleness = async || podtailor.metric("podtailor_watch_staleness_seconds").await;

    // Keeps the watch from coming back before the deletion, so that no event can tell of it.
    let grant = hide_rules(&cluster).await;
    cluster.stop_api_server().await;
    until("its watches are stale", async || staleness().await > 1.0).await;
    assert!(replica.is_ready().await);
    assert_eq!(patch_from(&client, &replica).await, before);

    cluster.start_api_server().await;
    cluster.delete("ConfigMap", NAMESPACE, "gone").await;
    let both = json!({"gone": "yes", "kept": "yes"});
    assert_eq!(node_selector(&cluster).await, both);

    cluster.patch("Role", NAMESPACE, "podtailor", &grant).await;
    let started = Instant::now();
    until("the deleted rule is gone", async || {
        node_selector(&cluster).await == json!({"kept": "yes"})
    })
    .await;
    println!("it caught up within {:?}", started.elapsed());
    until("its watches are current", async || staleness().await <= 0.0).await;
}

#[tokio::test]
async fn a_replica_started_after_a_broken_edit_serves_the_last_good_rules() {
    let cluster = Cluster::start().await;
    // As when the edit is made while podtailor is down.
    let unchecked = json!({"webhook": {"validateRules": false}});
    let podtailor = Podtailor::setup().values(unchecked).start(&cluster).await;
    podtailor.save_rules("gpu", &selecting("gpu")).await;
    let client = trusting_client(&cluster).await;
    let before = patch_from(&client, &podtailor.replica(0)).await;
    let last_good = async || {
        let stored = cluster
            .get("ConfigMap", NAMESPACE, "podtailor-last-good")
            .await;
        json!([stored["data"], stored["binaryData"]]).to_string()
    };
    until("the rules are kept", async || {
        last_good().await.contains("gpu")
    })
    .await;

    let broken = selecting("gpu").replace("nodeSelector", "nodeSelecter");
    cluster
        .apply(&rules_config_map(NAMESPACE, "gpu", &broken))
        .await;
    podtailor.replica(0).kill();

    let successor = podtailor.add_replica().await;
    assert_eq!(patch_from(&client, &successor).await, before);
    assert_eq!(node_selector(&cluster).await, json!({"gpu": "yes"}));
    assert!(podtailor.metric("podtailor_source_broken").await > 0.0);
}

#[tokio::test]
async fn a_replica_that_cannot_list_its_rules_admits_no_pod() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor.save_rules("gpu", &selecting("gpu")).await;
    let client = trusting_client(&cluster).await;
    let expected = patch_from(&client, &podtailor.replica(0)).await;

    let grant = hide_rules(&cluster).await;
    let replica = podtailor.spawn_replica();
    until("it is forbidden", async || {
        replica.log().contains("forbidden")
    })
    .await;
    let (status, reason) = eventually("it answers", async || call(&client, &replica).await).await;
    assert_eq!(status, 503, "{reason}");
    assert!(reason.contains("not ready: waiting for"), "{reason}");
    assert!(!replica.is_ready().await);

    cluster.patch("Role", NAMESPACE, "podtailor", &grant).await;
    replica.wait_until_ready().await;
    assert_eq!(patch_from(&client, &replica).await, expected);
}
