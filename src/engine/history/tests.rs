use std::sync::Arc;

use super::*;
use crate::{
    engine::{Want, decide},
    model::{
        facts::{Fact, Facts, Job},
        history::{Outcome, Record, Resources},
        reservation::{SIZE_ANNOTATION, STATE_LABEL},
        sizing::{self, Learnt, Run, Shard, Sizes},
    },
    rules::{load_file, load_text},
};

const NAMESPACE: &str = "arc-runners";
const WORKFLOWS: [&str; 3] = [
    include_str!("../../../tests/recordings/hooks-0.8.1-workflow.json"),
    include_str!("../../../tests/recordings/hooks-0.7.0-workflow.json"),
    include_str!("../../../tests/recordings/hooks-0.7.0-scheduler-workflow.json"),
];
const LIMIT: &str = "- {name: limit, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 2Gi}}}]}}}}";
const SIZING: &str = "- {name: learnt, sizing: {max: {cpu: 16, memory: 64Gi}}}";

fn rules(text: &str) -> RuleSet {
    let loaded = load_text(&format!("rules:\n{text}"));
    assert!(!loaded.is_broken(), "{:?}", loaded.problems);
    RuleSet::new(&loaded.groups, &[])
}

/// A job in which every private value has `hunter2` in it, but for one that is short.
struct Case {
    pod: Value,
    runner: Value,
    job: Job,
    sizes: Sizes,
}

impl Case {
    fn new(recording: &str) -> Self {
        let mut pod = serde_json::from_str::<Value>(recording).unwrap()["request"]["object"].take();
        let objects: Value = serde_json::from_str(include_str!(
            "../../../tests/recordings/runner-objects.json"
        ))
        .unwrap();
        let mut runner = objects["items"][0].clone();
        runner["spec"]["containers"][0]["env"][4]["value"] = "http://me:hunter2-proxy@proxy".into();
        json_patch::merge(
            &mut pod["spec"]["containers"][0],
            &json!({
                "command": ["hunter2-command"],
                "args": ["--pin", "9z7"],
                "env": [
                    {"name": "PLAIN", "value": "hunter2-plain"},
                    {"name": "NPM_TOKEN", "value": "hunter2-token"},
                    {"name": "JOB_SIZE", "value": "large"},
                ],
                "livenessProbe": {"exec": {"command": ["hunter2-probe"]}},
            }),
        );
        Self {
            pod,
            runner,
            job: Job::of(&objects["items"][1]).unwrap(),
            sizes: Sizes::default(),
        }
    }

    /// With runs that each peaked at 4 CPUs and 10 GiB.
    fn with_runs(count: usize) -> Self {
        let case = Self::new(WORKFLOWS[0]);
        let run = Run {
            seconds: 60,
            memory_bytes: 10 << 30,
            cpu_millis: Some(4000),
            ..Run::default()
        };
        let learnt = (
            sizing::key(NAMESPACE, None, &case.job, false),
            Learnt::from_runs(&vec![run; count], None),
        );
        Self {
            sizes: Sizes::new([Arc::new(Shard::from([learnt]))]),
            ..case
        }
    }

    /// The finished pod, and its note.
    fn admit(&self, rules: &RuleSet) -> (Value, String) {
        let facts = Facts {
            job: Fact::Known(self.job.clone().into()),
            ..Facts::of_runner_pod(&self.runner)
        };
        let mut loans = None;
        loop {
            let admission = Admission {
                loans: loans.as_ref(),
                sizes: &self.sizes,
                ..Admission::new(&self.pod, NAMESPACE, &facts)
            };
            match decide(rules, admission) {
                Ok(outcome) if !outcome.effects.claims.is_empty() => {
                    let miss = |want: &Want| (want.pool.name.clone(), Err("none is free".into()));
                    loans = Some(outcome.effects.claims.iter().map(miss).collect());
                }
                Ok(mut outcome) => {
                    let note = note(rules, admission, &outcome).unwrap();
                    return match (
                        attach(Some(&note), &self.pod, &mut outcome),
                        outcome.verdict,
                    ) {
                        (Some(pod), _) | (_, Verdict::Changed(pod)) => (pod, note),
                        _ => (Value::Null, note),
                    };
                }
                Err(need) => panic!("{need:?}"),
            }
        }
    }

    fn replay(&self, then: &RuleSet, now: &RuleSet) -> Replayed {
        let note: Note = serde_json::from_str(&self.admit(then).1).unwrap();
        let mut record = Record {
            namespace: NAMESPACE.into(),
            outcome: if note.denial.is_some() {
                Outcome::Denied
            } else {
                Outcome::Finished
            },
            sizing: note.sizing.map(Box::new),
            admission: Some(note.admission.into()),
            ..Record::default()
        };
        record.set_facts(self.job.clone());
        replay(now, &record, note.inputs.as_ref())
    }

