//! What must hold for any rule on any pod. Small pools of values make entries collide often.

mod owners;

use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{
    offline::scenario::Scenario,
    tests::{built_in, decide, parse, rule_set, with_runner},
};
use crate::{
    engine::{self, Admission},
    patch::diff,
    rules::RuleSet,
    text::json::Json,
};

type Field = (&'static str, BoxedStrategy<Value>);

fn one_of(values: &str) -> BoxedStrategy<Value> {
    select(parse(values).items().to_vec()).boxed()
}

fn some_of(values: &str) -> BoxedStrategy<Value> {
    let values = parse(values).items().to_vec();
    subsequence(values.clone(), 0..=values.len().min(3))
        .prop_shuffle()
        .prop_map(Value::from)
        .boxed()
}

fn object(fields: Vec<Field>) -> BoxedStrategy<Value> {
    let fields: Vec<_> = fields
        .into_iter()
        .map(|(key, value)| {
            proptest::option::weighted(0.4, value.prop_map(move |value| (key, value)))
        })
        .collect();
    fields
        .prop_map(|fields| fields.into_iter().flatten().collect())
        .boxed()
}

fn containers() -> BoxedStrategy<Value> {
    let body = object(vec![
        (
            "env",
            some_of(
                "[{name: CI, value: 1}, {name: A, valueFrom: {fieldRef: {fieldPath: a}}}, {name: NODE_ENV, $patch: delete}, {name: B, +(value): b}]",
            ),
        ),
        (
            "envFrom",
            some_of("[{secretRef: {name: a}}, {configMapRef: {name: a, optional: false}}]"),
        ),
        ("args", one_of("[[a], [], null]")),
        (
            "ports",
            some_of("[{containerPort: 6379, hostPort: null}, {containerPort: 53, protocol: UDP}]"),
        ),
        (
            "volumeMounts",
            some_of(
                "[{name: work, mountPath: /a}, {name: work, mountPath: /__w, readOnly: true}, {mountPath: /__e, $patch: delete}]",
            ),
        ),
        (
            "resources",
            one_of(
                "[{requests: {cpu: 0.5}}, {limits: {cpu: 2}}, {requests: {+(memory): 1Gi, a.io/gpu: 1}}]",
            ),
        ),
    ]);
    let entry = (
        one_of(
            "[{name: $job}, {name: $*}, {name: $services}, {name: $redis}, {name: $absent}, {name: sidecar, image: i}]",
        ),
        body,
    );
    vec(
        entry.prop_map(|(name, body)| {
            name.entries()
                .chain(body.entries())
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect::<Value>()
        }),
        0..4,
    )
    .prop_map(Value::from)
    .boxed()
}

fn spec() -> BoxedStrategy<Value> {
    let terms = some_of(
        "[{matchExpressions: [{key: a, operator: Exists}]}, {matchExpressions: [{key: b, operator: Exists}, {key: a, operator: Exists}]}, {matchFields: [{key: metadata.name, operator: In, values: [x]}]}]",
    );
    object(vec![
        ("nodeSelector", one_of("[{a: b}, {a: null, +(c): d}, {$patch: replace, e: f}, null]")),
        ("serviceAccountName", one_of("[a, default]")),
        ("priorityClassName", one_of("[high]")),
        ("automountServiceAccountToken", one_of("[true, false]")),
        ("securityContext", one_of("[{fsGroup: null}, {+(fsGroup): 5, sysctls: [{name: a, value: 1}]}, {$patch: delete}]")),
        ("volumes", some_of("[{name: work, hostPath: {path: /a}}, {name: new, emptyDir: {}}, {name: absent, $patch: delete}]")),
        ("tolerations", some_of("[{key: a, operator: Exists}, {key: a, value: b}, {key: node.kubernetes.io/not-ready, operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]")),
        ("affinity", terms.prop_map(|terms| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})).boxed()),
        ("containers", containers()),
    ])
}

fn merging(spec: &Value) -> RuleSet {
    rule_set(&json!({"rules": [{"name": "r", "match": {"pods": ["workflow", "step"]}, "mutate": {"patchStrategicMerge": {"spec": spec}}}]}).to_string())
}

