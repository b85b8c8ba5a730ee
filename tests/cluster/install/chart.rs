//! What the chart renders.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{
    Cluster, IMAGE, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, project_path, render_chart, yaml,
};

async fn rendered(values: &Value, kind: &str, name: &str) -> Value {
    let objects = render_chart(values).await.unwrap();
    let mut objects = objects.into_iter();
    objects
        .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        .unwrap()
}

/// Every value that adds something and keeps the pod within the restricted level.
fn everything() -> Value {
    yaml(
        "
createNamespace: true
commonLabels: {owner: ci}
commonAnnotations: {contact: ci@example.com}
extraEnv: [{name: PODTAILOR_LOG_LEVEL, value: debug}]
rulesNamespaceSelector: {matchLabels: {ci: 'true'}, matchExpressions: [{key: frozen, operator: DoesNotExist}]}
context: {configMapNamespaces: [default]}
busyRunners: {enabled: true}
networkPolicy: {enabled: true, webhookFrom: [{ipBlock: {cidr: 192.0.2.0/24}}], metricsFrom: [{podSelector: {}}]}
imagePullSecrets: [{name: registry}]
rulesNamespaces: [arc-runners, podtailor]
runnerNamespaces: [arc-runners]
requireMatch: true
tenantsMay: [runners, caches]
extraArgs: [--shutdown-delay=7s]
headroom: {enabled: true, placeholderImage: pause}
caches: {enabled: true}
webhook:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  namespaceExpressions: [{key: ci, operator: Exists}]
tls: {source: certManager, clientCA: \"line 1\\nline 2\"}
listenAddress: '[::]'
port: 10260
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
podLabels: {team: ci}
podAnnotations: {note: 'yes'}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}",
    )
}

#[tokio::test]
async fn it_passes_lint_and_the_plain_yaml_has_not_drifted() {
    let mut lint = Command::new("helm");
    lint.args(["lint", "--strict"])
        .arg(project_path("manifests/chart"))
        .run()
        .await;
    Command::new(project_path("manifests/render"))
        .arg("--check")
        .run()
        .await;
}

#[tokio::test]
async fn it_names_the_image_of_this_version() {
    let deployment = rendered(&json!({}), "Deployment", "podtailor").await;
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        IMAGE
    );
}

#[tokio::test]
async fn every_object_and_pod_gets_the_common_labels_and_annotations() {
    let objects = render_chart(&everything()).await.unwrap();
    let pods = objects.iter().filter_map(|it| it.pointer("/spec/template"));
    for object in objects.iter().chain(pods) {
        let metadata = &object["metadata"];
        assert_eq!(metadata["labels"]["owner"], "ci", "{object}");
        assert_eq!(metadata["annotations"]["contact"], "ci@example.com");
    }
}

#[tokio::test]
async fn as_a_subchart_it_can_be_pinned_and_turned_off() {
    let parent = tempfile::tempdir().unwrap();
    let chart = "{apiVersion: v2, name: ci, version: 1.0.0, dependencies: \
        [{name: podtailor, version: '*', condition: podtailor.enabled}]}";
    fs::write(parent.path().join("Chart.yaml"), chart).unwrap();
    Command::new("helm")
        .args(["package", "--destination"])
        .args([
            parent.path().join("charts"),
            project_path("manifests/chart"),
        ])
        .run()
        .await;
    let render = async |values: &str| {
        let mut helm = Command::new("helm");
        helm.args(["template", "--set", values]);
        helm.arg(parent.path()).run().await
    };

    let digest = format!("sha256:{}", "0".repeat(64));
    let pinned = render(&format!("podtailor.image.digest={digest},global.a=b")).await;
    assert!(pinned.contains(&format!("{IMAGE}@{digest}")), "{pinned}");
    assert_eq!(render("podtailor.enabled=false").await.trim(), "");
}

