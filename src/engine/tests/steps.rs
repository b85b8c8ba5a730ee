//! Restrictions reach container steps, whether those come as pods or as Jobs.

use super::*;

const CEILING: &str =
    r#"validations: [{expression: "requests.cpu.compareTo(quantity('16')) <= 0"}]"#;

/// A step of hooks 0.8, and the Job of one of hooks 0.7.
fn steps() -> [Value; 2] {
    let job = parse(include_str!(
        "../../../tests/recordings/hooks-0.7.0-step-job.json"
    ));
    [built_in("step-0.8"), job["request"]["object"].clone()]
}

#[test]
fn deny_and_validations_judge_steps_unless_the_rule_names_its_pods() {
    let big = sizing("big, match: {pods: step}", "requests: {cpu: 64}");
    for step in steps() {
        for keys in ["deny: no", CEILING, &format!("hostPorts: drop, {CEILING}")] {
            let rules = |matches| format!("[{big}, {{name: r, match: {{{matches}}}, {keys}}}]");
            let seen = run(&rules("repositories: acme/*"), &step, with_runner());
            assert!(seen.denial().starts_with("rule r: "), "{seen:?}");
            assert!(
                run(&rules("pods: workflow"), &step, with_runner())
                    .result
                    .is_ok()
            );
        }
    }
}

#[test]
fn the_other_actions_of_such_a_rule_neither_reach_a_step_nor_need_facts_for_it() {
    let rule = merging(
        &format!("r, {CEILING}, placement: sameNode"),
        "hostname: '${{ job.name }}'",
    );
    let step = built_in("step-0.8");
    assert_eq!(
        run(&format!("[{rule}]"), &step, Given::default()).result,
        Ok(step)
    );
}

#[test]
fn a_job_is_not_refused_for_a_default_that_its_pod_will_have() {
    let [_, job] = steps();
    for expression in [
        "limits.memory.isGreaterThan(quantity('0'))",
        "object.spec.containers.all(c, has(c.resources.requests))",
        "has(object.spec.imagePullSecrets)",
        "object.spec.priority < 1000",
        "object.spec.serviceAccountName == 'default'",
    ] {
        let rules = format!(r#"[{{name: r, validations: [{{expression: "{expression}"}}]}}]"#);
        assert!(
            run(&rules, &job, with_runner()).result.is_ok(),
            "{expression}"
        );
    }
}
