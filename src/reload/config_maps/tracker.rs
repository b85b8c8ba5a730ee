//! The loop that loads each namespace when it changes, publishes the result, and stores the last good rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use tokio::{
    task::block_in_place,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::{
    inputs::{Input, Inputs, RulesConfigMap},
    namespace::{Bounds, Entries, Loader},
};
use crate::{
    cluster::{Cluster, client::explain, events::Events, store::Unlisted},
    reload::{
        Live, Snapshot,
        last_good::{Desired, DesiredEntry, LastGood, Schedule, Stored},
        snapshot::Availability,
    },
    runtime::{Gate, SlowWork, TokenBucket},
};

/// A new snapshot takes time in proportion to all the rules. Pausing this many times as long
/// afterwards batches a burst of edits, so that its cost grows no faster than its length.
const PAUSE_FACTOR: u32 = 40;
/// An edit may wait out two pauses, and should still be live within a second.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// Pauses are owed up to this before one is taken, so that a few edits in a row wait for none.
const PAUSE_CREDIT: Duration = Duration::from_secs(3);
/// How long a tenant's first list may take before its last good rules serve.
const LIST_PATIENCE: Duration = Duration::from_secs(3);
/// How long a new replica holds back its readiness for tenants' rules, so that their pods need not wait.
const READINESS_PATIENCE: Duration = Duration::from_secs(15);
/// Inputs that are taken together.
const BATCH: usize = 1024;

pub struct Tracker {
    inputs: Inputs,
    bounds: Bounds,
    live: Live,
    events: Events,
    /// The operator has a pool of its own, which no number of tenants can fill. A load may hold
    /// tens of MiB before it is charged, so the tenants' pool is small.
    pools: [SlowWork; 2],
    /// The operator's, and the tenants' once they are known.
    namespaces: BTreeMap<String, Namespace>,
    /// Those whose input may have changed since they were last loaded.
    outdated: BTreeSet<String>,
    /// Those that are being loaded, or wait to be published.
    busy: BTreeSet<String>,
    /// Those that stopped being tenants, and whose last good rules are to go.
    departed: BTreeSet<String>,
    stored: Option<Arc<Stored>>,
}

struct Namespace {
    entries: Entries,
    availability: Availability,
    joined: Instant,
}

type Load = BoxFuture<'static, (String, Entries, Availability)>;

impl Tracker {
    pub fn new(cluster: &Cluster, inputs: Inputs, bounds: Bounds, live: Live) -> Self {
        Self {
            inputs,
            bounds,
            live,
            events: cluster.events.clone(),
            pools: [SlowWork::new(1), SlowWork::new(2)],
            namespaces: BTreeMap::new(),
            outdated: BTreeSet::new(),
            busy: BTreeSet::new(),
            departed: BTreeSet::new(),
            stored: None,
        }
    }

