//! Reports, with real tokens. `real_runner` has GitHub's runner run the shipped script.

mod real_runner;

use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Podtailor, RUNNER_NAMESPACE, Runner, eventually, until};

const WORKFLOW: &str = "hooks-0.7.0-workflow";
const RULES: &str = "
rules:
- {name: report, report: true, giveUpAfter: 2s}
- name: size
  mutate:
    patchStrategicMerge:
      metadata: {labels: {pull-request: '${{ string(job.isPullRequest) }}'}}
      spec: {containers: [{name: $job, resources: {requests: {cpu: 2}}}]}
- {name: closed, match: {scaleSets: closed}, deny: 'closed ##[add-mask] on node-a'}
";

impl Caller {
    async fn wait_for_report(&self, words: &str) -> String {
        eventually(&format!("the report says {words}"), async || {
            let report = self.post("completed", &json!({})).await;
            report
                .clone()
                .ok()
                .filter(|it| it.contains(words))
                .ok_or(report)
        })
        .await
    }
}

fn job(event: &str) -> Value {
    json!({"repository": "acme/trainer", "runId": 18_273_645_501_u64, "ref": "refs/heads/main", "event": event, "attempt": 1, "actor": "example"})
}

async fn start() -> (Cluster, Podtailor) {
    let cluster = Cluster::start().await;
    let values = json!({"reports": {"enabled": true}, "runnerNamespaces": [RUNNER_NAMESPACE]});
    let podtailor = Podtailor::setup()
        .values(values)
        .replicas(2)
        .start(&cluster)
        .await;
    podtailor.save_rules("rules", RULES).await;
    (cluster, podtailor)
}

async fn wait_for_event(cluster: &Cluster, reason: &str) {
    until(&format!("there is a {reason} Event"), async || {
        let events = cluster.list("Event", RUNNER_NAMESPACE, "").await;
        events.iter().any(|it| it["reason"] == reason)
    })
    .await;
}

#[tokio::test]
async fn only_a_runners_own_first_report_in_time_is_taken() {
    let (cluster, podtailor) = start().await;
    let caller = async |runner: &Runner, replica| {
        Caller::of(&cluster, runner, podtailor.replica(replica).reports_address).await
    };
    // ARC has not spoken, and the workflow's ref would not tell.
    let runner = Runner::named("first").idle().create(&cluster).await;
    let (own, elsewhere) = (caller(&runner, 0).await, caller(&runner, 1).await);
    assert_eq!(
        own.post("started", &json!({"repository": "acme/trainer"}))
            .await,
        Err(400)
    );
    own.post("started", &job("pull_request_target"))
        .await
        .unwrap();
    assert_eq!(elsewhere.post("started", &job("push")).await, Err(409));
    let pod = runner.create(&runner.recording(WORKFLOW)).await;
    assert_eq!(pod["metadata"]["labels"]["pull-request"], "true");

    let late = Runner::named("late").create(&cluster).await;
    late.create(&late.recording(WORKFLOW)).await;
    let of_late = caller(&late, 0).await;
    of_late.wait_for_report("2 CPUs; rules: size").await;
    assert_eq!(of_late.post("started", &job("push")).await, Err(409));

    // One runner's claims under another's signature, and the token that the hooks have.
    let (claims, _) = of_late.token.rsplit_once('.').unwrap();
    let forged = format!("{claims}.{}", own.token.rsplit('.').next().unwrap());
    let account = late.pod["spec"]["serviceAccountName"].as_str().unwrap();
    let ordinary = cluster
        .token(RUNNER_NAMESPACE, account, Some(&late.pod))
        .await;
    for token in [forged, ordinary, String::new()] {
        let mut stranger = caller(&late, 1).await;
        stranger.token = token;
        assert_eq!(stranger.post("completed", &json!({})).await, Err(401));
    }

    let disputed = Runner::named("disputed")
        .job(&json!({"jobRepositoryName": "acme/other"}))
        .create(&cluster)
        .await;
    caller(&disputed, 0)
        .await
        .post("started", &job("push"))
        .await
        .unwrap();
    wait_for_event(&cluster, "JobDisputed").await;
    let refusal = disputed
        .try_dry_run(&disputed.recording(WORKFLOW))
        .await
        .unwrap_err();
    assert!(refusal.contains("but the runner the run"), "{refusal}");
}

#[tokio::test]
async fn any_replica_tells_why_a_pod_was_refused_or_given_up() {
    let (cluster, podtailor) = start().await;
    let refused = Runner::named("refused")
        .scale_set("closed")
        .create(&cluster)
        .await;
    refused
        .try_create(&refused.recording(WORKFLOW))
        .await
        .unwrap_err();

    let stuck = Runner::named("stuck").create(&cluster).await;
    stuck.create(&stuck.recording(WORKFLOW)).await;
    let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "failed to pull image \"acme/app:7\": not found"}});
    let container = json!({"name": "job", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
    let status = json!({"status": {"containerStatuses": [container]}});
    cluster
        .patch("Pod", RUNNER_NAMESPACE, "stuck-workflow/status", &status)
        .await;
    wait_for_event(&cluster, "PodGivenUp").await;
    assert_eq!(
        cluster
            .find("Pod", RUNNER_NAMESPACE, "stuck-workflow")
            .await,
        None
    );

    for replica in podtailor.serving() {
        let of_refused = Caller::of(&cluster, &refused, replica.reports_address).await;
        let report = of_refused
            .wait_for_report("A rule of your cluster refused this job")
            .await;
        assert!(
            !report.contains("node-a") && !report.contains("acme/app:7"),
            "{report}"
        );
        let of_stuck = Caller::of(&cluster, &stuck, replica.reports_address).await;
        of_stuck
            .wait_for_report("The image acme/app:7 was not found")
            .await;
    }
}
