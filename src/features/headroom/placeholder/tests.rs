use super::*;

use crate::{cluster::store::Trim, rules::PlaceholderMetadata};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn runner(requests: &Value) -> Value {
    json!({
        "metadata": {"name": "runner", "namespace": "ci", "uid": "1234", "labels": {"app": "runner"}},
        "spec": {"containers": [{"name": "runner", "resources": {"requests": requests}}]},
    })
}

fn first(runner: &Value, requests: &Value, constraints: Value) -> Value {
    let template = Template {
        image: "pause".to_owned(),
        pull_secrets: Vec::new(),
        user: Some(65535),
    };
    let plan = Plan {
        limits: Size::default(),
        size: Size::of(requests),
        metadata: PlaceholderMetadata::default(),
        constraints,
    };
    template.first(runner, &plan).unwrap()
}

fn resources(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]
}

#[test]
fn only_what_a_resize_can_give_back_is_held_for_the_runner() {
    let runner = runner(&json!({"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "5Gi"}));
    let pod = first(&runner, &json!({"cpu": "8", "acme.io/gpu": "1"}), json!({}));
    let expected = json!({
        "requests": {"cpu": "8500m", "memory": "1Gi", "acme.io/gpu": "1"},
        "limits": {"acme.io/gpu": "1"},
    });
    assert_eq!(*resources(&pod), expected);
}

#[test]
fn a_resize_lowers_only_the_limits_that_equal_their_requests() {
    let mut pod = first(
        &runner(&json!({})),
        &json!({"cpu": "2", "memory": "2Gi"}),
        json!({}),
    );
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": "2", "memory": "8Gi"});
    let size = Size::of(&json!({"cpu": "1", "memory": "1Gi"}));
    let patch = resize_patch(&Placeholder::trim(&pod).unwrap(), &size);
    let expected = json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "1"}});
    assert_eq!(*resources(&patch), expected);
}

#[test]
fn a_first_placeholder_has_no_constraint_that_an_autoscaler_would_misread() {
    let mut pod = first(&runner(&json!({})), &json!({"cpu": "1"}), json!({}));
    assert_eq!(pod["spec"]["affinity"], Value::Null);
    avoid(&mut pod, &["host-a".to_owned()]);
    let text = pod["spec"]["affinity"].to_string();
    assert!(
        text.contains("host-a") && !text.contains(REQUIRED),
        "{text}"
    );
}

#[test]
fn pod_affinity_keeps_its_meaning_in_the_placeholders_namespace() {
    let near = |app| json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": app}}});
    let mut runner = runner(&json!({}));
    runner["spec"]["affinity"] =
        json!({"podAffinity": {REQUIRED: [near("runner"), near("proxy")]}});
    let pod = first(&runner, &json!({"cpu": "1"}), json!({}));
    let mut expected = near("proxy");
    expected["namespaces"] = json!(["ci"]);
    let terms = &pod["spec"]["affinity"]["podAffinity"][REQUIRED];
    assert_eq!(*terms, json!([expected]));
}

#[test]
fn the_fingerprint_follows_the_rule_and_not_the_runners_status() {
    let fingerprint = |runner: &Value, cpu: &str| {
        let mut pod = first(runner, &json!({"cpu": cpu}), json!({}));
        pod["metadata"]["annotations"][FINGERPRINT_ANNOTATION].take()
    };
    let mut runner = runner(&json!({}));
    let before = fingerprint(&runner, "1");
    runner["status"] = json!({"phase": "Pending"});
    assert_eq!(fingerprint(&runner, "1"), before);
    assert_ne!(fingerprint(&runner, "2"), before);
}

#[test]
fn the_fingerprint_is_the_same_in_every_build() {
    assert_eq!(fingerprint(&json!({"b": 1, "a": "x"})), "cdab067e9f3beb32");
}
