//! A seeded fuzz run of both parsers, and of the engine on whatever they accept.
//!
//! Each input is a valid one with a few edits. `cargo test -- --include-ignored` runs the long version.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner, contextualize_config},
};
use serde_json::{Value, json};

use super::review::Request;
use crate::{
    engine::{self, Admission, Loans, Verdict},
    model::facts::{Fact, Facts, Job, Runner},
    patch::diff,
    rules::{self, RuleSet},
    text::diagnostic,
};

/// Thousands of times what an input takes.
const HANG: Duration = Duration::from_mins(1);

const RULES: [&str; 10] = [
    "rules:\n- name: a\n  match: {pods: [workflow, step], env: {A: 'b*'}, selector: {matchLabels: {a: b}}}\n  exclude: {repositories: a/b}\n  preconditions: size(env) > 1\n  deny: no ${{ env.A }}\n",
    "x-a: &a {cpu: 0.5}\nrules:\n- name: b\n  mutate:\n    patchStrategicMerge:\n      spec:\n        serviceAccountName: a\n        containers: [{name: $*, resources: {requests: {<<: *a, +(a.io/b): 1}}}]\n",
    "rules: [{name: c, onError: skip, mutate: {patchesJson6902: [{op: copy, from: /spec/volumes/0, path: /spec/volumes/-}, {op: add, path: '/metadata/labels/${{ job.name }}', value: 1}]}}]",
    "rules: [{name: d, placement: sameNode, hostPorts: drop, ownedByRunner: true, inherit: {spec: tolerations, env: '*', volumeMounts: '*'}, caches: [{name: a, mountPath: /a, size: 1Gi}]}]",
    "kind: ConfigMap\nmetadata: {name: e, annotations: {podtailor.dev/scale-sets: '*'}}\ndata:\n  a: |\n    spec:\n      priorityClassName: a\n      tolerations: [{key: a}]\n      containers: [{name: s, image: i}]\n",
    "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nmetadata: {name: f}\nspec:\n  rules:\n  - name: a\n    match: {resources: {kinds: [Pod]}}\n    mutate: {patchStrategicMerge: {spec: {containers: [{(name): '*', tty: '{{ `true` }}'}]}}}\n",
    r#"{"rules": [{"name": "g", "mode": "audit", "placement": "anyNode", "mutate": {"patchStrategicMerge": {"spec": {"volumes": [{"name": "work", "$patch": "delete"}]}}}}]}"#,
    "rules: [{name: h, validations: [{expression: 'object.spec.containers.all(c, c.image != \"x\")', message: no x}]}]",
    "rules: [{name: i, headroom: {requests: {cpu: 1, memory: 1Gi}}}, {name: j, sizing: {max: {cpu: 2, memory: 4Gi}, missRate: 3%}}]",
    "apiVersion: policies.kyverno.io/v1alpha1\nkind: MutatingPolicy\nmetadata: {name: k}\nspec:\n  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}\n  mutations:\n  - patchType: ApplyConfiguration\n    applyConfiguration: {expression: \"Object{metadata: Object.metadata{labels: {'a': 'b'}}}\"}\n",
];

/// Separated by spaces, which `_` stands for.
const TOKENS: &str = "null true 0 -1 1e999 0644 99999999999999999999 \"\" [] {} [[ }} \" ' \\ \\ud800 : , -_ ?_ # \n \r\n \t __ \n---\n &a *a <<:_ !!binary_ | \
    $patch $job ${{ +( ~ / * é \u{feff} \0 name spec metadata containers";

fn request(kind: &str, name: &str) -> String {
    let pin = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n"]}]}]);
    let container = json!({"name": "job", "image": "i", "env": [{"name": "A", "value": "c"}], "ports": [{"hostPort": 1}], "resources": {"limits": {"cpu": "1m"}}, "volumeMounts": [{"name": "kube-api-access-a"}]});
    let spec = json!({"containers": [container], "volumes": [{"name": "kube-api-access-a"}], "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": pin}}}});
    let object = json!({"metadata": {"name": name, "labels": {"runner-pod": "r"}, "managedFields": [{}]}, "spec": spec});
    let group = if kind == "Job" { "batch" } else { "" };
    json!({"request": {"uid": "u", "operation": "CREATE", "kind": {"group": group, "kind": kind}, "userInfo": {}, "object": object}}).to_string()
}

#[derive(Clone, Debug)]
enum Edit {
    /// Puts the token in place of this many bytes.
    Splice(usize, String),
    /// Puts it in place of a word, or a quoted one, which more often leaves the text well-formed.
    Word(String),
    Repeat(usize),
    Byte(u8),
}

