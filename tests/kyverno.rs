//! Runs Kyverno's policies, and admission policies, through `podtailor apply`.
//!
//! Each YAML document in `tests/kyverno/` is a [`Case`].

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

/// `policy`, `pod` and `change` are JSON merge patches: on a ClusterPolicy, on [`pod`], and on that pod.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    #[serde(rename = "case")]
    name: String,
    /// A rule gets a name, and if it has no `match` takes every Pod.
    #[serde(default)]
    rules: Vec<Value>,
    /// With these expressions in place of `rules`, the policy is a `MutatingPolicy`. A list is a `JSONPatch`.
    #[serde(default)]
    mutations: Vec<String>,
    /// The `spec` of a binding that stands before the policy.
    binding: Option<Value>,
    /// For `--context`.
    #[serde(default)]
    context: Vec<Value>,
    policy: Option<Value>,
    pod: Option<Value>,
    change: Option<Value>,
    /// Part of the error that must result.
    fails: Option<String>,
}

fn pod() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "build", "namespace": "ci", "labels": {"team": "ml"}},
        "spec": {"containers": [
            {"name": "job", "image": "node:22"},
            {"name": "redis", "image": "ghcr.io/acme/redis:7"},
        ]},
    })
}

fn patched(mut base: Value, patch: Option<&Value>) -> Value {
    json_patch::merge(&mut base, patch.unwrap_or(&json!({})));
    base
}

impl Case {
    fn run(mut self) -> Result<(), String> {
        for (index, rule) in self.rules.iter_mut().enumerate() {
            rule["name"] = format!("rule-{index}").into();
            if rule["match"].is_null() {
                rule["match"] = json!({"any": [{"resources": {"kinds": ["Pod"]}}]});
            }
        }
        let mut policy = json!({
            "apiVersion": "kyverno.io/v1",
            "kind": "ClusterPolicy",
            "metadata": {"name": "policy"},
            "spec": {"rules": self.rules},
        });
        if !self.mutations.is_empty() {
            policy["apiVersion"] = "policies.kyverno.io/v1".into();
            policy["kind"] = "MutatingPolicy".into();
            policy["spec"] = mutating(&self.mutations);
        }
        let input = patched(pod(), self.pod.as_ref());

        let folder = tempfile::tempdir().unwrap();
        let policy = patched(policy, self.policy.as_ref());
        let binding = self.binding.map(|spec| {
            let (version, kind) = ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicyBinding");
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "binding"}, "spec": spec})
        });
        let list = |items: Vec<Value>| json!({"kind": "List", "items": items}).to_string();
        let documents = binding.into_iter().chain([policy]).collect();
        fs::write(folder.path().join("policy.yaml"), list(documents)).unwrap();
        fs::write(folder.path().join("context.yaml"), list(self.context)).unwrap();
        fs::write(folder.path().join("input.yaml"), input.to_string()).unwrap();
        match (
            apply(folder.path(), &["--context", "context.yaml"]),
            self.fails,
        ) {
            (result, None) => compare(result?, patched(input, self.change.as_ref())),
            (Err(error), Some(expected)) if error.contains(&expected) => Ok(()),
            (result, Some(expected)) => Err(format!("expected `{expected}`, got {result:?}")),
        }
    }
}

fn mutating(expressions: &[String]) -> Value {
    let mutation = |expression: &String| {
        let (kind, key) = if expression.starts_with('[') {
            ("JSONPatch", "jsonPatch")
        } else {
            ("ApplyConfiguration", "applyConfiguration")
        };
        json!({"patchType": kind, key: {"expression": expression}})
    };
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    json!({"matchConstraints": {"resourceRules": [pods]}, "mutations": expressions.iter().map(mutation).collect::<Value>()})
}

/// Applies a folder's `policy.yaml` to its `input.yaml`.
fn apply(folder: &Path, flags: &[&str]) -> Result<Value, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_podtailor"))
        .args([
            "apply",
            "--rules",
            "policy.yaml",
            "input.yaml",
            "-o",
            "json",
        ])
        .args(flags)
        .current_dir(folder)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        Some(1) => Err(stderr.into_owned()),
        _ => panic!("podtailor ended with {}: {stderr}", output.status),
    }
}

/// Compares as Kyverno's CLI does, and without our own annotation.
fn compare(actual: Value, expected: Value) -> Result<(), String> {
    let [actual, expected] = [actual, expected].map(|pod| {
        let ours = json!({"metadata": {"annotations": {"podtailor.dev/rules": null}}});
        let mut pod = patched(pod, Some(&ours));
        if pod["metadata"]["namespace"].is_null() {
            pod["metadata"]["namespace"] = "default".into();
        }
        drop_empty(&mut pod);
        format!("{pod:#}\n")
    });
    if actual == expected {
        return Ok(());
    }
    let diff = similar::TextDiff::from_lines(&expected, &actual);
    Err(diff.unified_diff().header("expected", "actual").to_string())
}

/// Says whether anything is left.
fn drop_empty(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| drop_empty(field));
            !fields.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(drop_empty);
            !items.is_empty()
        }
        other => !other.is_null(),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn assert_all_pass(results: impl Iterator<Item = (String, Result<(), String>)>) {
    let results: Vec<_> = results.collect();
    let failures: Vec<_> = results
        .iter()
        .filter_map(|(name, result)| Some(format!("{name}:\n{}", result.as_ref().err()?)))
        .collect();
    assert!(!results.is_empty(), "found no cases");
    assert!(
        failures.is_empty(),
        "{} of {} cases fail\n\n{}",
        failures.len(),
        results.len(),
        failures.join("\n")
    );
    println!("{} cases pass", results.len());
}

#[test]
fn our_cases_give_what_they_expect() {
    let cases =
        entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kyverno")).flat_map(|file| {
            let text = fs::read_to_string(&file).unwrap();
            let cases: Vec<Case> = serde_saphyr::from_multiple(&text).unwrap();
            cases
        });
    assert_all_pass(cases.map(|case| (case.name.clone(), case.run())));
}

#[test]
#[ignore = "needs KYVERNO_CASES: a folder of folders, each with policy.yaml, input.yaml and expected.yaml"]
fn kyvernos_own_cases_give_what_kyverno_gives() {
    run_folders("KYVERNO_CASES");
}

#[test]
#[ignore = "needs CEL_POLICY_CASES: a folder like KYVERNO_CASES"]
fn kyvernos_own_cel_cases_give_what_kyverno_gives() {
    run_folders("CEL_POLICY_CASES");
}

fn run_folders(variable: &str) {
    let cases = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let folders = entries(Path::new(&cases)).filter(|path| path.is_dir());
    assert_all_pass(folders.map(|folder| {
        let expected = fs::read_to_string(folder.join("expected.yaml")).unwrap();
        let expected = serde_saphyr::from_str(&expected).unwrap();
        let result = apply(&folder, &[]).and_then(|actual| compare(actual, expected));
        (folder.display().to_string(), result)
    }));
}
