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
            "/containers/0/env/3/value",
            json!("builder"),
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
        let spec = applied(&import(flags, &input(name)), pod);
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
    let printed = import("", "spec: {initContainers: [{name: warm, image: alpine}]}");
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
    assert!(import("", &secret(encoded)).contains("hostname: found"));
    for (flags, keys) in [
        ("", encoded),
        ("--key token", encoded),
        ("", "stringData: {a: \"spec:\\n  hunter2: [\"}"),
        (
            "",
            "stringData: {a: 'spec: {hostname: a}', b: 'spec: {hunter2: b}'}",
        ),
        ("", "stringData: {token: hunter2, ]"),
    ] {
        let ran = podtailor(&format!("import in.yaml {flags}"), &secret(keys));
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
            "",
            format!("{TEMPLATE}\n---\n{TEMPLATE}"),
            "would apply to the same pods",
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
    let ran = podtailor("import in.yaml", &input("invalid-name"));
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
        let printed = import("", &config_map(name, &json!({"content": TEMPLATE})));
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
        ("several-keys", requests, "1", "podtailor import --key"),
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

#[test]
fn a_template_that_is_loaded_as_it_is_never_differs_from_the_hooks_in_silence() {
    for (name, line) in [("clear-1001", "in.yaml:3:3"), ("unpin", "in.yaml:3:3")] {
        let said = warnings(&input(name));
        assert!(
            said.contains(line) && said.contains("podtailor import"),
            "{said}"
        );
    }
    let job = |fields: &str| format!("containers: [{{name: $job, {fields}}}]");
    for (spec, pod, differs) in [
        (
            "securityContext: {fsGroup: 5}".to_owned(),
            "workflow-0.8",
            false,
        ),
        (
            "nodeSelector: {a: b}, tolerations: [{key: a}], hostname: null".to_owned(),
            "workflow-0.8",
            false,
        ),
        (
            job("command: [sh], env: [{name: CI, value: 'no'}]"),
            "workflow-0.8",
            false,
        ),
        ("securityContext: {}".to_owned(), "workflow-0.8", true),
        (
            "affinity: {podAffinity: {}}".to_owned(),
            "workflow-0.7-scheduler",
            true,
        ),
        (
            "initContainers: [{name: a, image: a}]".to_owned(),
            "workflow-0.8",
            true,
        ),
        (
            "tolerations: [{operator: Exists}]".to_owned(),
            "workflow-0.8",
            true,
        ),
        (
            "volumes: [{name: a, secret: {secretName: a, defaultMode: 0400}}]".to_owned(),
            "workflow-0.8",
            true,
        ),
        (job("args: null, tty: true"), "workflow-0.8", true),
        (job("env: [{name: CI}], tty: true"), "workflow-0.8", true),
        (
            job("envFrom: [{configMapRef: {name: a}}]"),
            "step-0.7",
            true,
        ),
        (
            job("tty: true}, {name: $job, stdin: true"),
            "workflow-0.8",
            true,
        ),
        (
            job("tty: true}, {name: $*, stdin: true"),
            "workflow-0.8",
            true,
        ),
    ] {
        let template = format!("spec: {{{spec}}}");
        assert_eq!(
            applied(&template, pod) != applied(&import("", &template), pod),
            differs,
            "{spec}"
        );
        assert_eq!(
            warnings(&template).contains("podtailor import"),
            differs,
            "{spec}"
        );
    }
}

#[test]
fn a_variable_can_extend_the_workflows_own() {
    let template = input("env-reference");
    for rules in [import("", &template), template] {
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
