//! The Namespaces and ConfigMaps that rules read. Each is watched only while a rule needs it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use futures::StreamExt;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    store::{Scope, Source, Store, Trim, Unlisted},
    watch::Watches,
};
use crate::model::{
    context::{Context, Read, Unread},
    pod,
};

/// Each takes a connection and up to 1 MiB, and a tenant chooses how many there are.
const MAX_CONFIG_MAPS_PER_NAMESPACE: usize = 32;

const CONFIG_MAPS: Source = Source::new("context-configmaps", "v1", "configmaps");

/// `None` for a read that is over the limit.
type Stores = Arc<BTreeMap<Read, Option<Store<Object>>>>;

#[derive(PartialEq)]
struct Object(Arc<Value>);

impl Trim for Object {
    const WATCH: &'static str = "context-namespaces";
    const SOURCE: Source = Source::NAMESPACES;

    fn trim(object: &Value) -> Option<Self> {
        let mut object = object.clone();
        pod::remove_apply_records(&mut object);
        Some(Self(object.into()))
    }
}

#[derive(Clone)]
pub struct Watched {
    watches: Watches,
    /// Where to watch for a rule that reads the pod's own namespace.
    pod_namespaces: Scope,
    stores: watch::Sender<Stores>,
}

impl Watched {
    /// With no `runner_namespaces`, a pod may be in any.
    pub fn new(watches: Watches, runner_namespaces: &[String]) -> Self {
        Self {
            watches,
            pod_namespaces: match runner_namespaces {
                [] => Scope::Cluster,
                names => Scope::namespaces(names),
            },
            stores: watch::Sender::default(),
        }
    }

    /// Starts the watches that `reads` need, and ends the others.
    pub fn follow(&self, reads: &BTreeSet<Read>) {
        let old = self.stores.borrow().clone();
        if old.keys().eq(reads) {
            return;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        let stores = reads.iter().map(|read| {
            let mut is_allowed = true;
            if let Read::ConfigMaps { namespace, .. } = read {
                let count = counts.entry(namespace).or_default();
                *count += 1;
                is_allowed = *count <= MAX_CONFIG_MAPS_PER_NAMESPACE;
            }
            let store = || {
                old.get(read)
                    .cloned()
                    .flatten()
                    .unwrap_or_else(|| self.start(read))
            };
            (read.clone(), is_allowed.then(store))
        });
        self.stores.send_replace(Arc::new(stores.collect()));
    }

    fn start(&self, read: &Read) -> Store<Object> {
        let Read::ConfigMaps { namespace, name } = read else {
            return self.watches.store(Scope::Cluster);
        };
        let scope = match namespace {
            Some(namespace) => Scope::namespaces([namespace]),
            None => self.pod_namespaces.clone(),
        };
        let source = name
            .as_ref()
            .map_or(CONFIG_MAPS, |name| CONFIG_MAPS.named(name));
        self.watches.store_from(source, scope)
    }

    pub fn view(&self) -> View {
        let mut changes = self.stores.subscribe();
        let stores = changes.borrow_and_update().clone();
        View {
            stores,
            changes,
            awaited: OnceLock::new(),
        }
    }
}

/// For one run of the rules.
pub struct View {
    stores: Stores,
    changes: watch::Receiver<Stores>,
    awaited: OnceLock<Awaited>,
}

/// Both last only for a moment after a rule has loaded.
enum Awaited {
    Start,
    List(Store<Object>, String),
}

impl View {
    /// Whether a rule asked for something that is about to be known.
    pub fn was_early(&self) -> bool {
        self.awaited.get().is_some()
    }

    /// Waits until it is worth running the rules again.
    pub async fn catch_up(&self) {
        match self.awaited.get() {
            Some(Awaited::Start) => drop(self.changes.clone().changed().await),
            Some(Awaited::List(store, namespace)) => {
                let mut changes = store.health_changes();
                while matches!(store.check(namespace), Err(Unlisted::NotYet(_))) {
                    changes.next().await;
                }
            }
            None => {}
        }
    }

    /// The first store of `reads` that has listed `namespace`.
    fn store(
        &self,
        reads: &[Read],
        namespace: &str,
        advice: &str,
    ) -> Result<&Store<Object>, Unread> {
        let mut cause = None;
        let mut awaited = Some(Awaited::Start);
        for store in reads.iter().filter_map(|read| self.stores.get(read)) {
            awaited.take_if(|awaited| matches!(awaited, Awaited::Start));
            let Some(store) = store else {
                cause = Some(format!(
                    "rules read more than {MAX_CONFIG_MAPS_PER_NAMESPACE} ConfigMaps of one namespace; merge some"
                ));
                continue;
            };
            match store.check(namespace) {
                Ok(()) => return Ok(store),
                Err(Unlisted::NotYet(_)) => {
                    awaited = Some(Awaited::List(store.clone(), namespace.to_owned()));
                }
                Err(Unlisted::OutOfScope(_)) => {
                    cause = cause.or(Some(format!(
                        "{namespace} is not a --runner-namespace, so its ConfigMaps are not watched"
                    )));
                }
                Err(failure) => cause = Some(format!("{failure}; {advice}")),
            }
        }
        if let Some(awaited) = awaited {
            self.awaited.get_or_init(|| awaited);
        }
        Err(Unread(cause.unwrap_or_else(|| {
            "podtailor has not yet listed what the rule reads".to_owned()
        })))
    }
}

impl Context for View {
    fn namespace(&self, name: &str) -> Result<Arc<Value>, Unread> {
        let store = self.store(
            &[Read::Namespaces],
            "",
            "set the chart's context.namespaces to true",
        )?;
        let found = store.get("", name).map(|object| object.0.clone());
        found.ok_or_else(|| {
            Unread("podtailor has not seen the Namespace that the rule reads".to_owned())
        })
    }

    fn config_maps(&self, namespace: &str, name: Option<&str>) -> Result<Vec<Arc<Value>>, Unread> {
        let reads = [
            (Some(namespace), name),
            (None, name),
            (Some(namespace), None),
            (None, None),
        ];
        let reads = reads.map(|(namespace, name)| Read::ConfigMaps {
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
        });
        let store = self.store(
            &reads,
            namespace,
            "add the namespace to the chart's context.configMapNamespaces",
        )?;
        let found: Vec<_> = match name {
            Some(name) => store.get(namespace, name).into_iter().collect(),
            None => store.in_namespace(namespace).values().cloned().collect(),
        };
        Ok(found.iter().map(|object| object.0.clone()).collect())
    }
}
