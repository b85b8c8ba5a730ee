//! The chart's own Deployment, under a stream of pods, while everything about it changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::certificates::Stored;
use crate::harness::{
    Cluster, NAMESPACE, eventually, eventually_within, recording, rules_config_map, until,
};

const PODS: usize = 2_000;
const EDITS: usize = 50;
/// Each has a connection of its own from the API server.
const SENDERS: usize = 4;
/// For each sender. The stream leaves the kubelet enough of two cores to roll the Deployment.
const PACE: Duration = Duration::from_millis(100);

/// Two keys that each stamp the pod with the version, so that a mixture would show.
fn rules(version: usize) -> Value {
    let rule = |name: &str| {
        let patch = json!({"metadata": {"labels": {name: version.to_string()}}});
        json!({"rules": [{"name": name, "mutate": {"patchStrategicMerge": patch}}]}).to_string()
    };
    let mut config_map = rules_config_map(NAMESPACE, "stamps", &rule("first"));
    config_map["data"]["second.yaml"] = rule("second").into();
    config_map
}

fn workflow_pod(number: usize) -> Value {
    let mut pod = recording("hooks-0.8.1-workflow");
    pod["metadata"]["name"] = format!("stream-{number}-workflow").into();
    // Stored like any other, but never run.
    pod["spec"]["schedulingGates"] = json!([{"name": "example.com/never"}]);
    pod
}

#[derive(Default)]
struct Traffic {
    sent: Cell<usize>,
    versions: RefCell<BTreeSet<usize>>,
    stopped: Cell<bool>,
}

impl Traffic {
    /// Panics at the first pod that is refused, unpatched or patched from two versions.
    async fn send(&self, cluster: &Cluster) {
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.stopped.get() {
            pace.tick().await;
            let number = self.sent.replace(self.sent.get() + 1);
            let pod = cluster.create(&workflow_pod(number)).await;
            let labels = &pod["metadata"]["labels"];
            assert_eq!(labels["first"], labels["second"], "pod {number} is mixed");
            let version = labels["first"].as_str().expect("a pod was left unpatched");
            self.versions.borrow_mut().insert(version.parse().unwrap());
        }
    }
}

async fn edit_rules(cluster: &Cluster, traffic: &Traffic) {
    for version in 1..=EDITS {
        // Spread over the stream.
        let due = version * PODS / (EDITS + 1);
        until("the stream moves on", async || traffic.sent.get() >= due).await;
        cluster.apply(&rules(version)).await;
        let is_live = async || traffic.versions.borrow().contains(&version);
        until("a pod has the edit", is_live).await;
    }
}

async fn see_both_renewals(cluster: &Cluster) {
    let first = Stored::read(cluster).await;
    let (mut last, mut renewed) = (first.clone(), false);
    eventually_within(Duration::from_mins(3), "both are renewed", async || {
        let now = Stored::read(cluster).await;
        renewed |= now.renews_the_certificate_of(&last);
        last = now;
        let done = renewed && last.replaces_the_ca_of(&first);
        done.then_some(()).ok_or(renewed)
    })
    .await;
}

/// Returns once the old pods are gone.
async fn restart(cluster: &Cluster, round: usize) {
    let annotations = json!({"round": round.to_string()});
    let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    cluster
        .patch("Deployment", NAMESPACE, "podtailor", &patch)
        .await;
    cluster.wait_for_rollout().await;
    until("the old pods are gone", async || {
        cluster.list("Pod", NAMESPACE, "").await.len() == 2
    })
    .await;
}

#[tokio::test]
async fn no_pod_is_refused_or_unpatched_through_restarts_renewals_and_edits() {
    Cluster::running_image(async |cluster| {
        let flags = [
            "--ca-overlap=4s",
            "--cert-lifetime=36s",
            "--ca-lifetime=54s",
        ];
        cluster.install_chart(&json!({"extraArgs": flags})).await;
        cluster.apply(&rules(0)).await;
        // A new pod is ready only with the rules, so after this both replicas have them.
        restart(cluster, 0).await;
        eventually("the API server calls podtailor", async || {
            let pod = cluster.try_dry_run(&workflow_pod(0)).await?.object;
            let is_patched = pod["metadata"]["labels"]["first"] == "0";
            is_patched.then_some(()).ok_or("unpatched".to_owned())
        })
        .await;

        let (traffic, started) = (Traffic::default(), Instant::now());
        let (changing, restarts) = (Cell::new(true), Cell::new(0));
        let change = async {
            tokio::join!(edit_rules(cluster, &traffic), see_both_renewals(cluster));
            until("enough pods are sent", async || traffic.sent.get() >= PODS).await;
            changing.set(false);
        };
        // One after another, so that replicas start and stop in each phase of a renewal.
        let keep_restarting = async {
            while changing.get() {
                restarts.set(restarts.get() + 1);
                restart(cluster, restarts.get()).await;
            }
            traffic.stopped.set(true);
        };
        let senders = join_all((0..SENDERS).map(|_| traffic.send(cluster)));
        tokio::join!(senders, change, keep_restarting);

        println!(
            "{} pods in {:.0?}, through {} rolling restarts and {EDITS} edits",
            traffic.sent.get(),
            started.elapsed(),
            restarts.get(),
        );
        assert!(restarts.get() > 0);
    })
    .await;
}
