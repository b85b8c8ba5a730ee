//! What the watches have delivered, as snapshots that the pure functions can walk.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::time::timeout;

use super::{
    Claim,
    storage::{Class, Volume},
};
use crate::{
    cluster::{
        Cluster,
        store::{ByName, Scope, Source, Store, Trim, Unlisted},
    },
    jobs::{HookPod, Jobs, RunnerPod},
    model::scheduling::Node,
    runtime::Gate,
};

/// Past this a replica serves without its pools: one namespace with no Role must not stop every job.
const READINESS_PATIENCE: Duration = Duration::from_secs(10);

/// One namespace and the cluster around it. Each part may lag behind the others.
#[derive(Clone, Default)]
pub struct Inventory {
    pub namespace: String,
    pub claims: ByName<Claim>,
    pub runners: ByName<RunnerPod>,
    pub job_pods: ByName<HookPod>,
    pub volumes: ByName<Volume>,
    pub classes: ByName<Class>,
    pub nodes: ByName<Node>,
}

impl Inventory {
    pub fn claims_of<'a>(&'a self, cache: &str) -> impl Iterator<Item = &'a Arc<Claim>> {
        let claims = self.claims.values();
        claims.filter(move |claim| claim.cache == cache)
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.get(claim.volume.as_ref()?).map(Arc::as_ref)
    }

    pub fn node(&self, name: Option<&String>) -> Option<&Node> {
        self.nodes.get(name?).map(Arc::as_ref)
    }

    /// The names of the claims that a job's pod mounts.
    pub fn mounted(&self) -> HashSet<&str> {
        let claims = self.job_pods.values().flat_map(|pod| &pod.claims);
        claims.map(String::as_str).collect()
    }
}

impl Trim for Node {
    const WATCH: &'static str = "cache-nodes";
    const SOURCE: Source = Source::NODES;

    fn trim(node: &Value) -> Option<Self> {
        Some(Self::of(node))
    }
}

pub struct Inventories {
    namespaces: BTreeSet<String>,
    claims: Store<Claim>,
    pub jobs: Jobs,
    volumes: Store<Volume>,
    classes: Store<Class>,
    nodes: Store<Node>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its namespace is not a --runner-namespace")]
    Outside,
    #[error(transparent)]
    Unlisted(#[from] Unlisted),
}

impl Inventories {
    pub fn start(cluster: &Cluster, jobs: &Jobs, namespaces: &[String], ready: Gate) -> Arc<Self> {
        let (watches, scope) = (&cluster.watches, || Scope::namespaces(namespaces));
        let inventories = Arc::new(Self {
            namespaces: namespaces.iter().cloned().collect(),
            claims: watches.store(scope()),
            jobs: jobs.clone(),
            volumes: watches.store(Scope::Cluster),
            classes: watches.store(Scope::Cluster),
            nodes: watches.store(Scope::Cluster),
        });
        let all = inventories.clone();
        cluster.tasks.spawn_finite("cache readiness", async move {
            timeout(READINESS_PATIENCE, all.listed()).await.ok();
            ready.open();
        });
        inventories
    }

    async fn listed(&self) {
        self.claims.listed().await;
        self.jobs.listed().await;
        self.volumes.listed().await;
        self.classes.listed().await;
        self.nodes.listed().await;
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.iter().map(String::as_str)
    }

    pub fn of(&self, namespace: &str) -> Result<Inventory, Unavailable> {
        if !self.namespaces.contains(namespace) {
            return Err(Unavailable::Outside);
        }
        Ok(Inventory {
            namespace: namespace.to_owned(),
            claims: snapshot(&self.claims, namespace)?,
            runners: snapshot(&self.jobs.runners, namespace)?,
            job_pods: snapshot(&self.jobs.pods, namespace)?,
            volumes: snapshot(&self.volumes, "")?,
            classes: snapshot(&self.classes, "")?,
            nodes: snapshot(&self.nodes, "")?,
        })
    }
}

fn snapshot<T: Trim>(store: &Store<T>, namespace: &str) -> Result<ByName<T>, Unlisted> {
    store
        .check(namespace)
        .map(|()| store.in_namespace(namespace))
}
