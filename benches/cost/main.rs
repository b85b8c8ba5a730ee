//! What podtailor costs, each figure beside its baseline from the same run. docs/performance.md has the method.
//!
//! `cargo bench` runs all of it; `cargo bench -- rate memory` runs those parts.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "as in a test, any failure should end the run"
)]

mod config_maps;
mod edits;
mod floor;
mod latency;
mod limits;
mod memory;
mod rate;
mod work;

#[path = "../../tests/cluster"]
mod tests {
    #[allow(dead_code, unused_imports, reason = "the tests use the rest")]
    pub mod harness;
}

use std::{env, fmt::Display, fs, net::SocketAddr, path::Path};

// The server that the floor includes looks for it here.
use floor::src::runtime;
use tests::harness::{self, Cluster, Podtailor, Run, Runner};
use tokio::process::Command;

/// The floor must have podtailor's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A cluster with podtailor, the recorded runner, and the floor.
struct Bench {
    podtailor: Podtailor,
    runner: Runner,
    floor: floor::Floor,
    cluster: Cluster,
}

#[tokio::main]
async fn main() {
    if let Some(folder) = env::var_os(floor::FOLDER) {
        return floor::serve(Path::new(&folder)).await;
    }
    let parts: Vec<_> = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);

    let program = harness::image::program().await;
    let megabytes = float(fs::metadata(&program).unwrap().len()) / 1e6;
    println!("The image");
    row("its one file", format!("{megabytes:.1} MB"), "");

    let cluster = Cluster::start().await;
    cluster
        .add_service_account(harness::RUNNER_NAMESPACE, work::ACCOUNT)
        .await;
    let podtailor = Podtailor::setup()
        .program(program.clone())
        .start(&cluster)
        .await;
    let runner = Runner::named(work::RUNNER).create(&cluster).await;
    podtailor.save_rules("work", &work::rules(1, 0)).await;
    let floor =
        floor::Floor::start(&cluster, &podtailor.replica(0), &work::review(&runner, 1)).await;
    let bench = Bench {
        podtailor,
        runner,
        floor,
        cluster,
    };

    if wants("rate") {
        rate::measure(&bench).await;
    }
    if wants("edits") {
        edits::measure(&bench).await;
    }
    if wants("config-maps") {
        config_maps::measure(&bench).await;
    }
    if wants("latency") {
        latency::measure(&bench).await;
    }
    if wants("limits") {
        limits::measure(&bench).await;
    }
    // Last, since it fills the cluster and removes the webhook's registration.
    if wants("memory") {
        memory::measure(&bench, program).await;
    }
}

fn row(label: &str, figure: impl Display, against: impl Display) {
    println!("  {label:<46}{:>22}   {against}", figure.to_string());
}

fn float(count: u64) -> f64 {
    u32::try_from(count).unwrap().into()
}

fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) * percent / 100]
}

async fn h2load(address: SocketAddr, review: &str, requests: u32) -> f64 {
    let body = tempfile::NamedTempFile::new().unwrap();
    fs::write(&body, review).unwrap();
    let mut command = Command::new("h2load");
    command
        .args([
            "--h1",
            "-c8",
            "-Hcontent-type: application/json",
            &format!("-n{requests}"),
            "-d",
        ])
        .arg(body.path());
    let report = command
        .arg(format!("https://{address}/mutate?timeout=10s"))
        .run()
        .await;
    assert!(
        report.contains(&format!("status codes: {requests} 2xx")),
        "{report}"
    );
    report
        .split(", ")
        .find_map(|part| part.strip_suffix(" req/s"))
        .unwrap()
        .parse()
        .unwrap()
}

/// Admissions a second, each of which must have been patched.
async fn load(replica: &harness::Replica, review: &str, requests: u32) -> f64 {
    let patched = async || {
        replica
            .metric(r#"podtailor_admissions_total{result="patched"}"#)
            .await
            .unwrap()
    };
    let before = patched().await;
    let rate = h2load(replica.address, review, requests).await;
    assert!(patched().await - before >= requests.into());
    rate
}
