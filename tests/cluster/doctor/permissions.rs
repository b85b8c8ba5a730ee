//! The sections on the Deployment's flags, and the grants that they call for.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::{fails, install, passes, report};
use crate::harness::{Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, render_chart};

#[tokio::test]
async fn it_asks_for_exactly_what_the_chart_grants() {
    let cluster = Cluster::start().await;
    let values = json!({
        "rulesNamespaces": ["team"],
        "runnerNamespaces": [RUNNER_NAMESPACE],
        "headroom": {"enabled": true},
        "caches": {"enabled": true},
        "busyRunners": {"enabled": true},
        "rules": "rules: [{name: a, match: {namespaceSelector: {matchLabels: {a: b}}}, deny: b}]",
    });
    let objects = render_chart(&values).await.unwrap();
    let _registered = Podtailor::setup()
        .values(values)
        .replicas(0)
        .start(&cluster)
        .await;
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment");
    cluster.apply(deployment.unwrap()).await;
    fails(
        &cluster,
        &[
            "podtailor/podtailor has what it needs\nControllers",
            "FAIL  there is no leader, so no controller runs: no replica holds the Lease",
        ],
    )
    .await;
    cluster.delete("Lease", NAMESPACE, "podtailor").await;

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
    let mut grants: Vec<_> = roles.flat_map(grants).collect();
    grants.push("the Lease podtailor/podtailor does not exist".into());
    fails(
        &cluster,
        &grants.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;
}

#[tokio::test]
async fn it_knows_busy_runners_and_the_observer() {
    let cluster = Cluster::start().await;
    let values = json!({
        "runnerNamespaces": [RUNNER_NAMESPACE],
        "busyRunners": {"enabled": true},
        "history": {"enabled": true},
    });
    let objects = render_chart(&values).await.unwrap();
    let _podtailor = install(&cluster, values, &[]).await;
    fails(
        &cluster,
        &["podtailor-observer does not exist", "is the leader"],
    )
    .await;

    for deployment in objects.iter().filter(|it| it["kind"] == "Deployment") {
        cluster.apply(deployment).await;
    }
    cluster
        .delete("RoleBinding", RUNNER_NAMESPACE, "podtailor-busy-runners")
        .await;
    cluster
        .delete("RoleBinding", NAMESPACE, "podtailor-observer")
        .await;
    let expected = [
        "patch pods in arc-runners, for busyRunners",
        "create, patch configmaps podtailor-sizes-0 in podtailor, for sizing",
        "podtailor-observer has no ready pod",
        "its claim podtailor-history is not bound",
    ];
    fails(&cluster, &expected).await;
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
async fn it_reads_variables_as_serve_does_and_names_a_tenant_that_is_gone() {
    let cluster = Cluster::start().await;
    let values = json!({"runnerNamespaces": [RUNNER_NAMESPACE], "rulesNamespaces": ["team"]});
    let _podtailor = install(&cluster, values, &[]).await;
    let set = async |variables: &[&str]| {
        let command = ["set", "env", "deployment/podtailor", "-n", NAMESPACE];
        cluster.kubectl(&[&command[..], variables].concat()).await;
    };

    set(&["PODTAILOR_CACHES=1"]).await;
    fails(&cluster, &["persistentvolumes in the cluster, for caches"]).await;
    set(&["PODTAILOR_CACHES=maybe"]).await;
    fails(&cluster, &["serve cannot start: invalid value 'maybe'"]).await;
    set(&["PODTAILOR_CACHES=off"]).await;
    passes(&cluster, &["may keep their own rules: team"]).await;

    // With no controller manager it stays Terminating.
    cluster.delete("Namespace", "", "team").await;
    cluster.delete("Role", "team", "podtailor-rules").await;
    let said = report(&cluster, &[]).await.unwrap_err();
    for phrase in [
        "FAIL  the namespace team is in rulesNamespaces, but is being deleted",
        "Remove team from rulesNamespaces",
        "podtailor/podtailor has what it needs",
    ] {
        assert!(said.contains(phrase), "{phrase}: {said}");
    }
}
