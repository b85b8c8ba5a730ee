//! The learnt sizes that the observer has published, as the watch of their ConfigMaps delivers them.

use std::sync::Arc;

use serde_json::Value;
use tracing::warn;

use crate::{
    cluster::{
        Cluster,
        store::{Scope, Source, Store, Trim},
    },
    model::{
        pod,
        sizing::{LABEL, Shard, Sizes, shard_in},
    },
    runtime::Readiness,
};

#[derive(PartialEq)]
pub struct Published(pub Arc<Shard>);

impl Trim for Published {
    const WATCH: &'static str = "sizes";
    const SOURCE: Source = Source::new("sizes", "v1", "configmaps").labels(LABEL);

    fn trim(config_map: &Value) -> Option<Self> {
        let shard = shard_in(config_map)?.inspect_err(|error| {
            warn!(config_map = pod::name(config_map), %error, "ignoring learnt sizes that are not valid");
        });
        shard.ok().map(Self)
    }
}

pub fn watch(cluster: &Cluster) -> Store<Published> {
    cluster
        .watches
        .store(Scope::namespaces([&cluster.namespace]))
}

/// What admissions read.
pub struct SizeView {
    store: Store<Published>,
    namespace: String,
}

impl SizeView {
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Self {
        let (store, gate) = (watch(cluster), readiness.gate("learnt sizes"));
        let awaited = store.clone();
        cluster.tasks.spawn_finite("learnt sizes", async move {
            awaited.listed().await;
            gate.open();
        });
        Self {
            store,
            namespace: cluster.namespace.clone(),
        }
    }

    pub fn current(&self) -> Sizes {
        let config_maps = self.store.in_namespace(&self.namespace);
        Sizes::new(config_maps.values().map(|published| published.0.clone()))
    }
}
