//! The offline commands, as a user runs them.

// Lets Clippy allow in the helpers what it allows in tests.
#![cfg(test)]

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

const RUNNER: &str = "--runner tests/recordings/runner-objects.json";

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs a command line, in which `TMP` is a folder that holds `files`.
fn run(line: &str, files: &[(&str, &str)]) -> Ran {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let tmp = folder.path().to_str().unwrap();
    let script = format!(
        "podtailor() {{ '{}' \"$@\"; }}; {}",
        env!("CARGO_BIN_EXE_podtailor"),
        line.replace("TMP", tmp)
    );
    let output = Command::new("sh")
        .args(["-c", &script])
        .env("NO_COLOR", "1")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().replace(tmp, "TMP");
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn apply_shows_why_each_rule_did_or_did_not_apply_and_a_diff() {
    let rules = [
        "arm",
        "cost-labels",
        "gpu",
        "job-sizes",
        "repository-identity",
        "team-limits",
    ]
    .map(|name| format!("--rules examples/{name}.yaml"))
    .join(" ");
    let ran = run(
        &format!(
            "podtailor apply {rules} --rules tests/rules/trainer.yaml {RUNNER} tests/recordings/hooks-0.7.0-workflow.json"
        ),
        &[],
    );
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
    insta::assert_snapshot!("apply", ran.stdout);
}

#[test]
fn each_output_format_gives_the_same_pod_and_nothing_else() {
    let recording = "tests/recordings/hooks-0.7.0-workflow.json";
    let output = |format| {
        run(&format!("podtailor apply --rules examples/gpu.yaml --rules tests/hook-templates/bare.yaml --scale-set gpu-a -o {format} - < {recording}"), &[]).stdout
    };
    let json: Value = serde_json::from_str(&output("json")).unwrap();
    let mut patched = serde_json::from_str::<Value>(&fs::read_to_string(recording).unwrap())
        .unwrap()["request"]["object"]
        .take();
    json_patch::patch(
        &mut patched,
        &serde_json::from_str::<json_patch::Patch>(&output("patch")).unwrap(),
    )
    .unwrap();
    assert_eq!(json["spec"]["nodeSelector"]["pool"], "gpu");
    assert_eq!(patched, json);
    assert_eq!(
        serde_saphyr::from_str::<Value>(&output("yaml")).unwrap(),
        json
    );
}

#[test]
fn apply_labels_a_step_job_only_where_a_rule_takes_steps() {
    let patch = |example| {
        run(&format!("podtailor apply --rules examples/{example}.yaml --env CI=true -o patch tests/recordings/hooks-0.7.0-step-job.json"), &[]).stdout
    };
    // A `deny` judges steps, though its rule does not name them.
    for example in ["arm", "job-sizes"] {
        assert!(patch(example).contains("/spec/template/metadata/labels"));
    }
    assert_eq!(patch("shm"), "[]\n");
}

#[test]
fn check_reports_every_problem_of_every_file() {
    let files = [
        (
            "a.yaml",
            "rules:\n- name: a\n  matc: {}\n  mutate:\n    patchStrategicMerge:\n      spec:\n        overhead: {memory: 4GB}\n- name: a\n",
        ),
        ("b.yml", "rules: [\n"),
        ("notes.txt", "not read"),
    ];
    let ran = run("podtailor check TMP", &files);
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
    insta::assert_snapshot!("check", ran.stderr);
}

#[test]
fn check_refuses_what_can_never_work_and_apply_still_runs_it() {
    let rules = "rules:\n- name: a\n  mutate: {patchStrategicMerge: {spec: {containers: [{name: $jobs, tty: true}]}}}\n";
    let [check, apply] = ["check TMP", "apply --rules TMP workflow-0.8"]
        .map(|command| run(&format!("podtailor {command}"), &[("a.yaml", rules)]));
    assert_eq!([check.code, apply.code], [1, 0]);
    for ran in [check, apply] {
        assert!(
            ran.stderr.contains("TMP/a.yaml:3:61") && ran.stderr.contains("did you mean `$job`?"),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn the_exit_status_tells_wrong_input_from_wrong_usage() {
    for (line, code, said) in [
        (
            "check examples tests/hook-templates/configmap.yaml",
            0,
            "ok: ",
        ),
        ("check TMP", 1, "has no .yaml"),
        ("check TMP/absent.yaml", 1, "TMP/absent.yaml"),
        ("serve --rules TMP/absent.yaml", 1, "TMP/absent.yaml"),
        ("apply --rules examples workflow-9", 1, "nor a built-in pod"),
        (
            "apply --rules examples examples/shm.yaml",
            1,
            "found a ConfigMap",
        ),
        (
            "apply --rules examples tests/recordings/runner-objects.json",
            1,
            "holds 2 objects",
        ),
        (
            "apply --rules examples --env JOB_SIZE=huge workflow-0.8",
            1,
            "denied: rule unknown-size",
        ),
        ("test examples/shm.yaml", 1, "found no cases"),
        ("apply workflow-0.8", 2, "--rules"),
        ("completions bash", 0, "--rules-namespace"),
    ] {
        let ran = run(&format!("podtailor {line}"), &[]);
        let text = ran.stdout + &ran.stderr;
        assert!(
            ran.code == code && text.contains(said),
            "{line}: {} {text}",
            ran.code
        );
    }
}

#[test]
fn every_example_has_cases_and_passes_them() {
    let names = |folder| {
        let names = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file());
        names
            .map(|path| path.file_name().unwrap().to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(names("examples"), names("examples/tests"));
    let ran = run("podtailor test examples", &[]);
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn each_way_for_a_case_to_fail_is_shown() {
    let suite = "
rules: [{name: a, match: {images: node*}, mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: a}}}}}]
---
cases:
- {name: passes, expect: {pod: {spec: {nodeSelector: {pool: a}}}}}
- {name: another value, expect: {pod: {spec: {nodeSelector: {pool: b}, containers: [{name: $job, tty: true}]}}}}
- {name: no such container, expect: {pod: {spec: {containers: [{name: $jbo, tty: true}]}}}}
- {name: changed, expect: {unchanged: true}}
- {name: admitted, pod: step-0.8, expect: {denied: closed}}
- {name: silent, pod: runner, expect: {unchanged: true, warnings: careful}}
";
    let ran = run("podtailor test TMP", &[("suite.yaml", suite)]);
    assert_eq!(ran.code, 1);
    insta::assert_snapshot!("test", ran.stdout);

    let misspelt = run(
        "podtailor test TMP",
        &[(
            "suite.yaml",
            &suite.replace("pool: b}", "pool: b}, hostnme: a"),
        )],
    );
    assert!(
        misspelt.code == 1 && misspelt.stderr.contains("TMP/suite.yaml:6:"),
        "{}",
        misspelt.stderr
    );
}

#[test]
fn the_committed_schema_is_current() {
    let is_current =
        run("podtailor schema", &[]).stdout == fs::read_to_string("rules.schema.json").unwrap();
    assert!(is_current, "run: cargo run -- schema > rules.schema.json");
}

#[test]
fn every_kind_of_file_is_read_as_utf_16_and_invalid_bytes_are_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input.yaml");
    let read = |path| fs::read_to_string(path).unwrap();
    let runs = "time;job;peak_memory_bytes;static_request_bytes\n2025-06-20T09:12:46Z;café;5;7\n";
    for (command, text) in [
        ("check FILE", read("examples/gpu.yaml")),
        (
            "import FILE --scale-set a",
            read("tests/hook-templates/bare.yaml"),
        ),
        (
            "apply --rules examples/gpu.yaml --scale-set a -o json - < FILE",
            read("tests/recordings/hooks-0.7.0-workflow.json"),
        ),
        ("sizes -o csv --backtest FILE", runs.to_owned()),
    ] {
        let line = format!("podtailor {command}").replace("FILE", path.to_str().unwrap());
        let run_on = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            run(&line, &[])
        };
        let plain = run_on(text.as_bytes());
        assert_eq!(plain.code, 0, "{command}: {}", plain.stderr);
        let marked = format!("\u{feff}{text}");
        assert_eq!(run_on(marked.as_bytes()).stdout, plain.stdout, "{command}");
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = marked.encode_utf16().flat_map(order).collect();
            assert_eq!(run_on(&bytes).stdout, plain.stdout, "{command}");
            assert!(
                run_on(&bytes[..bytes.len() - 1])
                    .stderr
                    .contains("not valid UTF-16")
            );
        }
        let latin = run_on(&[text.as_bytes(), b"# caf\xe9\n"].concat());
        assert_eq!(latin.code, 1, "{command}");
        assert!(latin.stderr.contains("not valid UTF-8"), "{}", latin.stderr);
        assert!(command.contains('<') || latin.stderr.contains("input.yaml"));
    }
}

