//! The rules in force, kept up to date from ConfigMaps or files. A broken source keeps its last good rules.

pub mod config_maps;
pub mod disk;
pub mod files;
mod last_good;
mod metrics;
mod snapshot;
mod source;

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::{Stream, StreamExt, stream};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use self::source::RuleSource;
pub use self::{metrics::RuleMetrics, snapshot::Snapshot};

#[derive(Clone, Debug)]
pub struct Live {
    current: Arc<ArcSwap<Snapshot>>,
    published: watch::Sender<()>,
    pub metrics: RuleMetrics,
}

impl Live {
    pub fn new(registry: &mut Registry) -> Self {
        let live = Self {
            current: Arc::default(),
            published: watch::Sender::new(()),
            metrics: RuleMetrics::new(registry),
        };
        registry.register_collector(Box::new(live.clone()));
        live
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Returns once the rules of `namespace` have loaded for the first time.
    pub async fn loaded(&self, namespace: &str) {
        let mut published = self.published.subscribe();
        drop(
            published
                .wait_for(|()| !self.snapshot().is_loading(namespace))
                .await,
        );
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
