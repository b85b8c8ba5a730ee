//! Whatever will not run is named, with its place.

use serde_json::{Value, json};

use super::policy;
use crate::policies::kyverno::{Severity, load, recognises};

/// How many rules load, and each finding as `Severity pointer message`.
fn report(document: &Value) -> (usize, Vec<String>) {
    let (rules, findings) = load(document);
    let lines = findings
        .iter()
        .map(|f| format!("{:?} {} {}", f.severity, f.pointer, f.message));
    (rules.len(), lines.collect())
}

fn mutate() -> Value {
    json!({"patchStrategicMerge": {"spec": {"hostname": "ci"}}})
}

#[test]
fn a_pod_rule_that_cannot_run_is_an_error_at_its_cause() {
    let merge = |text: &str| json!({"mutate": {"patchStrategicMerge": {"a/b": text}}});
    let patch = |text: &str| json!({"mutate": {"patchesJson6902": text}});
    let cases = [
        (
            json!({"match": {"any": [{"resources": {}}]}}),
            "match",
            "empty filter",
        ),
        (
            json!({"match": {"any": [{"all": []}]}}),
            "match/any/0/all",
            "unknown key",
        ),
        (
            json!({"context": [{"name": "a", "imageRegistry": {}}]}),
            "context/0/imageRegistry",
            "`imageRegistry`",
        ),
        (
            json!({"context": [{"name": "a", "configMap": {}}]}),
            "context/0/configMap",
            "`name` is missing",
        ),
        (
            json!({"mutate": {"targets": [{"kind": "Secret"}], "patchStrategicMerge": {"spec": {"hostIPC": true}}}}),
            "mutate/targets",
            "`targets`",
        ),
        (
            json!({"exclude": {"any": [{"clusterRoles": ["a"]}]}}),
            "exclude/any/0/clusterRoles",
            "role bindings",
        ),
        (
            json!({"match": {"resources": {"namespaceSelector": {"matchLabel": {"a": "b"}}}}}),
            "match/resources/namespaceSelector/matchLabel",
            "unknown key",
        ),
        (
            json!({"match": {"resources": {"namespace": "a"}}}),
            "match/resources/namespace",
            "unknown key",
        ),
        (json!({"precondition": []}), "precondition", "unknown key"),
        (
            json!({"preconditions": [{"operator": "Is"}]}),
            "preconditions/0/operator",
            "unknown operator",
        ),
        (
            merge("{{ random('a') }}"),
            "mutate/patchStrategicMerge/a~1b",
            "`random` is not supported",
        ),
        (
            merge("{{ md5('{{a}}') }}"),
            "mutate/patchStrategicMerge/a~1b",
            "`md5` is not supported",
        ),
        (
            merge("{{ request.roles }}"),
            "mutate/patchStrategicMerge/a~1b",
            "`request.roles`",
        ),
        (
            merge("{{ a b }}"),
            "mutate/patchStrategicMerge/a~1b",
            "cannot read `a b`",
        ),
        (
            merge("$(./../absent)"),
            "mutate/patchStrategicMerge/a~1b",
            "names no string",
        ),
        (
            patch("- {op: put, path: '/{{a}}'}"),
            "mutate/patchesJson6902",
            "operation 1: `op` must be",
        ),
        (
            patch("- {op: add"),
            "mutate/patchesJson6902",
            "not valid YAML",
        ),
    ];
    for (mut rule, pointer, message) in cases {
        if rule["mutate"].is_null() {
            rule["mutate"] = mutate();
        }
        let (rules, findings) = report(&policy(rule));
        assert_eq!((rules, findings.len()), (0, 1), "{pointer}: {findings:?}");
        let place = format!("Error /spec/rules/0/{pointer} ");
        assert!(
            findings[0].starts_with(&place) && findings[0].contains(message),
            "{findings:?}"
        );
    }
}

#[test]
fn other_rules_beside_a_runnable_one_are_named_and_the_policy_still_loads() {
    let pods = json!({"resources": {"kinds": ["Pod"]}});
    let mut document = policy(
        json!({"mutate": mutate(), "generate": {"clone": {}}, "validate": {"allowExistingViolations": true}}),
    );
    document["spec"]["rules"].as_array_mut().unwrap().extend([
        json!({"name": "sign", "match": pods, "verifyImages": [{"imageReferences": ["*"]}]}),
        json!({"name": "bind", "match": {"resources": {"kinds": ["Pod/binding", "*/scale", "apps/v1/*"]}}, "mutate": mutate()}),
        json!({"name": "late", "match": {"resources": {"operations": ["UPDATE"]}}, "mutate": mutate()}),
        json!({"name": "idle", "match": pods, "mutate": {"patchStrategicMerge": {"=(spec)": {}}}}),
    ]);
    let expected = [
        "NeverWorks /spec/rules/1/verifyImages `policy/sign` would not be enforced: podtailor does not run `verifyImages` rules",
        "Warning /spec/rules/2/match `policy/bind` is left out: its kinds are never a Pod",
        "Warning /spec/rules/3/match `policy/late` will never apply: podtailor sees only the operation CREATE",
        "Warning /spec/rules/4/mutate/patchStrategicMerge/=(spec) `=(spec)` and all under it have no effect: a mutation knows only (), +() and <()",
    ];
    assert_eq!(report(&document), (3, expected.map(String::from).to_vec()));
}

#[test]
fn a_rule_that_validates_or_generates_is_refused_whatever_its_kinds() {
    for (action, kind) in [
        ("validate", "Pod"),
        ("validate", "Service"),
        ("generate", "Namespace"),
    ] {
        let mut document = policy(json!({"mutate": mutate()}));
        let rule = json!({"name": "other", "match": {"resources": {"kinds": [kind]}}, action: {"name": "x"}});
        document["spec"]["rules"].as_array_mut().unwrap().push(rule);
        let (rules, findings) = load(&document);
        let severities: Vec<_> = findings.iter().map(|finding| finding.severity).collect();
        assert_eq!(
            (rules.len(), severities),
            (1, vec![Severity::NeverWorks]),
            "{action}"
        );
    }
}

#[test]
fn a_policy_of_which_nothing_can_run_is_an_error() {
    let mut background = policy(json!({"mutate": mutate()}));
    background["spec"]["admission"] = false.into();
    let cases = [
        (
            policy(json!({"validate": {"message": "no"}})),
            "/spec/rules",
        ),
        (background, "/spec/admission"),
        (
            json!({"apiVersion": "policies.kyverno.io/v1", "kind": "MutatingPolicy"}),
            "/kind",
        ),
        (
            json!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException"}),
            "/kind",
        ),
    ];
    for (document, pointer) in cases {
        assert!(recognises(&document));
        let (rules, findings) = load(&document);
        let last = findings.last().unwrap();
        assert_eq!(
            (rules.len(), last.severity, last.pointer.as_str()),
            (0, Severity::Error, pointer)
        );
    }
    assert!(!recognises(&json!({"apiVersion": "notkyverno.io/v1"})));
}
