//! Patches that look right and are not: what the API server's own plugins make of ours.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{
    Admitted, Cluster, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, recording,
    rules_config_map, yaml,
};

/// One API server serves all the rows, since starting it takes longer than they do.
struct Bench<'a> {
    cluster: &'a Cluster,
    podtailor: Podtailor,
}

impl Bench<'_> {
    async fn merge(&self, spec: &str) {
        self.podtailor.save_rules("row", &merging(spec)).await;
    }

    async fn admit(&self, spec: &str, pod: &Value) -> Admitted {
        self.merge(spec).await;
        // The plugins read from caches, which may not have what a row has just created.
        eventually("the pod is admitted", async || {
            self.cluster.try_dry_run(pod).await
        })
        .await
    }

    async fn spec(&self, spec: &str) -> Value {
        self.admit(spec, &pod()).await.object["spec"].take()
    }
}

fn merging(spec: &str) -> String {
    format!("rules: [{{name: row, mutate: {{patchStrategicMerge: {{spec: {spec}}}}}}}]")
}

fn pod() -> Value {
    recording("hooks-0.8.1-workflow")
}

fn has_token(spec: &Value) -> bool {
    spec.to_string().contains("kube-api-access-")
}

fn warns(admitted: &Admitted, parts: &[&str]) -> bool {
    admitted
        .warnings
        .iter()
        .any(|warning| parts.iter().all(|part| warning.contains(part)))
}

#[tokio::test]
async fn each_patch_that_looks_right_and_is_not_comes_out_right() {
    let cluster = Cluster::start().await;
    let bench = Bench {
        podtailor: Podtailor::start(&cluster).await,
        cluster: &cluster,
    };
    a_priority_class_brings_its_own_priority(&bench).await;
    tolerations_are_appended_and_a_default_gives_way(&bench).await;
    the_token_follows_the_service_account(&bench).await;
    a_limit_ranges_default_gives_way(&bench).await;
    inheriting_overwrites_a_limit_ranges_default(&bench).await;
    a_device_request_gets_its_limit(&bench).await;
    scalars_are_coerced_and_alternatives_replaced(&bench).await;
    what_would_be_dropped_or_rejected_is_refused_first(&bench).await;
    a_pinned_pod_is_warned_of(&bench).await;
    our_shape_of_a_pod_is_the_api_servers(&cluster).await;
}

async fn a_priority_class_brings_its_own_priority(bench: &Bench<'_>) {
    bench.cluster.apply_yaml("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: ci}, value: 1000, preemptionPolicy: Never}").await;
    let mut spec = bench.spec("{priorityClassName: ci}").await;
    assert_eq!(
        [spec["priority"].take(), spec["preemptionPolicy"].take()],
        [json!(1000), json!("Never")]
    );

    let mut has_the_class = pod();
    has_the_class["spec"]["priorityClassName"] = json!("ci");
    let again = bench
        .admit("{priorityClassName: ci, hostname: changed}", &has_the_class)
        .await
        .object;
    assert_eq!(
        [&again["spec"]["priority"], &again["spec"]["hostname"]],
        [&json!(1000), &json!("changed")]
    );
}

async fn tolerations_are_appended_and_a_default_gives_way(bench: &Bench<'_>) {
    let spec = bench.spec("{tolerations: [{key: gpu, operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}]}").await;
    let seen: Vec<_> = spec["tolerations"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["key"], one["tolerationSeconds"]]))
        .collect();
    assert_eq!(
        json!(seen),
        json!([
            ["node.kubernetes.io/not-ready", 20],
            ["node.kubernetes.io/unreachable", 300],
            ["gpu", null]
        ])
    );
}

