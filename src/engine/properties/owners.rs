//! What no rule of a tenant, and no rule in audit mode, can bring about.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{object, one_of};
use crate::{
    engine::{
        Verdict,
        offline::scenario::Scenario,
        tests::{built_in, decide, owned, parse, with_runner},
    },
    model::{quantity::Quantity, resource_list::Size},
    patch::writes,
};

/// Ways in which rules get at the same few values.
const MUTATIONS: &str = "
- patchStrategicMerge: {spec: {serviceAccountName: default}}
- patchStrategicMerge: {spec: {serviceAccountName: a}}
- patchStrategicMerge: {spec: {serviceAccount: b}}
- patchStrategicMerge: {spec: {priorityClassName: high}}
- patchStrategicMerge: {spec: {priority: 0}}
- patchStrategicMerge: {spec: {nodeName: node-a}}
- patchStrategicMerge: {spec: {affinity: null}}
- patchStrategicMerge: {spec: {tolerations: null}}
- patchStrategicMerge: {spec: {securityContext: {fsGroup: null}}}
- patchStrategicMerge: {spec: {securityContext: {runAsNonRoot: true}}}
- patchStrategicMerge: {spec: {volumes: [{name: v, emptyDir: {medium: Memory}}]}}
- patchStrategicMerge: {spec: {volumes: [{name: work, $patch: delete}]}}
- patchStrategicMerge: {spec: {containers: [{name: proxy, image: a}]}}
- patchStrategicMerge: {spec: {initContainers: [{name: proxy, image: b}]}}
- patchStrategicMerge: {spec: {containers: [{name: job, $patch: delete}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, volumeMounts: [{name: work, mountPath: /w}]}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, env: [{name: A, value: $(B)}, {name: B, value: x}]}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, env: [{name: B, value: $(A)}]}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {cpu: 8}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {cpu: 1}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {cpu: 2}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $*, resources: {limits: {cpu: 500m}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {a.io/gpu: 2}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {a.io/gpu: 1}}}]}}
- patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {a.io/gpu: null}}}]}}
- patchesJson6902: [{op: add, path: /spec/tolerations/-, value: {key: a, operator: Exists}}]
- patchesJson6902: [{op: add, path: /spec/containers/0/resources/limits, value: {cpu: 2}}]
- patchesJson6902: [{op: remove, path: /spec/containers/0/resources}]
- patchesJson6902: [{op: replace, path: /spec/serviceAccount, value: c}]
";

fn rule() -> impl Strategy<Value = Value> {
    let others = object(vec![
        ("onError", one_of("[skip]")),
        ("priority", one_of("[-1, 1]")),
    ]);
    let extra = one_of(
        "[{}, {}, {}, {placement: sameNode}, {inherit: {container: resources}}, {caches: [{name: c, mountPath: /w, size: 1Gi}]}]",
    );
    (one_of(MUTATIONS), others, extra).prop_map(|(mutate, mut rule, mut extra)| {
        rule["mutate"] = mutate;
        rule.as_object_mut()
            .unwrap()
            .append(extra.as_object_mut().unwrap());
        rule
    })
}

fn text(prefix: &str, rules: &[Value]) -> String {
    let named = rules.iter().enumerate().map(|(n, rule)| {
        let mut rule = rule.clone();
        rule["name"] = format!("{prefix}{n}").into();
        rule
    });
    json!({"rules": named.collect::<Value>()}).to_string()
}