    fn requests(&self, text: &str) -> (Value, String) {
        let (pod, note) = self.admit(&rules(text));
        let decision = serde_json::from_str::<Note>(&note).unwrap().sizing.unwrap();
        (
            pod["spec"]["containers"][0]["resources"]["requests"].clone(),
            decision.to_string(),
        )
    }
}

fn changed(path: &str, from: impl Into<Value>, to: impl Into<Value>) -> Replayed {
    let difference = Difference {
        path: path.into(),
        from: from.into(),
        to: to.into(),
    };
    // Each of these tests changes the job's memory limit, and nothing else has resources.
    let job = json!({"name": "job", "resources": {"limits": {"memory": difference.to}}});
    Replayed::Changed(
        vec![difference],
        Resources::of(&json!({"spec": {"containers": [job]}})),
    )
}

#[test]
fn the_examples_replay_unchanged_on_every_version_of_the_hooks() {
    macro_rules! examples {
        ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../examples/", $name, ".yaml")))),*] };
    }
    for (name, text) in examples!("arm" "cache-pool" "cloud-identity" "cost-labels" "gpu" "headroom" "inherit-proxy" "job-sizes" "registry-mirror" "repository-identity" "restricted" "shm")
    {
        let mut groups = load_file(name, text).groups;
        let then = RuleSet::new(&groups, &[]);
        // With another version of the rules, nothing can be taken on trust.
        groups.extend(
            load_text("rules: [{name: other, match: {scaleSets: other}, deny: other}]").groups,
        );
        let now = RuleSet::new(&groups, &[]);
        for recording in WORKFLOWS {
            assert_eq!(
                Case::new(recording).replay(&then, &now),
                Replayed::Same,
                "{name}"
            );
        }
    }
}

#[test]
fn no_private_value_is_in_the_note_even_where_a_rule_copies_it() {
    let copying = r#"
- name: copy
  inherit: {env: https_proxy}
  mutate:
    patchStrategicMerge:
      metadata:
        annotations: {a: "is ${{ env.NPM_TOKEN }}", b: "${{ object.spec.containers[0].command[0] }}"}
    patchesJson6902: [{op: add, path: /spec/containers/0/args/-, value: more}]"#;
    let case = Case::new(WORKFLOWS[0]);
    for text in [copying, "- {name: no, deny: '${{ env.NPM_TOKEN }}'}", LIMIT] {
        let note = case.admit(&rules(text)).1;
        assert!(
            !note.contains("hunter2") && !note.contains("9z7") && !note.contains("\"large\""),
            "{note}"
        );
        assert_eq!(case.replay(&rules(text), &rules(text)), Replayed::Same);
    }
}

#[test]
fn a_replay_tells_what_would_differ() {
    let (case, limit, none) = (Case::new(WORKFLOWS[0]), rules(LIMIT), rules(" []"));
    let path = "/spec/containers/job/resources/limits/memory";
    assert_eq!(
        case.replay(&limit, &rules(&LIMIT.replace("2Gi", "4Gi"))),
        changed(path, "2Gi", "4Gi")
    );
    assert_eq!(
        case.replay(&limit, &none),
        changed(path, "2Gi", Value::Null)
    );
    assert_eq!(
        case.replay(&none, &limit),
        changed(path, Value::Null, "2Gi")
    );
    assert_eq!(
        case.replay(
            &limit,
            &rules(&LIMIT.replace("name: limit", "name: renamed"))
        ),
        Replayed::Same
    );
    let deny = rules("- {name: stop, match: {repositories: acme/*}, deny: closed}");
    assert_eq!(
        case.replay(&limit, &deny),
        Replayed::Denied("rule stop: closed".into())
    );
    assert_eq!(case.replay(&deny, &limit), Replayed::Admitted);
}

#[test]
fn a_job_is_unknown_only_if_its_answer_depends_on_what_was_withheld() {
    let case = Case::new(WORKFLOWS[0]);
    let deny_if = |condition: &str| rules(&format!("- {{name: new, {condition}, deny: closed}}"));
    let reads_size = rules("- {name: old, match: {env: {JOB_SIZE: large}}, hostPorts: keep}");
    let replay = |condition| case.replay(&reads_size, &deny_if(condition));
    assert!(matches!(
        replay("match: {env: {JOB_SIZE: large}}"),
        Replayed::Denied(_)
    ));
    assert_eq!(replay("match: {env: {UNSET: x}}"), Replayed::Same);
    assert_eq!(
        replay("match: {env: {PLAIN: x}, scaleSets: other}"),
        Replayed::Same
    );
    for condition in [
        "match: {env: {PLAIN: x}}",
        "preconditions: \"env.PLAIN == 'x'\"",
        "preconditions: \"'--pin' in object.spec.containers[0].args\"",
        "match: {namespaceSelector: {matchLabels: {a: b}}}",
    ] {
        assert!(
            matches!(replay(condition), Replayed::Unknown(_)),
            "{condition}"
        );
    }
    let sets_plain = rules(
        "- {name: set, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, env: [{name: PLAIN, value: x}]}]}}}}",
    );
    assert!(matches!(
        case.replay(&reads_size, &sets_plain),
        Replayed::Unknown(_)
    ));
}

