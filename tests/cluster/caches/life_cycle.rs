//! One cluster, and one scenario after another. Each has caches of its own.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{
    CLAIM, claims, create_with_claim, lent, note, provisioner::with_provisioner, runner,
    start_podtailor, troubles, wait_until_free,
};
use crate::harness::{
    Cluster, Component, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, node,
    until,
};

const PINNED: &str = "hooks-0.7.0-workflow";

#[tokio::test]
async fn claims_are_made_lent_freed_and_deleted() {
    let cluster = Cluster::start_with(&[Component::ControllerManager]).await;
    for name in ["node-a", "node-b"] {
        cluster.add_node(&node(name, &json!({}), &json!({}))).await;
    }
    let podtailor = start_podtailor(&cluster, 1).await;
    Box::pin(with_provisioner(&cluster, async {
        Box::pin(a_miss_grows_the_pool_where_it_was_missed(
            &cluster, &podtailor,
        ))
        .await;
        a_full_pool_replaces_its_idle_claim(&cluster, &podtailor).await;
        a_runner_that_the_watch_lacks_keeps_its_claim(&cluster, &podtailor).await;
        a_key_is_any_text_and_is_never_logged(&cluster, &podtailor).await;
        a_slow_api_server_costs_only_the_caches(&cluster, &podtailor).await;
        troubles::a_pool_whose_claims_meet_a_500_holds_up_no_other(&cluster, &podtailor).await;
        troubles::a_claim_that_the_provisioner_hands_back_goes_at_once(&cluster, &podtailor).await;
        troubles::a_cache_stays_warm_on_a_node_pool_that_scales_from_zero(&cluster, &podtailor)
            .await;
        a_cache_with_no_rule_goes_after_max_idle(&cluster, &podtailor).await;
    }))
    .await;
}

/// Replaces the rules with one that has these caches, each a name and more keys.
pub async fn define(podtailor: &Podtailor, caches: &[(&str, Value)]) {
    let caches = caches.iter().map(|(name, more)| {
        let mut cache = json!({"name": name, "mountPath": format!("/{name}"), "size": "1Gi", "storageClassName": "dynamic", "coolDown": "0s"});
        json_patch::merge(&mut cache, more);
        cache
    });
    let rules = json!({"rules": [{"name": "cached", "caches": caches.collect::<Vec<_>>()}]});
    podtailor.save_rules("caches", &rules.to_string()).await;
}

async fn expect_empty_dir(runner: &Runner, cache: &str, reason: &str) {
    let answer = runner.try_create(&runner.recording(PINNED)).await.unwrap();
    assert_eq!(lent(&answer.object, cache), None);
    let expected = format!("the cache {cache} is an emptyDir: {reason}");
    let is_said = |warning: &String| warning.starts_with(&expected);
    assert!(answer.warnings.iter().any(is_said), "{:?}", answer.warnings);
}

async fn start_job(runner: &Runner, cache: &str) -> String {
    create_with_claim(runner, &runner.recording(PINNED), cache).await
}

pub async fn wait_until_gone(cluster: &Cluster, claim: &str) {
    let is_gone = async || cluster.find(CLAIM, RUNNER_NAMESPACE, claim).await.is_none();
    until(&format!("{claim} is gone"), is_gone).await;
}

