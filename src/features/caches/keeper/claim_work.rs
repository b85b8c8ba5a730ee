//! Freeing, updating or deleting one claim.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;
use tracing::info;

use super::{INTERVAL, NamespaceKeeper};
use crate::{
    cluster::work_queue::Next,
    features::caches::{Claim, claim, plan::Reason, requests::Error},
    rules::Pool,
};

/// How often to ask about a holder that exists, although the watches lack it.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ClaimWork {
    pub claim: Arc<Claim>,
    pub step: ClaimAction,
    pub cooling: Cooling,
}

#[derive(Clone)]
pub enum ClaimAction {
    /// After this cool-down.
    Free(Duration),
    Extend(Arc<Pool>),
    Delete(Reason),
}

#[derive(Clone, Copy)]
pub enum Cooling {
    NotBegun,
    /// The API server has shown the watches to be wrong about this claim.
    StillInUse,
    /// By this host's monotonic clock, so a new leader starts the wait afresh.
    Since(Instant),
}

impl NamespaceKeeper<'_> {
    pub async fn tend_claim(self, uid: &str) -> Result<Next, Error> {
        let Some(cache) = self.work_for(uid).map(|work| work.claim.cache.clone()) else {
            return Ok(Next::Done);
        };
        let lane = self.state().lane(&cache);
        let _turn = (lane.acquire().await, self.keeper.steps.acquire().await);
        // The plan may have changed meanwhile.
        let Some(work) = self.work_for(uid) else {
            return Ok(Next::Done);
        };
        match &work.step {
            ClaimAction::Free(cool_down) => return self.free(&work, *cool_down).await,
            ClaimAction::Extend(pool) => {
                self.keeper.writes.acquire().await;
                self.requests
                    .annotate(&work.claim, &claim::periods(pool))
                    .await?;
            }
            ClaimAction::Delete(reason) => self.delete(&work.claim, *reason).await?,
        }
        Ok(Next::After(RECHECK))
    }

    fn work_for(self, uid: &str) -> Option<ClaimWork> {
        self.state().claims.get(uid).cloned()
    }

    pub async fn delete(self, claim: &Claim, reason: Reason) -> Result<(), Error> {
        self.keeper.writes.acquire().await;
        if self.requests.delete(claim).await? {
            let namespace = self.requests.namespace();
            info!(namespace, claim = claim.name, %reason, "cache claim deleted");
        }
        Ok(())
    }

    /// A connected watch may start the cool-down, but only the API server's own word ends it.
    async fn free(self, work: &ClaimWork, cool_down: Duration) -> Result<Next, Error> {
        let claim = &work.claim;
        let Some(holder) = &claim.holder else {
            return Ok(Next::After(INTERVAL));
        };
        let since = match work.cooling {
            Cooling::Since(since) => Some(since),
            Cooling::NotBegun => self.keeper.inventories.jobs.is_current().then(Instant::now),
            Cooling::StillInUse => None,
        };
        let is_over = |since: Instant| since.elapsed() >= cool_down;
        let (cooling, next) =
            if since.is_none_or(is_over) && self.requests.is_in_use(claim, holder).await? {
                (Cooling::StillInUse, RECHECK)
            } else {
                let since = since.unwrap_or_else(Instant::now);
                (
                    Cooling::Since(since),
                    cool_down.saturating_sub(since.elapsed()),
                )
            };
        if let Some(latest) = self.state().claims.get_mut(&claim.uid)
            && latest.claim.holder == claim.holder
        {
            latest.cooling = cooling;
        }
        if !next.is_zero() {
            return Ok(Next::After(next));
        }
        self.keeper.writes.acquire().await;
        self.requests
            .annotate(claim, &claim::freeing(Timestamp::now()))
            .await?;
        Ok(Next::After(RECHECK))
    }
}
