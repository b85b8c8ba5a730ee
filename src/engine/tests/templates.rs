use serde_json::json;

use super::*;

const BARE: &str = include_str!("../../../tests/hook-templates/bare.yaml");
const CONFIG_MAP: &str = include_str!("../../../tests/hook-templates/configmap.yaml");

#[test]
fn a_bare_template_means_what_it_means_to_the_hooks() {
    let seen = decide(&rule_set(BARE), &built_in("workflow-0.8"), Given::default());
    let containers = seen.spec()["containers"].as_array().unwrap();
    assert_eq!(
        containers
            .iter()
            .map(|container| &container["name"])
            .collect::<Vec<_>>(),
        ["job", "redis", "postgres", "log-shipper"]
    );
    assert_eq!(seen.job()["image"], "node:22");
    assert_eq!(
        seen.job()["resources"],
        parse("{requests: {cpu: 100m, memory: 30Gi}, limits: {cpu: '16', memory: 32Gi}}")
    );
    assert_eq!(
        containers[1]["env"][2],
        json!({"name": "REDIS_ARGS", "value": "--save \"\""})
    );
    assert_eq!(seen.spec()["tolerations"].as_array().unwrap().len(), 3);
}

#[test]
fn its_text_is_never_evaluated_and_what_the_hooks_overwrite_is_overwritten() {
    let arrived = built_in("workflow-0.8");
    let seen = decide(&rule_set(CONFIG_MAP), &arrived, Given::default());
    assert!(
        seen.job()["lifecycle"]["postStart"]["exec"]["command"][2]
            .as_str()
            .unwrap()
            .contains("Grüße: $HOME, $(id -u) and ${{ this }}")
    );
    assert_eq!(
        seen.spec()["securityContext"],
        json!({"fsGroupChangePolicy": "OnRootMismatch"})
    );
    let metadata = &seen.result.as_ref().unwrap()["metadata"];
    assert_eq!(
        [&metadata["name"], &metadata["namespace"]],
        [
            &arrived["metadata"]["name"],
            &arrived["metadata"]["namespace"]
        ]
    );
}

#[test]
fn it_takes_workflow_and_step_pods_of_the_scale_sets_that_it_names() {
    let applies = |scale_sets: &str, pod| {
        let rules = rule_set(&CONFIG_MAP.replace(
            "scale-sets: \"*\"",
            &format!("scale-sets: \"{scale_sets}\""),
        ));
        !decide(&rules, &built_in(pod), with_runner())
            .applied
            .is_empty()
    };
    assert!(
        applies("gpu, linux-*", "workflow-0.7")
            && applies("linux-large", "step-0.7")
            && applies("*", "step-0.8")
    );
    assert!(!applies("gpu", "workflow-0.7") && !applies("*", "runner"));
}

#[test]
fn a_bare_key_adds_nothing_but_still_picks_a_volumes_source() {
    let template = "metadata:\nspec:\n  volumes:\n  - name: v\n    emptyDir:\n  containers:\n  - name: $job\n    env:\n";
    let seen = decide(
        &rule_set(template),
        &pod_with("{containers: [{name: job, image: i, env: [{name: A}]}]}"),
        Given::default(),
    );
    assert_eq!(
        *seen.spec(),
        parse(
            "{volumes: [{name: v, emptyDir: {}}], containers: [{name: job, image: i, env: [{name: A}]}]}"
        )
    );
}

#[test]
fn a_limit_drops_only_its_own_default_request_and_leaves_other_resources() {
    let template = "spec: {containers: [{name: $job, resources: {limits: {cpu: '2'}}}]}";
    let pod = pod_with(
        "{containers: [{name: job, image: i, resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {nvidia.com/gpu: '1'}}}]}",
    );
    assert_eq!(
        decide(&rule_set(template), &pod, Given::default()).job()["resources"],
        parse("{requests: {memory: 1Gi}, limits: {cpu: '2', nvidia.com/gpu: '1'}}")
    );
}

#[test]
fn what_a_cluster_may_have_stored_is_refused_and_still_loads() {
    for (text, pointer, expected) in [
        (
            "spec: {hostname: a}\n---\nspec: {subdomain: b}",
            "/subdomain",
            json!("b"),
        ),
        (
            "spec: {containers: [{name: job, tty: true}]}",
            "/containers/0/tty",
            json!(true),
        ),
        (
            "spec: {initContainers: [{name: $fs-init, tty: true}]}",
            "/initContainers/0/tty",
            json!(true),
        ),
        (
            "spec: {volumes: [{name: v, emptyDir: {}}, {name: v, emptyDir: {}}], hostname: a}",
            "/hostname",
            json!("a"),
        ),
        (
            "{kind: PodTemplate, template: {spec: {hostname: a}}}",
            "/hostname",
            Value::Null,
        ),
    ] {
        let loaded = rules::load_config_map(&rules::ConfigMap {
            name: "stored".to_owned(),
            scale_sets: Some("*".to_owned()),
            data: [("template".to_owned(), text.to_owned())].into(),
            ..rules::ConfigMap::default()
        });
        assert!(
            !loaded.is_broken() && loaded.refusals().count() == 1,
            "{text}: {:?}",
            loaded.problems
        );
        let rules = RuleSet::new(&loaded.groups, &[]);
        let seen = decide(&rules, &built_in("workflow-0.8"), Given::default());
        assert_eq!(
            *seen.spec().pointer(pointer).unwrap_or(&Value::Null),
            expected,
            "{text}"
        );
    }
}
