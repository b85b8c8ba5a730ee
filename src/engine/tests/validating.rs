use super::*;
use crate::{
    engine::{self, Admission, Need},
    model::facts::{Fact, Facts, Topic},
};

const CEILING: &str = r#"{name: ceiling, priority: -1, validations: [{
    expression: "requests.cpu.compareTo(quantity('16')) <= 0",
    message: "a job may ask for at most 16 CPUs, not ${{ requests.cpu }}"}]}"#;
const DEPLOYER: &str = r#"validations: [{expression: "object.spec.serviceAccountName != 'deployer' || job.repository == 'acme/deploy'"}]"#;

#[test]
fn a_validation_judges_the_whole_finished_pod_and_names_who_wrote_it() {
    assert_eq!(
        contest(&[&sizing("team", "requests: {cpu: 16}")], &[CEILING]).applied,
        ["team"]
    );
    let services = merging(
        "services",
        "containers: [{name: $services, resources: {requests: {cpu: 500m}}}]",
    );
    let unrelated = sizing("unrelated", "requests: {memory: 1Gi}");
    assert_eq!(
        contest(
            &[&sizing("team", "requests: {cpu: 16}"), &unrelated],
            &[CEILING, &services]
        )
        .denial(),
        "rule ceiling: a job may ask for at most 16 CPUs, not 17 (set by the rules team, services)"
    );
    assert!(
        contest(&[&sizing("team", "limits: {cpu: 64}")], &[CEILING])
            .denial()
            .ends_with("not 64 (set by the rule team)")
    );
}

#[test]
fn an_absent_resource_reads_as_zero() {
    let no_gpu =
        r#"{name: v, validations: [{expression: "limits['nvidia.com/gpu'].sign() == 0"}]}"#;
    assert!(contest(&[], &[no_gpu]).result.is_ok());
    assert!(
        contest(
            &[&sizing("team", "requests: {nvidia.com/gpu: 1}")],
            &[no_gpu]
        )
        .result
        .is_err()
    );
}

#[test]
fn a_validation_that_lacks_a_fact_refuses_only_if_it_needs_it() {
    let seen = |account: &str, keys: &str| {
        let account = merging("account", &format!("serviceAccountName: {account}"));
        run(
            &format!("[{account}, {{name: v, {keys}}}]"),
            &built_in("workflow-0.8"),
            Given::default(),
        )
    };
    assert!(seen("builder", DEPLOYER).result.is_ok());
    assert_eq!(
        seen("deployer", DEPLOYER).denial(),
        format!(
            "rule v: a validation cannot be decided: no job was given. {}",
            engine::RUN_AGAIN
        )
    );
    let skipped = seen("deployer", &format!("onMissing: skip, {DEPLOYER}"));
    assert!(skipped.result.is_ok() && skipped.warns("no job was given"));

    let by_match = "exclude: {repositories: acme/deploy}, validations: [{expression: \"object.spec.serviceAccountName != 'deployer'\"}]";
    assert!(seen("builder", by_match).result.is_ok());
    assert!(
        seen("deployer", by_match)
            .denial()
            .contains("no job was given")
    );
}

#[test]
fn a_validation_waits_only_for_a_fact_that_would_decide_it() {
    let facts = Facts {
        job: Fact::Pending,
        ..Facts::missing("not needed")
    };
    let rules = rule_set(&format!("rules: [{{name: v, {DEPLOYER}}}]"));
    let need = |account: &str| {
        let pod = pod_with(&format!("{{serviceAccountName: {account}}}"));
        engine::decide(&rules, Admission::new(&pod, "a", &facts)).err()
    };
    assert_eq!(
        [need("builder"), need("deployer")],
        [None, Some(Need::Fact(Topic::Job))]
    );
}

#[test]
fn audit_only_warns() {
    let audit = CEILING.replace("priority: -1", "mode: audit");
    let seen = contest(&[&sizing("team", "requests: {cpu: 17}")], &[&audit]);
    assert!(
        seen.result.is_ok()
            && seen.warns("rule ceiling (audit) would refuse the pod: a job may ask"),
        "{seen:?}"
    );
}

#[test]
fn a_tenant_cannot_get_round_a_validation_by_making_it_fail() {
    let check = "{name: v, onError: skip, validations: [{expression: 'object.spec.securityContext.fsGroup == 1001'}]}";
    assert!(contest(&[], &[check]).result.is_ok());
    assert!(
        contest(&[&merging("team", "securityContext: null")], &[check])
            .denial()
            .contains("no such key")
    );
}

#[test]
fn a_message_that_may_hold_a_variable_is_not_logged() {
    let rules = rule_set(
        "rules: [{name: v, validations: [{expression: 'false', message: '${{ env.NODE_ENV }}!'}]}]",
    );
    let scenario = Scenario::new(built_in("workflow-0.8"), Given::default()).unwrap();
    let outcome = scenario.decide(&rules, false);
    let Verdict::Denied(denial) = &outcome.verdict else {
        panic!("admitted");
    };
    assert!(!denial.to_string().contains("withheld"));
    assert_eq!(
        crate::engine::history::Wording::of(&outcome).denial(denial),
        "rule v: <withheld>!"
    );
}
