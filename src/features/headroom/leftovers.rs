//! Clears up where headroom was turned off: it removes the gates that no controller will remove,
//! and the placeholders that nothing will use.
//!
//! That takes headroom's Roles. Where an upgrade has deleted those, the chart's Job removes the gates.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    cluster::{
        Cluster, client, events,
        lease::Leadership,
        store::{Key, Source, Store},
    },
    jobs::{Jobs, RunnerPod},
    model::reservation::{HOME, RESERVATION_LABEL, State, ungate_patch},
    runtime::RateLimit,
};

pub const GATED_PODS: Source =
    Source::new("gated-runners", "v1", "pods").labels("podtailor.dev/headroom=waiting");
const EVENT_REASON: &str = "GateNotRemoved";
/// A leader renews its Lease at least twice in this time.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(20);

/// Lets a runner start with no reservation. A runner that is gone needs nothing.
pub async fn remove_gate(client: &Client, runner: &Key) -> kube::Result<()> {
    let pods = client::pods(client, &runner.namespace);
    let (params, patch) = (PatchParams::default(), ungate_patch(State::Cancelled));
    let patch = Patch::Strategic(patch);
    unless_gone(pods.patch_metadata(&runner.name, &params, &patch).await)
}

fn unless_gone<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(error) if !client::is_missing(&error) => Err(error),
        _ => Ok(()),
    }
}

/// When a replica may be sure that no other runs headroom, as one with other flags does during a rollout.
pub enum Turn {
    WhileLeading(Leadership),
    /// For a replica that does not stand for election: while nobody renews the Lease of this name.
    WhileNobodyLeads(String),
}

/// `served` are the namespaces in which this replica has headroom on.
pub fn start(cluster: &Cluster, jobs: &Jobs, served: Vec<String>, turn: Turn) {
    let sweeper = Sweeper {
        cluster: cluster.clone(),
        runners: jobs.runners.clone(),
        served,
        writes: RateLimit::new(100, 500),
    };
    cluster.tasks.spawn("leftovers of headroom", async move {
        match turn {
            Turn::WhileLeading(leadership) => leadership.while_leading(|| sweeper.run(None)).await,
            Turn::WhileNobodyLeads(lease) => sweeper.run(Some(&lease)).await,
        }
    });
}

struct Sweeper {
    cluster: Cluster,
    runners: Store<RunnerPod>,
    served: Vec<String>,
    writes: RateLimit,
}

impl Sweeper {
    async fn run(&self, lease: Option<&str>) {
        self.runners.listed().await;
        // Where headroom is on, its controller deletes the placeholders that have no runner.
        let is_off = self.served.is_empty();
        let mut may_have_placeholders = is_off;
        loop {
            let mut pause = PAUSE;
            let has_work = may_have_placeholders || !self.stranded().is_empty();
            if has_work && !self.another_leads(lease).await {
                let are_ungated = self.remove_gates().await;
                may_have_placeholders = is_off && !self.delete_placeholders().await;
                if !are_ungated || may_have_placeholders {
                    pause = PAUSE_AFTER_FAILURE;
                }
            }
            sleep(pause).await;
        }
    }

    fn stranded(&self) -> Vec<(Key, String)> {
        let gated = self.runners.all().into_iter();
        gated
            .filter(|(key, runner)| {
                runner.state == State::Waiting && !self.served.contains(&key.namespace)
            })
            .map(|(key, runner)| (key, runner.pod.uid.clone()))
            .collect()
    }

    /// It compares two readings of the Lease, since hosts' clocks differ.
    async fn another_leads(&self, lease: Option<&str>) -> bool {
        let Some(name) = lease else {
            return false;
        };
        let leases = Api::<Lease>::namespaced(self.cluster.client.clone(), &self.cluster.namespace);
        match leases.get(name).await {
            Ok(before) => {
                sleep(PAUSE).await;
                !leases.get(name).await.is_ok_and(|after| after == before)
            }
            // The replicas share one account, so none can hold a Lease that this one may not read.
            Err(error) => client::is_transient(&error),
        }
    }

    /// Whether all were removed.
    async fn remove_gates(&self) -> bool {
        let mut are_all_removed = true;
        for (key, uid) in self.stranded() {
            self.writes.acquire().await;
            let Err(error) = remove_gate(&self.cluster.client, &key).await else {
                info!(runner = %key, "removed a scheduling gate, since headroom is off");
                continue;
            };
            are_all_removed = false;
            let Key { namespace, name } = &key;
            let problem = format!(
                "headroom is off in this namespace, and podtailor cannot remove the runner's gate. \
                 Run `podtailor ungate --runner-namespace {namespace}`. The cause: {}",
                client::explain(&error)
            );
            let about = events::reference("Pod", namespace, name, &uid);
            if (self.cluster.events).warn_while(&about, EVENT_REASON, &problem) {
                warn!(runner = %key, problem, "cannot remove a scheduling gate");
            }
        }
        are_all_removed
    }

    /// Whether this needs no other try.
    async fn delete_placeholders(&self) -> bool {
        let pods = client::pods(&self.cluster.client, HOME);
        let delete_all = async {
            let placeholders = ListParams::default().labels(RESERVATION_LABEL);
            for pod in pods.list_metadata(&placeholders).await? {
                self.writes.acquire().await;
                let name = pod.metadata.name.unwrap_or_default();
                unless_gone(pods.delete(&name, &DeleteParams::default()).await)?;
            }
            kube::Result::Ok(())
        };
        let Err(error) = delete_all.await else {
            return true;
        };
        warn!(
            namespace = HOME,
            error = client::explain(&error),
            "cannot delete the placeholders that headroom left"
        );
        !client::is_transient(&error)
    }
}
