//! Two hundred jobs at once, on twenty Nodes with no kubelet.

use std::{cell::Cell, collections::HashMap, time::Duration};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::watcher::{Config, Event, watcher},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    ARRIVALS, PLACEHOLDERS, STATE, new_runner, node_of, report_running, requested_on, rule,
    rules_text, thousandths, values, workflow_pod,
};
use crate::harness::{
    Cluster, Component, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, eventually, node, until,
};

const JOBS: usize = 200;
const GPU: &str = "nvidia.com/gpu";
/// From a runner's start to its workflow pod, and again from there to the job's end.
const PACE: Duration = Duration::from_millis(500);
/// A burst that takes longer is deadlocked.
const PATIENCE: Duration = Duration::from_mins(10);

/// Every pod, by name, from one watch. Its order is the API server's, so every state that it shows was real.
type Pods = HashMap<String, Value>;

#[tokio::test]
async fn every_job_of_a_burst_gets_its_node_even_if_the_leader_is_killed() {
    let cluster = Cluster::start_with(&[Component::Scheduler]).await;
    let podtailor = Podtailor::setup()
        .values(values())
        .replicas(2)
        .start(&cluster)
        .await;
    let capacities = add_nodes(&cluster).await;
    let mut gpu = rule("gpu", &job_size("gpu"));
    let spec = &mut gpu["mutate"]["patchStrategicMerge"]["spec"];
    spec["nodeSelector"] = json!({"pool": "gpu"});
    spec["tolerations"] = json!([{"key": GPU, "operator": "Exists"}]);
    let rules = [
        rule("small", &job_size("small")),
        rule("large", &job_size("large")),
        gpu,
    ];
    podtailor.save_rules("sizes", &rules_text(&rules)).await;

    let (sender, pods) = watch::channel(Pods::new());
    let bursts = async {
        for (name, kills_leader) in [("calm", false), ("killed", true)] {
            let burst = Burst {
                cluster: &cluster,
                capacities: &capacities,
                pods: pods.clone(),
                creating: Semaphore::new(8),
                finished: Cell::new(0),
                had_to_wait: Cell::new(0),
                made_again: Cell::new(0),
            };
            let started = Instant::now();
            let jobs = join_all((0..JOBS).map(|number| burst.job(name, number)));
            let killing = async {
                if kills_leader {
                    let half = async || burst.finished.get() >= JOBS / 2;
                    while !half().await {
                        sleep(PACE).await;
                    }
                    kill_leader(&cluster, &podtailor).await;
                }
            };
            let (waits, ()) = timeout(PATIENCE, async { tokio::join!(jobs, killing) })
                .await
                .expect("a deadlock");
            burst.report(name, started.elapsed(), waits);
            until("no placeholder is left", async || {
                cluster.list("Pod", PLACEHOLDERS, "").await.is_empty()
            })
            .await;
            println!(
                "{name}: the live replicas count {} lost placeholders",
                podtailor
                    .metric("podtailor_headroom_placeholders_lost_total")
                    .await
            );
        }
    };
    tokio::select! {
        () = follow(&cluster, &capacities, sender) => panic!("the watch ended"),
        () = bursts => {}
    }
}

fn job_size(scale_set: &str) -> Value {
    match scale_set {
        "small" => json!({"cpu": "1", "memory": "1Gi"}),
        "large" => json!({"cpu": "3", "memory": "10Gi"}),
        _ => json!({"cpu": "4", "memory": "8Gi", GPU: "1"}),
    }
}

async fn add_nodes(cluster: &Cluster) -> HashMap<String, Value> {
    let mut capacities = HashMap::new();
    for number in 0..20 {
        let (pool, capacity) = match number % 5 {
            0 | 1 => ("cpu", json!({"cpu": "4", "memory": "16Gi"})),
            2 => ("cpu", json!({"cpu": "8", "memory": "32Gi"})),
            3 => ("cpu", json!({"cpu": "16", "memory": "32Gi"})),
            _ => ("gpu", json!({"cpu": "16", "memory": "64Gi", GPU: "2"})),
        };
        let name = format!("node-{number}");
        let mut node = node(&name, &json!({"pool": pool}), &capacity);
        if pool == "gpu" {
            node["spec"]["taints"] = json!([{"key": GPU, "effect": "NoSchedule"}]);
        }
        cluster.add_node(&node).await;
        capacities.insert(name, capacity);
    }
    capacities
}

async fn kill_leader(cluster: &Cluster, podtailor: &Podtailor) {
    let lease = cluster.get("Lease", NAMESPACE, "podtailor").await;
    let holder = lease["spec"]["holderIdentity"].as_str().unwrap();
    let replicas = podtailor.serving();
    replicas
        .iter()
        .find(|replica| holder.starts_with(&replica.name))
        .unwrap()
        .kill();
}

