//! The rules while the API server fails.

use crate::harness::{Api, NAMESPACE, Replica, Runner, WORKFLOW_POD, eventually, until};

async fn rules_outlast(code: u16) {
    let api = Api::start().await;
    api.put_rules(NAMESPACE, "rules: [{name: closed, deny: no jobs today}]");
    let review = Runner::named("a").put(&api).review(WORKFLOW_POD);
    let replica = Replica::start(&api, &[]).await;

    api.fail_with(code);
    // A replica has acted on one answer by the time that it asks again.
    until("the replica has tried several times", async || {
        api.failed_requests("configmaps") >= 3
    })
    .await;
    let refusal = replica.admit(&review).await.unwrap_err();
    assert!(refusal.contains("no jobs today"), "{refusal}");

    assert!(
        replica
            .process
            .metric("podtailor_source_resource_version")
            .await
            > 0.0
    );

    api.put_rules(NAMESPACE, "rules: []");
    api.recover();
    eventually("the new rules hold", async || replica.admit(&review).await).await;
}

#[tokio::test]
async fn rules_outlast_a_404() {
    rules_outlast(404).await;
}

#[tokio::test]
async fn rules_outlast_a_429() {
    rules_outlast(429).await;
}

#[tokio::test]
async fn rules_outlast_a_503() {
    rules_outlast(503).await;
}
