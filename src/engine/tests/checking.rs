//! What `check` and `/validate` find before any job does.

use super::*;
use crate::{
    engine::offline::dry_run,
    text::diagnostic::{Problem, Severity},
};

fn problems(text: &str) -> Vec<Problem> {
    let mut loaded = rules::load_text(text);
    assert!(
        !loaded.is_broken(),
        "what a release loaded must load: {}",
        diagnostic::reports(&loaded.problems)
    );
    let rules = RuleSet::new(&loaded.groups, &[]);
    dry_run::review(&mut loaded, &rules, |_| true);
    loaded.problems
}

fn assert_found(severity: Severity, cases: &[(String, &str)]) {
    for (rules, expected) in cases {
        let found = problems(&format!("# Not the first line.\nrules: [{rules}]"));
        let is_expected = |problem: &Problem| {
            let text = problem.to_string();
            problem.diagnostic.severity == severity
                && text.starts_with("rules.yaml:2")
                && text.contains(expected)
        };
        assert!(
            matches!(&found[..], [one] if is_expected(one)),
            "{rules}\n{}",
            diagnostic::reports(&found)
        );
    }
}

fn operation(path: &str, value: &str) -> String {
    format!("{{name: r, mutate: {{patchesJson6902: [{{op: add, path: {path}, value: {value}}}]}}}}")
}

fn reading(expression: &str) -> String {
    format!("{{name: r, preconditions: \"{expression} == 'a'\"}}")
}

#[test]
fn what_can_never_work_is_refused_with_its_line_and_a_suggestion() {
    assert_found(Severity::NeverWorks, &[
        (sizing("r", "requests: {memroy: 1Gi}"), "did you mean `memory`?"),
        (sizing("r", "requests: {+(cpus): 1}"), "did you mean `cpu`?"),
        (sizing("r", "limits: {gpu: 1}"), "did you mean `nvidia.com/gpu`?"),
        (sizing("r", "limits: {memory: 512m}"), "did you mean `512Mi`?"),
        (sizing("r", "limits: {cpu: 500M}"), "did you mean `500m`"),
        (sizing("r", "limits: {a.io/gpu: 0.5}"), "whole units"),
        (sizing("r", "requests: {cpu: 2}, limits: {cpu: 1}"), "the request of 2 is above the limit of 1"),
        (sizing("r", "requests: {a.io/gpu: 1}, limits: {a.io/gpu: 2}"), "give only the limit"),
        (merging("r", "volumes: [{name: shm, emptyDir: {sizeLimit: 64m}}]"), "did you mean `64Mi`?"),
        (merging("r", "serviceAccountName: CI_bot"), "did you mean `ci-bot`?"),
        (merging("r", "containers: [{name: my_proxy, image: i}]"), "did you mean `my-proxy`?"),
        (merging("r", "containers: [{name: redis, tty: true}]"), "call it `$redis`"),
        (merging("r", "containers: [{name: $jobs, tty: true}]"), "did you mean `$job`?"),
        (merging("r", "containers: [{name: $Service, tty: true}]"), "did you mean `$services`?"),
        (merging("r", "tolerations: [{key: a, operator: Exists, value: b}]"), "has a value"),
        (merging("r", "dnsConfig: {options: [{name: ndots}, {name: ndots}]}"), "repeated"),
        (operation("/spec/containers/0/resources", "{limits: {memroy: 1Gi}}"), "did you mean `memory`?"),
        (operation("/spec/containers/0/resources/limits/memory", "512m"), "did you mean `512Mi`?"),
        (reading("runner.metadata.lables.team"), "did you mean `labels`?"),
        (reading("runner.status.phase"), "`runner` has no field `status`"),
        (reading("runner.metadata.creationTimestamp"), "its fields are name, namespace"),
        (reading("object.spec.containers[0].imgae"), "`object.spec.containers[]` has no field `imgae`"),
        (reading("object.nodeName"), "it is at `object.spec.nodeName`"),
        ("{name: r, validations: [{expression: 'requests.memroy.sign() == 0'}]}".into(), "did you mean `memory`?"),
        ("{name: r, headroom: {requests: {cpu: 1}}, mutate: {patchesJson6902: [{op: remove, path: /spec/tolerations/0}]}}".into(), "before the runner has a job"),
        // No check knows these. The engine finds them.
        (merging("r", "containers: [{name: $*, $patch: delete}]"), "fails on every pod: the pod has no containers left"),
        (merging("r", "initContainers: [{name: job, image: i}]"), "more than one container called job"),
        (merging("r", "activeDeadlineSeconds: '${{ 1 / 0 }}'"), "division by zero"),
        ("{name: r, mutate: {patchStrategicMerge: {metadata: {name: other}}}}".into(), "name cannot be changed"),
        ("{name: r, preconditions: '1 + 1'}".into(), "must be true or false"),
    ]);
}

