//! The learnt sizes that the observer has published, as the watch of their ConfigMaps delivers them.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tracing::warn;

use crate::{
    cluster::{
        Cluster,
        store::{Scope, Source, Store, Trim},
    },
    model::{
        pod,
        sizing::{Bounds, LABEL, Shard, Sizes, shard_in},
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

impl Trim for Bounds {
    const WATCH: &'static str = "limitranges";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "limitranges");

    fn trim(limit_range: &Value) -> Option<Self> {
        Some(Self::of(limit_range))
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
    limit_ranges: Store<Bounds>,
    namespace: String,
}

impl SizeView {
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Self {
        let (store, gate) = (watch(cluster), readiness.gate("learnt sizes"));
        let limit_ranges = cluster.watches.store(Scope::Cluster);
        let (awaited, ranges) = (store.clone(), limit_ranges.clone());
        cluster.tasks.spawn_finite("learnt sizes", async move {
            awaited.listed().await;
            // Without that grant the replica still serves, with static sizes.
            drop(tokio::time::timeout(Duration::from_secs(5), ranges.listed()).await);
            gate.open();
        });
        Self {
            store,
            limit_ranges,
            namespace: cluster.namespace.clone(),
        }
    }

    /// For the pods of `namespace`. There are none while its LimitRanges are not known.
    pub fn of(&self, namespace: &str) -> Sizes {
        if !self.limit_ranges.is_listed() {
            return Sizes::default();
        }
        let (config_maps, ranges) = (
            self.store.in_namespace(&self.namespace),
            self.limit_ranges.in_namespace(namespace),
        );
        Sizes {
            bounds: ranges
                .values()
                .fold(Bounds::default(), |all, one| all.and(**one)),
            ..Sizes::new(config_maps.values().map(|published| published.0.clone()))
        }
    }
}
