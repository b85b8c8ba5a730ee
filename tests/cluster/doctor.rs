//! `podtailor doctor`: each test breaks a healthy installation, and reads the advice.

mod certificate;
mod permissions;
mod rules;

use serde_json::{Value, json};

use crate::harness::{Cluster, NAMESPACE, Podtailor, Run, Runner, eventually, render_chart, yaml};

const REGISTRATION: &str = "000-podtailor";
const MUTATING: &str = "MutatingWebhookConfiguration";

fn rule_setting(name: &str, spec: &str) -> String {
    format!("rules: [{{name: {name}, mutate: {{patchStrategicMerge: {{spec: {spec}}}}}}}]")
}

/// Local replicas, with the objects that would stand for them in a cluster.
async fn install(cluster: &Cluster, values: Value, args: &[&str]) -> Podtailor {
    let objects = render_chart(&values).await.unwrap();
    let setup = Podtailor::setup().values(values).args(args);
    let podtailor = setup.start(cluster).await;
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment");
    cluster.apply(deployment.unwrap()).await;
    set_endpoints(cluster, [true, true]).await;
    Runner::named("small-1").create(cluster).await;
    podtailor
}

async fn set_endpoints(cluster: &Cluster, ready: [bool; 2]) {
    // Nothing connects to these: the API server calls the Service's own address.
    let endpoints = (1..).zip(ready).map(|(host, ready)| {
        json!({"addresses": [format!("192.0.2.{host}")], "conditions": {"ready": ready}})
    });
    let labels = json!({"kubernetes.io/service-name": "podtailor"});
    cluster
        .apply(&json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "podtailor", "namespace": NAMESPACE, "labels": labels},
            "addressType": "IPv4",
            "endpoints": endpoints.collect::<Vec<_>>(),
        }))
        .await;
}

/// What doctor prints: as an error, if it fails.
pub async fn report(cluster: &Cluster, args: &[&str]) -> Result<String, String> {
    let mut doctor = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
    doctor.arg("doctor").args(args).try_run().await
}

/// Runs doctor until it says all of `phrases` and exits as `well` says, since the API server acts on
/// a change to RBAC or to a registration a moment after it is stored.
async fn doctor_says(cluster: &Cluster, args: &[&str], well: bool, phrases: &[&str]) {
    eventually(&format!("doctor says {phrases:?}"), async || {
        let report = match report(cluster, args).await {
            Ok(report) if well => report,
            Err(report) if !well && report.contains("exit status: 1") => report,
            Ok(report) | Err(report) => return Err(report),
        };
        phrases
            .iter()
            .all(|it| report.contains(it))
            .then_some(())
            .ok_or(report)
    })
    .await;
}

async fn passes(cluster: &Cluster, phrases: &[&str]) {
    doctor_says(cluster, &[], true, phrases).await;
}

async fn fails(cluster: &Cluster, phrases: &[&str]) {
    doctor_says(cluster, &[], false, phrases).await;
}

async fn patch_registration(cluster: &Cluster, operations: &Value) {
    let patch = format!("--patch={operations}");
    cluster
        .kubectl(&["patch", MUTATING, REGISTRATION, "--type=json", &patch])
        .await;
}

#[tokio::test]
async fn it_follows_an_installation_as_it_is_taken_apart() {
    let cluster = Cluster::start().await;
    let podtailor = install(
        &cluster,
        json!({"rules": rule_setting("pool", "{hostname: job}")}),
        &[],
    )
    .await;
    passes(
        &cluster,
        &[
            "podtailor refused a broken rule",
            "2 replicas are ready",
            "0 warned, 0 failed",
        ],
    )
    .await;
    set_endpoints(&cluster, [true, false]).await;
    passes(&cluster, &["warn  only one replica is ready"]).await;

    cluster.delete("RoleBinding", NAMESPACE, "podtailor").await;
    fails(
        &cluster,
        &[
            "list, watch configmaps in podtailor, for rules",
            "get, list, watch, patch secrets podtailor-tls in podtailor, for its certificate",
        ],
    )
    .await;

    podtailor.replica(0).kill();
    set_endpoints(&cluster, [false, false]).await;
    cluster
        .create(&yaml(
            "
apiVersion: v1
kind: Pod
metadata:
  name: podtailor-1
  namespace: podtailor
  labels: {app.kubernetes.io/name: podtailor, app.kubernetes.io/component: webhook}
spec: {containers: [{name: podtailor, image: podtailor}]}",
        ))
        .await;
    let status = yaml(
        "status: {containerStatuses: [{name: podtailor, image: podtailor, state: {waiting: {reason: ImagePullBackOff}}}]}",
    );
    cluster
        .patch("Pod", NAMESPACE, "podtailor-1/status", &status)
        .await;
    fails(
        &cluster,
        &[
            "FAIL  no replica is ready",
            "podtailor-1: ImagePullBackOff\n        Fix: No image is published",
            "FAIL  a broken rule was accepted",
            "Fix: No replica answers",
        ],
    )
    .await;

    let narrow = json!({"matchLabels": {"ci": "true"}});
    patch_registration(
        &cluster,
        &json!([
            {"op": "replace", "path": "/webhooks/0/namespaceSelector", "value": narrow},
            {"op": "remove", "path": "/webhooks/2"},
        ]),
    )
    .await;
    cluster.delete("Service", NAMESPACE, "podtailor").await;
    cluster.delete("Secret", NAMESPACE, "podtailor-tls").await;
    fails(
        &cluster,
        &[
            "arc-runners has runners, but its workflow pods are not sent to podtailor",
            "FAIL  no webhook of 000-podtailor selects the Jobs of container steps",
            "FAIL  there is no Service podtailor/podtailor",
            "FAIL  the Secret podtailor/podtailor-tls is missing",
        ],
    )
    .await;

    patch_registration(
        &cluster,
        &json!([{"op": "remove", "path": "/webhooks/1/objectSelector"}]),
    )
    .await;
    cluster.delete("Deployment", NAMESPACE, "podtailor").await;
    fails(
        &cluster,
        &[
            "FAIL  runner-pods.podtailor.dev selects objects with no label",
            "If you meant to uninstall podtailor: kubectl delete mutatingwebhookconfiguration 000-podtailor",
        ],
    )
    .await;
    cluster.delete(MUTATING, "", REGISTRATION).await;
    fails(
        &cluster,
        &["FAIL  there is no MutatingWebhookConfiguration 000-podtailor"],
    )
    .await;
}

#[tokio::test]
async fn a_check_that_cannot_be_made_fails() {
    let cluster = Cluster::start().await;
    let token = cluster.token("default", "default", None).await;
    cluster
        .kubectl(&["config", "set-credentials", "admin", "--token", &token])
        .await;
    fails(
        &cluster,
        &["is forbidden", "Fix: Run doctor as a user who may"],
    )
    .await;
    cluster.stop_api_server().await;
    fails(&cluster, &["000-podtailor: Connection refused"]).await;
}
