//! Keeping the ConfigMaps of learnt sizes as the catalogue wants them.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use super::published;
use crate::{
    cluster::{Cluster, client},
    model::sizing::{self, Amounts, Learnt, Resource, SHARDS, Shard, Terms, catalogue::Shards},
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(15);
/// Almost every run changes its key a little, and each write sends a whole ConfigMap to every replica.
const SMALL_CHANGES_EVERY: Duration = Duration::from_mins(10);
/// A size that moved by less than one part in this many can wait.
const SMALL: u64 = 20;
/// While a key has fewer runs, each one matters.
const FEW_RUNS: u32 = 10;

/// Tells `adopt` what is published now, and then keeps the ConfigMaps as they are `wanted`.
pub async fn run(
    cluster: Cluster,
    wanted: watch::Receiver<Option<Shards>>,
    adopt: impl AsyncFnOnce(Vec<Arc<Shard>>),
    errors: Counter,
) {
    let published = published::watch(&cluster);
    published.listed().await;
    let found = published
        .all()
        .into_iter()
        .map(|(_, config_map)| config_map.0.clone());
    adopt(found.collect()).await;

    let api = Api::namespaced(cluster.client, &cluster.namespace);
    let mut written = [Instant::now(); SHARDS];
    loop {
        sleep(CHECK_EVERY).await;
        let shards = wanted.borrow().clone().filter(|_| published.is_current());
        for (index, shard) in shards.iter().flatten().enumerate() {
            let name = sizing::config_map_name(index);
            let actual = published
                .get(&cluster.namespace, &name)
                .map(|found| found.0.clone())
                .unwrap_or_default();
            if *shard == actual
                || (written[index].elapsed() < SMALL_CHANGES_EVERY && can_wait(shard, &actual))
            {
                continue;
            }
            match write(&api, &name, shard).await {
                Ok(()) => written[index] = Instant::now(),
                Err(error) => {
                    errors.inc();
                    warn!(
                        config_map = name,
                        error = client::explain(&error),
                        "cannot publish learnt sizes"
                    );
                    sleep(PAUSE_AFTER_ERROR).await;
                    break;
                }
            }
        }
    }
}

fn can_wait(wanted: &Shard, actual: &Shard) -> bool {
    let is_near = |new: &Learnt, old: &Learnt| {
        let [new, old] =
            [new, old].map(|learnt| Terms::default().requests(learnt, Amounts::default()));
        Resource::ALL.into_iter().all(|resource| {
            let [new, old] = [new, old].map(|amounts| amounts.get(resource).unwrap_or_default());
            new.abs_diff(old) <= old / SMALL
        })
    };
    wanted.iter().all(|(key, new)| {
        let is_minor =
            |old: &Learnt| new.runs > FEW_RUNS && new.floor <= old.floor && is_near(new, old);
        actual
            .get(key)
            .is_some_and(|old| old == new || is_minor(old))
    })
}

async fn write(api: &Api<ConfigMap>, name: &str, shard: &Shard) -> kube::Result<()> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {sizing::LABEL: "true"}},
        "data": {sizing::DATA_KEY: serde_json::to_string(shard).map_err(kube::Error::SerdeError)?},
    });
    let params = PatchParams::apply("podtailor-observer").force();
    api.patch_metadata(name, &params, &Patch::Apply(config_map))
        .await
        .map(drop)
}
