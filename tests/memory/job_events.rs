//! The Events that tell a runner what became of its job.

use serde_json::Value;

use crate::harness::{Api, NAMESPACE, Replica, Runner, WORKFLOW_POD, until};

const RULES: &str = "rules: [{name: size, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 64Mi}}}]}}}}]";

/// Counts writes, since a second one to the same Event would not show in a list.
fn times_told(api: &Api, runner: &Runner) -> usize {
    let is_own = |event: &&Value| {
        event["involvedObject"]["name"] == runner.name && event["reason"] == "PodOOMKilled"
    };
    api.writes("events").iter().filter(is_own).count()
}

async fn start_job(api: &Api, replica: &Replica, name: &str) -> Runner {
    let runner = Runner::named(name).put(api);
    replica.create(&runner.review(WORKFLOW_POD)).await;
    runner.report_running(api);
    runner
}

async fn kill_job(api: &Api, runner: &Runner) {
    runner.report_oom_killed(api);
    until(&format!("{} is told", runner.name), async || {
        times_told(api, runner) > 0
    })
    .await;
}

#[tokio::test]
async fn two_replicas_write_each_event_once() {
    let api = Api::start().await;
    api.put_rules(NAMESPACE, RULES);
    let replicas = [
        Replica::start(&api, &[]).await,
        Replica::start(&api, &[]).await,
    ];
    let first = start_job(&api, &replicas[0], "first").await;
    let second = start_job(&api, &replicas[1], "second").await;
    // Only a replica that did not admit this pod is left to report it, and that one waits its turn.
    let orphan = start_job(&api, &Replica::start(&api, &[]).await, "orphan").await;

    kill_job(&api, &first).await;
    kill_job(&api, &second).await;
    api.cut_watches();
    kill_job(&api, &orphan).await;
    // By now each replica has had its turn for the pods that ended earlier.
    assert_eq!([&first, &second].map(|it| times_told(&api, it)), [1, 1]);
    assert_eq!(times_told(&api, &orphan), 1);
}
