//! Rules from the labelled ConfigMaps of podtailor's namespace and of each tenant's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::Fuse, future::FusedFuture, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{api::ApiResource, runtime::watcher::Event};
use serde_json::Value;
use tokio::{task::block_in_place, time::Instant};
use tracing::{info, warn};

use super::{
    Live, Source,
    last_good::{self, LastGood, Texts, Wish},
};
use crate::{
    cluster::{
        Cluster, events,
        view::{self, Trim, Trimmed},
    },
    rules::{self, ConfigMap},
    runtime::Gate,
};

/// Mends the store of last good rules if something emptied it.
const RESYNC: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

pub fn start(cluster: &Cluster, last_good: &str, live: Live, ready: Gate) {
    let namespaces: BTreeSet<_> = live
        .tenants
        .iter()
        .chain([&cluster.namespace])
        .cloned()
        .collect();
    let store = LastGood::new(cluster, last_good, namespaces.clone());
    let tracker = Tracker {
        cluster: cluster.clone(),
        live,
        known: BTreeMap::new(),
        listing: BTreeMap::new(),
        unlisted: namespaces,
        is_ready: false,
    };
    cluster.tasks.spawn("rules", tracker.run(store, ready));
}

struct Tracker {
    cluster: Cluster,
    live: Live,
    /// By uid: a ConfigMap that is deleted and made again has no last good rules.
    known: BTreeMap<String, Known>,
    /// The lists under way, by namespace.
    listing: BTreeMap<String, Vec<Trimmed<ConfigMap>>>,
    unlisted: BTreeSet<String>,
    is_ready: bool,
}

struct Known {
    seen: Arc<ConfigMap>,
    good: Option<Arc<ConfigMap>>,
    source: Source,
}

impl Tracker {
    async fn run(mut self, store: LastGood, ready: Gate) {
        let watch = |namespace: String| {
            view::events::<ConfigMap>(&self.cluster, Some(&namespace))
                .map(move |event| (namespace.clone(), event))
                .boxed()
        };
        let mut events = stream::select_all(self.unlisted.iter().cloned().map(watch));
        // Syncing runs beside the watch, so that a slow write never delays an edit.
        let mut sync = std::pin::pin!(Fuse::terminated());
        let mut next_sync = Instant::now();
        loop {
            tokio::select! {
                Some((namespace, event)) = events.next() => {
                    if block_in_place(|| self.take(&namespace, event)) {
                        self.publish();
                        next_sync = Instant::now();
                    }
                    if self.unlisted.is_empty() && self.known.values().all(|known| known.source.problem.is_none()) {
                        self.become_ready(&ready);
                    }
                }
                () = tokio::time::sleep_until(next_sync), if sync.is_terminated() && self.unlisted.is_empty() => {
                    sync.set(store.sync(self.wishes()).fuse());
                    next_sync = Instant::now() + RESYNC;
                }
                result = &mut sync => match result {
                    Ok(stored) => {
                        block_in_place(|| self.adopt(stored));
                        self.become_ready(&ready);
                    }
                    Err(error) => {
                        warn!(%error, "cannot sync the last good rules; retrying");
                        next_sync = Instant::now() + RETRY;
                    }
                },
            }
        }
    }

    /// Returns whether anything may have changed.
    fn take(&mut self, namespace: &str, event: Event<Trimmed<ConfigMap>>) -> bool {
        match event {
            Event::Init => {
                self.listing.insert(namespace.to_owned(), Vec::new());
                return false;
            }
            Event::InitApply(object) => {
                self.listing
                    .entry(namespace.to_owned())
                    .or_default()
                    .push(object);
                return false;
            }
            Event::InitDone => {
                let listed = self.listing.remove(namespace).unwrap_or_default();
                let uids: BTreeSet<_> = listed
                    .iter()
                    .filter_map(|object| object.metadata.uid.as_deref())
                    .collect();
                self.remove(|uid, known| known.seen.namespace == namespace && !uids.contains(uid));
                for object in listed {
                    self.apply(object);
                }
                self.unlisted.remove(namespace);
            }
            Event::Apply(object) => self.apply(object),
            Event::Delete(object) => {
                self.remove(|uid, _| Some(uid) == object.metadata.uid.as_deref());
            }
        }
        true
    }

    fn apply(&mut self, object: Trimmed<ConfigMap>) {
        let (Some(uid), Some(new)) = (object.metadata.uid, object.value) else {
            return;
        };
        let is_edit = self
            .known
            .get(&uid)
            .is_none_or(|known| !known.seen.has_same_text(&new));
        let known = self.known.entry(uid.clone()).or_insert_with(|| {
            let source = Source {
                id: new.id(),
                namespace: Some(new.namespace.clone()),
                ..Source::default()
            };
            Known {
                seen: new.clone(),
                good: None,
                source,
            }
        });
        known.source.resource_version = Some(new.version());
        if !is_edit {
            return;
        }
        known.source.take(rules::load_config_map(&new));
        if let Some(problem) = &known.source.problem {
            let mut about = events::reference("ConfigMap", &new.namespace, &new.name, &uid);
            about.resource_version = Some(new.resource_version.clone());
            self.cluster.events.warn(&about, "RulesBroken", problem);
        } else {
            known.good = Some(new.clone());
        }
        known.seen = new;
    }

    fn remove(&mut self, is_gone: impl Fn(&str, &Known) -> bool) {
        for (_, known) in self.known.extract_if(.., |uid, known| is_gone(uid, known)) {
            info!(source = known.source.id, "rules removed");
        }
    }

    fn wishes(&self) -> BTreeMap<String, Wish> {
        let wish = |known: &Known| Wish {
            good: known.good.clone(),
            is_broken: known.source.problem.is_some(),
        };
        self.known
            .iter()
            .map(|(uid, known)| (uid.clone(), wish(known)))
            .collect()
    }

    /// Where a ConfigMap is broken, serves the newest good text that any replica has seen.
    fn adopt(&mut self, stored: Texts) {
        let mut changed = false;
        for (uid, text) in stored {
            let Some(known) = self.known.get_mut(&uid).filter(|known| {
                known.source.problem.is_some() && last_good::is_newer(&text, known.good.as_deref())
            }) else {
                continue;
            };
            let loaded = rules::load_config_map(&text);
            if !loaded.is_broken() {
                info!(
                    source = known.source.id,
                    version = text.resource_version,
                    "serving the stored last good rules"
                );
                (known.source.groups, known.good, changed) = (loaded.groups, Some(text), true);
            }
        }
        if changed {
            self.publish();
        }
    }

    fn become_ready(&mut self, ready: &Gate) {
        if !std::mem::replace(&mut self.is_ready, true) {
            self.publish();
            ready.open();
        }
    }

    fn publish(&self) {
        if !self.is_ready {
            return;
        }
        self.live.publish(
            self.known
                .values()
                .map(|known| known.source.clone())
                .collect(),
        );
    }
}

impl Trim for ConfigMap {
    const WATCH: &'static str = "configmaps";
    const SELECTOR: &'static str = "podtailor.dev/rules=true";

    fn resource() -> ApiResource {
        ApiResource::erase::<core::ConfigMap>(&())
    }

    fn trim(object: &Value) -> Option<Self> {
        Some(Self::of(object))
    }
}
