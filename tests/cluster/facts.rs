//! Rules that know the runner and the job, on pods created with the runner's own token.

mod runners;

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use crate::harness::{Cluster, Component, Podtailor, RUNNER_NAMESPACE, Runner, eventually, until};

const RULES: &str = r#"
rules:
- name: trainer
  match:
    pods: [workflow, step]
    scaleSets: linux-*
    runnerSelector: {matchLabels: {team: ml}}
    repositories: ACME/trainer
    workflows: ci.yml
    workflowRefs: refs/heads/main
    env: {NODE_ENV: test}
  inherit: {labels: team, env: "*"}
  ownedByRunner: true
  mutate:
    patchStrategicMerge:
      metadata:
        annotations: {job: "${{ job.name }}"}
      spec:
        serviceAccountName: trainer
        containers: [{name: sidecar, image: busybox}]
- name: runners
  match: {pods: runner, scaleSets: linux-*}
  mutate:
    patchStrategicMerge:
      spec:
        containers: [{name: $runner, env: [{name: SCALE_SET, value: "${{ scaleSet }}"}]}]
"#;

const BY_REPOSITORY: &str = "
rules:
- name: trainer
  match: {repositories: acme/trainer, images: 'node:*'}
  mutate: {patchStrategicMerge: {spec: {hostname: trainer}}}
";

const JOB_NAME: &str = r#"a", "x": "${{ env.Y }}"#;

#[track_caller]
fn assert_tailored(pod: &Value, runner: &Runner, is_jobs: bool) {
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    assert_eq!(
        metadata["annotations"],
        json!({"job": JOB_NAME, "podtailor.dev/rules": "trainer"}),
        "{}",
        metadata["name"]
    );
    assert_eq!(
        [&spec["serviceAccountName"], &metadata["labels"]["team"]],
        ["trainer", "ml"]
    );
    assert_eq!(
        metadata["ownerReferences"][0]["uid"] == runner.pod["metadata"]["uid"],
        !is_jobs
    );
    assert_eq!(spec["containers"].to_string().contains("sidecar"), !is_jobs);
    let env = spec["containers"][0]["env"].to_string();
    assert!(
        env.contains("https_proxy") && env.contains("linux-large") && !env.contains("JITCONFIG"),
        "{env}"
    );
}

#[tokio::test]
async fn every_recording_gets_the_right_patch_and_a_forged_label_gets_none() {
    let cluster = Cluster::start_with(&[Component::ControllerManager]).await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "trainer")
        .await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor.save_rules("trainer", RULES).await;

    let mut runners = Vec::new();
    // The hooks cut the last name short in the pod's.
    for (name, hooks) in [
        ("a", "hooks-0.7.0-workflow"),
        ("b", "hooks-0.7.0-scheduler-workflow"),
        (&*"c".repeat(60), "hooks-0.8.1-workflow"),
    ] {
        let runner = Runner::named(name)
            .job(&json!({"jobDisplayName": JOB_NAME}))
            .create(&cluster)
            .await;
        assert_eq!(
            runner.pod["metadata"]["annotations"]["podtailor.dev/rules"],
            "runners"
        );
        assert_tailored(
            &runner.create(&runner.recording(hooks)).await,
            &runner,
            false,
        );
        runners.push(runner);
    }
    assert_tailored(
        &runners[1]
            .create(&runners[1].recording("hooks-0.8.1-step"))
            .await,
        &runners[1],
        false,
    );

    runners[0]
        .create(&runners[0].recording("hooks-0.7.0-step-job"))
        .await;
    let step = eventually("the Job has a pod", async || {
        cluster
            .list("Pod", RUNNER_NAMESPACE, "job-name")
            .await
            .pop()
            .ok_or("none")
    })
    .await;
    assert_tailored(&step, &runners[0], true);

    let other = Runner::named("other")
        .job(&json!({"jobRepositoryName": "acme/web"}))
        .create(&cluster)
        .await;
    assert_eq!(
        other
            .dry_run(&other.recording("hooks-0.8.1-workflow"))
            .await["spec"]["serviceAccountName"],
        "default"
    );
    for hooks in ["hooks-0.8.1-workflow", "hooks-0.7.0-step-job"] {
        let mut forged = other.recording(hooks);
        forged["metadata"]["labels"]["runner-pod"] = json!("a");
        match other.try_dry_run(&forged).await {
            Ok(job) => assert!(
                job.object["spec"]["template"]["metadata"]["labels"]["runner-pod"].is_null()
                    && job.warnings[0]
                        .contains("says a, but the request came from the pod arc-runners/other"),
                "{job:?}"
            ),
            Err(refusal) => assert!(refusal.contains("runner is not known"), "{refusal}"),
        }
    }
}

