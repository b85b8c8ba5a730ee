//! The latest plan for a namespace, and what the leader remembers beside it. A new leader starts without that.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};
use tracing::warn;

use super::{
    NamespaceKeeper,
    claim_work::{ClaimAction, ClaimWork, Cooling},
};
use crate::{
    cluster::{client::explain, work_queue::Next},
    features::caches::{
        Phase,
        inventory::Inventory,
        plan::{self, Plan, Reason, Situation},
        pools::Pools,
        requests::Error,
    },
    reload::Snapshot,
};

/// How long a node gets no new claim of a class whose provisioner had no room there.
const AVOID_FULL_NODE: Duration = Duration::from_mins(5);
/// How long the watch may take to show that a new claim has asked for a static volume.
const WATCH_LAG: Duration = Duration::from_secs(10);
/// Many jobs end at once, and each claim takes three requests to free.
const CLAIMS_AT_ONCE_IN_A_POOL: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Item {
    Pool(String),
    Claim { uid: String },
}

#[derive(Default)]
pub struct Namespace {
    /// The rules that `pools` came from.
    rules: Weak<Snapshot>,
    pub pools: Arc<Pools>,
    has_broken_rules: bool,
    /// The caches that need a fresh list before a claim is created or deleted.
    pub changing: HashSet<String>,
    /// By UID.
    pub claims: HashMap<String, ClaimWork>,
    /// By cache: a claim whose creation went unanswered, and may yet land. It is sent again before
    /// any other of its pool, so that the pool is never counted without it.
    pub unanswered: HashMap<String, Value>,
    lanes: HashMap<String, Arc<Semaphore>>,
    /// Static volumes that new claims have just asked for.
    pub asked_for: HashMap<String, Instant>,
    without_room: HashMap<(String, String), Instant>,
    /// What was last logged, so that nothing is logged twice in a row.
    complaints: BTreeSet<String>,
    failures: HashMap<Item, String>,
}

impl NamespaceKeeper<'_> {
    /// Makes a new plan, and returns what needs work that did not before.
    pub fn plan(self) -> Vec<Item> {
        let (name, mut state) = (self.requests.namespace(), self.state());
        let snapshot = self.keeper.rules.snapshot();
        // The watches and the loader report their own failures.
        let (Ok(inventory), Some(rules)) =
            (self.keeper.inventories.of(name), snapshot.rules_for(name))
        else {
            return state.take(Plan::default());
        };
        if !Weak::ptr_eq(&state.rules, &Arc::downgrade(&snapshot)) {
            state.rules = Arc::downgrade(&snapshot);
            state.pools = Pools::of(rules, name).into();
            state.has_broken_rules = snapshot.warnings(name).next().is_some();
        }
        let plan = state.plan(
            &inventory,
            &state.pools,
            &state.volumes_asked_for(&inventory),
        );
        let shortages = plan.shortages.iter();
        let complaints: BTreeSet<_> = (shortages
            .map(|(cache, why)| format!("the cache {cache} cannot grow: {why}")))
        .chain(state.pools.conflicts.iter().cloned())
        .collect();
        for problem in complaints.difference(&state.complaints) {
            warn!(namespace = name, problem, "cache pools");
        }
        state.complaints = complaints;
        state.take(plan)
    }
}

impl Namespace {
    pub fn volumes_asked_for(&self, inventory: &Inventory) -> HashSet<String> {
        let pending = inventory
            .claims
            .values()
            .filter(|claim| claim.phase != Phase::Bound);
        let volumes = pending.flat_map(|claim| &claim.volume);
        volumes.chain(self.asked_for.keys()).cloned().collect()
    }

    pub fn plan(&self, inventory: &Inventory, pools: &Pools, asked_for: &HashSet<String>) -> Plan {
        plan::plan(&Situation {
            inventory,
            pools,
            has_broken_rules: self.has_broken_rules,
            asked_for,
            without_room: &self.without_room.keys().cloned().collect(),
            now: Timestamp::now(),
        })
    }

    fn take(&mut self, plan: Plan) -> Vec<Item> {
        let mut changing: HashSet<_> = plan
            .create
            .iter()
            .map(|order| order.pool.name.clone())
            .collect();
        let free = plan
            .holder_gone
            .into_iter()
            .map(|(claim, wait)| (claim, ClaimAction::Free(wait)));
        let extend = plan
            .extend
            .into_iter()
            .map(|(claim, pool)| (claim, ClaimAction::Extend(pool)));
        let mut steps: Vec<_> = free.chain(extend).collect();
        for (claim, reason) in plan.delete {
            if let (Reason::NoRoom, Some(node)) = (reason, &claim.node) {
                self.without_room
                    .insert((claim.class.clone(), node.clone()), Instant::now());
            }
            if reason.needs_current_lists() {
                changing.insert(claim.cache.clone());
            } else {
                steps.push((claim, ClaimAction::Delete(reason)));
            }
        }
        let mut news: Vec<_> = changing
            .difference(&self.changing)
            .cloned()
            .map(Item::Pool)
            .collect();
        let mut before = std::mem::take(&mut self.claims);
        for (claim, step) in steps {
            let uid = claim.uid.clone();
            let same = before
                .remove(&uid)
                .filter(|work| work.claim.holder == claim.holder);
            if same.is_none() {
                news.push(Item::Claim { uid: uid.clone() });
            }
            let cooling = same.map_or(Cooling::NotBegun, |work| work.cooling);
            self.claims.insert(
                uid,
                ClaimWork {
                    claim,
                    step,
                    cooling,
                },
            );
        }
        self.changing = changing;
        self.asked_for
            .retain(|_, since| since.elapsed() < WATCH_LAG);
        self.without_room
            .retain(|_, since| since.elapsed() < AVOID_FULL_NODE);
        self.unanswered
            .retain(|cache, _| self.pools.get(cache).is_some());
        self.lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
        news
    }

    /// What a pool's claims wait in, so that a stuck pool does not take every turn.
    pub fn lane(&mut self, cache: &str) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(CLAIMS_AT_ONCE_IN_A_POOL));
        self.lanes
            .entry(cache.to_owned())
            .or_insert_with(new)
            .clone()
    }

    pub fn conclude(&mut self, namespace: &str, item: &Item, result: Result<Next, Error>) -> Next {
        let before = self.failures.remove(item);
        result.unwrap_or_else(|error| {
            let problem = explain(&error);
            if before.as_ref() != Some(&problem) {
                warn!(namespace, problem, "cache pools");
            }
            self.failures.insert(item.clone(), problem);
            Next::Retry
        })
    }
}
