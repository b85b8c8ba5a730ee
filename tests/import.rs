//! `podtailor import` on files, and templates that are loaded as they are.

#![cfg(test)]

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

const TEMPLATE: &str = "{spec: {containers: [{name: $job, workingDir: /found}]}}";
const RUNNER_SPEC: &str = "{spec: {
  containers: [{name: runner, volumeMounts: [{name: t, mountPath: /t}],
    env: [{name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: /t/b}]}],
  volumes: [{name: t, configMap: {name: two}}]}}";

struct Ran {
    ok: bool,
    stdout: String,
    stderr: String,
}

/// Runs podtailor in a folder where the file `in.yaml` holds `text`.
fn podtailor(line: &str, text: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.yaml"), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_podtailor"));
    command
        .args(line.split_whitespace())
        .current_dir(&folder)
        .env("NO_COLOR", "1");
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        ok: output.status.success(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn input(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hook-templates/inputs");
    fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap()
}

const ALL: &str = "--scale-set *";

fn import(flags: &str, text: &str) -> String {
    let ran = podtailor(&format!("import in.yaml {flags}"), text);
    assert!(ran.ok, "{}", ran.stderr);
    ran.stdout
}

/// The `spec` that `rules` give a built-in pod, whose runner is of the scale set `linux-large`.
fn applied(rules: &str, pod: &str) -> Value {
    let ran = podtailor(
        &format!("apply --rules in.yaml --runner runner -o json {pod}"),
        rules,
    );
    assert!(ran.ok, "{}", ran.stderr);
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["spec"].take()
}

fn rules(printed: &str) -> Vec<Value> {
    let config_maps: Vec<Value> = serde_saphyr::from_multiple(printed).unwrap();
    let read = |config_map: &Value| -> Value {
        serde_saphyr::from_str(config_map["data"]["rules.yaml"].as_str().unwrap()).unwrap()
    };
    config_maps
        .iter()
        .flat_map(|one| read(one)["rules"].as_array().unwrap().clone())
        .collect()
}

fn config_map(name: &str, data: &Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        .to_string()
}

#[test]
fn each_kind_of_file_gives_the_pod_that_the_hooks_gave() {
    let requests = "/containers/0/resources/requests";
    for (name, flags, pod, pointer, expected) in [
        (
            "clear-1001",
            "",
            "workflow-0.8",
            "/securityContext",
            json!({"runAsNonRoot": true}),
        ),
        (
            "helm-values",
            "",
            "workflow-0.8",
            requests,
            json!({"cpu": "6", "memory": "12Gi"}),
        ),
        (
            "in-secret",
            "",
            "workflow-0.8",
            "/containers/0/env/3/valueFrom/secretKeyRef",
            json!({"name": "job-pod-env", "key": "CACHE_USER"}),
        ),
        (
            "other-objects",
            "",
            "workflow-0.8",
            "/volumes/4/name",
            json!("tools"),
        ),
        (
            "plain-configmap",
            "",
            "step-0.8",
            requests,
            json!({"cpu": "3", "memory": "6Gi"}),
        ),
        (
            "several-keys",
            "--key linux-large.yaml",
            "workflow-0.8",
            requests,
            json!({"cpu": "8", "memory": "32Gi"}),
        ),
        (
            "stray-field",
            "",
            "workflow-0.8",
            requests,
            json!({"cpu": "1", "memory": "3Gi"}),
        ),
        ("unpin", "", "workflow-0.7", "/nodeName", Value::Null),
        (
            "with-script",
            "",
            "workflow-0.8",
            requests,
            json!({"cpu": "2", "memory": "4Gi"}),
        ),
    ] {
        let spec = applied(&import(&format!("{flags} {ALL}"), &input(name)), pod);
        assert_eq!(
            spec.pointer(pointer).unwrap_or(&Value::Null),
            &expected,
            "{name}"
        );
    }
}

#[test]
fn a_release_or_its_values_say_which_key_is_for_which_scale_set() {
    let two = config_map(
        "two",
        &json!({"a": "spec: {hostname: other}", "b": TEMPLATE}),
    );
    let values = format!("{{githubConfigUrl: u, template: {RUNNER_SPEC}}}");
    let extension = format!(
        "{{runner: {{kubernetesMode: {{extension: {{yaml: {}}}}}}}}}",
        json!(TEMPLATE)
    );
    for (text, namespaces, scale_set) in [
        (
            format!("{two}\n---\n{{runnerScaleSetName: gpu_large, template: {RUNNER_SPEC}}}"),
            Value::Null,
            "gpu-large",
        ),
        (
            format!(
                "{{chart: {{runnerScaleSetName: sub, template: {RUNNER_SPEC}}}, extraObjects: [{two}]}}"
            ),
            Value::Null,
            "sub",
        ),
        (
            format!(
                "{two}\n---\n{{kind: HelmRelease, metadata: {{name: flux, namespace: ci}}, spec: {{values: {values}}}}}"
            ),
            json!(["ci"]),
            "flux",
        ),
        (
            format!(
                "{{kind: Application, metadata: {{name: argo}}, spec: {{source: {{helm: {{values: {}}}}}}}}}",
                json!(extension)
            ),
            Value::Null,
            "argo",
        ),
        (
            format!(
                "{{kind: List, items: [{two}, {{kind: AutoscalingRunnerSet, metadata: {{name: set}}, spec: {{template: {RUNNER_SPEC}}}}}]}}"
            ),
            Value::Null,
            "set",
        ),
    ] {
        let [rule] = &rules(&import("", &text))[..] else {
            panic!("not one rule from {text}")
        };
        assert_eq!(rule["match"]["scaleSets"], json!([scale_set]), "{text}");
        assert_eq!(rule["match"]["namespaces"], namespaces, "{text}");
        assert!(rule["mutate"].to_string().contains("/found"), "{text}");
    }
}

#[test]
fn a_harmful_result_is_kept_and_a_comment_says_what_to_delete() {
    let printed = import(ALL, "spec: {initContainers: [{name: warm, image: alpine}]}");
    let names = |rules: &str| {
        let spec = applied(rules, "workflow-0.8");
        spec["initContainers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&printed), ["warm"]);
    assert!(
        printed.contains("# Hooks 0.8 add the init container `fs-init`"),
        "{printed}"
    );
    let lines = printed
        .lines()
        .filter(|line| line.trim() != "- $patch: replace");
    assert_eq!(
        names(&lines.collect::<Vec<_>>().join("\n")),
        ["fs-init", "warm"]
    );
}

#[test]
fn nothing_is_printed_of_a_secrets_other_keys() {
    let secret = |keys: &str| format!("{{kind: Secret, metadata: {{name: s}}, {keys}}}");
    // `spec: {hostname: found}` and `hunter2`
    let encoded = "data: {pod: c3BlYzoge2hvc3RuYW1lOiBmb3VuZH0=, token: aHVudGVyMg==}";
    assert!(import(ALL, &secret(encoded)).contains("hostname: found"));
    for (flags, keys) in [
        ("", encoded),
        ("--key token", encoded),
        ("", "stringData: {a: \"spec:\\n  hunter2: [\"}"),
        (
            "",
            "stringData: {a: 'spec: {hostname: a}', b: 'spec: {hunter2: b}'}",
        ),
        ("", "stringData: {token: hunter2, ]"),
        ("", "stringData: {token: *hunter2}"),
    ] {
        let ran = podtailor(&format!("import in.yaml {flags} {ALL}"), &secret(keys));
        let all = ran.stdout + &ran.stderr;
        assert!(
            !all.contains("hunter2") && !all.contains("aHVudGVyMg"),
            "{all}"
        );
    }
}

#[test]
fn what_is_unclear_or_broken_is_named_and_nothing_is_imported() {
    for (flags, text, expected) in [
        (
            "",
            input("several-keys"),
            "holds several templates: linux-large.yaml, linux-small.yaml",
        ),
        (
            "--key absent",
            input("several-keys"),
            "under the key `absent`",
        ),
        (
            ALL,
            format!("{TEMPLATE}\n---\n{TEMPLATE}"),
            "would apply to the same pods",
        ),
        ("", TEMPLATE.to_owned(), "nothing says which scale sets"),
        (
            "--scale-set=",
            TEMPLATE.to_owned(),
            "nothing says which scale sets",
        ),
        ("", "kind: Service".to_owned(), "found no hook template"),
        (
            "",
            "spec: {containers: [{name: job}]}".to_owned(),
            "name it `$job`",
        ),
        ("", config_map("c", &json!({"a": "spec:\n  a: ["})), "key a"),
        (
            "",
            input("plain-configmap").replace("6Gi", "6GB"),
            "in.yaml:12:",
        ),
    ] {
        let ran = podtailor(&format!("import in.yaml {flags}"), &text);
        assert!(
            !ran.ok && ran.stdout.is_empty() && ran.stderr.contains(expected),
            "{expected}: {}",
            ran.stderr
        );
    }
}

#[test]
fn a_template_that_kubernetes_would_refuse_is_imported_with_the_cause() {
    let ran = podtailor("import in.yaml --scale-set a", &input("invalid-name"));
    assert!(ran.ok && ran.stdout.contains("pip_cache"));
    assert!(
        ran.stderr.contains("`pip_cache` is not a valid") && ran.stderr.contains("can never work"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_name_gives_the_same_rules_however_its_accents_are_encoded() {
    for name in ["caf\u{e9}", "cafe\u{301}"] {
        let printed = import(ALL, &config_map(name, &json!({"content": TEMPLATE})));
        assert_eq!(rules(&printed)[0]["name"], "hook-template");
    }
}

/// What `check` says of a file that loads.
fn warnings(text: &str) -> String {
    let ran = podtailor("check in.yaml", text);
    assert!(ran.ok, "{}", ran.stderr);
    ran.stderr
}

#[test]
fn a_file_loads_as_it_is_kept_and_check_says_what_was_passed_over() {
    let requests = "/containers/0/resources/requests/cpu";
    for (name, pointer, expected, warning) in [
        (
            "plain-configmap",
            requests,
            "3",
            "must say which scale sets",
        ),
        ("other-objects", "/volumes/4/name", "tools", ""),
        ("with-script", requests, "2", "key job-started.sh"),
        (
            "stray-field",
            requests,
            "1",
            "it belongs at `metadata.labels`",
        ),
    ] {
        assert_eq!(
            applied(&input(name), "workflow-0.8")
                .pointer(pointer)
                .unwrap(),
            expected,
            "{name}"
        );
        let said = warnings(&input(name));
        assert!(
            said.contains(warning) && said.is_empty() == warning.is_empty(),
            "{name}: {said}"
        );
    }
}

#[test]
fn what_cannot_load_says_why() {
    let misspelt = input("with-script").replace("    spec:", "    sepc:");
    for (text, expected) in [
        (input("helm-values"), "`podtailor import`"),
        (input("in-secret"), "`podtailor import`"),
        (input("invalid-name"), "pip_cache"),
        (input("several-keys"), "podtailor import --key"),
        (
            format!("{TEMPLATE}\n---\n{TEMPLATE}"),
            "apply to the same pods",
        ),
        (
            format!(
                "{}\n---\n{}",
                annotated("a", "gpu-*"),
                annotated("b", "arm, gpu-large")
            ),
            "apply to the same pods",
        ),
        (
            "{kind: PodTemplate, template: {spec: {hostname: a}}}".to_owned(),
            "the hooks read nothing under `template`",
        ),
        (misspelt, "did you mean `spec`?"),
        (
            input("other-objects").replace("kind: ConfigMap", "kind: Configmap\n")
                + "---\nrules: []",
            "did you mean `ConfigMap`?",
        ),
    ] {
        let ran = podtailor("check in.yaml", &text);
        assert!(
            !ran.ok && ran.stderr.contains(expected),
            "{expected}: {}",
            ran.stderr
        );
    }
}

#[test]
fn arcs_label_stands_in_for_the_annotation() {
    let labelled = |scale_set: &str| {
        let labels = format!("  labels: {{actions.github.com/scale-set-name: {scale_set}}}\ndata:");
        applied(
            &input("plain-configmap").replace("data:\n  content", &format!("{labels}\n  content")),
            "workflow-0.8",
        )
    };
    assert_eq!(
        labelled("linux-large")["containers"][0]["resources"]["requests"]["cpu"],
        "3"
    );
    assert_eq!(labelled("gpu")["containers"][0]["resources"], json!({}));
}

fn annotated(name: &str, scale_sets: &str) -> String {
    let metadata = json!({"name": name, "namespace": "podtailor", "labels": {"podtailor.dev/rules": "true"}, "annotations": {"podtailor.dev/scale-sets": scale_sets}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": TEMPLATE}})
        .to_string()
}

#[test]
fn templates_for_different_scale_sets_pass_side_by_side() {
    let both = format!(
        "{}\n---\n{}",
        annotated("a", "*-gpu"),
        annotated("b", "*-arm")
    );
    assert_eq!(warnings(&both), "");
    // They are kept in podtailor's namespace, which says nothing of their runners'.
    let imported = rules(&import("", &both));
    assert_eq!(imported.len(), 2);
    assert!(
        imported
            .iter()
            .all(|rule| rule["match"]["namespaces"].is_null())
    );
}

#[test]
fn a_rule_keeps_to_the_namespace_of_its_template() {
    let metadata = json!({"name": "t", "namespace": "arc-deploy"});
    for object in [
        json!({"kind": "ConfigMap", "metadata": metadata, "data": {"a": TEMPLATE}}),
        json!({"kind": "Secret", "metadata": metadata, "stringData": {"a": TEMPLATE}}),
        json!({"kind": "HelmRelease", "metadata": metadata, "spec": {"values": {"runner": {"kubernetesMode": {"extension": {"yaml": TEMPLATE}}}}}}),
    ] {
        for flags in [ALL, "--scale-set linux"] {
            let imported = rules(&import(flags, &object.to_string()));
            assert_eq!(
                imported[0]["match"]["namespaces"],
                json!(["arc-deploy"]),
                "{object}"
            );
        }
    }
}

#[test]
fn no_value_of_a_secrets_template_is_printed() {
    let job = |fields: &str| format!("spec: {{containers: [{{name: $job, {fields}}}]}}");
    let env = "env: [{name: A, value: hunter2}]";
    let sidecar = format!("{{name: s, image: i, {env}}}");
    for (template, is_imported) in [
        (job(env), true),
        (job(&format!("{env}, stray: hunter2, hunter2: x")), true),
        (
            format!("spec: {{containers: [{sidecar}], initContainers: [{sidecar}, {sidecar}]}}"),
            true,
        ),
        (job("env: [{name: A, value: '$(A) hunter2'}]"), false),
        (job("args: [--token, hunter2]"), false),
        (
            job("lifecycle: {postStart: {exec: {command: [hunter2]}}}"),
            false,
        ),
        (
            job("livenessProbe: {httpGet: {port: 1, httpHeaders: [{name: a, value: hunter2}]}}"),
            false,
        ),
        (job(&format!("{env}, tty: hunter2")), false),
        (
            "metadata: {annotations: {token: hunter2}}".to_owned(),
            false,
        ),
    ] {
        let secret =
            json!({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": template}});
        let ran = podtailor("import in.yaml --scale-set a", &secret.to_string());
        assert_eq!(ran.ok, is_imported, "{template}: {}", ran.stderr);
        assert_eq!(ran.stdout.contains("secretKeyRef"), is_imported);
        let all = ran.stdout + &ran.stderr;
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[test]
fn a_template_that_is_loaded_as_it_is_gives_the_pod_of_its_imported_rule() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hook-templates/recorded");
    let recorded = ["adds", "clears", "overwrites", "variables"]
        .map(|name| fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap());
    let others = [
        "spec: {tolerations: [{operator: Exists}], hostname: null}",
        "spec: {volumes: [{name: a, secret: {secretName: a, defaultMode: 0400}}]}",
        "spec: {hostAliases: [{ip: 10.0.0.1, hostnames: [a]}, {ip: 10.0.0.1, hostnames: [b]}]}",
        "spec: {containers: [{name: $job, args: ['${{ text }}'], envFrom: [{configMapRef: {name: a}}]}]}",
    ];
    for template in recorded.iter().map(String::as_str).chain(others) {
        let imported = import(ALL, template);
        for pod in ["workflow-0.8", "workflow-0.7-scheduler", "step-0.7"] {
            assert_eq!(
                applied(template, pod),
                applied(&imported, pod),
                "{template}"
            );
        }
    }
    let said = warnings(&input("clear-1001"));
    assert!(
        said.contains("in.yaml:3:3") && said.contains("fsGroup: 1001"),
        "{said}"
    );
}

#[test]
fn a_template_is_the_base_for_other_rules_whatever_their_order() {
    let template =
        "spec: {containers: [{name: $job, resources: {requests: {cpu: 400m, memory: 2Gi}}}]}";
    let gpu = "rules: [{name: gpu, priority: -5000, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {cpu: 2}, limits: {nvidia.com/gpu: 1}}}]}}}}]";
    let gpu = config_map("a-gpu", &json!({"rules.yaml": gpu}));
    for base in [import(ALL, template), template.to_owned()] {
        let spec = applied(&format!("{gpu}\n---\n{base}"), "workflow-0.8");
        let resources = &spec["containers"][0]["resources"];
        assert_eq!(
            [
                &resources["requests"]["cpu"],
                &resources["requests"]["memory"],
                &resources["limits"]["nvidia.com/gpu"]
            ],
            ["2", "2Gi", "1"]
        );
    }
}

#[test]
fn a_variable_can_extend_the_workflows_own() {
    let template = input("env-reference");
    for rules in [import(ALL, &template), template] {
        let ran = podtailor(
            "apply --rules in.yaml --env NODE_OPTIONS=-a -o json workflow-0.8",
            &rules,
        );
        let pod: Value = serde_json::from_str(&ran.stdout).unwrap();
        let variables = pod["spec"]["containers"][0]["env"]
            .as_array()
            .unwrap()
            .iter();
        let values: Vec<_> = variables
            .filter(|one| one["name"] == "NODE_OPTIONS")
            .map(|one| &one["value"])
            .collect();
        assert_eq!(values, ["-a", "$(NODE_OPTIONS) --use-openssl-ca"]);
    }
}

#[test]
fn policies_load_and_read_the_objects_beside_them() {
    let beside = "
---
{apiVersion: v1, kind: Namespace, metadata: {name: arc-runners, labels: {purpose: ci}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: site, namespace: arc-runners}, data: {proxy: 'http://proxy'}}";
    for (name, pointer, expected) in [
        ("policy-cel", "/metadata/labels/evict", "never"),
        (
            "policy-context",
            "/spec/containers/0/env/0/value",
            "http://proxy",
        ),
        ("policy-namespace-labels", "/spec/nodeSelector/pool", "ci"),
    ] {
        let ran = podtailor(
            "apply --rules in.yaml --context in.yaml -o json workflow-0.8",
            &(input(name) + beside),
        );
        assert!(ran.ok, "{}", ran.stderr);
        assert_eq!(
            serde_json::from_str::<Value>(&ran.stdout)
                .unwrap()
                .pointer(pointer)
                .unwrap(),
            expected
        );
    }
}
