//! Growing one pool, and making room in it.

use std::hash::{BuildHasher, RandomState};

use serde_json::Value;
use tokio::time::Instant;
use tracing::info;

use super::{INTERVAL, NamespaceKeeper};
use crate::{
    cluster::work_queue::Next,
    features::caches::{
        claim,
        inventory::Inventory,
        plan::{Plan, Reason},
        requests::Error,
    },
    model::pod,
};

impl NamespaceKeeper<'_> {
    /// The namespace's plan only says whether to look: claims are counted, and nodes missed, in current lists.
    pub async fn reshape_pool(self, cache: &str) -> Result<Next, Error> {
        let _turn = self.keeper.steps.acquire().await;
        if !self.state().changing.contains(cache) {
            return Ok(Next::Done);
        }
        let unanswered = self.state().unanswered.remove(cache);
        if let Some(manifest) = unanswered {
            self.create(cache, manifest).await?;
        }
        let Ok(mut inventory) = self.keeper.inventories.of(self.requests.namespace()) else {
            return Ok(Next::After(INTERVAL));
        };
        let watched = inventory.clone();
        inventory.claims = self.requests.claims_of(cache).await?;
        let is_node_gone = |plan: Plan| plan.delete.iter().any(|(_, why)| *why == Reason::NodeGone);
        if is_node_gone(self.plan_pool(cache, &inventory, &watched, false)) {
            inventory.nodes = self.requests.nodes().await?;
        }
        let plan = self.plan_pool(cache, &inventory, &watched, true);
        let mut result = Ok(Next::After(INTERVAL));
        for order in plan.create {
            let (made_for, random) = (order.made_for.as_deref(), RandomState::new().hash_one(()));
            let manifest = claim::manifest(&order.pool, &order.origin, made_for, random);
            // The rest would meet the same quota, or could not be counted.
            if let Err(error) = self.create(cache, manifest).await {
                result = Err(error);
                break;
            }
        }
        for (claim, reason) in plan
            .delete
            .iter()
            .filter(|(_, why)| why.needs_current_lists())
        {
            result = self.delete(claim, *reason).await.and(result);
        }
        result
    }

    /// With `is_final`, the static volumes that it orders are kept from the other pools.
    fn plan_pool(
        self,
        cache: &str,
        current: &Inventory,
        watched: &Inventory,
        is_final: bool,
    ) -> Plan {
        let mut state = self.state();
        let mut asked_for = state.volumes_asked_for(watched);
        asked_for.extend(
            current
                .claims
                .values()
                .filter_map(|claim| claim.volume.clone()),
        );
        let plan = state.plan(current, &state.pools.only(cache), &asked_for);
        let volumes = plan
            .create
            .iter()
            .filter(|_| is_final)
            .flat_map(|order| &order.origin.volume);
        (state.asked_for).extend(volumes.map(|volume| (volume.clone(), Instant::now())));
        plan
    }

    async fn create(self, cache: &str, manifest: Value) -> Result<(), Error> {
        self.keeper.writes.acquire().await;
        let result = self.requests.create(&manifest).await;
        match &result {
            Ok(()) => info!(
                namespace = self.requests.namespace(),
                claim = pod::name(&manifest),
                "cache claim created"
            ),
            Err(error) if error.is_refusal() => {}
            Err(_) => drop(self.state().unanswered.insert(cache.to_owned(), manifest)),
        }
        result
    }
}