    pub async fn run(mut self, last_good: LastGood, ready: Gate) {
        let mut inputs = self.inputs.changes().ready_chunks(BATCH);
        let (mut loads, mut loaded) = (FuturesUnordered::new(), Vec::new());
        // Syncing runs beside the rest, so that a slow write never delays an edit.
        let (mut sync, mut schedule) = (pin!(Fuse::terminated()), Schedule::new());
        let (mut next_publication, mut is_unpublished) = (Instant::now(), false);
        let (mut pauses, mut list_deadline) = (TokenBucket::new(PAUSE_CREDIT), None);
        // When the replica becomes ready even with some tenants loading, once it has the operator's rules.
        let mut ready_at = None;
        let mut ready = Some(ready);
        self.follow_tenants(&mut list_deadline);
        loop {
            loads.extend(self.start_loads());
            tokio::select! {
                Some(batch) = inputs.next() => {
                    let mut has_new_coverage = false;
                    for input in batch {
                        match input {
                            Input::Edit(namespace) => drop(self.outdated.insert(namespace)),
                            Input::Coverage => has_new_coverage = true,
                        }
                    }
                    is_unpublished |= has_new_coverage && self.follow_tenants(&mut list_deadline);
                }
                () = sleep_until(list_deadline.unwrap_or(next_publication)), if list_deadline.is_some() => {
                    list_deadline = None;
                    is_unpublished |= self.follow_tenants(&mut list_deadline);
                }
                Some((name, entries, availability)) = loads.next() => {
                    self.finish_load(&name, entries, availability);
                    loaded.push(name);
                    is_unpublished = true;
                }
                () = sleep_until(next_publication), if is_unpublished => {
                    let started = Instant::now();
                    if block_in_place(|| self.publish()) {
                        let now = Instant::now();
                        let latest = ready_at.unwrap_or(now + READINESS_PATIENCE);
                        ready_at = Some(if self.is_loading() { latest } else { now });
                    }
                    self.retry_what_now_fits();
                    let wait = pauses.add(LONGEST_PAUSE.min(started.elapsed() * PAUSE_FACTOR));
                    next_publication = Instant::now() + wait;
                    for name in loaded.drain(..) {
                        self.busy.remove(&name);
                    }
                    is_unpublished = false;
                    schedule.changed();
                }
                () = sleep_until(ready_at.unwrap_or(next_publication)), if ready_at.is_some() && ready.is_some() => {
                    ready.take().inspect(Gate::open);
                }
                () = sleep_until(schedule.due()), if sync.is_terminated() => {
                    // The first sync only reads, so that a store which refuses writes still serves.
                    let desired = self.stored.is_some().then(|| self.desired());
                    schedule.started(desired.as_ref());
                    sync.set(last_good.sync(desired).fuse());
                }
                result = &mut sync => match result {
                    Ok(stored) => {
                        schedule.succeeded();
                        self.take_stored(stored);
                    }
                    Err(error) => {
                        warn!(error = explain(&error), "cannot sync the last good rules; retrying");
                        schedule.failed();
                    }
                },
            }
        }
    }

    /// Returns whether a namespace joined or left. Sets `deadline` to when one has next waited
    /// too long for its list.
    fn follow_tenants(&mut self, deadline: &mut Option<Instant>) -> bool {
        let Some(mut names) = self.inputs.follow_tenants() else {
            return false;
        };
        names.insert(self.inputs.own_namespace.clone());
        let has_changed = !self.namespaces.keys().eq(&names);
        for (name, _) in self
            .namespaces
            .extract_if(.., |name, _| !names.contains(name))
        {
            info!(
                namespace = name,
                "the namespace no longer holds rules for podtailor"
            );
            self.departed.insert(name);
        }
        for name in names {
            self.departed.remove(&name);
            self.namespaces.entry(name).or_insert_with(|| Namespace {
                entries: Entries::new(),
                availability: Availability::Loading,
                joined: Instant::now(),
            });
        }
        self.reload_where(|namespace| namespace.availability != Availability::Loaded);
        let deadlines = self.namespaces.values().map(|it| it.joined + LIST_PATIENCE);
        *deadline = deadlines.filter(|at| *at > Instant::now()).min();
        has_changed
    }

    fn is_loading(&self) -> bool {
        let mut namespaces = self.namespaces.values();
        namespaces.any(|namespace| namespace.availability == Availability::Loading)
    }

    /// One tenant's edit may have freed the memory that another's rules wait for.
    fn retry_what_now_fits(&mut self) {
        let bounds = self.bounds.clone();
        self.reload_where(|it| it.entries.values().any(|entry| bounds.now_fits(entry)));
    }

    fn reload_where(&mut self, test: impl Fn(&Namespace) -> bool) {
        let chosen = self
            .namespaces
            .iter()
            .filter(|(_, namespace)| test(namespace));
        self.outdated.extend(chosen.map(|(name, _)| name.clone()));
    }

    fn start_loads(&mut self) -> Vec<Load> {
        let idle = self
            .outdated
            .extract_if(.., |name| !self.busy.contains(name));
        let idle: Vec<_> = idle.collect();
        idle.into_iter()
            .filter_map(|name| self.start_load(name))
            .collect()
    }

