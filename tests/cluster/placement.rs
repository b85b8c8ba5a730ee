//! Where a real scheduler puts the pod, for each placement and each way that the hooks pin it.

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Component, Podtailor, RUNNER_NAMESPACE, Runner, eventually, node, replace_claims,
};

const ARRIVALS: [&str; 3] = [
    "hooks-0.7.0-workflow",
    "hooks-0.7.0-scheduler-workflow",
    "hooks-0.8.1-workflow",
];

fn rules(placement: &str, spec: &str) -> String {
    format!(
        "rules: [{{name: place, placement: {placement}, hostPorts: drop, mutate: {{patchStrategicMerge: {{spec: {spec}}}}}}}]"
    )
}

/// The node that the scheduler picks, or why it picks none.
async fn schedule(cluster: &Cluster, runner: &Runner, hooks: &str) -> Result<String, String> {
    let mut pod = runner.recording(hooks);
    replace_claims(&mut pod);
    assert_eq!(
        runner.create(&pod).await["spec"]["nodeName"],
        Value::Null,
        "{hooks}"
    );
    let name = runner.workflow_pod_name();
    let verdict = eventually("the scheduler has decided", async || {
        let pod = cluster.get("Pod", RUNNER_NAMESPACE, &name).await;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        text(&pod["spec"]["nodeName"])
            .map(Ok)
            .or(text(&pod["status"]["conditions"][0]["message"]).map(Err))
            .ok_or("not yet")
    })
    .await;
    cluster.delete("Pod", RUNNER_NAMESPACE, &name).await;
    verdict
}

#[tokio::test]
async fn the_scheduler_puts_the_pod_where_each_placement_says() {
    let cluster = Cluster::start_with(&[Component::Scheduler]).await;
    // The runner's node is tainted, is the smaller, and has a hostname that is not its name.
    let mut home = node(
        "home",
        &json!({"kubernetes.io/hostname": "ip-10-0-0-1", "pool": "small"}),
        &json!({"cpu": "2"}),
    );
    home["spec"]["taints"] = json!([{"key": "dedicated", "value": "ci", "effect": "NoSchedule"}]);
    cluster.add_node(&home).await;
    cluster
        .add_node(&node(
            "away",
            &json!({"pool": "large"}),
            &json!({"cpu": "64"}),
        ))
        .await;
    let podtailor = Podtailor::start(&cluster).await;
    let runner = Runner::named("r").node("home").create(&cluster).await;

    let cpu = |cpu: u8| {
        format!("{{containers: [{{name: $job, resources: {{requests: {{cpu: {cpu}}}}}}}]}}")
    };
    for (placement, spec, expected) in [
        ("sameNode", cpu(1), Ok("home")),
        ("sameNode", cpu(8), Err("1 Insufficient cpu")),
        ("preferSameNode", cpu(1), Ok("home")),
        ("preferSameNode", cpu(8), Ok("away")),
        (
            "anyNode",
            "{nodeSelector: {pool: large}}".to_owned(),
            Ok("away"),
        ),
    ] {
        podtailor
            .save_rules("place", &rules(placement, &spec))
            .await;
        for hooks in ARRIVALS {
            let verdict = schedule(&cluster, &runner, hooks).await;
            let agrees = match expected {
                Ok(node) => verdict.as_deref() == Ok(node),
                Err(reason) => verdict
                    .as_ref()
                    .is_err_and(|message| message.contains(reason)),
            };
            assert!(agrees, "{placement} with {spec} on {hooks}: {verdict:?}");
        }
    }

    let with_claim = runner.recording("hooks-0.7.0-workflow");
    assert!(
        runner
            .try_dry_run(&with_claim)
            .await
            .unwrap_err()
            .contains("rule place: the runner's work volume is ReadWriteOnce")
    );

    a_pod_that_its_node_cannot_match_is_refused(&podtailor, &runner).await;

    podtailor
        .save_rules("place", &rules("sameNode", "{}"))
        .await;
    let drain = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    let drain = json!({"spec": {"unschedulable": true, "taints": [drain]}});
    cluster.patch("Node", "", "home", &drain).await;
    for hooks in ARRIVALS {
        let verdict = schedule(&cluster, &runner, hooks).await;
        assert_eq!(verdict.as_deref(), Ok("home"), "{hooks} during a drain");
    }
}

async fn a_pod_that_its_node_cannot_match_is_refused(podtailor: &Podtailor, runner: &Runner) {
    let selector = |pool: &str| json!({"nodeSelector": {"pool": pool}});
    let affinity = |pool: &str| {
        let term =
            json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
    };
    let pod = runner.recording(ARRIVALS[0]);
    for (spec, refusal) in [
        (selector("large"), Some("nodeSelector pool")),
        (affinity("large"), Some("required node affinity")),
        (selector("small"), None),
        (affinity("small"), None),
    ] {
        let rules = rules("sameNode", &spec.to_string());
        podtailor.save_rules("place", &rules).await;
        match (runner.try_dry_run(&pod).await, refusal) {
            (Ok(admitted), None) => assert_eq!(admitted.warnings, [""; 0]),
            (Err(error), Some(part)) => assert!(
                error.contains("rule place: the pod is held to the node home")
                    && error.contains(part),
                "{error}"
            ),
            (result, _) => panic!("{spec}: {result:?}"),
        }
    }
}