#[test]
fn a_hook_template_with_an_invalid_name_is_refused_at_that_name() {
    let found = problems(include_str!("../../../tests/rules/invalid-name.yaml"));
    let refusals = found
        .iter()
        .filter(|problem| problem.is_refused() && problem.to_string().contains("`pip-cache`"));
    assert_eq!(
        refusals
            .map(|problem| problem.position.unwrap().line)
            .collect::<Vec<_>>(),
        [5, 7]
    );
}

#[test]
fn what_is_likely_wrong_is_warned_of() {
    let pair = |one: String, other: String| format!("{one}, {other}");
    assert_found(
        Severity::Warning,
        &[
            (
                "{name: r, match: {scaleSets: gpu_large}}".into(),
                "into `-`",
            ),
            (
                "{name: r, match: {workflowRefs: main}}".into(),
                "refs/heads/main",
            ),
            ("{name: r, hostPorts: drop}".into(), "hostPorts: isolate"),
            (
                sizing("r", "requests: {memory: 512}"),
                "did you mean `512Mi`",
            ),
            (
                merging(
                    "r",
                    "containers: [{name: $job, volumeMounts: [{name: v, mountPath: /v}]}]",
                ),
                "no rule adds the volume v",
            ),
            (
                merging("r", "nodeSelector: {repository: '${{ job.repository }}'}"),
                "labelValue()",
            ),
            (
                operation("/metadata/annotations/a", "b"),
                "fails on every built-in pod",
            ),
            (
                pair(
                    sizing("a", "limits: {memory: 64Mi}"),
                    sizing("b", "requests: {memory: 256Mi}"),
                ),
                "was moved from 64Mi to 256Mi",
            ),
            (
                pair(
                    merging("a", "initContainers: [{name: x, image: i}]"),
                    merging("b", "containers: [{name: x, image: i}]"),
                ),
                "the pod is refused",
            ),
            (
                pair(
                    "{name: v, validations: [{expression: 'requests.cpu.sign() == 0'}]}".into(),
                    sizing("b", "requests: {cpu: 1}"),
                ),
                "the pod is refused: rule v",
            ),
        ],
    );
}

#[test]
fn what_is_right_passes_in_silence() {
    let sidecar = merging(
        "add",
        "volumes: [{name: v, emptyDir: {}}], containers: [{name: proxy, image: i}]",
    );
    for rules in [
        sizing("r", "requests: {memory: 1288490188800m, hugepages-2Mi: 4Mi, memroy: null}, limits: {cpu: '${{ 2 }}'}"),
        merging("r", "containers: [{name: job, tty: true}, {name: $mongo, tty: true}, {name: $job*, tty: true}, {name: gone, $patch: delete}]"),
        format!("{sidecar}, {}", merging("amend", "containers: [{name: proxy, volumeMounts: [{name: v, mountPath: /v}]}]")),
        format!("{}, {}", sizing("a, match: {scaleSets: small-*}", "limits: {cpu: 1}"), sizing("b, match: {scaleSets: large}", "requests: {cpu: 8}")),
        sizing("r", "requests: {cpu: '${{ env.CPUS }}'}"),
        reading("object.metadata.labels.anything"),
        "{name: r, allowUnknownFields: true, preconditions: 'has(object.spec.future)'}".into(),
        "{name: r, match: {repositories: acme/*, workflowRefs: ['*/main', refs/tags/*]}, deny: no entry, onMissing: skip}".into(),
    ] {
        let found = problems(&format!("rules: [{rules}]"));
        assert!(found.is_empty(), "{rules}\n{}", diagnostic::reports(&found));
    }
}

#[test]
fn a_tenant_is_told_of_a_value_that_the_operator_replaces() {
    let rules = |name, memory: &str| {
        format!(
            "rules: [{}]",
            sizing(name, &format!("requests: {{memory: {memory}}}"))
        )
    };
    let mut loaded = rules::Loaded::default();
    dry_run::review(
        &mut loaded,
        &owned(&rules("team", "8Gi"), &rules("default", "64Mi")),
        rules::Rule::is_tenants,
    );
    let expected =
        "the operator's rule default replaces /spec/containers/job/resources/requests/memory";
    assert!(
        matches!(&loaded.problems[..], [one] if one.to_string().ends_with(expected)),
        "{:?}",
        loaded.problems
    );
}
