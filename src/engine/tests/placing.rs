use serde_json::json;

use super::*;
use crate::model::pod;

const ARRIVALS: [&str; 3] = ["workflow-0.7", "workflow-0.7-scheduler", "workflow-0.8"];

/// A runner with a shared work volume, on a node whose hostname is not its name.
fn movable() -> Given {
    let mut given = with_runner();
    given.objects[0]["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"]["accessModes"] =
        json!(["ReadWriteMany"]);
    given.objects.push(parse("{kind: Node, metadata: {name: node-a, labels: {kubernetes.io/hostname: host-a, pool: small}}}"));
    given
}

fn place(placement: &str, pod: &Value, given: Given) -> Seen {
    run(
        &format!("[{{name: r, placement: {placement}}}]"),
        pod,
        given,
    )
}

#[test]
fn each_placement_gives_one_result_however_the_pod_arrived() {
    let same = "{nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [node-a]}]}]}}}";
    let prefer = "{nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [host-a]}]}}]}}";
    for (placement, affinity) in [
        ("sameNode", parse(same)),
        ("preferSameNode", parse(prefer)),
        ("anyNode", Value::Null),
    ] {
        for arrival in ARRIVALS {
            let seen = place(placement, &built_in(arrival), movable());
            assert_eq!(
                [&seen.spec()["affinity"], &seen.spec()["nodeName"]],
                [&affinity, &Value::Null],
                "{placement} on {arrival}"
            );
            let tolerates = seen.spec()["tolerations"][2]["key"] == "dedicated";
            assert_eq!(
                tolerates,
                placement != "anyNode" || arrival == "workflow-0.7",
                "{placement} on {arrival}"
            );
            let once = seen.result.unwrap();
            assert_eq!(place(placement, &once, movable()).result.unwrap(), once);
        }
    }
}

#[test]
fn removing_the_pin_keeps_all_other_affinity() {
    let zone = "{key: zone, operator: In, values: [a]}";
    let rules = format!(
        "[{{name: a, placement: anyNode}}, {{name: b, mutate: {{patchStrategicMerge: {{spec: {{affinity: {{podAffinity: {{}}, nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{zone}]}}]}}}}}}}}}}}}}}]"
    );
    let pod = run(&rules, &built_in("workflow-0.7-scheduler"), movable())
        .result
        .unwrap();
    assert_eq!(
        pod::required_terms(&pod),
        [parse(&format!("{{matchExpressions: [{zone}]}}"))]
    );
    assert_eq!(pod["spec"]["affinity"]["podAffinity"], json!({}));
}

#[test]
fn a_pod_that_mounts_a_read_write_once_work_volume_may_not_leave() {
    for placement in ["anyNode", "preferSameNode"] {
        for arrival in ARRIVALS {
            let refusal = place(placement, &built_in(arrival), with_runner())
                .result
                .err();
            assert_eq!(
                refusal.is_some_and(|cause| cause.contains("work volume is ReadWriteOnce")),
                arrival != "workflow-0.8"
            );
        }
    }
}

#[test]
fn the_last_rule_with_a_placement_decides_unless_it_is_skipped() {
    let held = |last: &str| {
        let seen = run(
            &format!("[{{name: a, placement: sameNode}}, {{name: b, {last}}}]"),
            &built_in("workflow-0.7"),
            with_runner(),
        );
        (
            seen.spec()["nodeName"].is_string(),
            seen.spec()["affinity"].is_object(),
        )
    };
    assert_eq!(
        [
            held("hostPorts: drop"),
            held("placement: keep"),
            held("placement: anyNode, onError: skip")
        ],
        [(false, true), (true, false), (false, true)]
    );
}

#[test]
fn a_node_selector_is_refused_only_where_the_held_node_cannot_match() {
    let is_refused = |pool: &str, placement: &str, arrival| {
        let rules = format!(
            "[{{name: selects, mutate: {{patchStrategicMerge: {{spec: {{nodeSelector: {{pool: {pool}}}}}}}}}}}, {{name: places, placement: {placement}}}]"
        );
        let refusal = run(&rules, &built_in(arrival), movable()).result.err();
        refusal.is_some_and(|cause| cause.contains("selects: the pod is held to the node node-a"))
    };
    for arrival in ARRIVALS {
        assert!(is_refused("gpu", "sameNode", arrival));
        assert!(!is_refused("small", "sameNode", arrival));
        assert!(!is_refused("gpu", "anyNode", arrival));
        assert_eq!(
            is_refused("gpu", "keep", arrival),
            arrival != "workflow-0.8"
        );
    }
}

/// As the hooks' ReadWriteMany mode sends it.
fn preferring_its_runners_node() -> Value {
    let mut pod = built_in("workflow-0.7-scheduler");
    pod["spec"]["affinity"] = parse(
        "{nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-a]}]}}]}}",
    );
    pod
}

#[test]
fn the_hooks_preference_is_replaced_like_their_other_constraints() {
    for placement in ["sameNode", "preferSameNode", "anyNode"] {
        let affinity = |pod| place(placement, &pod, movable()).spec()["affinity"].clone();
        assert_eq!(
            affinity(preferring_its_runners_node()),
            affinity(built_in("workflow-0.8")),
            "{placement}"
        );
    }
}

#[test]
fn a_pod_that_only_prefers_the_node_of_its_read_write_once_volume_is_warned() {
    let rules = "[{name: r, mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: gpu}}}}}]";
    let warns = |given| run(rules, &preferring_its_runners_node(), given).warns("ReadWriteOnce");
    assert!(warns(with_runner()) && !warns(movable()));
}
