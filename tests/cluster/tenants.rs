//! Teams that keep rules in their own namespaces. None of them can stop another's jobs.

mod bounds;
mod half_loaded;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Replica, Run, eventually, recording,
    rules_config_map, until,
};

const LAST_GOOD: &str = "podtailor-last-good";

fn selecting(namespace: &str, key: &str) -> Value {
    let patch = json!({"spec": {"nodeSelector": {key: "yes"}}});
    let rules = json!({"rules": [{"name": key, "mutate": {"patchStrategicMerge": patch}}]});
    rules_config_map(namespace, key, &rules.to_string())
}

/// The keys that rules gave a workflow pod's node selector, then the warnings; or the refusal.
async fn outcome(cluster: &Cluster, namespace: &str) -> String {
    let mut pod = recording("hooks-0.8.1-workflow");
    pod["metadata"]["namespace"] = namespace.into();
    match cluster.try_dry_run(&pod).await {
        Ok(admitted) => {
            let selector = admitted.object["spec"]["nodeSelector"].as_object();
            let keys = selector.into_iter().flat_map(|keys| keys.keys().cloned());
            keys.chain(admitted.warnings).collect::<Vec<_>>().join(" ")
        }
        Err(refusal) => refusal,
    }
}

async fn wait_for_outcome(cluster: &Cluster, namespace: &str, test: impl Fn(&str) -> bool) {
    eventually(&format!("the rules of {namespace} change"), async || {
        let outcome = outcome(cluster, namespace).await;
        test(&outcome).then_some(()).ok_or(outcome)
    })
    .await;
}

async fn last_good(cluster: &Cluster) -> String {
    cluster.get("ConfigMap", NAMESPACE, LAST_GOOD).await["data"].to_string()
}

/// Takes away the Role for a tenant's rules, as the deletion of its namespace does.
async fn revoke(cluster: &Cluster, tenant: &str) -> Value {
    let binding = cluster.get("RoleBinding", tenant, "podtailor-rules").await;
    cluster
        .delete("RoleBinding", tenant, "podtailor-rules")
        .await;
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{NAMESPACE}:podtailor"),
        "resourceAttributes": {"namespace": tenant, "resource": "configmaps", "verb": "list"},
    }});
    until("the grant is gone", async || {
        cluster.create(&review).await["status"]["allowed"] == false
    })
    .await;
    json!({
        "apiVersion": binding["apiVersion"], "kind": "RoleBinding",
        "metadata": {"name": "podtailor-rules", "namespace": tenant},
        "roleRef": binding["roleRef"], "subjects": binding["subjects"],
    })
}

async fn start_replica(podtailor: &Podtailor) -> Arc<Replica> {
    let replica = podtailor.add_replica().await;
    podtailor.wait_until_called().await;
    replica
}

#[tokio::test]
async fn a_tenant_whose_rules_cannot_be_had_affects_only_its_own_pods() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaces": ["kept", "lost", "closed"]});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    podtailor.save(&selecting(NAMESPACE, "operator")).await;
    podtailor.save(&selecting("kept", "own")).await;
    until("the tenant's rules are stored", async || {
        last_good(&cluster).await.contains("kept")
    })
    .await;

    // While no replica runs, two Roles go, and a ConfigMap is saved that has never loaded.
    podtailor.replica(0).kill();
    let bindings = [
        revoke(&cluster, "kept").await,
        revoke(&cluster, "lost").await,
    ];
    let broken = rules_config_map("closed", "guard", "rules: [{name: guard, denny: no}]");
    cluster.apply(&broken).await;
    start_replica(&podtailor).await;

    assert_eq!(outcome(&cluster, RUNNER_NAMESPACE).await, "operator");
    for (tenant, expected) in [
        (
            "kept",
            "operator own the last good rules of the namespace kept apply, because podtailor cannot list configmaps",
        ),
        (
            "lost",
            "denied the request: the rules of the namespace lost are not known, because podtailor cannot list configmaps: configmaps is forbidden",
        ),
        (
            "closed",
            "denied the request: the ConfigMap closed/guard has never loaded",
        ),
    ] {
        let outcome = outcome(&cluster, tenant).await;
        assert!(outcome.contains(expected), "{outcome}");
    }

    podtailor.save(&selecting(NAMESPACE, "later")).await;
    until("a later edit is stored", async || {
        last_good(&cluster).await.contains("later")
    })
    .await;
    assert!(last_good(&cluster).await.contains("kept"));

    for binding in bindings {
        cluster.create(&binding).await;
    }
    cluster.apply(&selecting("closed", "guard")).await;
    for (tenant, expected) in [
        ("kept", "later operator own"),
        ("lost", "later operator"),
        ("closed", "guard later operator"),
    ] {
        wait_for_outcome(&cluster, tenant, |outcome| outcome == expected).await;
    }
}

#[tokio::test]
async fn a_team_joins_and_leaves_with_a_label() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaceSelector": {"matchLabels": {"ci": "rules"}}});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    for namespace in ["a", "b", "outsider"] {
        cluster.add_namespace(namespace).await;
        cluster.apply(&selecting(namespace, namespace)).await;
    }
    let label = async |namespace, value: Value| {
        let patch = json!({"metadata": {"labels": {"ci": value}}});
        cluster.patch("Namespace", "", namespace, &patch).await;
    };
    // podtailor's own namespace is the operator's, whatever its labels.
    podtailor.save(&selecting(NAMESPACE, "operator")).await;
    for namespace in [NAMESPACE, "a", "b"] {
        label(namespace, "rules".into()).await;
    }
    wait_for_outcome(&cluster, "a", |outcome| outcome == "a operator").await;
    wait_for_outcome(&cluster, "b", |outcome| outcome == "b operator").await;
    assert_eq!(outcome(&cluster, "outsider").await, "operator");

    let stores_a = async || last_good(&cluster).await.contains(r#"\"namespace\":\"a\""#);
    until("a's rules are stored", &stores_a).await;
    label("a", Value::Null).await;
    wait_for_outcome(&cluster, "a", |outcome| outcome == "operator").await;
    until("a's last good rules are gone", async || !stores_a().await).await;

    let mut serve = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
    serve.args([
        "serve",
        "--listen=127.0.0.1:0",
        "--admin-listen=127.0.0.1:0",
        "--rules-namespace-selector=ci in rules",
    ]);
    let error = serve.try_run().await.unwrap_err();
    assert!(
        error.contains("--rules-namespace-selector is not a label selector"),
        "{error}"
    );
}
