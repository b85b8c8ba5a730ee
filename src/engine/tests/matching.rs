use serde_json::json;

use super::*;
use crate::{
    engine::{self, Admission, Need},
    model::facts::{Facts, Topic},
};

fn applies(keys: &str, pod: &str, given: Given) -> bool {
    !run(&format!("[{{name: r, {keys}}}]"), &built_in(pod), given)
        .applied
        .is_empty()
}

#[test]
fn each_key_compares_what_it_says() {
    for (key, yes, no) in [
        ("namespaces", "[other, arc-*]", "arc"),
        ("names", "'*-workflow'", "workflow"),
        ("images", "'node:??'", "redis*"),
        (
            "env",
            "{NODE_ENV: test, CI: 'tr*'}",
            "{NODE_ENV: test, CI: false}",
        ),
        ("env", "{ABSENT: ''}", "{ABSENT: '*'}"),
        (
            "selector",
            "{matchExpressions: [{key: runner-pod, operator: Exists}]}",
            "{matchLabels: {team: ml}}",
        ),
        (
            "runnerSelector",
            "{matchLabels: {team: ml}}",
            "{matchExpressions: [{key: team, operator: NotIn, values: [ml]}]}",
        ),
        ("scaleSets", "linux-*", "linux"),
        ("repositories", "ACME/Train*", "acme/train"),
        ("repositories", "'*er'", "other/*"),
        ("workflows", "ci.yml", "CI.yml"),
        ("workflowRefs", "refs/*", "refs/tags/*"),
        ("jobs", "'test [gpu]'", "test g"),
    ] {
        for (value, expected) in [(yes, true), (no, false)] {
            assert_eq!(
                applies(
                    &format!("match: {{{key}: {value}}}"),
                    "workflow-0.8",
                    with_runner()
                ),
                expected,
                "match {key}: {value}"
            );
            assert_eq!(
                applies(
                    &format!("exclude: {{{key}: {value}}}"),
                    "workflow-0.8",
                    with_runner()
                ),
                !expected,
                "exclude {key}: {value}"
            );
        }
    }
}

#[test]
fn a_rule_takes_only_its_kinds_of_pod() {
    let kinds = [
        ("workflow-0.7", "workflow"),
        ("workflow-0.8", "workflow"),
        ("step-0.7", "step"),
        ("step-0.8", "step"),
        ("runner", "runner"),
    ];
    for (pod, kind) in kinds {
        for wanted in ["workflow", "step", "runner"] {
            assert_eq!(
                applies(&format!("match: {{pods: {wanted}}}"), pod, Given::default()),
                kind == wanted,
                "{pod} as {wanted}"
            );
        }
        assert_eq!(
            applies("exclude: {}", pod, Given::default()),
            kind == "workflow"
        );
    }
    for metadata in [
        "{name: a-workflow}",
        "{name: a, labels: {runner-pod: a}}",
        "{name: a-step-1, labels: {runner-pod: a}}",
    ] {
        let pod = parse(&format!("{{metadata: {metadata}, spec: {{}}}}"));
        assert_eq!(
            run(
                "[{name: r, match: {pods: [workflow, step, runner]}, deny: no entry}]",
                &pod,
                Given::default()
            )
            .result,
            Ok(pod)
        );
    }
}

#[test]
fn rules_match_the_pod_as_it_arrived_and_apply_in_order() {
    let rules = "[{name: a, mutate: {patchStrategicMerge: {metadata: {labels: {x: a}}}}}, {name: b, match: {selector: {matchLabels: {x: a}}}, deny: saw it}, {name: c, mutate: {patchStrategicMerge: {metadata: {labels: {x: c}}}}}]";
    let metadata = run(rules, &pod_with("{}"), Given::default())
        .result
        .unwrap()["metadata"]
        .take();
    assert_eq!(
        [
            &metadata["labels"]["x"],
            &metadata["annotations"][engine::ANNOTATION]
        ],
        ["c", "a,c"]
    );
}

#[test]
fn a_step_reads_the_variables_of_its_workflow_pod() {
    let given = || Given {
        env: [("SIZE".into(), "large".into())].into(),
        ..Given::default()
    };
    assert!(applies(
        "match: {pods: step, env: {SIZE: large}}",
        "step-0.7",
        given()
    ));
    assert!(applies(
        "match: {pods: step}, preconditions: env.SIZE == 'large' && env.OTHER == ''",
        "step-0.8",
        given()
    ));
    assert!(!applies(
        "match: {pods: step, env: {SIZE: large}}",
        "step-0.8",
        Given::default()
    ));
}