    fn start_load(&mut self, name: String) -> Option<Load> {
        let namespace = self.namespaces.get(&name)?;
        let is_tenant = name != self.inputs.own_namespace;
        let (listed, mut availability) = match self.inputs.list(&name) {
            Ok(listed) => (listed, Availability::Loaded),
            Err(_) if !is_tenant => return None,
            Err(Unlisted::NotYet(_)) if namespace.joined.elapsed() < LIST_PATIENCE => return None,
            Err(cause) => restore(self.stored.as_ref()?, &name, &cause),
        };
        let loader = Loader {
            namespace: name.clone(),
            pool: self.pools[usize::from(is_tenant)].clone(),
            events: self.events.clone(),
            stored: self.stored.clone(),
            bounds: is_tenant.then(|| self.bounds.clone()),
        };
        let (entries, is_first) = (
            namespace.entries.clone(),
            namespace.availability == Availability::Loading,
        );
        self.busy.insert(name.clone());
        let load = async move {
            let may_yet_restore = is_first && loader.stored.is_none();
            let entries = loader.load(entries, listed).await;
            let is_incomplete = entries.values().any(|entry| entry.good.is_none());
            match &availability {
                Availability::Loaded if is_incomplete && may_yet_restore => {
                    availability = Availability::Loading;
                }
                Availability::Restored(cause) if is_incomplete => {
                    availability = Availability::Unknown(cause.clone());
                }
                _ => {}
            }
            (name, entries, availability)
        };
        Some(load.boxed())
    }

    fn finish_load(&mut self, name: &str, entries: Entries, availability: Availability) {
        let Some(namespace) = self.namespaces.get_mut(name) else {
            return;
        };
        match &availability {
            same if *same == namespace.availability => {}
            Availability::Restored(cause) => warn!(
                namespace = name,
                cause, "serving the namespace's last good rules"
            ),
            Availability::Unknown(cause) => warn!(
                namespace = name,
                cause, "refusing the namespace's pods, since its rules are not known"
            ),
            Availability::Loading | Availability::Loaded => {}
        }
        (namespace.entries, namespace.availability) = (entries, availability);
    }

    /// Returns false, and publishes nothing, until the operator's rules are loaded.
    fn publish(&self) -> bool {
        let mut tenants: BTreeMap<_, _> = (self.namespaces.iter())
            .map(|(name, namespace)| (name.clone(), namespace.availability.clone()))
            .collect();
        if tenants.remove(&self.inputs.own_namespace) != Some(Availability::Loaded) {
            return false;
        }
        let entries = self
            .namespaces
            .values()
            .flat_map(|namespace| namespace.entries.values());
        let sources = entries.map(|entry| entry.source.clone()).collect();
        self.live.publish(Snapshot::new(sources, &tenants));
        true
    }

    fn desired(&self) -> Desired {
        let mut desired = Desired::default();
        desired.listed.clone_from(&self.departed);
        for (name, namespace) in &self.namespaces {
            desired.served.insert(name.clone());
            if namespace.availability != Availability::Loaded {
                continue;
            }
            desired.listed.insert(name.clone());
            for (uid, entry) in &namespace.entries {
                if entry.source.refusal().is_some() {
                    desired.incomplete.insert(name.clone());
                }
                let (good, is_broken) = (entry.good.clone(), entry.source.problem.is_some());
                desired
                    .entries
                    .insert(uid.clone(), DesiredEntry { good, is_broken });
            }
        }
        desired
    }

    fn take_stored(&mut self, stored: Stored) {
        self.departed
            .retain(|name| stored.texts_of(name).next().is_some());
        if self.stored.as_deref() != Some(&stored) {
            self.stored = Some(stored.into());
            self.reload_where(|namespace| {
                namespace.availability != Availability::Loaded
                    || (namespace.entries.values()).any(|entry| entry.source.problem.is_some())
            });
        }
    }
}

/// What stands in for the ConfigMaps of a tenant that cannot be listed. A part of its rules would
/// be worse than none, since the missing part may be a `deny`.
fn restore(
    stored: &Stored,
    tenant: &str,
    cause: &Unlisted,
) -> (Vec<Arc<RulesConfigMap>>, Availability) {
    let texts = stored.texts_of(tenant).map(|(uid, text)| {
        Arc::new(RulesConfigMap {
            uid: uid.clone(),
            text: text.clone(),
            ..RulesConfigMap::default()
        })
    });
    let texts: Vec<_> = texts.collect();
    if texts.is_empty() || stored.incomplete.contains(tenant) {
        (Vec::new(), Availability::Unknown(cause.to_string()))
    } else {
        (texts, Availability::Restored(cause.to_string()))
    }
}
