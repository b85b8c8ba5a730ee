//! Whose value stands, and whose rule fails, when rules disagree.

use serde_json::json;

use super::*;

/// Runs the rules of a file in `tests/rules`, in which [`TENANT`] is a tenant.
macro_rules! stored {
    ($name:literal) => {
        RuleSet::new(
            &rules::load_text(include_str!(concat!(
                "../../../tests/rules/",
                $name,
                ".yaml"
            )))
            .groups,
            &[TENANT.to_owned()],
        )
    };
}

fn on_workflow_pod(rules: &RuleSet) -> Seen {
    decide(rules, &built_in("workflow-0.8"), Given::default())
}

#[test]
fn a_tenants_request_comes_down_to_the_operators_limit_even_one_that_was_there() {
    let pod = parse(include_str!("../../../tests/rules/limit-raised-pod.yaml"));
    let seen = decide(&stored!("limit-raised"), &pod, Given::default());
    assert_eq!(
        seen.job()["resources"],
        parse("{requests: {cpu: '2'}, limits: {cpu: '2'}}")
    );
    assert_eq!(
        seen.warnings,
        [
            "container job: resources.requests.cpu of the rule big was moved from 8 to 2, to meet the limits of the rule cap"
        ]
    );

    let seen = on_workflow_pod(&stored!("operator-rule-dropped"));
    assert_eq!(seen.spec()["serviceAccountName"], "restricted");
    assert_eq!(
        seen.job()["resources"],
        parse("{requests: {cpu: '2'}, limits: {cpu: '2'}}")
    );
}

#[test]
fn a_limit_that_was_there_stands_however_the_operator_writes_it() {
    let pod = parse(include_str!("../../../tests/rules/limit-raised-pod.yaml"));
    let tenants = format!("rules: [{}]", sizing("big", "requests: {cpu: 8}"));
    let policy = |mutate: &str| {
        format!(
            "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{rules: \
             [{{name: r, match: {{resources: {{kinds: [Pod]}}}}, mutate: {mutate}}}]}}}}"
        )
    };
    let operations = "[{op: add, path: /spec/containers/0/resources/limits/cpu, value: '2'}]";
    for operators in [
        format!("rules: [{{name: cap, mutate: {{patchesJson6902: {operations}}}}}]"),
        format!(
            "rules: [{}]",
            sizing("cap", "limits: \"${{ {'cpu': 2} }}\"")
        ),
        policy(
            "{patchStrategicMerge: {spec: {containers: [{(name): job, resources: {limits: {cpu: '2'}}}]}}}",
        ),
        policy(&format!("{{patchesJson6902: \"{operations}\"}}")),
    ] {
        let seen = decide(&owned(&tenants, &operators), &pod, Given::default());
        assert_eq!(seen.job()["resources"]["limits"]["cpu"], "2", "{operators}");
    }
}

#[test]
fn between_one_owners_rules_the_earlier_value_moves() {
    let (limit, request) = (
        sizing("limit", "limits: {memory: 64Mi}"),
        sizing("request", "requests: {memory: 256Mi}"),
    );
    for (rules, both) in [
        ([&*limit, &*request], "256Mi"),
        ([&*request, &*limit], "64Mi"),
    ] {
        let seen = contest(&[], &rules);
        assert_eq!(
            seen.job()["resources"],
            json!({"requests": {"memory": both}, "limits": {"memory": both}})
        );
        assert!(
            ["rule limit", "rule request", "64Mi", "256Mi"]
                .iter()
                .all(|part| seen.warns(part)),
            "{seen:?}"
        );
    }
}

#[test]
fn the_operators_service_account_stands_under_either_spelling() {
    for (rules, account) in [
        (stored!("service-account"), "default"),
        (stored!("service-account-alias"), "restricted"),
    ] {
        let seen = on_workflow_pod(&rules);
        assert_eq!(
            [
                &seen.spec()["serviceAccountName"],
                &seen.spec()["serviceAccount"]
            ],
            [account; 2]
        );
    }
}

#[test]
fn a_tenants_rule_that_breaks_the_operators_fails_in_its_place() {
    assert_eq!(
        on_workflow_pod(&stored!("wrong-rule-blamed")).denial(),
        "rule team-setup: it makes the operator's rule operator-proxy fail: there is more than one container called proxy"
    );

    let harmless: Vec<_> = (0..9)
        .map(|n| merging(&format!("h{n}"), &format!("nodeSelector: {{k{n}: v}}")))
        .collect();
    let guilty = merging("guilty, onError: skip", "tolerations: null");
    let operators = "{name: o, onError: skip, mutate: {patchesJson6902: [{op: add, path: /spec/tolerations/-, value: {key: a}}]}}";
    for position in 0..=harmless.len() {
        let mut tenants: Vec<_> = harmless.iter().map(String::as_str).collect();
        tenants.insert(position, &guilty);
        let seen = contest(&tenants, &[operators]);
        assert_eq!(seen.applied.len(), 10, "{seen:?}");
        assert!(seen.warns("rule guilty was skipped: it makes the operator's rule o fail"));
    }
}

