//! `podtailor import` on a cluster, held against the pods that the stock hooks sent.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Podtailor, RUNNER_NAMESPACE, Run, Runner, arc_crd, eventually, project_path, yaml,
};

/// Each is a template, and the scale set that mounts it: the path that the hooks read, the mount, and the volume.
const MOUNTED: [(&str, &str, &str, &str); 4] = [
    (
        "adds",
        "/t/adds.yaml",
        "mountPath: /t/",
        "configMap: {name: templates}",
    ),
    (
        "clears",
        "/t/pod.yaml",
        "mountPath: /t/pod.yaml, subPath: clears.yaml",
        "secret: {secretName: runner-files}",
    ),
    (
        "overwrites",
        "/t/a/pod",
        "mountPath: /t",
        "projected: {sources: [{configMap: {name: templates, items: [{key: overwrites.yaml, path: a/pod}]}}]}",
    ),
    (
        "variables",
        "/t/variables.yaml",
        "mountPath: /t",
        "configMap: {name: templates}",
    ),
];

fn recorded(name: &str) -> String {
    fs::read_to_string(project_path(&format!(
        "tests/hook-templates/recorded/{name}.yaml"
    )))
    .unwrap()
}

async fn add_scale_sets(cluster: &Cluster) {
    let metadata = |name| json!({"name": name, "namespace": RUNNER_NAMESPACE});
    let mut data =
        json!({"unused.yaml": "spec: {hostname: unused}", "start.sh": "#!/bin/sh\necho: a: b"});
    for name in ["adds", "variables", "overwrites"] {
        data[format!("{name}.yaml")] = recorded(name).into();
    }
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("templates"), "data": data});
    let keys = json!({"clears.yaml": recorded("clears"), "github_token": "hunter2", "other": "spec: {hostname: hunter2}"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("runner-files"), "stringData": keys});
    cluster.create(&config_map).await;
    cluster.create(&secret).await;
    cluster.apply_yaml(&arc_crd("AutoscalingRunnerSet")).await;
    for (name, path, mount, volume) in MOUNTED {
        let scale_set = yaml(&format!(
            "
apiVersion: actions.github.com/v1alpha1
kind: AutoscalingRunnerSet
metadata: {{name: {name}, namespace: {RUNNER_NAMESPACE}}}
spec:
  runnerScaleSetName: another name on GitHub
  template:
    spec:
      containers:
      - name: runner
        env: [{{name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: {path}}}]
        volumeMounts: [{{name: t, {mount}}}]
      volumes: [{{name: t, {volume}}}]"
        ));
        eventually("scale sets are served", async || {
            cluster.try_apply(&scale_set).await
        })
        .await;
    }
}

/// What the API server stores of a pod that `runner` sends, less what differs for any two pods.
async fn stored(runner: &Runner, sent: &Value) -> Value {
    let mut pod = sent.clone();
    pod["metadata"]["name"] = runner.workflow_pod_name().into();
    pod["metadata"]["namespace"] = RUNNER_NAMESPACE.into();
    pod["metadata"]["labels"]["runner-pod"] = runner.name.as_str().into();
    let mut pod = eventually("the pod is admitted", async || {
        runner.try_dry_run(&pod).await
    })
    .await
    .object;
    let ours =
        json!({"labels": {"runner-pod": null}, "annotations": {"podtailor.dev/rules": null}});
    json_patch::merge(&mut pod["metadata"], &ours);
    normalize(&mut pod["spec"]);
    json!([
        pod["metadata"]["labels"],
        pod["metadata"]["annotations"],
        pod["spec"]
    ])
}

fn normalize(value: &mut Value) {
    match value {
        Value::String(name) if name.starts_with("kube-api-access-") => "token".clone_into(name),
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => {
            for (key, field) in fields {
                normalize(field);
                match (key.as_str(), field.as_array_mut()) {
                    ("env", Some(variables)) => *field = json!(as_the_kubelet_sets(variables)),
                    ("tolerations" | "volumes" | "volumeMounts", Some(items)) => {
                        items.sort_by_key(Value::to_string);
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn as_the_kubelet_sets(variables: &[Value]) -> BTreeMap<String, String> {
    let mut set = BTreeMap::<String, String>::new();
    for variable in variables {
        let value = variable["value"].as_str().unwrap_or_default().to_owned();
        let value = set.iter().fold(value, |value, (name, earlier)| {
            value.replace(&format!("$({name})"), earlier)
        });
        set.insert(variable["name"].as_str().unwrap().to_owned(), value);
    }
    set
}

#[tokio::test]
async fn imported_rules_give_each_scale_set_the_pod_that_the_hooks_gave_it() {
    let cluster = Cluster::start().await;
    let import = async |args: &[&str]| {
        let mut command = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
        command.arg("import").args(args).try_run().await
    };
    assert!(
        import(&[])
            .await
            .unwrap_err()
            .contains("has no AutoscalingRunnerSets")
    );

    let podtailor = Podtailor::start(&cluster).await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "builder")
        .await;
    add_scale_sets(&cluster).await;
    let one = import(&["--scale-set", "cl*"]).await.unwrap();
    assert_eq!(one.matches("kind: ConfigMap").count(), 1, "{one}");

    let printed = import(&[]).await.unwrap();
    assert!(
        !printed.contains("hunter2") && !printed.contains("unused"),
        "{printed}"
    );
    for config_map in serde_saphyr::from_multiple::<Value>(&printed).unwrap() {
        podtailor.save(&config_map).await;
    }

    // No rule takes this runner's pods, so they are stored as the hooks sent them.
    let untouched = Runner::named("untouched-1")
        .scale_set("untouched")
        .create(&cluster)
        .await;
    let pods = yaml(&recorded("pods"));
    for (name, ..) in MOUNTED {
        let runner = Runner::named(&format!("{name}-1"))
            .scale_set(name)
            .create(&cluster)
            .await;
        for (hooks, sent) in pods.as_object().unwrap() {
            let mut pair = [
                stored(&untouched, &sent[name]).await,
                stored(&runner, &sent["none"]).await,
            ];
            for pod in &mut pair {
                pod[1] = json!(pod[1].as_object().cloned().unwrap_or_default());
            }
            let [expected, actual] = pair.map(|pod| format!("{pod:#}\n"));
            let diff = similar::TextDiff::from_lines(&expected, &actual);
            assert!(
                expected == actual,
                "{name} under hooks {hooks}:\n{}",
                diff.unified_diff()
            );
        }
    }
}
