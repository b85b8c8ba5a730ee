//! What job history costs, with many records and many running jobs. docs/performance.md has the method.
//!
//! `cargo bench --bench history` measures 1,000,000 records and 5,000 running jobs.
//! `-- RECORDS RUNNING` after that gives other sizes.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "as in a test, any failure should end the run"
)]

mod queries;

#[path = "../../tests/cluster"]
mod tests {
    #[allow(dead_code, unused_imports, reason = "the tests use the rest")]
    pub mod harness;
    #[allow(dead_code, reason = "the tests use the rest")]
    #[path = "history/observer.rs"]
    pub mod observer;
}

use std::{env, fmt::Display, fs, path::PathBuf, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;
use tests::{
    harness::{self, Cluster, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually_within, until},
    observer::Observer,
};
use tokio::process::Command;

/// The recording's, so that its review is this runner's.
const RUNNER: &str = "linux-large-8kx2p-runner-m2v9c";
const REVIEW: &str = include_str!("../../tests/recordings/hooks-0.8.1-workflow.json");
const RECORDED_UID: &str = "1d1d1328-a6ae-4dd5-883d-c5f3f3f6fd23";
const RULES: &str = "
rules:
- name: builders
  match: {repositories: acme/*}
  mutate:
    patchStrategicMerge:
      metadata: {labels: {repository: '${{ labelValue(job.repository) }}'}}
      spec:
        nodeSelector: {pool: builders}
        tolerations: [{key: pool, operator: Exists, effect: NoSchedule}]
        volumes: [{name: scratch, emptyDir: {medium: Memory}}]
        containers:
        - name: $job
          resources: {requests: {cpu: 2, memory: 4Gi}, limits: {memory: 4Gi}}
          volumeMounts: [{name: scratch, mountPath: /scratch}]
";

#[tokio::main]
async fn main() {
    let mut sizes = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .map(|arg| arg.parse::<u32>().unwrap());
    let (records, running) = (
        sizes.next().unwrap_or(1_000_000),
        sizes.next().unwrap_or(5000),
    );

    let program = harness::image::program().await;
    let command = [program.to_str().unwrap()];
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .program(program.clone())
        .values(json!({"history": {"enabled": true}}))
        .start(&cluster)
        .await;
    podtailor.save_rules("rules", RULES).await;
    let database = cluster.dir().join("history.db");
    let observer = Observer::start(&cluster, &command, &database).await;
    let runner = Runner::named(RUNNER).create(&cluster).await;
    runner
        .create(&runner.recording("hooks-0.8.1-workflow"))
        .await;
    let status = format!("{}/status", runner.workflow_pod_name());
    cluster
        .patch(
            "Pod",
            RUNNER_NAMESPACE,
            &status,
            &json!({"status": {"phase": "Succeeded"}}),
        )
        .await;
    cluster
        .patch(
            "Pod",
            RUNNER_NAMESPACE,
            &format!("{RUNNER}/status"),
            &json!({"status": {"phase": "Succeeded"}}),
        )
        .await;
    until("the job is recorded", async || {
        observer
            .records()
            .await
            .first()
            .is_some_and(|record| record["outcome"] == "finished")
    })
    .await;
    observer.kill().await;

    queries::multiply(&database, records);
    queries::measure(&program, &database, records).await;

    let observer = Observer::start(&cluster, &command, &database).await;
    start_jobs(&cluster, running).await;
    println!("\nThe observer's peak memory, with {running} jobs running");
    row(
        "as they start",
        peak_memory(&observer, running).await,
        "at most 100 MiB",
    );
    observer.kill().await;
    let observer = Observer::start(&cluster, &command, &database).await;
    row(
        "after a restart",
        peak_memory(&observer, running).await,
        "at most 100 MiB",
    );
    let bill = observer
        .ask(&json!({"usage": {"filter": {}, "by": ["job"]}}))
        .await;
    assert!(bill["usage"].is_object());
    row(
        "and a month's usage by job",
        peak_memory(&observer, running).await,
        "at most 100 MiB",
    );

    // Last, since it takes over the registration.
    measure_webhook(program.clone(), &cluster, &podtailor, &runner, running * 4).await;
}

fn row(label: &str, figure: impl Display, against: impl Display) {
    println!("  {label:<46}{:>22}   {against}", figure.to_string());
}

async fn start_jobs(cluster: &Cluster, count: u32) {
    let start = async |number: u32| {
        let runner = Runner::named(&format!("running-{number:05}"))
            .create(cluster)
            .await;
        runner
            .create(&runner.recording("hooks-0.7.0-workflow"))
            .await;
        let status = format!("{}/status", runner.workflow_pod_name());
        let running = json!({"status": {"phase": "Running"}});
        cluster
            .patch("Pod", RUNNER_NAMESPACE, &status, &running)
            .await;
    };
    stream::iter(0..count).for_each_concurrent(16, start).await;
}

async fn peak_memory(observer: &Observer, running: u32) -> String {
    eventually_within(Duration::from_mins(10), "every job is seen", async || {
        let seen = observer.metric("podtailor_jobs_running").await;
        (seen == Some(running.into())).then_some(()).ok_or(seen)
    })
    .await;
    observer.records().await;
    // For the other watches to finish their lists.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let status = fs::read_to_string(format!("/proc/{}/status", observer.pid())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))
        .unwrap();
    format!("{} MiB", peak.trim().parse::<u32>().unwrap() / 1024)
}

/// The rate of a replica with `--history`, beside one without.
async fn measure_webhook(
    program: PathBuf,
    cluster: &Cluster,
    podtailor: &Podtailor,
    runner: &Runner,
    requests: u32,
) {
    let body = cluster.dir().join("review.json");
    fs::write(
        &body,
        REVIEW.replace(
            RECORDED_UID,
            runner.pod["metadata"]["uid"].as_str().unwrap(),
        ),
    )
    .unwrap();
    let plain = Podtailor::setup()
        .program(program)
        .by_url()
        .start(cluster)
        .await;
    let mut best = [0.0_f64; 2];
    for _ in 0..5 {
        for (best, replica) in best
            .iter_mut()
            .zip([plain.replica(0), podtailor.replica(0)])
        {
            let mut command = Command::new("h2load");
            command.args([
                "--h1",
                "-c8",
                "-Hcontent-type: application/json",
                &format!("-n{requests}"),
                "-d",
            ]);
            let report = command
                .arg(&body)
                .arg(format!("https://{}/mutate?timeout=10s", replica.address))
                .run()
                .await;
            assert!(
                report.contains(&format!("status codes: {requests} 2xx")),
                "{report}"
            );
            *best = best.max(
                report
                    .split(", ")
                    .find_map(|part| part.strip_suffix(" req/s"))
                    .unwrap()
                    .parse()
                    .unwrap(),
            );
        }
    }
    println!("\nAdmissions a second (the best of 5 rounds)");
    row("without --history", format!("{:.0}", best[0]), "");
    row(
        "with it",
        format!("{:.0}", best[1]),
        format!("{:.2} of that", best[1] / best[0]),
    );
}
