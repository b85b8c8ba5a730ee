//! Resident memory, of a replica that has done nothing else.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    Bench, float,
    harness::{BUSYBOX, Caller, Podtailor, RUNNER_NAMESPACE, Replica, Runner, eventually_within},
    load, percentile, row, work,
};

const RUNNERS: usize = 5000;
const UNRELATED_PODS: usize = 20_000;
const AT_ONCE: usize = 16;

/// `VmRSS` is now, and `VmHWM` the most so far. What is not code is heap and stacks.
pub fn resident(replica: &Replica, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", replica.pid())).unwrap();
    let mebibytes = |field| {
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        float(line.split_whitespace().nth(1).unwrap().parse().unwrap()) / 1024.0
    };
    format!(
        "{:.1} MiB ({:.1} code)",
        mebibytes(field),
        mebibytes("RssFile")
    )
}

pub async fn measure(bench: &Bench, program: PathBuf) {
    let Bench {
        cluster, podtailor, ..
    } = bench;
    podtailor.save_rules("others", "").await;
    podtailor.save_rules("work", &work::rules(1, 99)).await;
    let replica = podtailor.add_replica().await;
    println!("\nResident memory, with 100 rules");
    row("when ready", resident(&replica, "VmRSS"), "at most 32 MiB");
    for (total, requests) in [("100,000", 100_000), ("200,000", 100_000)] {
        load(&replica, &work::review(&bench.runner, 1), requests).await;
        row(
            &format!("after {total} admissions"),
            resident(&replica, "VmRSS"),
            "at most 32 MiB, and flat",
        );
    }

    // With no registration, pods are made faster; the watches see them all the same.
    cluster
        .delete("MutatingWebhookConfiguration", "", "000-podtailor")
        .await;
    let unrelated = async |n| {
        let spec = json!({"containers": [{"name": "a", "image": BUSYBOX}]});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{n}"), "namespace": "default"}, "spec": spec})).await;
    };
    stream::iter(0..UNRELATED_PODS)
        .for_each_concurrent(AT_ONCE, unrelated)
        .await;
    row("and 20,000 unrelated pods", resident(&replica, "VmRSS"), "");
    let job = async |n| {
        let runner = Runner::named(&format!("linux-large-8kx2p-runner-{n:05}"))
            .create(cluster)
            .await;
        cluster
            .create(&runner.recording("hooks-0.8.1-workflow"))
            .await;
    };
    stream::iter(0..RUNNERS)
        .for_each_concurrent(AT_ONCE, job)
        .await;
    row(
        "and 5,000 runners with their workflow pods",
        resident(&replica, "VmRSS"),
        "",
    );

    let is_stale = async || {
        replica
            .metric(r#"podtailor_watch_staleness_seconds{watch="runners"}"#)
            .await
            > Some(0.0)
    };
    let is_current =
        async || replica.metric("podtailor_watch_staleness_seconds").await == Some(0.0);
    let patience = Duration::from_mins(5);
    cluster.stop_api_server().await;
    eventually_within(patience, "the watches break", async || {
        is_stale().await.then_some(()).ok_or(())
    })
    .await;
    cluster.start_api_server().await;
    eventually_within(patience, "all is listed again", async || {
        is_current().await.then_some(()).ok_or(())
    })
    .await;
    row(
        "the peak, with all listed again",
        resident(&replica, "VmHWM"),
        "",
    );
    with_every_feature(bench, program).await;
}

async fn with_every_feature(bench: &Bench, program: PathBuf) {
    let on = json!({"enabled": true});
    let values = json!({"runnerNamespaces": [RUNNER_NAMESPACE], "headroom": on, "caches": on, "busyRunners": on, "history": on, "reports": on});
    for replica in bench.podtailor.serving() {
        replica.kill();
    }
    let setup = Podtailor::setup().values(values).program(program).by_url();
    let podtailor = setup.start(&bench.cluster).await;
    // Long enough for the leader to judge every runner twice.
    tokio::time::sleep(Duration::from_secs(40)).await;
    assert_eq!(
        podtailor.replica(0).metric("podtailor_leader").await,
        Some(1.0)
    );
    let peak = resident(&podtailor.replica(0), "VmHWM");
    row(
        "the leader's peak, with every feature on",
        peak,
        "within the chart's request",
    );

    podtailor
        .save_rules("reports", "rules: [{name: report, report: true}]")
        .await;
    let runner = Runner::named("reporting").create(&bench.cluster).await;
    runner
        .create(&runner.recording("hooks-0.8.1-workflow"))
        .await;
    let caller = Caller::of(
        &bench.cluster,
        &runner,
        podtailor.replica(0).reports_address,
    )
    .await;
    let mut times = Vec::new();
    for _ in 0..5 {
        let started = Instant::now();
        caller.post("completed", &json!({})).await.unwrap();
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    row(
        "a report, the slowest of 5",
        format!("{:.0} ms", percentile(&times, 100)),
        "at most 100 ms",
    );
}
