//! The observer's records, and the commands that read them.

use serde_json::json;

use crate::harness::{Api, Observer, RUNNER_NAMESPACE, Replica, Runner, WORKFLOW_POD, until};

#[tokio::test]
async fn a_job_is_recorded_with_its_usage_and_its_end() {
    let api = Api::start().await;
    let replica = Replica::start(&api, &["--history"]).await;
    let observer = Observer::start(&api, &["--usage-interval=1s"]).await;
    let runner = Runner::named("a").put(&api);
    replica.create(&runner.review(WORKFLOW_POD)).await;
    runner.report_running(&api);
    runner.report_usage(&api, "500m", "1Gi");
    observer.wait_for_outcomes("a=running").await;
    until("the usage is stored", async || {
        observer.records().await[0]["usage"]["peak"]["cpuMillis"] == 500
    })
    .await;
    runner.finish(&api);
    observer.wait_for_outcomes("a=finished").await;
    let why = observer.run(&["why", "a"]).await;
    assert!(
        why.contains("acme/trainer") && why.contains("memory 1.0Gi"),
        "{why}"
    );
}

async fn start_job(api: &Api, replica: &Replica, name: &str) -> Runner {
    let runner = Runner::named(name).put(api);
    replica.create(&runner.review(WORKFLOW_POD)).await;
    runner.report_running(api);
    runner
}

#[tokio::test]
async fn a_lost_runner_and_a_crashed_service_fail_their_jobs_with_an_event() {
    let api = Api::start().await;
    let replica = Replica::start(&api, &["--history"]).await;
    let observer = Observer::start(&api, &[]).await;
    start_job(&api, &replica, "a").await;
    let crashed = start_job(&api, &replica, "b").await;
    observer.wait_for_outcomes("a=running b=running").await;
    let status = observer.run_on_cluster(&["status"]).await;
    assert_eq!(status.matches("runs its job").count(), 2, "{status}");

    api.delete("pods", RUNNER_NAMESPACE, "a");
    let redis = json!({"name": "redis", "state": {"terminated": {"exitCode": 1}}});
    api.patch(
        "pods",
        RUNNER_NAMESPACE,
        "b-workflow",
        &json!({"status": {"containerStatuses": [redis]}}),
    );
    crashed.finish(&api);
    observer.wait_for_outcomes("a=runner-lost b=crashed").await;
    until("the loss is told", async || {
        api.list("events")
            .iter()
            .any(|it| it["reason"] == "RunnerLost")
    })
    .await;
    let failed = observer.run(&["jobs", "--failed"]).await;
    assert!(
        failed.contains("runner-lost") && failed.contains("crashed"),
        "{failed}"
    );
    let status = observer.run_on_cluster(&["status"]).await;
    assert!(
        status.contains("a-workflow has lost its runner"),
        "{status}"
    );
}

#[tokio::test]
async fn a_job_that_ends_during_an_outage_is_unknown() {
    let api = Api::start().await;
    let replica = Replica::start(&api, &["--history"]).await;
    let observer = Observer::start(&api, &[]).await;
    let runner = start_job(&api, &replica, "a").await;
    observer.wait_for_outcomes("a=running").await;
    drop(observer);
    runner.finish(&api);
    Observer::start(&api, &[])
        .await
        .wait_for_outcomes("a=unknown")
        .await;
}

#[tokio::test]
async fn a_job_with_no_workflow_pod_has_a_record_usage_and_a_cost() {
    let api = Api::start().await;
    let observer = Observer::start(&api, &["--usage-interval=1s", "--prices=cpu=3600"]).await;
    let mut objects = Runner::named("plain").review("runner-objects")["items"].take();
    let runner = json!({"name": "runner", "resources": {"requests": {"cpu": "2"}}});
    objects[0]["spec"]["containers"] = json!([runner, {"name": "dind"}]);
    objects[0]["metadata"]["labels"]["team"] = "web".into();
    let usage = json!([{"name": "runner", "usage": {"cpu": "500m", "memory": "1Gi"}}]);
    api.put(
        &json!({"kind": "PodMetrics", "metadata": objects[0]["metadata"], "containers": usage}),
    );
    for object in objects.as_array().unwrap() {
        api.put(object);
    }
    until("the usage is stored", async || {
        observer
            .records()
            .await
            .iter()
            .any(|it| it["usage"].is_object())
    })
    .await;
    let exited = json!({"name": "runner", "state": {"terminated": {"exitCode": 0}}});
    api.patch(
        "pods",
        RUNNER_NAMESPACE,
        "plain",
        &json!({"status": {"containerStatuses": [exited]}}),
    );
    observer.wait_for_outcomes("plain=finished").await;

    let why = observer.run(&["why", "plain"]).await;
    assert!(
        why.contains("the job ran in its runner") && why.contains("partial"),
        "{why}"
    );
    let bill = observer
        .run(&["usage", "--by=namespace,label:team", "-o=csv"])
        .await;
    let row = bill.lines().nth(1).unwrap();
    assert!(
        row.starts_with("arc-runners,web,1,") && !row.ends_with(','),
        "{bill}"
    );
    observer.run(&["backup", "copy.db"]).await;
    assert!(api.file("copy.db").exists());
}

#[tokio::test]
async fn replay_names_the_jobs_that_a_lower_limit_would_kill() {
    let api = Api::start().await;
    let replica = Replica::start(&api, &["--history"]).await;
    let observer = Observer::start(&api, &["--usage-interval=1s"]).await;
    start_job(&api, &replica, "a")
        .await
        .report_usage(&api, "1", "151Mi");
    until("the usage is stored", async || {
        observer
            .records()
            .await
            .iter()
            .any(|it| it["usage"].is_object())
    })
    .await;
    let rules = "rules: [{name: tight, headroom: {requests: {memory: 1Gi}}, mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 100Mi}}}]}}}}]";
    std::fs::write(api.file("rules.yaml"), rules).unwrap();
    let report = observer
        .run(&["replay", "--rules=rules.yaml", "-o=json"])
        .await;
    for words in [
        "more than its new memory limit of 100Mi",
        "what headroom reserves (tight)",
    ] {
        assert!(report.contains(words), "{report}");
    }
}
