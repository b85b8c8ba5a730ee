//! The rules in force, kept up to date from ConfigMaps or files. A broken source keeps its last good rules.

pub mod config_maps;
pub mod disk;
pub mod files;
mod last_good;
mod metrics;
mod snapshot;
mod source;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures::{Stream, StreamExt, stream};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use self::source::Source;
pub use self::{metrics::RuleMetrics, snapshot::Snapshot};

/// So that the pods of a tenant whose rules are slow to load cannot take every connection.
const MAX_WAITING: usize = 64;

#[derive(Clone, Debug)]
pub struct Live {
    current: Arc<ArcSwap<Snapshot>>,
    published: watch::Sender<()>,
    waiting: Arc<Semaphore>,
    pub metrics: RuleMetrics,
}

impl Live {
    pub fn new(registry: &mut Registry) -> Self {
        let live = Self {
            current: Arc::default(),
            published: watch::Sender::new(()),
            waiting: Semaphore::new(MAX_WAITING).into(),
            metrics: RuleMetrics::new(registry),
        };
        registry.register_collector(Box::new(live.clone()));
        live
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// For an admission. A replica is ready before its tenants' rules are loaded, so their pods
    /// wait here, for at most `patience`.
    pub async fn snapshot_for(&self, namespace: &str, patience: Duration) -> Arc<Snapshot> {
        let snapshot = self.snapshot();
        if !snapshot.is_loading(namespace) {
            return snapshot;
        }
        let Ok(_place) = self.waiting.try_acquire() else {
            return snapshot;
        };
        let mut published = self.published.subscribe();
        let loaded = published.wait_for(|()| !self.snapshot().is_loading(namespace));
        drop(timeout(patience, loaded).await);
        self.snapshot()
    }

    /// Yields after each new snapshot.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        stream::unfold(self.published.subscribe(), |mut receiver| async {
            receiver.changed().await.ok().map(|()| ((), receiver))
        })
        .boxed()
    }

    fn publish(&self, snapshot: Snapshot) {
        self.metrics
            .follow(&self.snapshot().sources, &snapshot.sources);
        self.current.store(Arc::new(snapshot));
        self.published.send_replace(());
    }
}