async fn a_miss_grows_the_pool_where_it_was_missed(cluster: &Cluster, podtailor: &Podtailor) {
    define(podtailor, &[("grown", json!({"spare": 0}))]).await;
    let no_claim = "its pool has no free claim";
    let missed = runner(cluster, "missed", "acme/web", "node-b").await;
    expect_empty_dir(&missed, "grown", no_claim).await;

    // The dry runs in here took nothing, or `cold` would not get the only claim.
    let dry = runner(cluster, "dry", "acme/api", "node-b").await;
    until("a dry run is shown a claim", async || {
        lent(&dry.dry_run(&dry.recording(PINNED)).await, "grown").is_some()
    })
    .await;
    let elsewhere = runner(cluster, "elsewhere", "acme/web", "node-a").await;
    let pod = elsewhere.dry_run(&elsewhere.recording(PINNED)).await;
    assert_eq!(lent(&pod, "grown"), None);
    let cold = runner(cluster, "cold", "acme/web", "node-b").await;
    let claim = start_job(&cold, "grown").await;

    cluster
        .delete("Pod", RUNNER_NAMESPACE, &cold.workflow_pod_name())
        .await;
    assert_eq!(
        start_job(&cold, "grown").await,
        claim,
        "a repeated admission"
    );
    let stored = cluster.get(CLAIM, RUNNER_NAMESPACE, &claim).await;
    assert_eq!(
        note(&stored, "holder-uid"),
        cold.pod["metadata"]["uid"].as_str()
    );
    assert_eq!(claims(cluster, "grown").await.len(), 1);

    cluster.add_runner_namespace("unlisted").await;
    let outsider = Runner::named("outsider")
        .namespace("unlisted")
        .create(cluster)
        .await;
    expect_empty_dir(
        &outsider,
        "grown",
        "its namespace is not a --runner-namespace",
    )
    .await;
    for (result, count) in [("warm", 1.0), ("cold", 1.0), ("fallback", 2.0)] {
        let series = format!("podtailor_cache_admissions_total{{result=\"{result}\"}}");
        assert_eq!(
            podtailor.replica(0).metric(&series).await,
            Some(count),
            "{result}"
        );
    }

    for runner in [missed, dry, elsewhere, cold] {
        runner.finish().await;
    }
    wait_until_free(cluster, &claim).await;
    cluster.delete("Node", "", "node-b").await;
    wait_until_gone(cluster, &claim).await;
}

async fn a_full_pool_replaces_its_idle_claim(cluster: &Cluster, podtailor: &Podtailor) {
    define(podtailor, &[("full", json!({"maxVolumes": 1}))]).await;
    let first = runner(cluster, "first", "acme/web", "node-a").await;
    let old = start_job(&first, "full").await;
    first.finish().await;
    wait_until_free(cluster, &old).await;

    let second = runner(cluster, "second", "acme/api", "node-a").await;
    expect_empty_dir(&second, "full", "its pool has no free claim").await;
    let third = runner(cluster, "third", "acme/api", "node-a").await;
    assert_ne!(start_job(&third, "full").await, old);
    assert_eq!(claims(cluster, "full").await.len(), 1);
}

async fn a_runner_that_the_watch_lacks_keeps_its_claim(cluster: &Cluster, podtailor: &Podtailor) {
    define(podtailor, &[("kept", json!({"spare": 2}))]).await;
    let hidden = runner(cluster, "hidden", "acme/web", "node-a").await;
    let kept = start_job(&hidden, "kept").await;
    let ended = runner(cluster, "ended", "acme/web", "node-a").await;
    let freed = start_job(&ended, "kept").await;

    cluster
        .delete("Pod", RUNNER_NAMESPACE, &hidden.workflow_pod_name())
        .await;
    let unlabel = json!({"metadata": {"labels": {"actions-ephemeral-runner": null}}});
    cluster
        .patch("Pod", RUNNER_NAMESPACE, &hidden.name, &unlabel)
        .await;
    ended.finish().await;
    wait_until_free(cluster, &freed).await;
    let claim = cluster.get(CLAIM, RUNNER_NAMESPACE, &kept).await;
    assert_eq!(note(&claim, "holder"), Some("hidden"));
    hidden.finish().await;
    wait_until_free(cluster, &kept).await;
}

