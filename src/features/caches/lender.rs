//! Taking claims for a pod, during its admission.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::{
    Claim,
    choice::Choice,
    claim::{self, Holder, Key},
    inventory::{Inventories, Inventory},
    pools::Pools,
    requests::{self, Requests},
};
use crate::{
    cluster::client::explain,
    engine::{Loan, Loans, Want},
    model::{facts::Facts, pod},
    reload::Live,
    rules::Pool,
};

/// For all of a pod's caches together. A cold job is better than a late one.
const PATIENCE: Duration = Duration::from_secs(2);

/// A pod that is about to be admitted.
pub struct Borrower<'a> {
    pub namespace: &'a str,
    /// As the rules left it.
    pub pod: &'a Value,
    pub facts: &'a Facts,
    pub is_dry_run: bool,
    /// What is left of the request's deadline.
    pub time_left: Duration,
}

pub struct Lender {
    client: Client,
    inventories: Arc<Inventories>,
    rules: Live,
    bids: Bids,
    admissions: Family<[(&'static str, &'static str); 1], Counter>,
    by_pool: Family<[(&'static str, String); 3], Counter>,
}

/// What stays the same for all of a pod's caches.
struct Lending<'a> {
    choice: Choice<'a>,
    requests: Requests,
    holder: &'a Holder,
    is_dry_run: bool,
    deadline: Instant,
}

impl Lender {
    pub(super) fn new(
        client: Client,
        inventories: Arc<Inventories>,
        rules: Live,
        registry: &mut Registry,
    ) -> Self {
        let admissions = Family::default();
        for result in ["warm", "cold", "fallback"] {
            drop(admissions.get_or_create(&[("result", result)]));
        }
        registry.register(
            "cache_admissions",
            "Caches given to pods: a claim of their key, a spare, or an emptyDir",
            admissions.clone(),
        );
        let by_pool = Family::default();
        registry.register(
            "cache_pool_admissions",
            "Caches given to pods, by pool",
            by_pool.clone(),
        );
        Self {
            by_pool,
            client,
            inventories,
            rules,
            bids: Bids::default(),
            admissions,
        }
    }

    pub async fn lend(&self, wants: &[Want], borrower: Borrower<'_>) -> Loans {
        let results = match self.inventories.of(borrower.namespace) {
            Ok(inventory) => self.take_each(wants, &borrower, &inventory).await,
            Err(reason) => vec![Err(reason.to_string()); wants.len()],
        };
        let loans = wants.iter().zip(results).map(|(want, result)| {
            let label = match &result {
                Ok(claim) if claim.key.is_some() => "warm",
                Ok(_) => "cold",
                Err(_) => "fallback",
            };
            if !borrower.is_dry_run {
                self.admissions.get_or_create(&[("result", label)]).inc();
                let pool = [
                    ("namespace", borrower.namespace),
                    ("cache", &want.pool.name),
                    ("result", label),
                ];
                self.by_pool
                    .get_or_create(&pool.map(|(name, value)| (name, value.to_owned())))
                    .inc();
                info!(
                    namespace = borrower.namespace,
                    pod = pod::name(borrower.pod),
                    cache = want.pool.name,
                    claim = result.as_ref().ok().map(|claim| &claim.name),
                    result = label,
                    "cache"
                );
            }
            let loan = result.map(|claim| Loan {
                is_warm: claim.key.is_some(),
                claim: claim.name,
            });
            (want.pool.name.clone(), loan)
        });
        loans.collect()
    }

    /// One after another, since each claim narrows where the next may be. A claim is returned as it was before.
    async fn take_each(
        &self,
        wants: &[Want],
        borrower: &Borrower<'_>,
        inventory: &Inventory,
    ) -> Vec<Result<Claim, String>> {
        let Some(runner) = borrower.facts.runner.known() else {
            let reason = |want: &Want| want.key.clone().and(Err("its runner is not known".into()));
            return wants.iter().map(reason).collect();
        };
        let holder = Holder {
            name: runner.name.clone(),
            uid: runner.uid.clone(),
            namespace: (runner.namespace != borrower.namespace).then(|| runner.namespace.clone()),
        };
        let mut lending = Lending {
            choice: Choice::new(inventory, borrower.pod, &holder),
            requests: Requests::new(self.client.clone(), borrower.namespace),
            holder: &holder,
            is_dry_run: borrower.is_dry_run,
            deadline: Instant::now() + PATIENCE.min(borrower.time_left),
        };
        let pools = Pools::of(&self.rules.snapshot().rules, borrower.namespace);
        self.bids.forget_outdated(inventory);
        let mut results = Vec::new();
        for want in wants {
            let pool = pools.get(&want.pool.name).unwrap_or(&want.pool);
            let result = match &want.key {
                Ok(key) => self.take_in_time(pool, &Key::of(key), &lending).await,
                Err(reason) => Err(reason.clone()),
            };
            if let Ok(claim) = &result {
                lending.choice.add(claim);
            }
            results.push(result);
        }
        results
    }

