//! Rules that read Namespaces, ConfigMaps and the runner.

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, eventually, rules_config_map, until,
};

/// A ClusterPolicy that copies `expression` into the annotation `name`.
fn reading(name: &str, context: &Value, expression: &str) -> String {
    let rule = json!({
        "name": "read",
        "match": {"any": [{"resources": {"kinds": ["Pod"], "names": ["*-workflow"]}}]},
        "context": [context],
        "mutate": {"patchStrategicMerge": {"metadata": {"annotations": {name: format!("{{{{ {expression} }}}}")}}}},
    });
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": {"rules": [rule]}}).to_string()
}

fn site(namespace: &str) -> String {
    reading(
        "site",
        &json!({"name": "site", "configMap": {"name": "site", "namespace": namespace}}),
        "site.data.proxy",
    )
}

fn call(name: &str, path: &str, field: &str) -> String {
    reading(
        name,
        &json!({"name": "found", "apiCall": {"urlPath": path, "jmesPath": field}}),
        "found",
    )
}

/// Whether Namespaces are watched, and whether ConfigMaps are.
async fn is_watching(podtailor: &Podtailor) -> [bool; 2] {
    let has = async |watch: &str| {
        let series = format!("podtailor_watch_staleness_seconds{{watch=\"{watch}\"}}");
        podtailor.replica(0).metric(&series).await.is_some()
    };
    [
        has("context-namespaces").await,
        has("context-configmaps").await,
    ]
}

#[tokio::test]
async fn what_rules_read_is_watched_only_while_they_do_and_a_tenant_reads_only_its_own() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .values(json!({"rulesNamespaces": [RUNNER_NAMESPACE]}))
        .start(&cluster)
        .await;
    let runner = Runner::named("gpu-1")
        .scale_set("gpu")
        .create(&cluster)
        .await;
    let pod = runner.recording("hooks-0.8.1-workflow");
    let set_proxy = async |namespace: &str, proxy: &str| {
        let metadata = json!({"name": "site", "namespace": namespace});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"proxy": proxy}})).await;
    };
    let annotations = async || {
        runner
            .try_dry_run(&pod)
            .await
            .map(|admitted| admitted.object["metadata"]["annotations"].clone())
    };
    let becomes = async |key: &str, value: &str| {
        eventually(key, async || match annotations().await {
            Ok(all) if all[key] == value => Ok(()),
            other => Err(other),
        })
        .await;
    };
    set_proxy(NAMESPACE, "operator").await;
    set_proxy(RUNNER_NAMESPACE, "tenant").await;
    assert_eq!(is_watching(&podtailor).await, [false, false]);

    // The first pod after a rule has loaded waits for its watch.
    let runner_path =
        "namespaces/{{request.namespace}}/KIND/{{ request.object.metadata.labels.\"runner-pod\" }}";
    let rules = [
        site(NAMESPACE),
        call("phase", "/api/v1/namespaces/{{ request.namespace }}", "status.phase"),
        call("set", &format!("/api/v1/{}", runner_path.replace("KIND", "pods")), "metadata.labels.\"actions.github.com/scale-set-name\""),
        call("repo", &format!("/apis/actions.github.com/v1alpha1/{}", runner_path.replace("KIND", "ephemeralrunners")), "status.jobRepositoryName"),
        "rules: [{name: ci, match: {namespaceSelector: {matchLabels: {purpose: ci}}}, mutate: {patchStrategicMerge: {metadata: {annotations: {pool: ci}}}}}]".to_owned(),
    ];
    podtailor.save_rules("reads", &rules.join("\n---\n")).await;
    let all = annotations().await.unwrap();
    assert_eq!(
        [
            &all["site"],
            &all["phase"],
            &all["set"],
            &all["repo"],
            &all["pool"]
        ],
        [
            &json!("operator"),
            &json!("Active"),
            &json!("gpu"),
            &json!("acme/trainer"),
            &Value::Null
        ]
    );
    assert_eq!(is_watching(&podtailor).await, [true, true]);

    set_proxy(NAMESPACE, "edited").await;
    becomes("site", "edited").await;
    cluster
        .patch(
            "Namespace",
            "",
            RUNNER_NAMESPACE,
            &json!({"metadata": {"labels": {"purpose": "ci"}}}),
        )
        .await;
    becomes("pool", "ci").await;

    // Although the operator's rule has that ConfigMap watched.
    podtailor
        .save(&rules_config_map(
            RUNNER_NAMESPACE,
            "team",
            &site(NAMESPACE),
        ))
        .await;
    let refusal = annotations().await.unwrap_err();
    assert!(
        refusal.contains("can read only that namespace"),
        "{refusal}"
    );
    podtailor
        .save(&rules_config_map(
            RUNNER_NAMESPACE,
            "team",
            &site("{{ request.namespace }}"),
        ))
        .await;
    podtailor.save_rules("reads", "rules: []").await;
    assert_eq!(annotations().await.unwrap()["site"], "tenant");

    podtailor.save_rules("reads", &site("default")).await;
    let refusal = annotations().await.unwrap_err();
    assert!(refusal.contains("context.configMapNamespaces"), "{refusal}");

    cluster.delete("ConfigMap", NAMESPACE, "reads").await;
    cluster.delete("ConfigMap", RUNNER_NAMESPACE, "team").await;
    until("the watches end", async || {
        is_watching(&podtailor).await == [false, false]
    })
    .await;
}
