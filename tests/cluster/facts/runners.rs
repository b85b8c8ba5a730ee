//! Runners that are not the usual kind, or not in the usual place.

use serde_json::json;

use crate::harness::{
    Cluster, Podtailor, RUNNER_ACCOUNT, RUNNER_NAMESPACE, Runner, eventually, replace_claims, until,
};

const RULES: &str = "
rules:
- {name: placed, placement: sameNode, inherit: {env: '*'}, onMissing: skip}
- {name: guard, match: {repositories: acme/secret}, deny: not here, onMissing: skip}
";
const HOOKS: &str = "hooks-0.8.1-workflow";

#[tokio::test]
async fn a_runner_is_found_wherever_it_is_and_one_with_no_node_counts_as_missing() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .args(&["--fact-timeout=1s"])
        .start(&cluster)
        .await;
    podtailor.save_rules("rules", RULES).await;
    a_legacy_runner_is_found_and_keeps_its_token(&cluster).await;
    a_pod_in_another_namespace_has_its_runner(&cluster).await;
    a_runner_seen_without_a_node_is_left_to_on_missing(&cluster).await;
}

async fn a_legacy_runner_is_found_and_keeps_its_token(cluster: &Cluster) {
    let legacy = Runner::named("legacy").without_ephemeral_runner().edit(|pod| {
        pod["metadata"]["labels"] = json!({"actions-runner": ""});
        pod["spec"]["containers"][0]["env"] = json!([{"name": "RUNNER_TOKEN", "value": "private"}, {"name": "TEAM", "value": "inherited"}]);
    });
    let legacy = legacy.create(cluster).await;
    let expected =
        ["rule guard was skipped: no job is known: ARC's legacy runners do not report theirs"];
    let pod = eventually("the legacy runner is known", async || {
        let admitted = legacy.try_dry_run(&legacy.recording(HOOKS)).await.unwrap();
        (admitted.warnings == expected)
            .then(|| admitted.object.to_string())
            .ok_or(admitted.warnings)
    })
    .await;
    assert!(
        pod.contains("node-a") && pod.contains("inherited") && !pod.contains("private"),
        "{pod}"
    );
}

async fn a_pod_in_another_namespace_has_its_runner(cluster: &Cluster) {
    cluster.add_runner_namespace("jobs").await;
    let subjects = json!({"subjects": [{"kind": "ServiceAccount", "name": RUNNER_ACCOUNT, "namespace": RUNNER_NAMESPACE}]});
    cluster
        .patch("RoleBinding", "jobs", "runner", &subjects)
        .await;
    let runner = Runner::named("remote")
        .job(&json!({"jobRepositoryName": "acme/secret"}))
        .create(cluster)
        .await;
    let mut pod = runner.recording(HOOKS);
    pod["metadata"]["namespace"] = "jobs".into();
    eventually(
        "the rule for its repository refuses the pod",
        async || match runner.try_create(&pod).await {
            Err(refusal) if refusal.ends_with("not here") => Ok(()),
            other => {
                cluster
                    .delete("Pod", "jobs", &runner.workflow_pod_name())
                    .await;
                Err(other.map(|admitted| admitted.warnings))
            }
        },
    )
    .await;
    until("the runner has the Event", async || {
        let events = cluster.list("Event", RUNNER_NAMESPACE, "").await;
        (events.iter()).any(|event| {
            event["involvedObject"]["name"] == "remote" && event["reason"] == "PodDenied"
        })
    })
    .await;
}

/// This is all that a replica knows while its watch is behind.
async fn a_runner_seen_without_a_node_is_left_to_on_missing(cluster: &Cluster) {
    let runner = Runner::named("late")
        .unscheduled()
        .edit(replace_claims)
        .create(cluster)
        .await;
    let expected = ["rule placed was skipped: the runner pod has not been seen on a node"];
    eventually("the rule is skipped", async || {
        let warnings = runner
            .try_dry_run(&runner.recording(HOOKS))
            .await
            .unwrap()
            .warnings;
        (warnings == expected).then_some(()).ok_or(warnings)
    })
    .await;
}
