//! `podtailor doctor`: each test breaks a healthy installation, and reads the advice.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::rbac::v1::PolicyRule;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, render_chart,
    rules_config_map, yaml,
};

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

/// Runs doctor until it says all of `phrases` and exits as `well` says, since the API server acts on
/// a change to RBAC or to a registration a moment after it is stored.
async fn doctor_says(cluster: &Cluster, args: &[&str], well: bool, phrases: &[&str]) {
    eventually(&format!("doctor says {phrases:?}"), async || {
        let mut doctor = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
        let report = match doctor.arg("doctor").args(args).try_run().await {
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
async fn it_finds_rules_that_are_unseen_broken_or_name_what_is_not_there() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaces": ["team"], "webhook": {"validateRules": false}});
    let podtailor = install(&cluster, values, &[]).await;
    passes(
        &cluster,
        &[
            "warn  there are no rules",
            "warn  rules are not checked",
            "admitted unchanged",
        ],
    )
    .await;

    podtailor
        .save_rules(
            "gpu",
            &rule_setting(
                "gpu",
                "{serviceAccountName: trainer, priorityClassName: urgent}",
            ),
        )
        .await;
    fails(&cluster, &[
        "FAIL  the rule gpu of podtailor/gpu names the service account trainer, which is not in arc-runners",
        "kubectl create serviceaccount -n arc-runners trainer",
        "FAIL  the rule gpu of podtailor/gpu names the priority class urgent",
        "FAIL  a workflow pod in arc-runners was refused, not by podtailor",
    ])
    .await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "trainer")
        .await;
    cluster
        .kubectl(&["create", "priorityclass", "urgent", "--value=0"])
        .await;
    podtailor
        .save(&rules_config_map(
            "team",
            "own",
            &rule_setting("own", "{serviceAccountName: theirs}"),
        ))
        .await;
    passes(
        &cluster,
        &[
            "podtailor/gpu holds 1 rule",
            "theirs, but reaches no namespace with runners",
            "a workflow pod in arc-runners was patched by: gpu",
        ],
    )
    .await;
    doctor_says(&cluster, &["--runner-namespace=arc-runners,team,tema"], false, &[
        "warn  the rule gpu of podtailor/gpu names the service account trainer, which is not in team",
        "FAIL  the rule own of team/own names the service account theirs, which is not in team\n",
        "FAIL  the runner namespace tema does not exist",
    ])
    .await;

    podtailor
        .save_rules("deny", "rules: [{name: closed, deny: closed today}]")
        .await;
    passes(
        &cluster,
        &["warn  podtailor was reached, and refused", "closed today"],
    )
    .await;

    let mut mislabelled = rules_config_map(NAMESPACE, "mislabelled", "rules: []");
    mislabelled["metadata"]["labels"]["podtailor.dev/rules"] = "True".into();
    cluster.apply(&mislabelled).await;
    cluster
        .apply(&rules_config_map("default", "astray", "rules: []"))
        .await;
    cluster
        .apply(&rules_config_map(
            NAMESPACE,
            "typo",
            &rule_setting("typo", "{nodeSelecter: {}}"),
        ))
        .await;
    fails(
        &cluster,
        &[
            "kubectl label --overwrite -n podtailor configmap mislabelled podtailor.dev/rules=true",
            "FAIL  default/astray is not read, since nothing watches default",
            "add default to rulesNamespaces",
            "FAIL  podtailor/typo is broken",
            "did you mean `nodeSelector`",
        ],
    )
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
            "FAIL  a broken rule was let in",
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
            "If it is meant to be gone: kubectl delete mutatingwebhookconfiguration 000-podtailor",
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
async fn it_asks_for_exactly_what_the_chart_grants() {
    let cluster = Cluster::start().await;
    let values = json!({
        "rulesNamespaces": ["team"],
        "runnerNamespaces": [RUNNER_NAMESPACE],
        "headroom": {"enabled": true},
        "caches": {"enabled": true},
    });
    let objects = render_chart(&values).await.unwrap();
    let _registered = Podtailor::setup()
        .values(values)
        .replicas(0)
        .start(&cluster)
        .await;
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment");
    cluster.apply(deployment.unwrap()).await;
    fails(&cluster, &["podtailor/podtailor has what it needs"]).await;

    let bindings = [
        "delete",
        "clusterrolebindings,rolebindings",
        "--all-namespaces",
    ];
    let selector = ["--selector=app.kubernetes.io/name=podtailor"];
    cluster.kubectl(&[&bindings[..], &selector].concat()).await;
    let roles = objects
        .iter()
        .filter(|it| it["kind"] == "Role" || it["kind"] == "ClusterRole");
    let grants: Vec<_> = roles.flat_map(grants).collect();
    fails(
        &cluster,
        &grants.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;
}

/// What a role grants, as doctor words it.
fn grants(role: &Value) -> Vec<String> {
    let place = role["metadata"]["namespace"]
        .as_str()
        .unwrap_or("the cluster");
    let rules: Vec<PolicyRule> = serde_json::from_value(role["rules"].clone()).unwrap();
    let mut grants = Vec::new();
    for rule in rules {
        let verbs = rule.verbs.join(", ");
        let group = rule.api_groups.unwrap().concat();
        let name = rule.resource_names.unwrap_or_default().concat();
        for resource in rule.resources.unwrap() {
            let resource = format!("{resource}.{group}");
            let object = format!("{} {name}", resource.trim_end_matches('.'));
            grants.push(format!("{verbs} {} in {place},", object.trim_end()));
        }
    }
    grants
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

/// A self-signed certificate and its key, in PEM.
fn certificate(name: &str, ends: OffsetDateTime) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.not_before = date_time_ymd(2020, 1, 1);
    params.not_after = ends;
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn it_says_what_is_wrong_with_a_certificate() {
    const HOST: &str = "podtailor.podtailor.svc";
    let in_days = |days| OffsetDateTime::now_utc() + Duration::days(days);
    let cluster = Cluster::start().await;
    let (served, key) = certificate(HOST, in_days(10));
    let save = async |certificate: &str| {
        let metadata = json!({"name": "podtailor-serving-tls", "namespace": NAMESPACE});
        let data = json!({"tls.crt": BASE64_STANDARD.encode(certificate)});
        cluster
            .apply(
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            )
            .await;
    };

    let values = json!({"tls": {"source": "secret", "caBundle": served}});
    let files = [("cert", &served), ("key", &key)].map(|(part, pem)| {
        let path = cluster.dir().join(part);
        fs::write(&path, pem).unwrap();
        format!("--tls-{part}={}", path.display())
    });
    let _podtailor = install(&cluster, values, &[&files[0], &files[1]]).await;
    fails(
        &cluster,
        &[
            "podtailor-serving-tls is missing",
            "Run certs/install --namespace podtailor",
        ],
    )
    .await;

    save("half a file").await;
    fails(&cluster, &["has no certificate in tls.crt"]).await;
    save(&certificate(HOST, date_time_ymd(2021, 1, 1)).0).await;
    fails(&cluster, &["expired at 2021-01-01T00:00:00Z"]).await;
    save(&certificate("podtailor.other.svc", in_days(900)).0).await;
    fails(&cluster, &["it does not name podtailor.podtailor.svc"]).await;
    save(&served).await;
    passes(
        &cluster,
        &["warn  the certificate in the Secret", "it is trusted by"],
    )
    .await;

    let other = BASE64_STANDARD.encode(certificate(HOST, in_days(900)).0);
    patch_registration(
        &cluster,
        &json!([
            {"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": other},
            {"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"},
        ]),
    )
    .await;
    fails(&cluster, &[
        "not trusted by workflow-pods.podtailor.dev: no current CA in the caBundle vouches for it",
        "not trusted by runner-pods.podtailor.dev: the caBundle is empty",
        "Fix: The caBundle does not vouch for the certificate being served",
    ])
    .await;
}