fn edited(seeds: Vec<String>) -> impl Strategy<Value = Vec<u8>> {
    let token = || {
        select(
            TOKENS
                .split(' ')
                .map(|token| token.replace('_', " "))
                .collect::<Vec<_>>(),
        )
    };
    let edit = prop_oneof![
        2 => (0..12_usize, token()).prop_map(|(length, token)| Edit::Splice(length, token)),
        6 => token().prop_map(Edit::Word),
        1 => (1..80_usize).prop_map(Edit::Repeat),
        1 => any::<u8>().prop_map(Edit::Byte),
    ];
    (select(seeds), vec((any::<Index>(), edit), 1..3)).prop_map(|(seed, edits)| {
        let mut bytes = seed.into_bytes();
        for (at, edit) in edits {
            let (at, end) = (at.index(bytes.len()), bytes.len());
            let is_gap = |byte: &u8| b" \n:,[]{}".contains(byte);
            let (range, new) = match edit {
                Edit::Splice(length, token) => (at..end.min(at + length), token.into_bytes()),
                Edit::Word(token) => {
                    let start = bytes[..at]
                        .iter()
                        .rposition(is_gap)
                        .map_or(0, |gap| gap + 1);
                    (
                        start
                            ..bytes[at..]
                                .iter()
                                .position(is_gap)
                                .map_or(end, |gap| at + gap),
                        token.into_bytes(),
                    )
                }
                Edit::Repeat(length) => (at..at, bytes[at..end.min(at + length)].repeat(3)),
                Edit::Byte(byte) => (at..at + 1, vec![byte]),
            };
            bytes.splice(range, new);
        }
        bytes
    })
}

fn facts() -> Facts {
    let runner = json!({"metadata": {"name": "r"}, "spec": {"nodeName": "n", "tolerations": [{"key": "a"}]}});
    Facts {
        runner: Fact::or_missing(Some(Runner::of(&runner)), ""),
        job: Fact::or_missing(Some(Job::default()), ""),
        ..Facts::missing("")
    }
}

fn admit(rules: &RuleSet, request: &Request, facts: &Facts) {
    let Request {
        object, user_info, ..
    } = request;
    let outcome = if request.kind() == "Job" {
        let pod = engine::step_job::pod_of(object);
        let admission = Admission {
            user_info,
            ..Admission::new(&pod, "", facts)
        };
        engine::step_job::decide(rules, object, admission).unwrap()
    } else {
        let admission = Admission {
            user_info,
            loans: Some(&Loans::new()),
            headroom: true,
            explain: true,
            ..Admission::new(object, "", facts)
        };
        engine::decide(rules, admission).unwrap()
    };
    if let Verdict::Changed(result) = outcome.verdict {
        let mut patched = object.clone();
        json_patch::patch(
            &mut patched,
            &serde_json::from_value::<json_patch::Patch>(json!(diff::between(object, &result)))
                .unwrap(),
        )
        .unwrap();
        assert_eq!(patched, result);
    }
}

/// `accepts` says whether the parser took the input. Too few or too many would mean that little was tried.
fn fuzz(cases: u32, seeds: Vec<String>, accepts: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (sender, results) = mpsc::channel();
    let worker = thread::spawn(move || {
        // As in `proptest!`, the variable `PROPTEST_RNG_SEED` overrides the seed.
        let config = contextualize_config(Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        let result =
            TestRunner::new(config).run(&edited(seeds), |input| Ok(sender.send(accepts(&input))?));
        result.map_err(|error| error.to_string())
    });
    let mut accepted = 0;
    loop {
        match results.recv_timeout(HANG) {
            Ok(was_accepted) => accepted += u32::from(was_accepted),
            Err(RecvTimeoutError::Timeout) => panic!("an input hangs"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    worker.join().unwrap().unwrap();
    println!("{accepted} of {cases} inputs were accepted");
    assert!(
        (cases / 50..cases / 2).contains(&accepted),
        "{accepted} of {cases}"
    );
}

fn fuzz_requests(cases: u32) {
    let loaded = rules::load_text(&RULES.join("\n---\n"));
    assert!(
        !loaded.is_broken(),
        "{}",
        diagnostic::reports(&loaded.problems)
    );
    let (rules, facts) = (RuleSet::new(&loaded.groups, &[]), facts());
    let seeds = vec![
        request("Pod", "r-workflow"),
        request("Pod", "r-step-0123abcd"),
        request("Job", "r-step-0123abcd"),
    ];
    fuzz(cases, seeds, move |input| match Request::parse(input) {
        Ok(request) => {
            admit(&rules, &request, &facts);
            true
        }
        Err(refusal) => {
            !refusal.into_response().status().is_client_error()
                && serde_json::from_slice::<Value>(input).is_ok()
        }
    });
}

fn fuzz_rules(cases: u32) {
    let (request, facts) = (
        Request::parse(request("Pod", "r-workflow").as_bytes()).unwrap(),
        facts(),
    );
    fuzz(cases, RULES.map(str::to_owned).to_vec(), move |input| {
        let loaded = rules::load_text(&String::from_utf8_lossy(input));
        assert!(
            loaded
                .problems
                .iter()
                .all(|problem| problem.report().contains("rules.yaml"))
        );
        if !loaded.is_broken() {
            admit(&RuleSet::new(&loaded.groups, &[]), &request, &facts);
        }
        !loaded.is_broken()
    });
}

#[test]
fn a_few_requests_and_rules_give_no_panic_and_no_hang() {
    fuzz_requests(1000);
    fuzz_rules(1000);
}

#[test]
#[ignore = "takes a minute"]
fn a_hundred_thousand_requests_give_no_panic_and_no_hang() {
    fuzz_requests(100_000);
}

#[test]
#[ignore = "takes a minute"]
fn a_hundred_thousand_rules_files_give_no_panic_and_no_hang() {
    fuzz_rules(100_000);
}