/// Keeps `pods` current, and checks after each change that the pod's node is not overcommitted.
async fn follow(cluster: &Cluster, capacities: &HashMap<String, Value>, pods: watch::Sender<Pods>) {
    let api =
        kube::Api::<DynamicObject>::all_with(cluster.client(), &ApiResource::erase::<Pod>(&()));
    let mut events = watcher(api, Config::default()).boxed();
    while let Some(event) = events.next().await {
        match event.unwrap() {
            Event::Apply(pod) => {
                let (name, pod) = (pod.metadata.name.clone().unwrap(), pod.data);
                let node = node_of(&pod).map(str::to_owned);
                pods.send_modify(|pods| drop(pods.insert(name, pod)));
                if let Some(node) = node {
                    check_commitment(&pods.borrow(), &node, &capacities[&node]);
                }
            }
            Event::Delete(pod) => {
                pods.send_modify(|pods| drop(pods.remove(&pod.metadata.name.unwrap())));
            }
            _ => {}
        }
    }
}

fn check_commitment(pods: &Pods, node: &str, capacity: &Value) {
    for resource in ["cpu", "memory", GPU] {
        assert!(
            requested_on(node, resource, pods.values()) <= thousandths(&capacity[resource]),
            "{node} is short of {resource}"
        );
    }
}

struct Burst<'a> {
    cluster: &'a Cluster,
    capacities: &'a HashMap<String, Value>,
    pods: watch::Receiver<Pods>,
    creating: Semaphore,
    finished: Cell<usize>,
    /// Workflow pods whose node had no capacity for them, even with its placeholders gone.
    had_to_wait: Cell<usize>,
    made_again: Cell<usize>,
}

impl Burst<'_> {
    /// How long the workflow pod waited for its node.
    async fn job(&self, burst: &str, number: usize) -> Duration {
        let scale_set = ["small", "large", "small", "gpu", "large"][number % 5];
        let runner = self
            .running_runner(&format!("{burst}-{number}"), scale_set)
            .await;
        sleep(PACE).await;
        let has_capacity = self.has_capacity(node_of(&runner.pod).unwrap(), scale_set);
        self.had_to_wait
            .update(|count| count + usize::from(!has_capacity));

        // A call that the killed replica was answering fails.
        let pod = workflow_pod(&runner, ARRIVALS[number % 2]);
        eventually("the workflow pod is admitted", async || {
            runner.try_create(&pod).await
        })
        .await;
        let created = Instant::now();
        let pod = self.bound(&runner.workflow_pod_name()).await.unwrap();
        let wait = created.elapsed();
        assert_eq!(node_of(&pod), node_of(&runner.pod));
        sleep(PACE).await;
        runner.finish().await;
        self.finished.update(|count| count + 1);
        wait
    }

    fn has_capacity(&self, node: &str, scale_set: &str) -> bool {
        let pods = self.pods.borrow();
        let placeholder = format!("{RUNNER_NAMESPACE}.");
        let others = (pods.iter()).filter(|(name, _)| !name.starts_with(&placeholder));
        let job = job_size(scale_set);
        ["cpu", "memory", GPU].into_iter().all(|resource| {
            let used = requested_on(node, resource, others.clone().map(|(_, pod)| pod));
            used + thousandths(&job[resource]) <= thousandths(&self.capacities[node][resource])
        })
    }

    /// As ARC does, makes the runner again if it is deleted.
    async fn running_runner(&self, name: &str, scale_set: &str) -> Runner {
        loop {
            let turn = self.creating.acquire().await.unwrap();
            let mut runner = new_runner(self.cluster, name, scale_set, "250m", |_| {}).await;
            drop(turn);
            assert_eq!(runner.pod["metadata"]["labels"][STATE], "waiting");
            if let Some(pod) = self.bound(name).await
                && report_running(self.cluster, &runner).await
            {
                runner.pod = pod;
                return runner;
            }
            self.pods
                .clone()
                .wait_for(|pods| !pods.contains_key(name))
                .await
                .unwrap();
            self.made_again.update(|count| count + 1);
        }
    }

    /// The pod, once it has a node; or nothing, once it has gone.
    async fn bound(&self, name: &str) -> Option<Value> {
        let mut pods = self.pods.clone();
        pods.wait_for(|pods| pods.contains_key(name)).await.unwrap();
        let pods = pods
            .wait_for(|pods| pods.get(name).is_none_or(|pod| node_of(pod).is_some()))
            .await;
        pods.unwrap().get(name).cloned()
    }

    fn report(&self, name: &str, took: Duration, mut waits: Vec<Duration>) {
        waits.sort();
        let had_to_wait = self.had_to_wait.get();
        println!(
            "{name}: {JOBS} jobs in {took:.0?}; {had_to_wait} workflow pods found no capacity; {} runners were made again; \
             a workflow pod had its node in {:.2?} (median), {:.2?} at worst",
            self.made_again.get(),
            waits[JOBS / 2],
            waits[JOBS - 1],
        );
        // The watches of runners and placeholders are not in step, so none at all cannot be promised.
        assert!(had_to_wait <= JOBS / 20);
    }
}