const IDLE: &str = "- {name: idle, match: {scaleSets: other}, deny: closed}";

fn labelling(keys: &str) -> String {
    format!(
        "- {{name: label, {keys}, mutate: {{patchStrategicMerge: {{metadata: {{labels: {{a: b}}}}}}}}}}"
    )
}

#[test]
fn a_value_is_kept_only_if_it_equals_a_literal_that_a_rule_compares_it_with() {
    let case = Case::new(WORKFLOWS[0]);
    for (keys, is_kept) in [
        ("match: {env: {JOB_SIZE: [small, large]}}", true),
        ("preconditions: \"env.JOB_SIZE != 'large'\"", true),
        (
            "preconditions: \"env.?JOB_SIZE.orValue('') in ['large']\"",
            true,
        ),
        ("preconditions: \"{'large': true}[env.JOB_SIZE]\"", true),
        (
            "preconditions: \"object.spec.containers[0].env.exists(e, e.value == 'large')\"",
            true,
        ),
        ("match: {env: {JOB_SIZE: small}}", false),
        ("match: {env: {JOB_SIZE: '*'}}", false),
        ("match: {env: {JOB_SIZE: 'l*'}}", false),
        ("match: {env: {PLAIN: large}}", false),
        ("preconditions: \"env.JOB_SIZE.startsWith('large')\"", false),
        ("description: \"${{ env.JOB_SIZE == 'large' }}\"", false),
    ] {
        let note = case.admit(&rules(&labelling(keys))).1;
        assert_eq!(note.contains("\"large\""), is_kept, "{keys}");
        assert!(!note.contains("hunter2"), "{keys}");
    }
}

#[test]
fn a_rule_that_has_not_changed_needs_no_value() {
    let case = Case::new(WORKFLOWS[0]);
    let sets = |value: &str| {
        format!(
            "- {{name: set, mutate: {{patchStrategicMerge: {{spec: {{containers: [{{name: $job, env: [{{name: A, value: '{value}'}}, {{name: PLAIN, value: '{value}'}}]}}]}}}}}}}}"
        )
    };
    for rule in [
        labelling("match: {env: {PLAIN: '*'}}"),
        labelling("match: {env: {PLAIN: 'hunter*'}}"),
        labelling("match: {env: {PLAIN: 'other*'}}"),
        labelling("match: {env: {PLAIN: other}}"),
        sets("hunter2"),
        sets("${{ env.NPM_TOKEN }}"),
    ] {
        let then = rules(&format!("{rule}\n{LIMIT}"));
        let now = format!("{rule}\n{LIMIT}\n{IDLE}");
        assert_eq!(case.replay(&then, &rules(&now)), Replayed::Same, "{rule}");
        let halved = case.replay(&then, &rules(&now.replace("2Gi", "1Gi")));
        assert_eq!(
            halved,
            changed("/spec/containers/job/resources/limits/memory", "2Gi", "1Gi"),
            "{rule}"
        );
    }
    let edited = case.replay(&rules(&sets("a")), &rules(&sets("b")));
    assert!(matches!(edited, Replayed::Unknown(_)), "{edited:?}");
}

#[test]
fn a_rule_that_reads_only_shown_places_is_never_in_doubt() {
    let case = Case::new(WORKFLOWS[0]);
    for test in [
        "has(object.metadata.labels.env)",
        "'ABSENT' in env || has(env.ABSENT) || env.PLAIN == ''",
        "object.spec.containers.exists(c, c.image == 'x' || size(c.?args.orValue([])) > 9)",
    ] {
        let now = rules(&labelling(&format!("preconditions: \"{test}\"")));
        assert_eq!(case.replay(&rules(IDLE), &now), Replayed::Same, "{test}");
    }
}

#[test]
fn doubt_about_one_rule_does_not_hide_a_certain_refusal() {
    let case = Case::new(WORKFLOWS[0]);
    let ceiling = "- {name: closed, validations: [{expression: 'false', message: no jobs}]}";
    for (unsure, sure) in [
        (
            labelling("preconditions: 'int(env.PLAIN) > 1'"),
            "- {name: closed, deny: no jobs}",
        ),
        (
            labelling("match: {namespaceSelector: {matchLabels: {a: b}}}"),
            "- {name: closed, deny: no jobs}",
        ),
        (
            "- {name: a, match: {env: {PLAIN: x}}, deny: other}".to_owned(),
            ceiling,
        ),
    ] {
        assert_eq!(
            case.replay(&rules(IDLE), &rules(&format!("{unsure}\n{sure}"))),
            Replayed::Denied("rule closed: no jobs".into())
        );
    }
}