fn pod() -> impl Strategy<Value = Value> {
    let pods = ["workflow-0.7", "workflow-0.8"].map(built_in);
    // The second is as a LimitRange leaves it.
    let resources = one_of("[{}, {requests: {cpu: '1'}, limits: {cpu: '2'}}]");
    (select(pods.to_vec()), resources).prop_map(|(mut pod, resources)| {
        pod["spec"]["containers"][0]["resources"] = resources;
        pod
    })
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The operator's values are those of a run without the tenant.
    #[test]
    fn the_operator_has_the_last_word(pod in pod(), tenants in vec(rule(), 1..4), mut operators in vec(rule(), 1..3)) {
        // Inheriting only fills in, so it yields to the tenant by design.
        operators.retain(|rule| rule["inherit"].is_null());
        let operators = text("operator-", &operators);
        let (alone, both) = (owned("rules: []", &operators), owned(&text("tenant-", &tenants), &operators));
        let scenario = Scenario::new(pod.clone(), with_runner()).unwrap();
        let (alone, both) = (scenario.decide(&alone, false), scenario.decide(&both, false));
        let pod_of = |verdict: &Verdict<'_>| match verdict {
            Verdict::Unchanged => Ok(pod.clone()),
            Verdict::Changed(pod) => Ok(pod.clone()),
            Verdict::Denied(denial) => Err(denial.to_string()),
        };
        match (pod_of(&alone.verdict), pod_of(&both.verdict)) {
            (Err(_), _) => {}
            (Ok(_), Err(denial)) => prop_assert!(denial.starts_with("rule tenant-"), "{}", denial),
            (Ok(expected), Ok(result)) => {
                for rule in alone.applied() {
                    prop_assert!(both.applied().any(|other| other.name == rule.name), "{} was left out", rule.name);
                }
                // A rule that fails alone may pass with what a tenant adds, and then it is the operator's word too.
                let is_same_word = alone.applied().count() == both.applied().filter(|rule| !rule.is_tenants()).count();
                for (path, _) in alone.writes().filter(|(path, _)| is_same_word && path != "/spec/affinity/nodeAffinity") {
                    let (expected, result) = (writes::value_at(&expected, &path), writes::value_at(&result, &path));
                    let is_added_to = expected.is_object() && path.ends_with("/limits") && result["cpu"] == expected["cpu"];
                    prop_assert!(expected == result || is_added_to, "{}: {} became {}", path, expected, result);
                }
            }
        }
    }

    #[test]
    fn no_admitted_pod_fails_a_validation_of_the_operators(pod in pod(), tenants in vec(rule(), 1..5), on_error in select(&["deny", "skip"][..])) {
        let mut operators = parse(r#"{priority: -5, validations: [
            {expression: "requests.cpu.compareTo(quantity('4')) <= 0 && limits['a.io/gpu'].compareTo(quantity('1')) <= 0"},
            {expression: "object.spec.serviceAccountName != 'b'"},
            {expression: "object.spec.tolerations.all(t, t.key != 'a')"}]}"#);
        operators["onError"] = on_error.into();
        let rules = owned(&text("tenant-", &tenants), &text("operator-", &[operators]));
        if let Ok(result) = decide(&rules, &pod, with_runner()).result {
            let (size, spec) = (Size::of_pod(&result), &result["spec"]);
            prop_assert!(size.get("cpu") <= "4".parse::<Quantity>().unwrap());
            prop_assert!(size.get("a.io/gpu") <= "1".parse::<Quantity>().unwrap());
            prop_assert!(spec["serviceAccountName"] != "b" && spec["serviceAccount"] != "b");
            prop_assert!(spec["tolerations"].as_array().unwrap().iter().all(|one| one["key"] != "a"));
        }
    }

    #[test]
    fn an_audit_rule_changes_nothing_but_warnings(pod in pod(), mut rules in vec(rule(), 0..3), mut audit in rule(), require_match: bool) {
        let scenario = Scenario::new(pod, with_runner()).unwrap();
        let verdict = |rules: &[Value]| {
            let rules = owned("rules: []", &text("r", rules));
            match scenario.decide(&rules, require_match).verdict {
                Verdict::Unchanged => Ok(None),
                Verdict::Changed(pod) => Ok(Some(pod)),
                Verdict::Denied(denial) => Err(denial.to_string()),
            }
        };
        let without = verdict(&rules);
        audit["mode"] = "audit".into();
        rules.push(audit);
        prop_assert_eq!(verdict(&rules), without);
    }
}
