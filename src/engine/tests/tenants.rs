//! The ways in which a tenant's rule could get round the operator's.

use super::*;
use crate::rules::Privilege;

fn labelling(pods: &str, labels: &str) -> String {
    format!(
        "rules: [{{name: team, match: {{pods: {pods}}}, mutate: {{patchStrategicMerge: {{metadata: {{labels: {{{labels}}}}}}}}}}}]"
    )
}

fn kyverno(rule: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{rules: [{{name: r, {rule}}}]}}}}"
    )
}

const SANDBOX: &str = "mutate: {patchStrategicMerge: {spec: {runtimeClassName: gvisor}}}";

#[test]
fn no_rule_changes_a_label_by_which_a_pod_is_known() {
    let remove = "[{op: remove, path: /metadata/labels/runner-pod}]";
    for (pod, rules) in [
        ("workflow-0.8", labelling("workflow", "runner-pod: null")),
        ("workflow-0.8", labelling("workflow", "runner-pod: other")),
        (
            "workflow-0.8",
            labelling("workflow", "actions-ephemeral-runner: 'True'"),
        ),
        (
            "step-0.8",
            labelling("step", "podtailor.dev/headroom: held"),
        ),
        (
            "runner",
            labelling("runner", "actions.github.com/scale-set-name: deploy"),
        ),
        (
            "workflow-0.8",
            format!("rules: [{{name: r, mutate: {{patchesJson6902: {remove}}}}}]"),
        ),
        (
            "workflow-0.8",
            kyverno(&format!(
                "match: {{resources: {{kinds: [Pod]}}}}, mutate: {{patchesJson6902: '{remove}'}}"
            )),
        ),
    ] {
        let seen = decide(&rule_set(&rules), &built_in(pod), with_runner());
        assert!(seen.denial().contains("it changes the label"), "{rules}");
    }
    let copy = labelling(
        "workflow",
        "actions.github.com/scale-set-name: '${{ scaleSet }}'",
    );
    let seen = decide(&rule_set(&copy), &built_in("workflow-0.8"), with_runner());
    assert_eq!(seen.applied, ["team"]);
}

#[test]
fn a_tenant_cannot_turn_the_operators_policy_off() {
    let untrusted = "matchExpressions: [{key: trusted, operator: DoesNotExist}]";
    let cel = |spec: &str| {
        format!(
            "{{apiVersion: policies.kyverno.io/v1alpha1, kind: MutatingPolicy, metadata: {{name: p}}, spec: {{{spec}, \
             mutations: [{{patchType: ApplyConfiguration, applyConfiguration: {{expression: \"Object{{spec: Object.spec{{runtimeClassName: 'gvisor'}}}}\"}}}}]}}}}"
        )
    };
    let pods = "resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]";
    for policy in [
        kyverno(&format!(
            "match: {{resources: {{kinds: [Pod], selector: {{{untrusted}}}}}}}, {SANDBOX}"
        )),
        kyverno(&format!(
            "match: {{resources: {{kinds: [Pod]}}}}, exclude: {{resources: {{selector: {{matchLabels: {{trusted: 'yes'}}}}}}}}, {SANDBOX}"
        )),
        kyverno(&format!(
            "match: {{resources: {{kinds: [Pod]}}}}, preconditions: {{all: [{{key: \"{{{{ request.object.metadata.labels.trusted || '' }}}}\", operator: NotEquals, value: 'yes'}}]}}, {SANDBOX}"
        )),
        cel(&format!(
            "matchConstraints: {{{pods}, objectSelector: {{{untrusted}}}}}"
        )),
        cel(&format!(
            "matchConstraints: {{{pods}}}, matchConditions: [{{name: c, expression: '!has(object.metadata.labels.trusted)'}}]"
        )),
    ] {
        let rules = owned(&labelling("workflow", "trusted: 'yes'"), &policy);
        let seen = decide(&rules, &built_in("workflow-0.8"), with_runner());
        assert_eq!(seen.spec()["runtimeClassName"], "gvisor", "{policy}");
    }
}

fn confined(text: &str, may: &[Privilege]) -> (RuleSet, usize) {
    let mut loaded = rules::load_config_map(&rules::ConfigMap {
        namespace: TENANT.to_owned(),
        data: [("rules.yaml".to_owned(), text.to_owned())].into(),
        ..rules::ConfigMap::default()
    });
    loaded.confine(|_| true, may);
    assert!(!loaded.is_broken(), "{:?}", loaded.problems);
    let rules = RuleSet::new(&loaded.groups, &[TENANT.to_owned()]);
    (rules, loaded.refusals().count())
}

#[test]
fn a_tenants_rule_for_runners_headroom_or_caches_needs_the_operators_leave() {
    let keys = [
        (
            Privilege::Runners,
            "match: {pods: [workflow, runner]}, deny: no",
        ),
        (Privilege::Headroom, "headroom: {requests: {cpu: 64}}"),
        (
            Privilege::Caches,
            "caches: [{name: npm, mountPath: /npm, size: 10Ti}]",
        ),
    ];
    for (needed, rule) in keys {
        for (given, _) in keys {
            let text = format!("rules: [{{name: a, {rule}}}, {{name: b, deny: no}}]");
            let (rules, refusals) = confined(&text, &[given]);
            let expected = if given == needed { (2, 0) } else { (1, 1) };
            assert_eq!(
                (rules.all().len(), refusals),
                expected,
                "{rule} with {given}"
            );
        }
    }
}

#[test]
fn a_tenants_policy_reaches_runners_only_with_that_leave_too() {
    let policy = kyverno(&format!(
        "match: {{resources: {{kinds: [Pod]}}}}, {SANDBOX}"
    ));
    let applies = |pod, may| {
        !decide(&confined(&policy, may).0, &built_in(pod), with_runner())
            .applied
            .is_empty()
    };
    assert!(applies("workflow-0.8", &[]) && !applies("runner", &[]));
    assert!(applies("runner", &[Privilege::Runners]));
}
