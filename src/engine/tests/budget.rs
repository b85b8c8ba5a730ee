//! What rules may cost together, on a pod and while they load.

use serde_json::json;

use super::*;
use crate::engine::{self, Admission, Effort, Need};

/// Within the limit of one expression, and false. It pays for all its turns at once, and takes few.
const COSTLY: &str = "lists.range(20000).all(a, a + a + a + a < 0)";
const OPERATORS: &str =
    "rules: [{name: pool, mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: ci}}}}}]";

fn costly_rules(count: usize, keys: &Value) -> String {
    let rule = |n| {
        let mut rule = keys.clone();
        rule["name"] = format!("r{n}").into();
        rule["preconditions"] = COSTLY.into();
        rule
    };
    json!({"rules": (0..count).map(rule).collect::<Value>()}).to_string()
}

fn on_workflow_pod(rules: &RuleSet) -> Seen {
    decide(rules, &built_in("workflow-0.8"), with_runner())
}

#[test]
fn a_tenants_expressions_share_one_budget_that_is_not_the_operators() {
    let refused = on_workflow_pod(&owned(&costly_rules(100, &json!({})), OPERATORS));
    let limit = ": the rules of the namespace arc-runners pass the limit of 500 million steps of work for one pod";
    assert!(
        refused.denial().starts_with("rule r") && refused.denial().ends_with(limit),
        "{refused:?}"
    );

    let skipped = on_workflow_pod(&owned(
        &costly_rules(100, &json!({"onError": "skip"})),
        OPERATORS,
    ));
    assert_eq!(skipped.applied, ["pool"]);
    assert!(skipped.warns(&format!("rule r99 was skipped{limit}")));
}

#[test]
fn rules_in_audit_mode_use_up_no_other_rules_budget() {
    let audits = costly_rules(100, &json!({"mode": "audit"}));
    let seen = on_workflow_pod(&rule_set(&format!("{audits}\n---\n{OPERATORS}")));
    assert!(seen.applied == ["pool"] && seen.warns("(audit) would fail"));
}

#[test]
fn kyvernos_loops_are_stopped_by_the_same_budget() {
    let items = format!("split('{}', '')", "a".repeat(300));
    let costly = json!({"all": [{"key": "a".repeat(2000), "operator": "Equals", "value": "*b".repeat(1000)}]});
    let inner = json!({"list": items, "preconditions": costly, "patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}});
    let rule = |n| json!({"name": format!("r{n}"), "match": {"resources": {"kinds": ["Pod"]}}, "mutate": {"foreach": [{"list": items, "foreach": [inner]}]}});
    let spec = json!({"failurePolicy": "Ignore", "rules": (0..12).map(rule).collect::<Value>()});
    let policy = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "slow"}, "spec": spec});
    let seen = on_workflow_pod(&owned(&policy.to_string(), OPERATORS));
    assert!(
        seen.applied == ["pool"]
            && seen.warns("rule slow/r11 was skipped: the rules of the namespace"),
        "{seen:?}"
    );
}

#[test]
fn what_rules_add_to_a_pod_is_bounded_however_they_add_it() {
    let mut pod = built_in("workflow-0.8");
    pod["spec"]["containers"][0]["env"] = json!([{"name": "E0", "value": "x".repeat(900_000)}]);
    let copies = |value: &str| {
        (1..100)
            .map(|n| json!({"name": format!("E{n}"), "value": value}))
            .collect::<Value>()
    };
    let sidecars: Value = (0..200)
        .map(|n| json!({"name": format!("c{n}"), "image": "i"}))
        .collect();
    let to_all = json!([{"name": "$*", "args": ["x".repeat(100_000)]}]);
    for patches in [
        vec![json!([{"name": "$job", "env": copies("${{ env.E0 }}")}])],
        vec![sidecars, to_all],
    ] {
        let rule = |(n, containers)| json!({"name": n, "mutate": {"patchStrategicMerge": {"spec": {"containers": containers}}}});
        let rules: Value = patches.into_iter().enumerate().map(rule).collect();
        let seen = run(&rules.to_string(), &pod, Given::default());
        assert!(
            seen.denial().contains("the limit of 8 MiB of memory"),
            "{}",
            seen.denial()
        );
    }
}