#[tokio::test]
async fn three_hundred_jobs_that_are_reported_late_all_start_and_hold_up_no_other() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor.save_rules("trainer", BY_REPOSITORY).await;
    let late = (0..300).map(async |number| {
        let runner = Runner::named(&format!("late-{number}")).idle();
        runner.create(&cluster).await
    });
    let late: Vec<_> = stream::iter(late).buffered(8).collect().await;
    let prompt = Runner::named("prompt").create(&cluster).await;

    let creations = late.iter().map(async |runner| {
        (runner
            .create(&runner.recording("hooks-0.8.1-workflow"))
            .await)["spec"]["hostname"]
            .take()
    });
    let meanwhile = async {
        // Well past the 5 s after which a rule that can do without the job is skipped.
        let reported_at = tokio::time::Instant::now() + Duration::from_secs(15);
        let waiting = async || podtailor.metric("podtailor_admissions_waiting").await;
        until("all the late jobs wait", async || waiting().await >= 300.0).await;
        prompt
            .create(&prompt.recording("hooks-0.8.1-workflow"))
            .await;
        assert!(waiting().await >= 300.0);
        tokio::time::sleep_until(reported_at).await;
        let job = json!({});
        join_all(late.iter().map(|runner| runner.report_job(&job))).await;
    };
    let (hostnames, ()) = tokio::join!(join_all(creations), meanwhile);
    assert_eq!(hostnames, vec![json!("trainer"); 300]);
}

#[tokio::test]
async fn a_job_that_is_never_reported_is_refused_in_time_unless_its_rule_may_be_skipped() {
    let cluster = Cluster::start().await;
    let values = json!({"factTimeout": "1s", "webhook": {"timeoutSeconds": 4}});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    podtailor.save_rules("trainer", BY_REPOSITORY).await;
    let never = Runner::named("never").idle().create(&cluster).await;
    let pod = never.recording("hooks-0.8.1-workflow");
    let refusal = never.try_create(&pod).await.unwrap_err();
    assert!(
        refusal.contains("rule trainer: ARC reported no job for the runner within 2.8s")
            && refusal.contains("Run the job again"),
        "{refusal}"
    );

    let skipping = format!("{BY_REPOSITORY}  onMissing: skip\n");
    podtailor.save_rules("trainer", &skipping).await;
    assert_eq!(
        never.try_create(&pod).await.unwrap().warnings,
        ["rule trainer was skipped: ARC reported no job for the runner within 1s"]
    );
}

#[tokio::test]
async fn without_the_crd_all_else_works_and_jobs_are_known_once_it_arrives() {
    let cluster = Cluster::start().await;
    cluster
        .kubectl(&["delete", "crd", "ephemeralrunners.actions.github.com"])
        .await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor
        .save_rules(
            "rules",
            &format!(
                "{BY_REPOSITORY}  onMissing: skip\n- {{name: team, inherit: {{labels: team}}}}\n"
            ),
        )
        .await;

    let early = Runner::named("early")
        .without_ephemeral_runner()
        .create(&cluster)
        .await;
    let admitted = early
        .try_create(&early.recording("hooks-0.8.1-workflow"))
        .await
        .unwrap();
    assert_eq!(admitted.object["metadata"]["labels"]["team"], "ml");
    assert_eq!(
        admitted.warnings,
        ["rule trainer was skipped: no job is known: the cluster has no EphemeralRunner CRD"]
    );

    cluster.install_runner_crd().await;
    let runner = Runner::named("later").create(&cluster).await;
    until("its job is known", async || {
        runner
            .dry_run(&runner.recording("hooks-0.8.1-workflow"))
            .await["spec"]["hostname"]
            == "trainer"
    })
    .await;
}