#[test]
fn an_operators_rule_that_fails_alone_is_not_blamed_on_a_tenant() {
    let broken = merging("broken", "hostname: '${{ 1 / 0 }}'");
    assert!(
        contest(&[&merging("team", "hostname: a")], &[&broken])
            .denial()
            .starts_with("rule broken:")
    );
}

#[test]
fn a_tenants_policy_does_not_end_the_operators_of_the_same_name() {
    let seen = on_workflow_pod(&stored!("kyverno-same-name"));
    assert_eq!(seen.applied, ["defaults/label", "defaults/non-root"]);
    assert_eq!(seen.spec()["securityContext"]["runAsNonRoot"], true);
}

#[test]
fn priority_orders_one_owners_rules_and_never_puts_a_tenants_last() {
    let rule = |keys| merging(keys, "hostname: a");
    let seen = contest(
        &[&rule("t-high, priority: 100"), &rule("t")],
        &[
            &rule("high, priority: 1"),
            &rule("first"),
            &rule("second"),
            &rule("low, priority: -100"),
        ],
    );
    assert_eq!(
        seen.applied,
        ["t", "t-high", "low", "first", "second", "high"]
    );
}

#[test]
fn sysctls_and_dns_options_merge_by_name() {
    let seen = on_workflow_pod(&stored!("sysctls"));
    assert_eq!(
        seen.spec()["securityContext"]["sysctls"],
        parse("[{name: net.ipv4.ip_unprivileged_port_start, value: '0'}]")
    );
    assert_eq!(
        seen.spec()["dnsConfig"]["options"],
        parse("[{name: ndots, value: '1'}]")
    );
}

#[test]
fn a_deny_does_without_the_facts_of_its_message() {
    assert_eq!(
        on_workflow_pod(&stored!("deny-message-fact")).denial(),
        "rule no-node-images: unknown may not use this image"
    );
}

#[test]
fn neither_an_audit_rule_nor_a_validation_satisfies_require_match() {
    let scenario = Scenario::new(built_in("workflow-0.8"), Given::default()).unwrap();
    let seen = |rules: &RuleSet| Seen::of(scenario.decide(rules, true), &scenario.object);
    let audited = seen(&stored!("audit-require-match"));
    assert!(audited.denial().starts_with("no rule matches") && audited.warns("(audit)"));
    let validated = seen(&rule_set(
        "rules: [{name: v, validations: [{expression: 'true'}]}]",
    ));
    assert!(validated.denial().starts_with("no rule matches"));
}

#[test]
fn a_reservation_takes_the_constraints_of_json_patch_operations_too() {
    let review =
        serde_json::from_str(include_str!("../../../tests/recordings/runner.json")).unwrap();
    let [operations, merge] = [stored!("headroom-json-patch"), stored!("headroom-merge")]
        .map(|rules| decide(&rules, &review, Given::default()));
    assert!(
        operations.spec()["tolerations"]
            .as_array()
            .unwrap()
            .contains(&parse("{key: gpu, operator: Exists}"))
    );
    assert!(operations.warns("kubernetes.io/arch"), "{operations:?}");
    assert_eq!(
        (operations.result, operations.warnings),
        (merge.result, merge.warnings)
    );
}

#[test]
fn a_step_that_a_rule_denies_is_refused_as_a_job() {
    let review = serde_json::from_str(include_str!(
        "../../../tests/recordings/hooks-0.7.0-step-job.json"
    ))
    .unwrap();
    let on_job = |keys: &str| run(&format!("[{{name: r, {keys}}}]"), &review, with_runner());
    assert_eq!(
        on_job("match: {pods: step, repositories: acme/*}, deny: no").denial(),
        "rule r: no"
    );
    for keys in [
        "match: {pods: step, repositories: other/*}, deny: no",
        // The API server has yet to add the default tolerations that this reads.
        "match: {pods: step}, preconditions: 'object.spec.tolerations == []', deny: no",
    ] {
        assert!(
            on_job(keys).spec()["template"]["metadata"]["labels"]["runner-pod"].is_string(),
            "{keys}"
        );
    }
}
