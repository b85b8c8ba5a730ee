//! Keeping the ConfigMaps of learnt sizes as the catalogue wants them.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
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
    model::sizing::{self, SHARDS, Shard, catalogue::Shards},
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(15);
/// Each write stores a whole ConfigMap in etcd, and sends it to every replica.
const BYTES_PER_MINUTE: usize = 900_000;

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
    let (mut recent, mut is_first_round) = (VecDeque::<(Instant, usize)>::new(), true);
    let mut last_written = [Instant::now(); SHARDS];
    loop {
        sleep(CHECK_EVERY).await;
        let Some(shards) = wanted.borrow().clone().filter(|_| published.is_current()) else {
            continue;
        };
        let urgency_of = |index: usize| {
            let actual = published.get(&cluster.namespace, &sizing::config_map_name(index));
            let urgency = urgency(
                &shards[index],
                &actual.map(|it| it.0.clone()).unwrap_or_default(),
                is_first_round,
            );
            Some((Reverse(urgency?), last_written[index], index))
        };
        let mut due: Vec<_> = (0..SHARDS).filter_map(urgency_of).collect();
        due.sort_unstable();
        is_first_round &= !due.is_empty();
        recent.retain(|(at, _)| at.elapsed() < Duration::from_mins(1));
        for (.., index) in due {
            let (name, text) = (
                sizing::config_map_name(index),
                json!(*shards[index]).to_string(),
            );
            let spent: usize = recent.iter().map(|(_, bytes)| bytes).sum();
            if spent > 0 && spent + text.len() > BYTES_PER_MINUTE {
                break;
            }
            if let Err(error) = write(&api, &name, &text).await {
                errors.inc();
                warn!(
                    config_map = name,
                    error = client::explain(&error),
                    "cannot publish learnt sizes"
                );
                sleep(PAUSE_AFTER_ERROR).await;
                break;
            }
            last_written[index] = Instant::now();
            recent.push_back((Instant::now(), text.len()));
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    SavesMoney,
    /// A job ran out of memory, was refused, or must start learning again.
    SavesJobs,
}

/// `None` if no job would get another size. `adds_bases` also writes the static sizes that release 0.1 did not keep.
fn urgency(wanted: &Shard, actual: &Shard, adds_bases: bool) -> Option<Urgency> {
    let now = Timestamp::now().as_second();
    let changed = wanted.iter().filter_map(|(key, new)| {
        let old = actual.get(key).copied().unwrap_or_default();
        if new.floor > old.floor || (new.paused_until.is_some() && old.paused_until.is_none()) {
            return Some(Urgency::SavesJobs);
        }
        let lacks_base = adds_bases && old.base.is_none() && new.base.is_some();
        (old != *new && (lacks_base || !old.is_as_good_as(new))).then_some(Urgency::SavesMoney)
    });
    let mut gone = actual.iter().filter(|(key, _)| !wanted.contains_key(key));
    let was_forgotten = gone.any(|(_, old)| !old.has_expired(now));
    changed
        .chain(was_forgotten.then_some(Urgency::SavesJobs))
        .max()
}

async fn write(api: &Api<ConfigMap>, name: &str, text: &str) -> kube::Result<()> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {sizing::LABEL: "true"}},
        "data": {sizing::DATA_KEY: text},
    });
    let params = PatchParams::apply("podtailor-observer").force();
    api.patch_metadata(name, &params, &Patch::Apply(config_map))
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        digest::Digest,
        sizing::{Learnt, Run},
    };

    fn shard(runs: usize, memory_bytes: u64, ran_out: bool) -> Shard {
        let ended = Timestamp::now().as_second();
        let run = Run {
            ended,
            seconds: 60,
            memory_bytes,
            cpu_millis: Some(1000),
            ran_out,
        };
        [(Digest(1), Learnt::from_runs(&vec![run; runs], None))].into()
    }

    #[test]
    fn only_a_change_of_size_is_written() {
        let after = |wanted| urgency(&wanted, &shard(100, 1 << 30, false), false);
        assert_eq!(after(shard(101, (1 << 30) + (1 << 20), false)), None);
        assert_eq!(after(shard(101, 1 << 29, false)), Some(Urgency::SavesMoney));
        assert_eq!(after(shard(101, 1 << 30, true)), Some(Urgency::SavesJobs));
        assert_eq!(after(Shard::new()), Some(Urgency::SavesJobs));
    }
}