#[tokio::test]
async fn rules_reach_their_config_map_as_they_were_given() {
    let stored = async |rules: Value| {
        let config_map = rendered(&json!({"rules": rules}), "ConfigMap", "podtailor-rules").await;
        config_map["data"]["rules.yaml"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let text = " # indented\r\nrules:\n- {name: a, deny: '${{ job.name }} <&> é', v: 1.10}\n---\n";
    assert_eq!(stored(text.into()).await, text);

    let list = json!([{"name": "a", "mutate": {"gone": null, "+(x)": "${{ env.A }}", "n": 1_000_000, "on": "yes"}}]);
    assert_eq!(yaml(&stored(list.clone()).await), json!({"rules": list}));
}

#[tokio::test]
async fn the_database_stays_smaller_than_its_volume() {
    for (history, limit) in [
        ("{}", "4Gi"),
        ("{storage: {size: 1Gi, emptyDir: true}}", "819Mi"),
        ("{storage: {size: 1.5G}}", "1144Mi"),
        ("{storage: {size: 100Mi}}", "50Mi"),
        ("{storage: {size: 20Gi}}", "16Gi"),
        ("{maxSize: 4.5Gi}", "4.5Gi"),
        ("{maxSize: 40Gi, storage: {existingClaim: mine}}", "40Gi"),
    ] {
        let mut values = json!({"history": yaml(history)});
        values["history"]["enabled"] = true.into();
        let observer = rendered(&values, "Deployment", "podtailor-observer").await;
        let args = &observer["spec"]["template"]["spec"]["containers"][0]["args"];
        let flag = json!(format!("--max-size={limit}"));
        assert!(
            args.as_array().unwrap().contains(&flag),
            "{history}: {args}"
        );
    }
}

#[tokio::test]
async fn the_network_policy_admits_a_tunnel_and_the_given_addresses_and_never_everybody() {
    let policy = rendered(&everything(), "NetworkPolicy", "podtailor").await;
    let expected = "
ports: [{port: 10260}]
from:
- namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
- ipBlock: {cidr: 192.0.2.0/24}";
    assert_eq!(policy["spec"]["ingress"][0], yaml(expected));

    for peers in [
        "[]",
        "[{}]",
        "[{namespaceSelector: {}}]",
        "[{namespaceSelector: {matchLabels: {}}, podSelector: {}}]",
        "[{ipBlock: {cidr: 192.0.2.0/24}}, {ipBlock: {cidr: '::/0'}}]",
    ] {
        let values = json!({"networkPolicy": {"enabled": true, "webhookFrom": yaml(peers)}});
        let complaint = render_chart(&values).await.unwrap_err();
        assert!(complaint.contains("webhookFrom"), "{peers}: {complaint}");
    }
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_by_name() {
    for (values, named) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (
            json!({"webhook": {"failurePolicy": "fail"}}),
            "failurePolicy",
        ),
        (json!({"rulesNamespaces": ["Team A"]}), "rulesNamespaces"),
        (json!({"headroom": {"enabled": true}}), "runnerNamespaces"),
        (json!({"image": {"digest": "abc"}}), "digest"),
        (json!({"tenantsMay": ["nodes"]}), "tenantsMay"),
        (yaml("history: {enabled: true, maxSize: 5Gi}"), "maxSize"),
        (
            yaml("history: {enabled: true, storage: {size: big}}"),
            "storage.size",
        ),
        (json!({"enabled": false}), "condition: podtailor.enabled"),
        (
            yaml("rulesNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}"),
            "values",
        ),
        (json!({"caches": {"enabled": true}}), "runnerNamespaces"),
    ] {
        let complaint = render_chart(&values).await.unwrap_err();
        assert!(complaint.contains(named), "{values}: {complaint}");
    }
}

#[tokio::test]
async fn the_api_server_accepts_what_every_value_adds() {
    let cluster = Cluster::start().await;
    let mut on_the_host = everything();
    let host = json!({"hostNetwork": true, "tls": {"source": "secret", "caBundle": "a CA"}});
    json_patch::merge(&mut on_the_host, &host);

    for (values, level) in [(everything(), "restricted"), (on_the_host, "privileged")] {
        for object in render_chart(&values).await.unwrap() {
            let group = object["apiVersion"].as_str().unwrap();
            if !group.starts_with("cert-manager.io") && !group.starts_with("monitoring.") {
                // Server-side apply refuses a field that the API server does not know.
                let applied = cluster.try_apply(&object).await.unwrap();
                assert_eq!(applied.warnings, [""; 0], "{object}");
            }
        }
        let namespace = cluster.get("Namespace", "", NAMESPACE).await;
        assert_eq!(
            namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
            level
        );
    }
}

#[tokio::test]
async fn its_service_account_reaches_no_credentials_and_creates_no_runner_pod() {
    let cluster = Cluster::start().await;
    let values = json!({
        "rulesNamespaces": [RUNNER_NAMESPACE],
        "runnerNamespaces": [RUNNER_NAMESPACE],
        "headroom": {"enabled": true},
        "caches": {"enabled": true},
    });
    let _installed = Podtailor::setup()
        .values(values)
        .replicas(0)
        .start(&cluster)
        .await;
    let may = async |request: &str| {
        let mut kubectl = cluster.command("kubectl");
        kubectl.args([
            "auth",
            "can-i",
            "--as=system:serviceaccount:podtailor:podtailor",
        ]);
        match kubectl.args(request.split(' ')).try_run().await {
            Ok(_) => true,
            Err(answer) => {
                assert!(answer.lines().any(|line| line == "no"), "{answer}");
                false
            }
        }
    };

    assert!(may("get secret/podtailor-tls -n podtailor").await);
    for request in [
        "list secrets -n podtailor",
        "create secrets -n podtailor",
        "list secrets -n arc-runners",
        "get secret/github -n arc-runners",
        "create pods -n arc-runners",
        "create pods --subresource=exec -n arc-runners",
        "list configmaps -n default",
        "patch configmap/podtailor-rules -n podtailor",
        "patch mutatingwebhookconfiguration/other",
    ] {
        assert!(!may(request).await, "{request}");
    }
}
