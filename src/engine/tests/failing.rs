use serde_json::json;

use super::*;

const GOOD: &str = "{name: good, mutate: {patchStrategicMerge: {spec: {nodeSelector: {good: x}}}}}";

fn failures() -> Vec<(String, &'static str)> {
    let merged = |spec: &str| {
        format!("mutate: {{patchStrategicMerge: {{spec: {{hostname: half-done, {spec}}}}}}}")
    };
    vec![
        (merged("containers: [{name: $job, volumeMounts: [{name: nope, mountPath: /x}]}]"), "container job mounts the volume \"nope\""),
        (merged("nodeSelector: {repository: '${{ job.repository }}'}"), "not a valid label value; pass it through labelValue()"),
        (merged("containers: [{name: mysql, tty: true}]"), "call it $mysql"),
        (merged("containers: [{name: $job, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]"), "requests more cpu than its limit"),
        (merged("containers: [{name: $job, resources: {limits: {cpu: '${{ env.NODE_ENV }}'}}}]"), "the result is not a quantity"),
        (merged("containers: [{name: $job, resources: {limits: {a.io/gpu: 0.5}}}]"), "part of a a.io/gpu"),
        (merged("containers: [{name: $*, $patch: delete}]"), "no containers left"),
        (merged("initContainers: [{name: job, image: i}]"), "more than one container called job"),
        (merged("tolerations: [{key: a, operator: Exists, value: b}]"), "has a value"),
        (merged("serviceAccountName: '${{ job.repository }}'"), "serviceAccountName is not a valid name"),
        (merged("activeDeadlineSeconds: '${{ 1 / 0 }}'"), "cannot evaluate"),
        ("mutate: {patchStrategicMerge: {metadata: {name: other}}}".into(), "name cannot be changed"),
        ("mutate: {patchesJson6902: [{op: add, path: /spec/hostname, value: half-done}, {op: remove, path: /spec/affinity}]}".into(), "patchesJson6902[1] (remove /spec/affinity)"),
        ("preconditions: object.spec.nope == 1".into(), "cannot evaluate"),
    ]
}

#[test]
fn a_failing_rule_refuses_the_pod_by_name_and_cause() {
    for (keys, cause) in failures() {
        let seen = run(
            &format!("[{{name: first}}, {{name: bad, {keys}}}, {GOOD}]"),
            &built_in("workflow-0.8"),
            with_runner(),
        );
        assert!(
            seen.denial().starts_with("rule bad: ") && seen.denial().contains(cause),
            "{keys}: {}",
            seen.denial()
        );
    }
}

#[test]
fn on_error_skip_leaves_the_whole_rule_out() {
    let expected = run(
        &format!("[{GOOD}]"),
        &built_in("workflow-0.8"),
        with_runner(),
    )
    .result;
    for (keys, cause) in failures() {
        for (lenience, warning) in [
            ("onError: skip", "rule bad was skipped"),
            ("mode: audit", "rule bad (audit) would fail"),
        ] {
            let seen = run(
                &format!("[{{name: bad, {lenience}, {keys}}}, {GOOD}]"),
                &built_in("workflow-0.8"),
                with_runner(),
            );
            assert_eq!(seen.result, expected, "{keys}");
            assert!(
                seen.warnings.len() == 1 && seen.warns(warning) && seen.warns(cause),
                "{keys}: {:?}",
                seen.warnings
            );
        }
    }
}

#[test]
fn one_rule_may_mount_what_a_later_one_adds_and_the_one_that_removes_it_is_blamed() {
    let mount = "{name: mount, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, volumeMounts: [{name: v, mountPath: /v}]}]}}}}";
    let add =
        "{name: add, mutate: {patchStrategicMerge: {spec: {volumes: [{name: v, emptyDir: {}}]}}}}";
    let remove = "{name: remove, mutate: {patchStrategicMerge: {spec: {volumes: [{name: v, $patch: delete}]}}}}";
    assert_eq!(
        run(
            &format!("[{mount}, {add}]"),
            &pod_with("{}"),
            Given::default()
        )
        .applied,
        ["mount", "add"]
    );
    assert!(
        run(
            &format!("[{mount}, {add}, {remove}]"),
            &pod_with("{}"),
            Given::default()
        )
        .denial()
        .starts_with("rule remove:")
    );
}

#[test]
fn an_invalid_field_that_the_pod_arrived_with_is_no_rules_fault() {
    assert_eq!(
        run(
            &format!("[{GOOD}]"),
            &pod_with("{containers: [{name: Not_Valid}]}"),
            Given::default()
        )
        .applied,
        ["good"]
    );
}

#[test]
fn audit_says_what_would_change_and_changes_nothing() {
    let pod = built_in("workflow-0.8");
    let seen = run(
        "[{name: a, mode: audit, hostPorts: drop}, {name: b, mode: audit, deny: no entry}]",
        &pod,
        Given::default(),
    );
    assert_eq!(
        seen.warnings,
        [
            "rule a (audit) would change /spec/containers/1/ports/0/hostPort, /spec/containers/2/ports/0/hostPort",
            "rule b (audit) would refuse the pod"
        ]
    );
    assert_eq!(seen.result, Ok(pod));
}

#[test]
fn operations_and_affinity_cannot_blow_a_pod_up() {
    let copies = json!(vec![
        json!({"op": "copy", "from": "/spec/x", "path": "/spec/x/-"});
        40
    ]);
    let seen = run(
        &format!("[{{name: r, allowUnknownFields: true, mutate: {{patchesJson6902: {copies}}}}}]"),
        &pod_with("{x: [1]}"),
        Given::default(),
    );
    assert!(
        seen.denial().contains("the limit of 8 MiB of memory"),
        "{}",
        seen.denial()
    );

    let term = |key: String| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
    let rule = |n: u8| json!({"name": n, "mutate": {"patchStrategicMerge": {"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term(format!("a{n}")), term(format!("b{n}"))]}}}}}}});
    let seen = run(
        &(1..40).map(rule).collect::<Value>().to_string(),
        &pod_with("{}"),
        Given::default(),
    );
    assert_eq!(
        seen.denial(),
        "rule 9: required node affinity would have more than 256 terms"
    );
}

#[test]
fn a_jobs_pod_gets_a_native_sidecar_but_no_plain_one() {
    let rules = "[{name: r, match: {pods: step}, mutate: {patchStrategicMerge: {spec: {containers: [{name: plain, image: i}], initContainers: [{name: native, image: i, restartPolicy: Always}]}}}}]";
    let count = |seen: &Seen| {
        ["containers", "initContainers"].map(|list| seen.spec()[list].as_array().unwrap().len())
    };
    let (job, bare) = (
        run(rules, &built_in("step-0.7"), Given::default()),
        run(rules, &built_in("step-0.8"), Given::default()),
    );
    assert_eq!([count(&job), count(&bare)], [[1, 1], [2, 1]]);
    assert!(job.warns("the sidecar plain was left out") && bare.warnings.is_empty());
}

#[test]
fn a_step_and_its_workflow_pod_that_both_get_a_device_are_warned_of() {
    let warns = |pods: &str| {
        let rules = format!(
            "[{{name: r, match: {{pods: {pods}}}, mutate: {{patchStrategicMerge: {{spec: {{containers: [{{name: $job, resources: {{limits: {{a.io/gpu: 1}}}}}}]}}}}}}}}]"
        );
        run(&rules, &built_in("step-0.8"), Given::default()).warns("both get a.io/gpu")
    };
    assert!(warns("[workflow, step]") && !warns("step"));
}
