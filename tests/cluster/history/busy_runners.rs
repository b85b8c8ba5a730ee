//! Rules for `pods: busyRunner`.

use serde_json::{Value, json};

use super::expect_event;
use crate::harness::{Cluster, Podtailor, RUNNER_NAMESPACE, Runner, until};

const RULES: &str = "
rules:
- name: protect
  match: {pods: busyRunner}
  mutate:
    patchStrategicMerge:
      metadata:
        labels: {repository: '${{ labelValue(job.repository) }}', team: null}
        annotations: {example.com/protected: 'true'}
- name: endless
  match: {pods: busyRunner, scaleSets: endless}
  mutate: {patchStrategicMerge: {metadata: {annotations: {count: \"${{ object.metadata.annotations.?count.orValue('') }}x\"}}}}
";

#[tokio::test]
async fn a_runner_is_labelled_once_it_has_a_job_and_not_before() {
    let cluster = Cluster::start().await;
    let values = json!({"busyRunners": {"enabled": true}, "runnerNamespaces": [RUNNER_NAMESPACE]});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    podtailor.save_rules("rules", RULES).await;
    let metadata = async |runner: &Runner| {
        cluster.get("Pod", &runner.namespace, &runner.name).await["metadata"].take()
    };
    let is_protected =
        |metadata: &Value| metadata["annotations"]["example.com/protected"] == "true";

    cluster.add_runner_namespace("elsewhere").await;
    let elsewhere = Runner::named("elsewhere")
        .namespace("elsewhere")
        .create(&cluster)
        .await;
    let idle = Runner::named("idle").idle().create(&cluster).await;
    let endless = Runner::named("endless")
        .scale_set("endless")
        .create(&cluster)
        .await;
    let busy = Runner::named("busy").create(&cluster).await;
    until("the busy runner is protected", async || {
        is_protected(&metadata(&busy).await)
    })
    .await;
    expect_event(
        &cluster,
        &endless,
        "BusyRunnerFailed",
        &["another result each time"],
    )
    .await;
    for runner in [&idle, &elsewhere, &endless] {
        assert!(!is_protected(&metadata(runner).await), "{}", runner.name);
    }

    idle.report_job(&json!({"jobRepositoryName": "acme/web"}))
        .await;
    until("the idle runner is protected", async || {
        is_protected(&metadata(&idle).await)
    })
    .await;
    let labels = metadata(&idle).await["labels"].take();
    assert!(
        labels["repository"].as_str().unwrap().starts_with("acme"),
        "{labels}"
    );
    assert!(
        labels["team"].is_null() && labels["actions-ephemeral-runner"] == "True",
        "{labels}"
    );
}