async fn the_token_follows_the_service_account(bench: &Bench<'_>) {
    assert!(!has_token(
        &bench.spec("{automountServiceAccountToken: false}").await
    ));

    for account in [
        "name: loud}, imagePullSecrets: [{name: own}]",
        "name: quiet}, automountServiceAccountToken: false",
    ] {
        bench.cluster.apply_yaml(&format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{namespace: {RUNNER_NAMESPACE}, {account}}}")).await;
    }
    let loud = bench.spec("{serviceAccountName: loud}").await;
    assert_eq!(
        [
            &loud["serviceAccountName"],
            &loud["serviceAccount"],
            &loud["imagePullSecrets"][0]["name"]
        ],
        ["loud", "loud", "own"]
    );
    assert!(
        has_token(&loud["volumes"])
            && has_token(&loud["containers"][0])
            && has_token(&loud["initContainers"][0])
    );
    assert!(!has_token(&bench.spec("{serviceAccountName: quiet}").await));

    bench.merge("{serviceAccountName: absent}").await;
    assert!(
        bench
            .cluster
            .try_dry_run(&pod())
            .await
            .unwrap_err()
            .contains(r#"serviceaccount "absent" not found"#)
    );
}

async fn a_limit_ranges_default_gives_way(bench: &Bench<'_>) {
    bench.cluster.add_runner_namespace("limited").await;
    bench.cluster.apply_yaml("{apiVersion: v1, kind: LimitRange, metadata: {name: a, namespace: limited}, spec: {limits: [{type: Container, default: {cpu: 1, memory: 1Gi}, defaultRequest: {cpu: 500m, memory: 512Mi}}]}}").await;
    let mut pod = pod();
    pod["metadata"]["namespace"] = json!("limited");
    let admitted = bench.admit("{containers: [{name: $job, resources: {requests: {cpu: 4}, limits: {memory: 128Mi}}}]}", &pod).await;
    assert_eq!(
        admitted.object["spec"]["containers"][0]["resources"],
        yaml("{requests: {cpu: '4', memory: 128Mi}, limits: {cpu: '4', memory: 128Mi}}")
    );
    assert!(
        warns(&admitted, &["job", "limits.cpu"]) && warns(&admitted, &["job", "requests.memory"]),
        "{:?}",
        admitted.warnings
    );
}

async fn inheriting_overwrites_a_limit_ranges_default(bench: &Bench<'_>) {
    let runner = Runner::named("r")
        .namespace("limited")
        .create(bench.cluster)
        .await;
    bench
        .podtailor
        .save_rules(
            "row",
            "rules: [{name: row, inherit: {container: resources}}]",
        )
        .await;
    let mut pod = runner.recording("hooks-0.8.1-workflow");
    pod["spec"]["containers"][0]["resources"] = yaml("requests: {memory: 300Mi}");
    let requests =
        runner.dry_run(&pod).await["spec"]["containers"][0]["resources"]["requests"].take();
    assert_eq!(requests, yaml("{cpu: 100m, memory: 300Mi}"));
}

async fn a_device_request_gets_its_limit(bench: &Bench<'_>) {
    let spec = bench
        .spec("{containers: [{name: $job, resources: {requests: {nvidia.com/gpu: 2}}}]}")
        .await;
    assert_eq!(
        spec["containers"][0]["resources"]["limits"],
        json!({"nvidia.com/gpu": "2"})
    );
}

async fn scalars_are_coerced_and_alternatives_replaced(bench: &Bench<'_>) {
    let spec = bench
        .spec(
            "{nodeSelector: {gpu: true, version: 1.10}, volumes: [{name: work, secret: {secretName: a, defaultMode: 0644}}], containers: [{name: $job,
              resources: {requests: {cpu: 0.5}}, env: [{name: NODE_ENV, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, {name: CI, value: 1}]}]}",
        )
        .await;
    assert_eq!(
        spec["nodeSelector"],
        json!({"gpu": "true", "version": "1.10"})
    );
    assert_eq!(
        spec["volumes"][2],
        json!({"name": "work", "secret": {"secretName": "a", "defaultMode": 420}})
    );
    let job = &spec["containers"][0];
    assert_eq!(
        [
            &job["resources"]["requests"]["cpu"],
            &job["env"][2]["value"],
            &job["env"][0]["valueFrom"]["fieldRef"]["fieldPath"]
        ],
        ["500m", "1", "spec.nodeName"]
    );
}

