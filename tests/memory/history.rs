//! The observer's records, and the commands that read them.

use crate::harness::{Api, Observer, Replica, Runner, WORKFLOW_POD, until};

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
