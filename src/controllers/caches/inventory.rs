//! What the watches have delivered, as snapshots that the pure functions can walk.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::time::{sleep, timeout};

use super::{
    Claim,
    pods::{JobPod, Runner},
    storage::{Class, Volume},
    topology::{Node, Reach},
};
use crate::{
    cluster::{
        Cluster,
        view::{self, Trim, Trimmed},
    },
    runtime::Gate,
};

/// Past this a replica serves without its pools: one namespace with no Role must not stop every job.
const READINESS_PATIENCE: Duration = Duration::from_secs(10);
const READINESS_POLL: Duration = Duration::from_millis(50);

pub type ByName<T> = Arc<BTreeMap<String, Arc<T>>>;

/// One namespace and the cluster around it. Each part may lag behind the others.
#[derive(Clone, Default)]
pub struct Inventory {
    pub namespace: String,
    pub claims: ByName<Claim>,
    pub runners: ByName<Runner>,
    pub job_pods: ByName<JobPod>,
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

    pub fn has_node_in(&self, reach: &Reach) -> bool {
        self.nodes.values().any(|node| reach.includes(node))
    }

    /// The names of the claims that a job's pod mounts.
    pub fn mounted(&self) -> HashSet<&str> {
        let claims = self.job_pods.values().flat_map(|pod| &pod.claims);
        claims.map(String::as_str).collect()
    }
}

pub struct Inventories {
    namespaces: BTreeMap<String, Namespaced>,
    volumes: Mirror<Volume>,
    classes: Mirror<Class>,
    nodes: Mirror<Node>,
}

struct Namespaced {
    claims: Mirror<Claim>,
    runners: Mirror<Runner>,
    job_pods: Mirror<JobPod>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its namespace is not a --runner-namespace")]
    Outside,
    #[error("podtailor has not been able to list {0} yet; check its permissions")]
    Unlisted(String),
}

impl Inventories {
    pub fn start(cluster: &Cluster, namespaces: &[String], ready: Gate) -> Arc<Self> {
        let mut watched = BTreeMap::new();
        for name in namespaces {
            watched.entry(name.clone()).or_insert_with(|| Namespaced {
                claims: Mirror::start(cluster, Some(name)),
                runners: Mirror::start(cluster, Some(name)),
                job_pods: Mirror::start(cluster, Some(name)),
            });
        }
        let inventories = Arc::new(Self {
            namespaces: watched,
            volumes: Mirror::start(cluster, None),
            classes: Mirror::start(cluster, None),
            nodes: Mirror::start(cluster, None),
        });
        let all = inventories.clone();
        tokio::spawn(async move {
            let listed = async {
                while all.namespaces().any(|name| all.of(name).is_err()) {
                    sleep(READINESS_POLL).await;
                }
            };
            timeout(READINESS_PATIENCE, listed).await.ok();
            ready.open();
        });
        inventories
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.keys().map(String::as_str)
    }

    pub fn of(&self, namespace: &str) -> Result<Inventory, Unavailable> {
        let own = self.namespaces.get(namespace).ok_or(Unavailable::Outside)?;
        Ok(Inventory {
            namespace: namespace.to_owned(),
            claims: own.claims.snapshot()?,
            runners: own.runners.snapshot()?,
            job_pods: own.job_pods.snapshot()?,
            volumes: self.volumes.snapshot()?,
            classes: self.classes.snapshot()?,
            nodes: self.nodes.snapshot()?,
        })
    }
}

/// `None` until the first list. A snapshot costs nothing, unless an event arrives while it is in use.
struct Mirror<T>(Arc<Mutex<Option<ByName<T>>>>);

impl<T: Trim> Mirror<T> {
    fn start(cluster: &Cluster, namespace: Option<&str>) -> Self {
        let mirror = Self(Arc::default());
        let (writer, mut listing) = (Self(mirror.0.clone()), Vec::new());
        tokio::spawn(view::events(cluster, namespace).for_each(move |event| {
            writer.take(event, &mut listing);
            std::future::ready(())
        }));
        mirror
    }

    fn take(&self, event: Event<Trimmed<T>>, listing: &mut Vec<Trimmed<T>>) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (name, value) = match event {
            Event::Init => return listing.clear(),
            Event::InitApply(object) => return listing.push(object),
            Event::InitDone => return *current = Some(by_name(mem::take(listing))),
            Event::Apply(object) => (object.metadata.name, object.value),
            Event::Delete(object) => (object.metadata.name, None),
        };
        if let Some((objects, name)) = current.as_mut().map(Arc::make_mut).zip(name) {
            match value {
                Some(value) => objects.insert(name, value),
                None => objects.remove(&name),
            };
        }
    }

    fn snapshot(&self) -> Result<ByName<T>, Unavailable> {
        let current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (current.clone()).ok_or_else(|| Unavailable::Unlisted(T::resource().plural))
    }
}

pub fn by_name<T>(objects: Vec<Trimmed<T>>) -> ByName<T> {
    let named = |object: Trimmed<T>| object.metadata.name.zip(object.value);
    Arc::new(objects.into_iter().filter_map(named).collect())
}
