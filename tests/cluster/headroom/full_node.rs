//! The installed chart, on a node that really runs pods and fits two jobs.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{ARRIVALS, PLACEHOLDERS, STATE, new_runner, rule, rules_text, values, workflow_pod};
use crate::harness::{BUSYBOX, Cluster, NAMESPACE, RUNNER_NAMESPACE, Runner, until};

const JOBS: usize = 12;
/// For the last runner, which waits for ten jobs to end.
const PATIENCE: Duration = Duration::from_mins(5);

#[tokio::test]
async fn twelve_jobs_run_on_a_node_that_fits_two_and_an_uninstall_lets_runners_go() {
    Cluster::running_image(async |cluster| {
        let node = cluster.get("Node", "", "node-a").await;
        let cores: u32 = node["status"]["allocatable"]["cpu"].as_str().unwrap().parse().unwrap();
        // Twelve runners and two jobs fit, and never three jobs.
        let (runner_cpu, job) = (format!("{}m", cores * 15), json!({"cpu": format!("{}m", cores * 380)}));
        let mut unreserved = rule("unreserved", &job);
        unreserved.as_object_mut().unwrap().remove("headroom");
        let mut values = values();
        values["headroom"]["placeholderImage"] = BUSYBOX.into();
        values["replicas"] = 1.into();
        values["rules"] = rules_text(&[unreserved, rule("reserved", &job), rule("huge", &json!({"cpu": 9999}))]).into();
        cluster.install_chart(&values).await;
        let stuck = gated_runner(cluster).await;

        let ran = without_headroom(cluster, &runner_cpu).await;
        println!("without headroom, {ran} of {JOBS} jobs ran");
        assert_eq!(ran, 2);

        let started = Instant::now();
        let waits = join_all((0..JOBS).map(|number| run_job(cluster, number, &runner_cpu))).await;
        let slowest = waits.iter().max().unwrap();
        println!("with headroom, {JOBS} jobs ran in {:.0?}, each within {slowest:.1?} of its pod's creation", started.elapsed());
        until("only the stuck runner has a placeholder", async || cluster.list("Pod", PLACEHOLDERS, "").await.len() == 1).await;

        cluster.helm(&["uninstall", "podtailor", "--namespace", NAMESPACE]).await;
        let pod = cluster.wait_for_phase(RUNNER_NAMESPACE, &stuck.name, "Running").await;
        assert_eq!(pod["metadata"]["labels"][STATE], "cancelled");
    })
    .await;
}

/// The webhook for runners fails open, so the first few may pass before the API server trusts it.
async fn gated_runner(cluster: &Cluster) -> Runner {
    crate::harness::eventually("runners are gated", async || {
        let runner = new_runner(cluster, "stuck", "huge", "10m", |_| {}).await;
        if runner.pod["metadata"]["labels"][STATE] == "waiting" {
            return Ok(runner);
        }
        runner.finish().await;
        Err("not gated")
    })
    .await
}

/// How many jobs ran.
async fn without_headroom(cluster: &Cluster, cpu: &str) -> usize {
    let job = async |number| {
        let mut runner = new_runner(
            cluster,
            &format!("unreserved-{number}"),
            "unreserved",
            cpu,
            |_| {},
        )
        .await;
        runner.wait_for_node().await;
        runner
    };
    let runners = join_all((0..JOBS).map(job)).await;
    let ran = join_all(runners.iter().map(async |runner| {
        runner.create(&workflow_pod(runner, ARRIVALS[0])).await;
        let status = &started(cluster, &runner.workflow_pod_name()).await["status"];
        assert!(
            status["phase"] == "Running" || status["reason"] == "OutOfcpu",
            "{status}"
        );
        status["phase"] == "Running"
    }))
    .await;
    join_all(runners.iter().map(Runner::finish)).await;
    ran.into_iter().filter(|ran| *ran).count()
}

/// How long the workflow pod took to start.
async fn run_job(cluster: &Cluster, number: usize, cpu: &str) -> Duration {
    let mut runner = new_runner(
        cluster,
        &format!("reserved-{number}"),
        "reserved",
        cpu,
        |_| {},
    )
    .await;
    runner.pod = started(cluster, &runner.name).await;
    assert_eq!(
        runner.pod["status"]["phase"], "Running",
        "{}",
        runner.pod["status"]
    );
    let created = Instant::now();
    runner
        .create(&workflow_pod(&runner, ARRIVALS[number % 2]))
        .await;
    let pod = started(cluster, &runner.workflow_pod_name()).await;
    assert_eq!(pod["status"]["phase"], "Running", "{}", pod["status"]);
    let wait = created.elapsed();
    runner.finish().await;
    wait
}

/// The pod, once it is no longer Pending. Twelve of these poll at once, so each goes gently.
async fn started(cluster: &Cluster, name: &str) -> Value {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let pod = cluster.get("Pod", RUNNER_NAMESPACE, name).await;
        if pod["status"]["phase"] != "Pending" {
            return pod;
        }
        assert!(
            Instant::now() < deadline,
            "{name} has not started: {}",
            pod["status"]
        );
        sleep(Duration::from_millis(300)).await;
    }
}