async fn what_would_be_dropped_or_rejected_is_refused_first(bench: &Bench<'_>) {
    for (spec, cause) in [
        ("{nodeSelecter: {a: b}}", "did you mean `nodeSelector`?"),
        (
            "{nodeSelector: {a: acme/trainer}}",
            "not a valid label value",
        ),
    ] {
        let config_map = rules_config_map("podtailor", "row", &merging(spec));
        let refusal = eventually("the ConfigMap is refused", async || {
            bench
                .cluster
                .try_apply(&config_map)
                .await
                .err()
                .ok_or("it was saved")
        })
        .await;
        assert!(
            refusal.contains(cause) && refusal.contains("rule: row"),
            "{refusal}"
        );
    }
    for (spec, cause) in [
        (
            "{containers: [{name: $job, volumeMounts: [{name: nope, mountPath: /a}]}]}",
            "\"nope\"",
        ),
        (
            "{nodeSelector: {a: 'acme/${{ env.CI }}'}}",
            "not a valid label value",
        ),
    ] {
        bench.merge(spec).await;
        let refusal = bench.cluster.try_dry_run(&pod()).await.unwrap_err();
        assert!(
            refusal.contains("denied the request: rule row: ") && refusal.contains(cause),
            "{refusal}"
        );
    }
}

async fn a_pinned_pod_is_warned_of(bench: &Bench<'_>) {
    let pinned = recording("hooks-0.7.0-workflow");
    for (spec, fate) in [
        ("{nodeSelector: {pool: gpu}}", "NodeAffinity"),
        (
            "{containers: [{name: $job, resources: {requests: {cpu: 8}}}]}",
            "OutOfcpu",
        ),
    ] {
        assert!(
            warns(&bench.admit(spec, &pinned).await, &[fate, "placement"]),
            "{spec}"
        );
        assert_eq!(bench.admit(spec, &pod()).await.warnings, [""; 0]);
    }
}

/// `podtailor schema` prints the fields and merge keys that the engine works from.
async fn our_shape_of_a_pod_is_the_api_servers(cluster: &Cluster) {
    let theirs: Value = serde_json::from_str(
        &cluster
            .kubectl(&["get", "--raw", "/openapi/v3/api/v1"])
            .await,
    )
    .unwrap();
    let ours: Value = serde_json::from_str(
        &cluster
            .command(env!("CARGO_BIN_EXE_podtailor"))
            .arg("schema")
            .run()
            .await,
    )
    .unwrap();
    let theirs: BTreeMap<_, _> = theirs["components"]["schemas"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, schema)| (name.rsplit('.').next().unwrap(), schema))
        .collect();
    let (mut keys, mut choices) = (0, 0);
    for (name, definition) in ours["definitions"]
        .as_object()
        .unwrap()
        .iter()
        .filter_map(|(name, definition)| Some((name.strip_prefix("pod.")?, definition)))
    {
        let fields = theirs[name]["properties"].as_object().unwrap();
        assert!(
            definition["properties"]
                .as_object()
                .unwrap()
                .keys()
                .filter(|field| *field != "$patch")
                .eq(fields.keys()),
            "the fields of {name}"
        );
        for (field, schema) in fields {
            let own = &definition["properties"][field];
            let key = schema
                .get("x-kubernetes-patch-merge-key")
                .unwrap_or(&schema["x-kubernetes-list-map-keys"][0]);
            // Kubernetes replaces these lists whole. Appending to them would give two entries of one name.
            let key = match (key, field.as_str()) {
                (Value::Null, "items") => &json!("path"),
                (Value::Null, "sysctls") => &json!("name"),
                (Value::Null, "options") if name == "PodDNSConfig" => &json!("name"),
                (Value::Null, "resizePolicy") => &json!("resourceName"),
                (Value::Null, "readinessGates") => &json!("conditionType"),
                _ => key,
            };
            assert_eq!(
                own["x-kubernetes-patch-merge-key"], *key,
                "the merge key of {name}.{field}"
            );
            keys += usize::from(key.is_string());
            if let Some((own, allowed)) = own.get("examples").zip(schema.get("enum")) {
                assert_eq!(own, allowed, "the values of {name}.{field}");
                choices += 1;
            }
        }
    }
    assert!(
        keys >= 15 && choices >= 10,
        "only {keys} keys and {choices} enums were compared"
    );
}
