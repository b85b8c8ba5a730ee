//! One watch for each [`Source`], shared by all the stores that read it.

mod follower;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::{
    collector::Collector, encoding::DescriptorEncoder, metrics::MetricType, registry::Registry,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::follower::{Follower, Reader};
use super::{
    source::Query,
    store::{Health, Scope, Sink, Source, Store, Trim},
};
use crate::runtime::Tasks;

/// Hands out stores, and keeps the watches that feed them.
#[derive(Clone)]
pub struct Watches {
    client: Client,
    tasks: Tasks,
    all: Arc<Mutex<Vec<Arc<Watch>>>>,
}

struct Watch {
    source: Source,
    stores: Mutex<Vec<Arc<dyn Sink>>>,
    /// A store came or went, or its namespaces changed.
    restart: Notify,
    unused: CancellationToken,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

impl Watches {
    pub fn new(client: Client, tasks: &Tasks, registry: &mut Registry) -> Self {
        let watches = Self {
            client,
            tasks: tasks.clone(),
            all: Arc::default(),
        };
        registry.register_collector(Box::new(watches.clone()));
        watches
    }

    pub fn store<T: Trim>(&self, scope: Scope) -> Store<T> {
        let health = Health::new(T::WATCH, &T::SOURCE, scope);
        Store::new(health, |store| self.subscribe(T::SOURCE, store))
    }

    /// A store of another source than `T`'s own. Its `watch` label is the source's name.
    pub fn store_from<T: Trim>(&self, source: Source, scope: Scope) -> Store<T> {
        let health = Health::new(source.name, &source, scope);
        Store::new(health, |store| self.subscribe(source, store))
    }

    fn subscribe(&self, source: Source, store: Arc<dyn Sink>) -> Subscription {
        let mut all = lock(&self.all);
        let existing = all.iter().find(|watch| watch.source == source).cloned();
        let watch = existing.unwrap_or_else(|| {
            let watch = Arc::new(Watch {
                source,
                stores: Mutex::default(),
                restart: Notify::new(),
                unused: CancellationToken::new(),
            });
            all.push(watch.clone());
            let task = watch.clone().run(self.client.clone());
            self.tasks.spawn_finite(watch.source.name, task);
            watch
        });
        lock(&watch.stores).push(store.clone());
        watch.restart.notify_one();
        Subscription {
            all: self.all.clone(),
            watch,
            store,
        }
    }
}

/// A store's place in its watch. The watch ends with its last store.
pub(super) struct Subscription {
    all: Arc<Mutex<Vec<Arc<Watch>>>>,
    watch: Arc<Watch>,
    store: Arc<dyn Sink>,
}

impl Subscription {
    pub fn list_again(&self) {
        self.watch.restart.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (mut all, mut stores) = (lock(&self.all), lock(&self.watch.stores));
        stores.retain(|store| !Arc::ptr_eq(store, &self.store));
        if stores.is_empty() {
            all.retain(|watch| !Arc::ptr_eq(watch, &self.watch));
            self.watch.unused.cancel();
        }
        self.list_again();
    }
}

impl Watch {
    async fn run(self: Arc<Self>, client: Client) {
        loop {
            tokio::select! {
                biased;
                () = self.unused.cancelled() => return,
                () = self.restart.notified() => {}
                () = self.follow(&client) => {}
            }
        }
    }

    /// Feeds the stores that there are now. Never returns.
    async fn follow(&self, client: &Client) {
        let readers: Vec<_> = lock(&self.stores).iter().map(Reader::of).collect();
        let is_metadata_only = readers.iter().all(|reader| reader.store.is_metadata_only());
        let follower = |namespace| {
            let query = Query {
                client,
                source: &self.source,
                namespace,
                is_metadata_only,
            };
            Follower::new(query, &readers)
        };
        let mut namespaces = BTreeSet::new();
        for reader in &readers {
            match &reader.scope {
                Scope::Cluster => return follower(None).run().await,
                Scope::Namespaces(names) => namespaces.extend(names.iter().map(String::as_str)),
            }
        }
        if namespaces.len() > 1 {
            // An installation may have a Role in each namespace, and no ClusterRole for this kind.
            follower(None).run_until_forbidden().await;
            info!(
                watch = self.source.name,
                namespaces = namespaces.len(),
                "no cluster-wide grant; using one watch for each namespace"
            );
        }
        join_all(
            namespaces
                .into_iter()
                .map(|name| follower(Some(name)).run()),
        )
        .await;
        pending::<()>().await;
    }
}

impl fmt::Debug for Watches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watches").finish_non_exhaustive()
    }
}

impl Collector for Watches {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // Two stores may have one name, and a series must not appear twice.
        let mut series = BTreeMap::<_, Duration>::new();
        for watch in lock(&self.all).iter() {
            for store in lock(&watch.stores).iter() {
                for (label, staleness) in store.health().staleness() {
                    let worst = series.entry(label).or_default();
                    *worst = staleness.max(*worst);
                }
            }
        }
        let mut metric = encoder.encode_descriptor(
            "watch_staleness_seconds",
            "How long a watch has been cut off from the API server; 0 while it is current.",
            None,
            MetricType::Gauge,
        )?;
        for (label, staleness) in series {
            metric
                .encode_family(&[("watch", label.as_str())])?
                .encode_gauge(&staleness.as_secs_f64())?;
        }
        Ok(())
    }
}