#[test]
fn a_command_whose_output_is_closed_exits_with_141() {
    for line in [
        "schema",
        "completions bash",
        "check examples/gpu.yaml",
        "test examples",
        "apply --rules examples/gpu.yaml workflow-0.8",
        "import tests/hook-templates/bare.yaml --scale-set a",
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_podtailor"));
        let ran = command
            .args(line.split(' '))
            .stdout(closed)
            .output()
            .unwrap();
        assert_eq!(ran.status.code(), Some(141), "{line}: {ran:?}");
    }
}

#[test]
fn cel_and_kyverno_both_match_as_go_does() {
    for (pattern, text, expected) in [
        ("^[a&&b]+$", "a&b", true),
        (r"\bcaf\b", "café", true),
        (r"caf\B", "café", false),
        ("^[+--]+$", "+,-", true),
        ("^[a~~[]+$", "a~[", true),
        (r"^[^]\d-z]$", "-", false),
        (r"^[\x41-\x43[:digit:]]+$", "B7", true),
        (r"^\Qa.\E{x}\<$", "a.{x}<", true),
        (r"^\pL\p{Greek}\W$", "éαé", true),
    ] {
        let label =
            |value| serde_json::json!({"patchStrategicMerge": {"metadata": {"labels": value}}});
        let cel = format!("${{{{ string('{text}'.matches(r'{pattern}')) }}}}");
        let kyverno = "{{ to_string(regex_match(pattern, text)) }}";
        let rules = serde_json::json!({"rules": [{"name": "cel", "mutate": label(serde_json::json!({"cel": cel}))}]});
        let policy = serde_json::json!({
            "apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "kyverno"},
            "spec": {"rules": [{
                "name": "a",
                "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
                "context": [
                    {"name": "pattern", "variable": {"value": pattern}},
                    {"name": "text", "variable": {"value": text}},
                ],
                "mutate": label(serde_json::json!({"kyverno": kyverno})),
            }]},
        });
        let ran = run(
            "podtailor apply --rules TMP/rules.yaml workflow-0.8 -o json",
            &[("rules.yaml", &format!("{rules}\n---\n{policy}"))],
        );
        assert_eq!(ran.code, 0, "{pattern}: {}", ran.stderr);
        let pod: Value = serde_json::from_str(&ran.stdout).unwrap();
        for dialect in ["cel", "kyverno"] {
            assert_eq!(
                pod["metadata"]["labels"][dialect],
                expected.to_string(),
                "{dialect}: {pattern}"
            );
        }
    }
}

