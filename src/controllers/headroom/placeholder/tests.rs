use super::*;

use crate::rules::PlaceholderMetadata;

fn runner(requests: &Value) -> Value {
    json!({
        "metadata": {"name": "runner", "namespace": "ci", "uid": "1234", "labels": {"app": "runner"}},
        "spec": {"containers": [{"name": "runner", "resources": {"requests": requests}}]},
    })
}

fn first(runner: &Value, requests: &Value, constraints: Value) -> Value {
    let template = Template {
        image: "pause".to_owned(),
        runner_namespaces: vec!["ci".to_owned()],
    };
    let plan = Plan {
        size: Size::of(requests),
        metadata: PlaceholderMetadata::default(),
        constraints,
    };
    template.first(runner, &plan, &[]).unwrap()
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
    // A resize cannot remove a request.
    let expected = json!({"cpu": "8", "memory": "1Mi", "acme.io/gpu": "1"});
    assert_eq!(resources(&shrinking(&pod))["requests"], expected);
}

#[test]
fn a_selector_that_the_runner_and_the_rule_dispute_matches_no_node() {
    let mut runner = runner(&json!({}));
    runner["spec"]["nodeSelector"] = json!({"pool": "small"});
    let constraints = json!({"nodeSelector": {"pool": "gpu", "arch": "arm64"}});
    let pod = first(&runner, &json!({"cpu": "1"}), constraints);
    let expected = json!({"pool": "small", "arch": "arm64"});
    assert_eq!(pod["spec"]["nodeSelector"], expected);
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}]});
    assert_eq!(pod::required_terms(&pod), [term]);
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
