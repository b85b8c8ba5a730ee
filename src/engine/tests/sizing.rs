//! A learnt size is never why a job fails.

use serde_json::json;

use super::*;
use crate::model::{
    digest::Digest,
    sizing::{self, Amounts, Learnt, Run},
};

const RULES: &str = "
- {name: size, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {memory: 6Gi}, limits: {memory: 8Gi}}}]}}}}
- {name: learnt, sizing: {resources: [memory], max: {memory: 64Gi}}}
";

/// About 110Mi, from a static size of so many GiB.
fn learnt_under(gibibytes: u64) -> Learnt {
    let run = Run {
        ended: 0,
        seconds: 60,
        memory_bytes: 100 << 20,
        cpu_millis: None,
        ran_out: false,
    };
    let mut learnt = Learnt::from_runs(&[run; 100], None);
    learnt.base = Some(Amounts {
        cpu_millis: None,
        memory_bytes: Some(gibibytes << 30),
    });
    learnt
}

fn request(more_rules: &str, key: Digest, learnt: Learnt, mut given: Given) -> Value {
    let metadata = json!({"name": sizing::config_map_name(sizing::shard_of(key)), "labels": {sizing::LABEL: "true"}});
    let data = json!({sizing::DATA_KEY: json!(sizing::Shard::from([(key, learnt)])).to_string()});
    (given.context)
        .push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    let seen = run(
        &format!("{RULES}{more_rules}"),
        &built_in("workflow-0.8"),
        given,
    );
    seen.job()["resources"]["requests"]["memory"].clone()
}

fn key(is_pull_request: bool) -> Digest {
    sizing::key(TENANT, None, &with_runner().job, is_pull_request)
}

#[test]
fn a_learnt_request_stays_within_the_limit_ranges() {
    for (limits, expected) in [
        ("[]", "111Mi"),
        ("[{type: Container, min: {memory: 256Mi}}]", "256Mi"),
        (
            "[{type: Container, maxLimitRequestRatio: {memory: 4}}]",
            "2Gi",
        ),
        ("[{type: Pod, min: {memory: 1Gi}}]", "1Gi"),
    ] {
        let mut given = with_runner();
        let range = format!(
            "{{apiVersion: v1, kind: LimitRange, metadata: {{name: l}}, spec: {{limits: {limits}}}}}"
        );
        given.context.push(parse(&range));
        assert_eq!(
            request("", key(false), learnt_under(6), given),
            expected,
            "{limits}"
        );
    }
}

#[test]
fn a_job_keeps_its_static_size_where_the_learnt_one_is_in_doubt() {
    let floor = "- {name: floor, validations: [{message: small, expression: \"quantity(object.spec.containers[0].resources.requests.memory).isGreaterThan(quantity('1Gi'))\"}]}";
    let mut paused = learnt_under(6);
    paused.pause(i64::from(u32::MAX));
    for (case, rules, key, learnt) in [
        (
            "a validation would refuse it",
            floor,
            key(false),
            learnt_under(6),
        ),
        ("a sized pod was refused", "", key(false), paused),
        (
            "the static size has changed",
            "",
            key(false),
            learnt_under(1),
        ),
        (
            "only pull requests have one",
            "",
            key(true),
            learnt_under(6),
        ),
    ] {
        assert_eq!(request(rules, key, learnt, with_runner()), "6Gi", "{case}");
    }
}

#[test]
fn a_pull_request_starts_from_its_branchs_size() {
    let mut given = with_runner();
    given.job.workflow_ref = "refs/pull/7/merge".into();
    assert_eq!(request("", key(false), learnt_under(6), given), "111Mi");
}