    /// A write that fails or times out may have succeeded. The claim is then held, unused, until
    /// the runner goes; so no other is tried.
    async fn take_in_time(
        &self,
        pool: &Pool,
        key: &Key,
        lending: &Lending<'_>,
    ) -> Result<Claim, String> {
        let too_slow = || "the API server did not answer in time".to_owned();
        if Instant::now() >= lending.deadline {
            return Err(too_slow());
        }
        let taken = timeout_at(lending.deadline, self.take(pool, key, lending)).await;
        taken
            .map_err(|_| too_slow())?
            .map_err(|error| explain(&error))?
            .ok_or_else(|| "its pool has no free claim within the pod's reach".to_owned())
    }

    async fn take(
        &self,
        pool: &Pool,
        key: &Key,
        lending: &Lending<'_>,
    ) -> Result<Option<Claim>, requests::Error> {
        let Lending {
            choice, requests, ..
        } = lending;
        for candidate in choice.candidates(pool, key) {
            if lending.is_dry_run {
                return Ok(Some(candidate.clone()));
            }
            let Some(bid) = self
                .bids
                .place(requests.namespace(), candidate, lending.holder)
            else {
                continue;
            };
            let taking = claim::taking(
                pool,
                key,
                lending.holder,
                choice.node(),
                choice.node_pool.as_deref(),
                Timestamp::now(),
            );
            let mut latest = Some(candidate.clone());
            while let Some(claim) = latest {
                if requests.annotate(&claim, &taking).await? {
                    bid.keep();
                    return Ok(Some(claim));
                }
                // The change may be harmless, or this runner's own through another replica.
                let current = requests.claim(&claim.name).await?;
                latest = current.filter(|claim| choice.allows(claim, pool, key));
            }
            // A spare that went to another key, or a claim that went to another runner.
            bid.keep();
        }
        Ok(None)
    }
}

/// The claims that this replica is writing to, or has written to since the inventory's version.
/// Safety does not rest on it: it spares a burst of admissions from all trying for the same claim.
#[derive(Default)]
struct Bids(Mutex<BidsByClaim>);

/// By namespace, name and version: the runner's UID.
type BidsByClaim = HashMap<[String; 3], String>;

/// Withdrawn on drop, so that a write which came to nothing does not put the claim out of use.
struct Bid<'a> {
    bids: &'a Bids,
    claim: Option<[String; 3]>,
}

impl Bids {
    fn lock(&self) -> MutexGuard<'_, BidsByClaim> {
        self.0.lock()
    }

    /// `None` where another runner was first.
    fn place(&self, namespace: &str, claim: &Claim, holder: &Holder) -> Option<Bid<'_>> {
        let claim = [namespace, &claim.name, &claim.version].map(str::to_owned);
        let mut bids = self.lock();
        let first = bids.entry(claim.clone()).or_insert(holder.uid.clone());
        (*first == holder.uid).then(|| Bid {
            bids: self,
            claim: Some(claim),
        })
    }

    fn forget_outdated(&self, inventory: &Inventory) {
        self.lock().retain(|[namespace, name, version], _| {
            let claim = inventory.claims.get(name);
            *namespace != inventory.namespace
                || claim.is_some_and(|claim| claim.version == *version)
        });
    }
}

impl Bid<'_> {
    fn keep(mut self) {
        self.claim = None;
    }
}

impl Drop for Bid<'_> {
    fn drop(&mut self) {
        if let Some(claim) = &self.claim {
            self.bids.lock().remove(claim);
        }
    }
}
