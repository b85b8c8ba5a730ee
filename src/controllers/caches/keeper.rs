//! Carrying out the plan for one namespace, on the leader.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    Claim, Store,
    claim::{self, Holder},
    inventory::{Inventories, Inventory},
    plan::{self, Plan, Reason, Situation},
    pools::Pools,
    store::Error,
};
use crate::{cluster::client::explain, model::pod, reload::Live};

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_millis(500);
/// After a failure, such as a full quota.
const RETRY: Duration = Duration::from_secs(5);
/// Many jobs end at once, and each claim takes three requests to free.
const CONCURRENT_CHECKS: usize = 8;

pub struct Keeper {
    store: Store,
    /// By claim and holder: since when its pods are known to be gone. By this host's monotonic
    /// clock, so a new leader starts the wait afresh.
    cooling: HashMap<(String, Holder), Instant>,
    /// A claim whose creation went unanswered, and may yet land. It is sent again before any other,
    /// so that the pool is never counted without it.
    unanswered: Option<Value>,
    resume_at: Instant,
    /// What the last pass had to say, so that nothing is logged twice in a row.
    complaints: BTreeSet<String>,
    failure: Option<String>,
}

impl Keeper {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            store: Store::new(client, namespace),
            cooling: HashMap::new(),
            unanswered: None,
            resume_at: Instant::now(),
            complaints: BTreeSet::new(),
            failure: None,
        }
    }

    pub async fn run(mut self, inventories: Arc<Inventories>, rules: Live) {
        loop {
            // The watches report their own failures.
            if let Ok(inventory) = inventories.of(self.store.namespace()) {
                self.pass(inventory, &rules).await;
            }
            sleep(INTERVAL).await;
        }
    }

    async fn pass(&mut self, inventory: Inventory, rules: &Live) {
        let snapshot = rules.snapshot();
        let Some(rules) = snapshot.rules_for(&inventory.namespace) else {
            return;
        };
        let pools = Pools::of(rules, &inventory.namespace);
        let has_broken_rules = snapshot.warnings(&inventory.namespace).next().is_some();
        let make_plan = |inventory: &Inventory| {
            plan::plan(&Situation {
                inventory,
                pools: &pools,
                has_broken_rules,
                now: Timestamp::now(),
            })
        };
        let plan = make_plan(&inventory);
        let mut complaints = self.free(&plan.deserted).await;
        if Instant::now() >= self.resume_at {
            let result = self.reshape(&plan, inventory, make_plan).await;
            self.failure = result.err().map(|error| explain(&error));
            if self.failure.is_some() {
                self.resume_at = Instant::now() + RETRY;
            }
        }
        let shortages = plan.shortages.iter();
        complaints
            .extend(shortages.map(|(cache, why)| format!("the cache {cache} cannot grow: {why}")));
        complaints.extend(pools.conflicts.iter().chain(&self.failure).cloned());
        for problem in complaints.difference(&self.complaints) {
            warn!(namespace = self.store.namespace(), problem, "cache pools");
        }
        self.complaints = complaints;
    }

    /// Returns what went wrong. One claim's failure holds up no other.
    async fn free(&mut self, deserted: &[(Arc<Claim>, Duration)]) -> BTreeSet<String> {
        let mut checks = Vec::new();
        for (claim, cool_down) in deserted {
            if let Some(holder) = &claim.holder {
                let id = (claim.uid.clone(), holder.clone());
                let (store, since) = (&self.store, self.cooling.get(&id).copied());
                checks
                    .push(async move { (id, cool(store, claim, holder, *cool_down, since).await) });
            }
        }
        let checks = stream::iter(checks).buffer_unordered(CONCURRENT_CHECKS);
        let results: Vec<_> = checks.collect().await;
        self.cooling.clear();
        let mut failures = BTreeSet::new();
        for (id, result) in results {
            match result {
                Ok(since) => self.cooling.extend(since.map(|since| (id, since))),
                Err(error) => drop(failures.insert(explain(&error))),
            }
        }
        failures
    }

    /// The first plan only says whether to look: claims are counted, and nodes missed, in current lists.
    async fn reshape(
        &mut self,
        first: &Plan,
        mut inventory: Inventory,
        make_plan: impl Fn(&Inventory) -> Plan,
    ) -> Result<(), Error> {
        for (claim, pool) in &first.extend {
            self.store.annotate(claim, &claim::periods(pool)).await?;
        }
        if let Some(manifest) = self.unanswered.take() {
            self.create(manifest).await?;
        }
        if first.create.is_empty() && first.delete.is_empty() {
            return Ok(());
        }
        inventory.claims = self.store.claims().await?;
        let mut plan = make_plan(&inventory);
        if (plan.delete.iter()).any(|(_, reason)| *reason == Reason::NodeGone) {
            inventory.nodes = self.store.nodes().await?;
            plan = make_plan(&inventory);
        }
        for (claim, reason) in plan.delete {
            if self.store.delete(&claim).await? {
                info!(namespace = self.store.namespace(), claim = claim.name, %reason, "cache claim deleted");
            }
        }
        // One pool's quota must not hold up the others.
        let mut refusal = Ok(());
        for order in plan.create {
            let (made_for, random) = (order.made_for.as_deref(), RandomState::new().hash_one(()));
            let manifest = claim::manifest(&order.pool, &order.origin, made_for, random);
            match self.create(manifest).await {
                Err(error) if error.is_refusal() => refusal = Err(error),
                result => result?,
            }
        }
        refusal
    }

    async fn create(&mut self, manifest: Value) -> Result<(), Error> {
        let result = self.store.create(&manifest).await;
        match &result {
            Ok(()) => info!(
                namespace = self.store.namespace(),
                claim = pod::name(&manifest),
                "cache claim created"
            ),
            Err(error) if error.is_refusal() => {}
            Err(_) => self.unanswered = Some(manifest),
        }
        result
    }
}

/// Frees the claim if it has cooled down; else returns since when it is cooling, if it is.
/// The API server itself is asked at both ends of the wait, since a watch may be behind.
async fn cool(
    store: &Store,
    claim: &Claim,
    holder: &Holder,
    cool_down: Duration,
    since: Option<Instant>,
) -> Result<Option<Instant>, Error> {
    if since.is_some_and(|since| since.elapsed() < cool_down) {
        return Ok(since);
    }
    if store.is_in_use(claim, holder).await? {
        return Ok(None);
    }
    if since.is_none() && !cool_down.is_zero() {
        return Ok(Some(Instant::now()));
    }
    let freeing = claim::freeing(Timestamp::now());
    store.annotate(claim, &freeing).await?;
    Ok(None)
}