/// A built-in pod with fields from the future, after one random merge.
fn pod() -> impl Strategy<Value = Value> {
    let pods = [
        "workflow-0.7",
        "workflow-0.7-scheduler",
        "workflow-0.8",
        "step-0.7",
    ]
    .map(built_in);
    (select(pods.to_vec()), spec()).prop_map(|(mut pod, spec)| {
        pod["spec"]["future"] = json!({"a/b~": [1, {"c": null}]});
        pod["spec"]["containers"][0]["future"] = json!([1.5]);
        let mut pod = decide(&merging(&spec), &pod, with_runner()).result.unwrap();
        pod["metadata"].unset("annotations");
        pod
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    one_of("[null, 1, a, b, {name: a}, {name: b, x: 1}]").prop_recursive(4, 40, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(Value::from),
            vec((select(&["name", "a/b", "~", "0", ""][..]), inner), 0..4)
                .prop_map(Value::from_iter)
        ]
    })
}

fn patched(
    old: &Value,
    operations: &[diff::Operation<'_>],
) -> Result<Value, json_patch::PatchError> {
    let mut value = old.clone();
    json_patch::patch(
        &mut value,
        &serde_json::from_value::<json_patch::Patch>(json!(operations)).unwrap(),
    )
    .map(|()| value)
}

/// The fields that change along with `field`, because the API server's plugins need them to.
fn follows(field: &str) -> &'static [&'static str] {
    match field {
        "serviceAccountName" => &["serviceAccount", "volumes", "volumeMounts"],
        "automountServiceAccountToken" => &["volumes", "volumeMounts"],
        "priorityClassName" => &["priority", "preemptionPolicy"],
        _ => &[],
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_patch_gives_the_engines_result_and_needs_every_operation(pod in pod(), spec in spec()) {
        let result = decide(&merging(&spec), &pod, with_runner()).result.unwrap();
        let operations = diff::between(&pod, &result);
        prop_assert_eq!(&patched(&pod, &operations).unwrap(), &result);
        for left_out in 0..operations.len() {
            let mut fewer = diff::between(&pod, &result);
            fewer.remove(left_out);
            prop_assert_ne!(patched(&pod, &fewer).ok(), Some(result.clone()));
        }
    }

    #[test]
    fn the_patch_between_any_two_values_gives_the_second(old in any_json(), new in any_json()) {
        prop_assert_eq!(patched(&old, &diff::between(&old, &new)).unwrap(), new);
    }

    #[test]
    fn a_merge_applied_twice_changes_nothing_more(pod in pod(), spec in spec()) {
        let rules = merging(&spec);
        let once = decide(&rules, &pod, with_runner()).result.unwrap();
        let twice = decide(&rules, &once, with_runner()).result.unwrap();
        prop_assert_eq!(diff::between(&once, &twice), []);
    }

    #[test]
    fn nothing_that_a_rule_does_not_name_changes(pod in pod(), spec in spec()) {
        let mut result = decide(&merging(&spec), &pod, with_runner()).result.unwrap();
        let container_fields = spec["containers"].items().iter().flat_map(Json::entries);
        let named: Vec<_> = spec.entries().chain(container_fields).flat_map(|(field, _)| follows(field).iter().copied().chain([field.as_str()])).collect();
        let mut pod = pod;
        for pod in [&mut pod, &mut result] {
            pod["metadata"].unset("annotations");
            pod["spec"].retain_items("containers", |container| container["name"] != "sidecar");
            pod["spec"].make_map().retain(|field, _| field == "containers" || !named.contains(&field.as_str()));
            crate::model::pod::for_each_container(pod, |container| container.make_map().retain(|field, _| field == "name" || !named.contains(&field.as_str())));
        }
        prop_assert_eq!(diff::between(&pod, &result), []);
    }

    #[test]
    fn the_index_drops_no_rule_that_matches_or_misses_a_fact(
        matches in vec(object(vec![
            ("namespaces", one_of("[arc-runners, 'arc-*', '*s', other, [a, 'a?c*'], é*]")),
            ("scaleSets", one_of("[linux-large, 'linux-*', '*', [gpu, 'l*'], linux-larger]")),
            ("repositories", one_of("[ACME/trainer, 'acme/*', other/x]")),
        ]), 0..12),
        is_known: bool,
    ) {
        let rules: Value = matches.iter().enumerate().map(|(name, matches)| json!({"name": name, "match": matches})).collect();
        let rules = rule_set(&json!({"rules": rules}).to_string());
        let scenario = Scenario::new(built_in("workflow-0.8"), if is_known { with_runner() } else { crate::engine::offline::scenario::Given::default() }).unwrap();
        let seen = |explain| {
            let Scenario { object, namespace, facts, .. } = &scenario;
            let admission = Admission { explain, ..Admission::new(object, namespace, facts) };
            let outcome = engine::decide(&rules, admission).unwrap();
            (outcome.applied().map(|rule| rule.name.clone()).collect::<Vec<_>>(), outcome.warnings)
        };
        prop_assert_eq!(seen(false), seen(true));
    }
}