#[test]
fn a_missing_fact_skips_or_denies_only_when_all_else_matches() {
    let seen = |keys: &str| {
        run(
            &format!("[{{name: r, {keys}}}]"),
            &built_in("workflow-0.7"),
            Given::default(),
        )
    };
    for needs in [
        "match: {scaleSets: a}",
        "exclude: {repositories: a/b}",
        "preconditions: job.runId > 1",
        "inherit: {labels: a}",
        "placement: anyNode",
        "ownedByRunner: true",
        "mutate: {patchStrategicMerge: {spec: {hostname: '${{ scaleSet }}'}}}",
    ] {
        let skipped = seen(&format!("{needs}, onMissing: skip"));
        assert!(skipped.warns("rule r was skipped: no "), "{needs}");
        assert!(
            seen(&format!("{needs}, onMissing: deny"))
                .denial()
                .starts_with("rule r: no "),
            "{needs}"
        );
        assert!(
            seen(&format!("{needs}, onMissing: deny, mode: audit"))
                .result
                .is_ok(),
            "{needs}"
        );
    }
    for unrelated in [
        "match: {scaleSets: a, images: other}",
        "match: {scaleSets: a}, exclude: {images: '*'}",
        "match: {scaleSets: a}, preconditions: 'false'",
    ] {
        let seen = seen(&format!("{unrelated}, onMissing: deny"));
        assert!(
            seen.result.is_ok() && seen.warnings.is_empty(),
            "{unrelated}"
        );
    }
    assert_eq!(
        seen("exclude: {repositories: a/b, images: other}").applied,
        ["r"]
    );
}

#[test]
fn a_pending_fact_is_asked_for_only_by_a_rule_that_otherwise_matches() {
    let need = |keys: &str| {
        let (rules, pod) = (
            rule_set(&format!("rules: [{{name: r, {keys}}}]")),
            built_in("workflow-0.8"),
        );
        engine::decide(&rules, Admission::new(&pod, "a", &Facts::pending())).err()
    };
    assert_eq!(
        need("match: {repositories: a/b}"),
        Some(Need::Fact(Topic::Job))
    );
    assert_eq!(need("placement: sameNode"), Some(Need::Fact(Topic::Runner)));
    assert_eq!(need("match: {repositories: a/b, namespaces: b}"), None);
    assert_eq!(need("placement: anyNode"), None);
}

#[test]
fn a_label_that_the_authenticated_pod_disputes_gives_no_runner() {
    let review = |user: &str, pod: &str| {
        let user_info =
            json!({"username": user, "extra": {"authentication.kubernetes.io/pod-name": [pod]}});
        json!({"request": {"operation": "CREATE", "namespace": "ns", "userInfo": user_info, "object": pod_with("{}")}})
    };
    let seen = |user, pod| {
        run(
            "[{name: r, match: {repositories: acme/*}}]",
            &review(user, pod),
            with_runner(),
        )
    };
    assert_eq!(seen("system:serviceaccount:ns:a", "r").applied, ["r"]);
    // The hooks can create their pods in another namespace than the runner's.
    assert_eq!(
        seen("system:serviceaccount:elsewhere:a", "r").applied,
        ["r"]
    );
    let disputed = seen("system:serviceaccount:ns:a", "other");
    assert!(
        disputed.applied.is_empty() && disputed.warns("the label runner-pod says r, but"),
        "{disputed:?}"
    );
}

#[test]
fn tenants_run_first_and_reach_only_their_own_namespace() {
    let config_map = |namespace, name| {
        format!(
            "{{kind: ConfigMap, metadata: {{name: {name}, namespace: {namespace}}}, data: {{b: 'rules: [{{name: {name}2}}]', a: 'rules: [{{name: {name}1}}]'}}}}"
        )
    };
    let text = [
        ("podtailor", "b"),
        ("podtailor", "a"),
        ("arc-runners", "z"),
        ("other", "c"),
    ]
    .map(|(namespace, name)| config_map(namespace, name))
    .join("\n---\n");
    let rules = RuleSet::new(
        &rules::load_text(&text).groups,
        &["arc-runners".into(), "other".into()],
    );
    assert_eq!(
        decide(&rules, &built_in("workflow-0.8"), Given::default()).applied,
        ["z1", "z2", "a1", "a2", "b1", "b2"]
    );
}

#[test]
fn require_match_refuses_only_a_workflow_pod_that_nothing_matched() {
    let is_denied = |keys: &str, pod| {
        let rules = rule_set(&format!("rules: [{{name: r, {keys}}}]"));
        matches!(
            Scenario::new(built_in(pod), Given::default())
                .unwrap()
                .decide(&rules, true)
                .verdict,
            Verdict::Denied(_)
        )
    };
    assert!(is_denied("match: {images: other}", "workflow-0.8"));
    assert!(!is_denied("match: {images: node*}", "workflow-0.8"));
    assert!(!is_denied("match: {images: other}", "step-0.8"));
}