#[test]
fn a_glob_pays_for_its_worst_case() {
    let mut given = with_runner();
    given.env.insert("A".to_owned(), "a".repeat(500_000));
    let rules = format!(
        "[{{name: r, match: {{env: {{A: '*{}b'}}}}}}]",
        "a".repeat(100_000)
    );
    assert!(
        run(&rules, &built_in("workflow-0.8"), given)
            .denial()
            .contains("steps of work")
    );
}

#[test]
fn only_costly_rules_ask_to_leave_the_async_worker() {
    let scenario = Scenario::new(built_in("workflow-0.8"), with_runner()).unwrap();
    let need = |rules: &str| {
        let admission = Admission {
            effort: Effort::Quick,
            ..Admission::new(&scenario.object, TENANT, &scenario.facts)
        };
        engine::decide(&rule_set(rules), admission).err()
    };
    assert_eq!(need(&ordinary_rules(100)), None);
    assert_eq!(need(&costly_rules(1, &json!({}))), Some(Need::Time));
}

fn ordinary_rules(count: usize) -> String {
    let rule = |n| {
        let keys = format!(
            "r{n}, preconditions: \"job.repository.matches('^acme/[a-z0-9-]{{1,63}}$') && scaleSet != 's{n}'\""
        );
        let spec = format!(
            "nodeSelector: {{pool-{n}: a}}, tolerations: [{{key: pool-{n}, operator: Exists}}], volumes: [{{name: v{n}, emptyDir: {{}}}}], \
             containers: [{{name: $job, resources: {{requests: {{cpu: 2, memory: 4Gi}}}}, volumeMounts: [{{name: v{n}, mountPath: /v/{n}}}]}}]"
        );
        merging(&keys, &spec)
    };
    format!(
        "rules: [{}]",
        (0..count).map(rule).collect::<Vec<_>>().join(",\n")
    )
}

#[test]
fn a_thousand_ordinary_rules_that_each_have_a_pattern_load_and_run() {
    let seen = on_workflow_pod(&owned(&ordinary_rules(1000), OPERATORS));
    assert_eq!(
        (seen.applied.len(), seen.warnings.len()),
        (1001, 0),
        "{:?}",
        seen.result.err()
    );
}

#[test]
fn a_source_that_costs_too_much_to_load_is_refused_with_the_limit() {
    let aliased = |expression: &str, times| {
        format!(
            "x-e: &e {}\nrules:\n- name: a\n  preconditions: [{}]\n",
            json!(expression),
            vec!["*e"; times].join(",")
        )
    };
    let patterns: Vec<_> = (0..16)
        .map(|n| format!("env.A.matches('[a-z]{{1000}}{n}')"))
        .collect();
    let wide = format!(
        "x-a: &a [{}]\nx-b: [{}]\nrules: []",
        ["1"; 500].join(","),
        ["*a"; 400].join(",")
    );
    for texts in [
        vec![aliased(&patterns.join(" || "), 400)],
        vec![aliased(
            &format!("'a' in ['{}'] // {}", "a", ",".repeat(4000)),
            500,
        )],
        vec![wide; 20],
    ] {
        let data = texts
            .into_iter()
            .enumerate()
            .map(|(n, text)| (n.to_string(), text));
        let loaded = rules::load_config_map(&rules::ConfigMap {
            data: data.collect(),
            ..rules::ConfigMap::default()
        });
        let errors: Vec<_> = loaded.errors().map(ToString::to_string).collect();
        assert!(
            errors.len() == 1 && errors[0].contains("loading these rules passes the limit of"),
            "{errors:?}"
        );
    }
}
