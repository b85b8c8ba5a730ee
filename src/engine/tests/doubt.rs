//! What becomes of a pod whose runner or job a rule needs, and podtailor does not know.

use super::*;
use crate::engine::RUN_AGAIN;

fn without_job() -> Given {
    Given {
        job: Job::default(),
        ..with_runner()
    }
}

#[test]
fn a_rule_that_cannot_be_decided_or_applied_refuses_the_pod() {
    for keys in [
        "match: {repositories: acme/blocked}, deny: no",
        "match: {workflowRefs: refs/pull/*}, mutate: {patchStrategicMerge: {spec: {serviceAccountName: readonly}}}",
        "exclude: {repositories: acme/trusted}, hostPorts: drop",
        "preconditions: job.runId > 0, ownedByRunner: true",
        "mutate: {patchStrategicMerge: {spec: {hostname: '${{ job.name }}'}}}",
        "match: {jobs: a}, sizing: {max: {cpu: 1, memory: 1Gi}}, placement: anyNode",
        "match: {jobs: a}, validations: [{expression: 'false'}]",
        "validations: [{expression: job.runId > 0}]",
    ] {
        let pod = built_in("workflow-0.8");
        let seen = run(&format!("[{{name: r, {keys}}}]"), &pod, without_job());
        assert!(seen.denial().ends_with(RUN_AGAIN), "{keys}: {seen:?}");
        for excuse in ["onMissing: skip", "mode: audit"] {
            let rules = format!("[{{name: r, {keys}, {excuse}}}]");
            assert_eq!(
                run(&rules, &pod, without_job()).result,
                Ok(pod.clone()),
                "{rules}"
            );
        }
    }
}

#[test]
fn a_rule_that_only_saves_time_or_money_is_skipped() {
    for keys in [
        "sizing: {max: {cpu: 1, memory: 1Gi}}",
        "caches: [{name: npm, mountPath: /npm, size: 1Gi}]",
    ] {
        let rules = format!("[{{name: r, match: {{repositories: acme/*}}, {keys}}}]");
        let seen = run(&rules, &built_in("workflow-0.8"), without_job());
        assert!(
            seen.result.is_ok() && seen.warns("rule r was skipped"),
            "{seen:?}"
        );
    }
}

#[test]
fn a_runner_pod_is_not_refused_for_the_job_that_it_cannot_have_yet() {
    let rules = "[{name: r, match: {pods: [runner, workflow], repositories: acme/*}, deny: no}]";
    assert!(
        run(rules, &built_in("runner"), Given::default())
            .result
            .is_ok()
    );
}

#[test]
fn a_policys_default_does_not_stand_in_for_a_late_job() {
    let rules = rule_set(
        r#"
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: p}
spec:
  rules:
  - name: r
    match: {resources: {kinds: [Pod]}}
    context:
    - name: repository
      apiCall:
        urlPath: /apis/actions.github.com/v1alpha1/namespaces/{{ request.namespace }}/ephemeralrunners/{{ request.object.metadata.labels."runner-pod" }}
        jmesPath: status.jobRepositoryName || 'unknown'
    mutate: {patchStrategicMerge: {metadata: {annotations: {of: "{{ repository }}"}}}}"#,
    );
    let scenario = Scenario::new(built_in("workflow-0.8"), without_job()).unwrap();
    assert!(scenario.decide(&rules, false).is_refused_in_doubt());
}

#[test]
fn a_certain_refusal_comes_before_one_in_doubt() {
    let rules =
        "[{name: doubted, match: {repositories: a/b}, deny: maybe}, {name: sure, deny: no}]";
    let seen = run(rules, &built_in("workflow-0.8"), without_job());
    assert_eq!(seen.denial(), "rule sure: no");
}