#[test]
fn a_common_word_in_a_variable_is_not_taken_out_of_other_places() {
    let mut case = Case::new(WORKFLOWS[0]);
    case.pod["spec"]["containers"][0]["env"][0]["value"] = "memory".into();
    assert!(
        case.admit(&rules(LIMIT))
            .1
            .contains("/resources/limits/memory")
    );
}

#[test]
fn a_large_pod_gets_a_short_note_and_a_forged_one_is_replaced() {
    let mut case = Case::new(WORKFLOWS[0]);
    *case.pod.make(&["metadata", "annotations", ANNOTATION]) = "forged".into();
    let (pod, note) = case.admit(&rules(" []"));
    assert!(!pod.to_string().contains("forged") && note.len() < 8000);

    case.pod["spec"]["containers"][0]["args"] = json!(["x".repeat(100_000)]);
    assert!(case.admit(&rules(LIMIT)).1.len() < 1000);
    assert!(matches!(
        case.replay(&rules(LIMIT), &rules(LIMIT)),
        Replayed::Unknown(_)
    ));
}

#[test]
fn sizing_sets_the_learnt_requests_within_its_bounds() {
    let case = Case::with_runs(100);
    let (requests, said) = case.requests(SIZING);
    assert_eq!(requests, json!({"cpu": "4600m", "memory": "11367Mi"}));
    assert_eq!(
        said,
        "requests cpu 4600m, memory 11367Mi, learnt from 100 runs"
    );
    assert_eq!(
        case.admit(&rules(SIZING)).0["metadata"]["annotations"][sizing::ANNOTATION],
        said
    );
    assert_eq!(
        case.replay(
            &rules(SIZING),
            &rules(&format!("{SIZING}\n- {{name: idle}}"))
        ),
        Replayed::Same
    );

    let bounded = "- {name: a, sizing: {min: {cpu: 6}, max: {cpu: 8, memory: 8Gi}}}";
    assert_eq!(
        case.requests(bounded).0,
        json!({"cpu": "6", "memory": "8Gi"})
    );
    let (requests, said) = case.requests(&format!(
        "{LIMIT}\n- {{name: a, sizing: {{resources: memory, max: {{memory: 1Ti}}}}}}"
    ));
    assert_eq!(requests, json!({"memory": "2Gi"}));
    assert!(said.ends_with("held down by the memory limit"), "{said}");
}

#[test]
fn sizing_changes_nothing_in_audit_mode_or_with_too_few_runs() {
    let (requests, said) =
        Case::with_runs(100).requests(&SIZING.replace("name:", "mode: audit, name:"));
    assert!(
        requests.is_null() && said.starts_with("would request cpu 4600m"),
        "{said}"
    );
    assert!(Case::with_runs(2).requests(SIZING).0.is_null());
    assert!(
        Case::with_runs(100)
            .requests(&SIZING.replace("max:", "key: other, max:"))
            .0
            .is_null()
    );
}

#[test]
fn sizing_stays_within_what_headroom_reserved_for_the_whole_pod() {
    let mut case = Case::with_runs(100);
    case.runner["metadata"]["labels"][STATE_LABEL] = "held".into();
    case.runner["metadata"]["annotations"][SIZE_ANNOTATION] = "cpu=8,memory=8Gi".into();
    case.pod["spec"]["containers"][1]["resources"] = json!({"requests": {"memory": "1Gi"}});
    assert_eq!(
        case.requests(SIZING).0,
        json!({"cpu": "4600m", "memory": "7Gi"})
    );
}

#[test]
fn an_error_in_sizing_is_named_when_the_rule_loads() {
    for (sizing, expected) in [
        ("{}", "max"),
        ("{max: {memory: 1Gi}}", "`max.cpu` is missing"),
        (
            "{min: {cpu: 2}, max: {cpu: 1, memory: 1Gi}}",
            "less than `min.cpu`",
        ),
        ("{max: {cpu: 1, memory: 1GB}}", "1GB"),
        ("{max: {cpu: 1, memory: 1Gi}, missRate: 0.01}", "such as 1%"),
        ("{max: {cpu: 1, memory: 1Gi}, resources: [gpu]}", "gpu"),
    ] {
        let loaded = load_text(&format!("rules: [{{name: a, sizing: {sizing}}}]"));
        let errors = format!("{:?}", loaded.problems);
        assert!(errors.contains(expected), "{sizing}: {errors}");
    }
}
