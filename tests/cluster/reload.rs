//! The main job, and what becomes of edits, broken edits and deletions.

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, eventually, recording,
    rules_config_map, until,
};

const RULES: &str = "
rules:
- name: builders
  mutate:
    patchStrategicMerge:
      spec:
        serviceAccountName: builder
        nodeSelector: {pool: builders}
        tolerations: [{key: pool, value: builders, effect: NoSchedule}]
        volumes: [{name: shm, emptyDir: {medium: Memory}}]
        containers:
        - name: $job
          resources: {requests: {cpu: 2}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
";

fn selecting(key: &str, value: &str) -> String {
    format!(
        "rules: [{{name: {key}, mutate: {{patchStrategicMerge: {{spec: {{nodeSelector: {{{key}: {value}}}}}}}}}}}]"
    )
}

async fn node_selector(cluster: &Cluster, namespace: &str) -> Value {
    let mut pod = recording("hooks-0.8.1-workflow");
    pod["metadata"]["namespace"] = namespace.into();
    cluster.dry_run(&pod).await["spec"]["nodeSelector"].take()
}

#[tokio::test]
async fn a_workflow_pod_is_stored_with_what_the_rule_gives_and_no_other_pod_is_touched() {
    let cluster = Cluster::start().await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "builder")
        .await;
    // Over HTTP/2; the other tests go through a Service, and so over HTTP/1.1.
    let podtailor = Podtailor::setup().by_url().start(&cluster).await;
    podtailor.save_rules("builders", RULES).await;

    for (name, hooks) in [
        ("old", "hooks-0.7.0-workflow"),
        ("new", "hooks-0.8.1-workflow"),
    ] {
        let runner = Runner::named(name).create(&cluster).await;
        runner.create(&runner.recording(hooks)).await;
        let pod = cluster
            .get("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
            .await;
        let (spec, job) = (&pod["spec"], &pod["spec"]["containers"][0]);
        let has = |list: &Value, entry| list.as_array().unwrap().contains(&entry);
        assert_eq!(
            pod["metadata"]["annotations"],
            json!({"podtailor.dev/rules": "builders"})
        );
        assert_eq!(
            [
                &spec["serviceAccountName"],
                &spec["nodeSelector"]["pool"],
                &job["resources"]["requests"]["cpu"]
            ],
            ["builder", "builders", "2"]
        );
        assert!(has(
            &spec["tolerations"],
            json!({"key": "pool", "value": "builders", "effect": "NoSchedule"})
        ));
        assert!(has(
            &spec["volumes"],
            json!({"name": "shm", "emptyDir": {"medium": "Memory"}})
        ));
        assert!(has(
            &job["volumeMounts"],
            json!({"name": "shm", "mountPath": "/dev/shm"})
        ));

        let (mut unlabelled, mut misnamed) = (runner.recording(hooks), runner.recording(hooks));
        unlabelled["metadata"] = json!({"name": "web-workflow", "namespace": RUNNER_NAMESPACE});
        misnamed["metadata"]["name"] = json!("web");
        let step = runner.dry_run(&runner.recording("hooks-0.8.1-step")).await;
        for other in [
            runner.pod.clone(),
            step,
            runner.dry_run(&unlabelled).await,
            runner.dry_run(&misnamed).await,
        ] {
            assert!(
                !other.to_string().contains("builder"),
                "{}",
                other["metadata"]["name"]
            );
        }
        let job = runner
            .dry_run(&runner.recording("hooks-0.7.0-step-job"))
            .await;
        assert_eq!(
            job["spec"]["template"]["metadata"]["labels"]["runner-pod"],
            Value::Null
        );
    }
}

#[tokio::test]
async fn edits_go_live_and_a_broken_one_disturbs_nothing() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .values(json!({"rulesNamespaces": ["team"]}))
        .start(&cluster)
        .await;
    podtailor.save_rules("a", &selecting("a", "one")).await;
    podtailor.save_rules("b", &selecting("b", "one")).await;
    podtailor.save_rules("a", &selecting("a", "two")).await;
    assert_eq!(
        node_selector(&cluster, RUNNER_NAMESPACE).await,
        json!({"a": "two", "b": "one"})
    );

    // A tenant's rules stay in its namespace, and the operator's have the last word.
    cluster.add_namespace("team").await;
    let tenant = "rules: [{name: z, mutate: {patchStrategicMerge: {spec: {nodeSelector: {a: tenant, z: tenant}}}}}]";
    podtailor.save(&rules_config_map("team", "z", tenant)).await;
    assert_eq!(
        node_selector(&cluster, "team").await,
        json!({"a": "two", "b": "one", "z": "tenant"})
    );

    cluster
        .delete("ValidatingWebhookConfiguration", "", "000-podtailor")
        .await;
    let broken = rules_config_map(
        NAMESPACE,
        "a",
        &selecting("a", "three").replace("spec", "spek"),
    );
    eventually("the broken edit is stored", async || {
        cluster.try_apply(&broken).await
    })
    .await;
    podtailor.save_rules("b", &selecting("b", "two")).await;
    let admitted = cluster
        .try_dry_run(&recording("hooks-0.8.1-workflow"))
        .await
        .unwrap();
    assert_eq!(
        admitted.object["spec"]["nodeSelector"],
        json!({"a": "two", "b": "two"})
    );
    let problem =
        "ConfigMap podtailor/a, key rules.yaml:1:50: unknown field `spek`; did you mean `spec`?";
    assert!(
        matches!(&admitted.warnings[..], [warning] if warning.contains("last good rules apply") && warning.contains(problem)),
        "{:?}",
        admitted.warnings
    );
    assert_eq!(
        podtailor
            .replica(0)
            .metric(r#"podtailor_source_broken{source="podtailor/a"}"#)
            .await,
        Some(1.0)
    );
    until("the ConfigMap has an Event", async || {
        let events = cluster.list("Event", NAMESPACE, "").await;
        events.iter().any(|event| {
            event["involvedObject"]["name"] == "a"
                && event["reason"] == "RulesBroken"
                && event["message"].as_str().unwrap().contains(problem)
        })
    })
    .await;

    cluster
        .patch(
            "ConfigMap",
            NAMESPACE,
            "b",
            &json!({"metadata": {"labels": null}}),
        )
        .await;
    until("b's rules are gone", async || {
        node_selector(&cluster, RUNNER_NAMESPACE).await == json!({"a": "two"})
    })
    .await;
    cluster.delete("ConfigMap", NAMESPACE, "a").await;
    until("a's rules are gone", async || {
        node_selector(&cluster, RUNNER_NAMESPACE).await.is_null()
    })
    .await;
    assert!(!podtailor.replica(0).metrics().await.contains("podtailor/a"));
    until("their last good text is gone", async || {
        !cluster
            .get("ConfigMap", NAMESPACE, "podtailor-last-good")
            .await["data"]
            .to_string()
            .contains("one")
    })
    .await;
}