#[test]
fn a_mistake_is_named_before_a_job_meets_it() {
    let sized = |side| {
        format!(
            "mutate: {{patchStrategicMerge: {{spec: {{containers: [{{name: $job, resources: {{{side}: {{memory: 1m}}}}}}]}}}}}}"
        )
    };
    for (keys, code, said) in [
        ("validations: [{expression: requests.cpu <= 16}]", 0, ""),
        (
            "validations: [{expression: requests.cpu * 2 <= 16}]",
            1,
            "fails on every pod",
        ),
        (
            "validations: [{expression: \"object.spec.nodeSelector.pool == 'a'\"}]",
            0,
            "",
        ),
        ("match: {scaleSets: “gpu”}", 0, "curly quote"),
        ("match: {jobs: \"build\u{a0}\"}", 0, "a space at its end"),
        (
            "match: {repositories: 'https://github.com/acme/app'}",
            0,
            "not a URL",
        ),
        (
            "headroom: {requests: {cpu: 1}}\n  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {cpu: 8}}}]}}}",
            0,
            "but reserves 1",
        ),
        (
            "match: {pods: runner}\n  mutate: {patchStrategicMerge: {spec: {containers: [{name: $runner, resources: {limits: {cpu: 200m}}}]}}}",
            0,
            "raise it to 1",
        ),
        (&sized("requests"), 0, "thousandths"),
        (&sized("limits"), 1, "thousandths"),
    ] {
        let ran = run(
            "podtailor check TMP/r.yaml",
            &[("r.yaml", &format!("rules:\n- name: a\n  {keys}"))],
        );
        assert_eq!(
            (ran.code, ran.stderr.is_empty()),
            (code, said.is_empty()),
            "{keys}: {}",
            ran.stderr
        );
        assert!(ran.stderr.contains(said), "{keys}: {}", ran.stderr);
    }
}

#[test]
fn a_config_map_outside_podtailors_namespace_is_a_tenants_without_a_flag() {
    let team = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: team-a, labels: {podtailor.dev/rules: 'true'}}, \
                data: {r: 'rules: [{name: stop, deny: never}]'}}";
    for (flags, code) in [
        ("", 0),
        ("--namespace team-a", 1),
        ("--operator-namespace team-a", 1),
    ] {
        let ran = run(
            &format!("podtailor apply --rules TMP/r.yaml {flags} workflow-0.8"),
            &[("r.yaml", team)],
        );
        assert_eq!(ran.code, code, "{flags}: {}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn files_that_other_tools_complete_are_explained_or_linked() {
    let values = "runnerScaleSetName: gpu
githubConfigUrl: https://github.com/acme
template:
  spec:
    containers:
    - name: runner
      env: [{name: ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE, value: /config/job.yaml}]
      volumeMounts: [{name: config, mountPath: /config}]
    volumes: [{name: config, configMap: {name: job-template}}]";
    let files = [
        ("values.yaml", values),
        ("job.yaml", "spec: {nodeSelector: {pool: a}}"),
        ("main.tf", "resource {}"),
        (
            "flux.yaml",
            "spec: {containers: [{name: $job, resources: {limits: {memory: '${MEMORY}'}}}]}",
        ),
        ("cases.yaml", "cases:\n- name: a\n  expect:"),
    ];
    for (line, code, said) in [
        ("import TMP/values.yaml TMP/job.yaml", 0, "gpu"),
        ("import TMP/main.tf", 1, "with no file"),
        ("import TMP/flux.yaml --scale-set a", 1, "flux envsubst"),
        ("test TMP/cases.yaml", 1, "cases.yaml:3"),
    ] {
        let ran = run(&format!("podtailor {line}"), &files);
        let all = ran.stdout + &ran.stderr;
        assert!(ran.code == code && all.contains(said), "{line}: {all}");
    }
}
