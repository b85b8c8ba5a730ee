//! Many admissions at once, on two replicas, of which the leader is killed.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    ResourceExt,
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{claims, lent, note, provisioner::with_provisioner, runner, start_podtailor};
use crate::harness::{
    Cluster, Component, RUNNER_NAMESPACE, Replica, Runner, eventually, node, until,
};

const JOBS: usize = 500;
const AT_ONCE: usize = 50;
const REPOSITORIES: usize = 5;
/// Fewer than the jobs that run at once, so that they compete.
const MAX_VOLUMES: usize = 30;
const SPARES: usize = 20;
const JOB_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Ledger {
    /// By claim: the runner whose pod has it now.
    holders: HashMap<String, String>,
    /// By claim: the first repository that had it.
    keys: HashMap<String, String>,
    warm: usize,
    fallback: usize,
    cut_off: usize,
}

#[tokio::test]
async fn no_claim_has_two_holders_under_load_while_the_leader_is_killed() {
    let cluster = Cluster::start_with(&[Component::ControllerManager]).await;
    cluster
        .add_node(&node("node-a", &json!({}), &json!({})))
        .await;
    let podtailor = start_podtailor(&cluster, 1).await;
    let leader = podtailor.replica(0);
    until("the first replica leads", async || {
        leader.log().contains("leading")
    })
    .await;
    let follower = podtailor.add_replica().await;
    let cache = json!({"name": "cargo", "mountPath": "/cargo", "size": "1Gi", "storageClassName": "dynamic", "maxVolumes": MAX_VOLUMES, "spare": SPARES, "coolDown": "0s"});
    let rules = json!({"rules": [{"name": "cached", "caches": [cache]}]});
    podtailor.save_rules("caches", &rules.to_string()).await;
    runner(&cluster, "idle", "acme/idle", "node-a").await;

    let (ledger, peak) = (RefCell::default(), Cell::new(0));
    let load = async {
        until("the spares are bound", async || {
            let claims = claims(&cluster, "cargo").await;
            claims
                .iter()
                .filter(|claim| claim["status"]["phase"] == "Bound")
                .count()
                == SPARES
        })
        .await;
        let started = Instant::now();
        let jobs = stream::iter(0..JOBS).map(async |number| {
            if number == JOBS * 2 / 3 {
                for replica in [&leader, &follower] {
                    assert!(
                        loans_of(replica).await > 0.0,
                        "{} lent nothing",
                        replica.name
                    );
                }
                leader.kill();
            }
            run_job(&cluster, number, &ledger).await;
        });
        jobs.buffer_unordered(AT_ONCE).count().await;
        let took = started.elapsed();
        eventually("every claim is free", async || {
            let claims = claims(&cluster, "cargo").await;
            let held = claims.iter().filter_map(|claim| note(claim, "holder"));
            let held: Vec<_> = held.map(str::to_owned).collect();
            held.is_empty().then_some(()).ok_or(held)
        })
        .await;
        println!(
            "the jobs took {took:.1?}, and every claim was free {:.1?} later",
            started.elapsed().saturating_sub(took)
        );
    };
    tokio::select! {
        () = with_provisioner(&cluster, load) => {}
        () = track_size(&cluster, &peak) => panic!("the watch ended"),
    }

    let Ledger {
        keys,
        warm,
        fallback,
        cut_off,
        ..
    } = ledger.into_inner();
    println!(
        "{warm} warm, {} cold, {fallback} fallback; at most {} claims; {cut_off} calls were cut off",
        keys.len(),
        peak.get()
    );
    assert_eq!(peak.get(), MAX_VOLUMES);
    assert!(warm > 0, "no claim was lent twice");
}

async fn loans_of(replica: &Replica) -> f64 {
    let all = replica.metric("podtailor_cache_admissions_total").await;
    let fallback = replica.metric("podtailor_cache_admissions_total{result=\"fallback\"}");
    all.unwrap() - fallback.await.unwrap()
}

async fn run_job(cluster: &Cluster, number: usize, ledger: &RefCell<Ledger>) {
    let repository = format!("acme/repository-{}", number % REPOSITORIES);
    let runner = runner(cluster, &format!("runner-{number}"), &repository, "node-a").await;
    let claim = lent(&create_pod(&runner, ledger).await, "cargo");
    if let Some(claim) = &claim {
        let mut ledger = ledger.borrow_mut();
        let other = ledger.holders.insert(claim.clone(), runner.name.clone());
        assert_eq!(other, None, "{claim} was also lent to {}", runner.name);
        if let Some(earlier) = ledger.keys.insert(claim.clone(), repository.clone()) {
            assert_eq!(earlier, repository, "{claim} changed its key");
            ledger.warm += 1;
        }
    }
    sleep(JOB_TIME).await;
    match claim {
        Some(claim) => drop(ledger.borrow_mut().holders.remove(&claim)),
        None => ledger.borrow_mut().fallback += 1,
    }
    runner.finish().await;
}

/// The API server fails a call that the killed replica had not answered. Such a pod is sent again,
/// and nothing else may go wrong.
async fn create_pod(runner: &Runner, ledger: &RefCell<Ledger>) -> Value {
    let pod = runner.recording("hooks-0.7.0-workflow");
    let mut was_cut_off = false;
    let created = eventually("the pod is created", async || {
        let answer = runner.try_create(&pod).await;
        answer.inspect_err(|error| {
            assert!(error.contains("failed calling webhook"), "{error}");
            was_cut_off = true;
        })
    });
    let created = created.await.object;
    ledger.borrow_mut().cut_off += usize::from(was_cut_off);
    created
}

/// By a watch, which misses no moment.
async fn track_size(cluster: &Cluster, peak: &Cell<usize>) {
    let api = kube::Api::<PersistentVolumeClaim>::namespaced(cluster.client(), RUNNER_NAMESPACE);
    let mut events = pin!(watcher::watcher(api, watcher::Config::default()));
    let mut names = HashSet::new();
    while let Some(event) = events.next().await {
        match event.unwrap() {
            Event::Apply(claim) | Event::InitApply(claim) => drop(names.insert(claim.name_any())),
            Event::Delete(claim) => drop(names.remove(&claim.name_any())),
            Event::Init | Event::InitDone => {}
        }
        peak.set(peak.get().max(names.len()));
    }
}
