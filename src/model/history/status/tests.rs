use serde_json::json;

use super::*;

fn pod(status: &Value) -> Value {
    let job = json!({"name": "job", "command": ["s3cr3t-tool"], "resources": {"limits": {"memory": "64Mi"}}});
    let node = (status["conditions"][0]["type"] != "PodScheduled").then_some("node-a");
    let spec =
        json!({"nodeName": node, "initContainers": [{"name": "fs-init"}], "containers": [job]});
    let metadata = json!({"name": "r-workflow", "labels": {"runner-pod": "r"}});
    json!({"metadata": metadata, "spec": spec, "status": status})
}

fn job(phase: &str, state: &str, reason: &str, message: &str) -> Value {
    let state = json!({state: {"reason": reason, "message": message}});
    json!({"phase": phase, "containerStatuses": [{"name": "job", "state": state}]})
}

fn with_condition(phase: &str, kind: &str, status: &str, reason: &str) -> Value {
    json!({"phase": phase, "conditions": [{"type": kind, "status": status, "reason": reason}]})
}

/// The failure of a pod that has gone through `statuses`.
fn ending(statuses: &[Value]) -> String {
    let follow =
        |before: Option<Failure>, status| Status::of(&pod(status)).failure_after(before.as_ref());
    let failure = statuses.iter().fold(None, follow);
    failure.map_or_else(String::new, |it| format!("{} {}", it.outcome, it.reason))
}

fn exited(name: &str, code: u8) -> Value {
    json!({"phase": "Running", "containerStatuses": [{"name": name, "state": {"terminated": {"exitCode": code}}}]})
}

#[test]
fn each_status_has_its_outcome() {
    let failed = |reason, message| json!({"phase": "Failed", "reason": reason, "message": message});
    let init = json!({"name": "fs-init", "state": {"terminated": {"reason": "Error", "exitCode": 1, "message": "output"}}});
    for (status, expected) in [
        (json!({"phase": "Running"}), ""),
        (
            exited("job", 0),
            "crashed container job: it exited with code 0",
        ),
        (
            exited("redis", 1),
            "crashed container redis: it exited with code 1",
        ),
        (exited("migrations", 0), ""),
        (
            with_condition("Pending", "PodScheduled", "False", "Unschedulable"),
            "unschedulable Unschedulable",
        ),
        (failed("OutOfcpu", "no room"), "rejected OutOfcpu: no room"),
        (
            failed("Evicted", "Pod was rejected: DiskPressure"),
            "rejected Evicted: Pod was rejected: DiskPressure",
        ),
        (
            failed("Evicted", "over its emptyDir"),
            "evicted Evicted: over its emptyDir",
        ),
        (
            with_condition(
                "Running",
                "DisruptionTarget",
                "True",
                "PreemptionByScheduler",
            ),
            "evicted PreemptionByScheduler",
        ),
        (
            job("Pending", "waiting", "ErrImagePull", "404"),
            "image-pull container job: ErrImagePull: 404",
        ),
        (
            job(
                "Pending",
                "waiting",
                "CreateContainerConfigError",
                "secret \"npm\" not found",
            ),
            "not-started container job: CreateContainerConfigError: secret \"npm\" not found",
        ),
        (
            job("Failed", "terminated", "StartError", "exec: s3cr3t-tool"),
            "not-started container job: StartError: <withheld>",
        ),
        (
            json!({"phase": "Failed", "initContainerStatuses": [init]}),
            "not-started container fs-init: this init container exited with code 1",
        ),
        (job("Pending", "waiting", "ContainerCreating", ""), ""),
        (
            job("Running", "terminated", "OOMKilled", ""),
            "oom-killed container job: OOMKilled: its memory limit is 64Mi",
        ),
    ] {
        assert_eq!(ending(&[status]), expected);
    }
}

#[test]
fn a_name_or_an_image_that_a_rule_computed_is_not_quoted() {
    let mut pod = pod(&job(
        "Pending",
        "waiting",
        "ErrImagePull",
        "s3cr3t:1: not found",
    ));
    pod["status"]["containerStatuses"][0]["name"] = "s3cr3t".into();
    pod["metadata"] = json!({"annotations": {COMPUTED_ANNOTATION: "names"}});
    assert_eq!(
        Status::of(&pod).failure.unwrap().reason,
        "container <withheld>: ErrImagePull: <withheld>: not found"
    );
}

#[test]
fn a_cause_stands_until_the_pod_gets_past_it() {
    let unschedulable = with_condition("Pending", "PodScheduled", "False", "Unschedulable");
    let pull = job("Pending", "waiting", "ErrImagePull", "404");
    let back_off = job("Pending", "waiting", "ImagePullBackOff", "later");
    let deleted = job("Failed", "terminated", "ContainerStatusUnknown", "");
    let running = json!({"phase": "Running"});
    assert_eq!(
        ending(&[unschedulable.clone(), pull.clone(), running.clone()]),
        ""
    );
    assert_eq!(
        ending(&[unschedulable, pull, back_off, deleted]),
        "image-pull container job: ErrImagePull: 404"
    );
    assert!(
        ending(&[job("Running", "terminated", "OOMKilled", ""), running]).starts_with("oom-killed")
    );
}

#[test]
fn only_an_eviction_for_memory_says_that_the_job_needs_more() {
    for (resource, expected) in [("memory", true), ("ephemeral-storage", false)] {
        let message = format!("The node was low on resource: {resource}. ");
        let status = json!({"phase": "Failed", "reason": "Evicted", "message": message});
        assert_eq!(
            Status::of(&pod(&status)).failure.unwrap().out_of_memory,
            expected
        );
    }
}

#[test]
fn a_native_sidecar_is_a_fault_only_while_it_holds_up_the_job() {
    let sidecar = json!({"name": "fs-init", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}});
    let failure = |phase| {
        let mut pod = pod(&json!({"phase": phase, "initContainerStatuses": [sidecar]}));
        pod["spec"]["initContainers"][0]["restartPolicy"] = "Always".into();
        Status::of(&pod).failure.map(|it| it.reason)
    };
    assert_eq!(failure("Running"), None);
    assert_eq!(
        failure("Pending").unwrap(),
        "container fs-init: this sidecar exited with code 137, and keeps restarting"
    );
}