async fn a_key_is_any_text_and_is_never_logged(cluster: &Cluster, podtailor: &Podtailor) {
    define(podtailor, &[("keyed", json!({"key": "${{ env.KEY }}"}))]).await;
    let keyless = runner(cluster, "keyless", "acme/web", "node-a").await;
    expect_empty_dir(&keyless, "keyed", "its key is empty").await;

    let keyed = runner(cluster, "keyed", "acme/web", "node-a").await;
    let mut pod = keyed.recording(PINNED);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "KEY", "value": "private é/\n\"key"}]);
    let claim = create_with_claim(&keyed, &pod, "keyed").await;
    assert!(!podtailor.replica(0).log().contains("private"));

    let mut command = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
    let table = command.arg("caches").run().await;
    println!("{table}");
    let line = table.lines().find(|line| line.contains(&claim)).unwrap();
    let cells: Vec<_> = line
        .split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .collect();
    let key = r#"linux-large private é/\n"key"#;
    assert_eq!(
        cells[..7],
        [
            RUNNER_NAMESPACE,
            "keyed",
            &claim,
            "held",
            key,
            "node-a",
            "keyed"
        ]
    );

    let mut command = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
    let said = command.args(["caches", "--discard=PRIVATE"]).run().await;
    assert_eq!(said.trim(), format!("deleted {RUNNER_NAMESPACE}/{claim}"));
}

async fn a_slow_api_server_costs_only_the_caches(cluster: &Cluster, podtailor: &Podtailor) {
    define(podtailor, &[("one", json!({})), ("two", json!({}))]).await;
    let slowed = runner(cluster, "slowed", "acme/web", "node-a").await;
    let pod = slowed.recording(PINNED);
    until("both caches have a spare", async || {
        let pod = slowed.dry_run(&pod).await;
        lent(&pod, "one").and(lent(&pod, "two")).is_some()
    })
    .await;

    // It never answers, so each update of a claim hangs.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let kind = "ValidatingWebhookConfiguration";
    let webhook = json!({
        "name": "slow.example.com",
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "rules": [{"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["persistentvolumeclaims"]}],
        "failurePolicy": "Ignore", "timeoutSeconds": 3, "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    cluster.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "slow"}, "webhooks": [webhook]})).await;
    let expected = ["one", "two"].map(|cache| {
        format!("the cache {cache} is an emptyDir: the API server did not answer in time")
    });
    eventually("the webhook slows the API server down", async || {
        let warnings = slowed.try_create(&pod).await.unwrap().warnings;
        cluster
            .delete("Pod", RUNNER_NAMESPACE, &slowed.workflow_pod_name())
            .await;
        (warnings == expected).then_some(()).ok_or(warnings)
    })
    .await;

    cluster.delete(kind, "", "slow").await;
    drop(silent);
    let claim = start_job(&slowed, "one").await;
    slowed.finish().await;
    wait_until_free(cluster, &claim).await;
}

async fn a_cache_with_no_rule_goes_after_max_idle(cluster: &Cluster, podtailor: &Podtailor) {
    let metadata = json!({
        "name": "my-copy",
        "namespace": RUNNER_NAMESPACE,
        "labels": {"podtailor.dev/cache": "copied", "app.kubernetes.io/managed-by": "podtailor"},
        "annotations": {"podtailor.dev/max-idle": "0s"},
    });
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster
        .create(&json!({"apiVersion": "v1", "kind": CLAIM, "metadata": metadata, "spec": spec}))
        .await;
    define(
        podtailor,
        &[("brief", json!({"maxIdle": "2s"})), ("lasting", json!({}))],
    )
    .await;
    for cache in ["brief", "lasting"] {
        until("there is a spare", async || {
            claims(cluster, cache).await.len() == 1
        })
        .await;
    }

    cluster.delete("ConfigMap", NAMESPACE, "caches").await;
    until("the brief cache is gone", async || {
        claims(cluster, "brief").await.is_empty()
    })
    .await;
    for cache in ["lasting", "copied"] {
        let claims = claims(cluster, cache).await;
        assert!(
            matches!(&claims[..], [claim] if claim["metadata"]["deletionTimestamp"].is_null()),
            "{cache}"
        );
    }
}
