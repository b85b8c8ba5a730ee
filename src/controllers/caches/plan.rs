//! What the leader should do about a namespace's claims. No I/O, and no memory.

mod growth;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::HashSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{
    Claim,
    claim::Phase,
    inventory::Inventory,
    pools::Pools,
    storage::{Origin, Shortage},
};
use crate::rules::Pool;

/// Longer than any healthy provisioner takes. The claim then makes way for a fresh attempt.
const BINDING_PATIENCE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Plan {
    /// Held claims whose pods are not in the inventory, each with its cool-down.
    /// They may only be undelivered, so this is a reason to look, not to free.
    pub deserted: Vec<(Arc<Claim>, Duration)>,
    /// Claims that record a shorter `maxIdle` than their rule now has.
    pub extend: Vec<(Arc<Claim>, Arc<Pool>)>,
    pub delete: Vec<(Arc<Claim>, Reason)>,
    pub create: Vec<Order>,
    /// By cache: why a claim that is wanted cannot be had.
    pub shortages: Vec<(String, Shortage)>,
}

pub struct Order {
    pub pool: Arc<Pool>,
    pub origin: Origin,
    /// The UID of the pod that missed.
    pub made_for: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Idle,
    Replaced,
    NodeGone,
    VolumeGone,
    NeverBound,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "it has been idle for maxIdle",
            Self::Replaced => "the pool is full, and a job missed",
            Self::NodeGone => "its node is gone",
            Self::VolumeGone => "its volume is gone, or went to another claim",
            Self::NeverBound => "it was never bound",
        })
    }
}

/// What the plan is made from.
pub struct Situation<'a> {
    pub inventory: &'a Inventory,
    pub pools: &'a Pools,
    /// A source of rules is broken, so a pool's real bound may be higher than it seems.
    pub has_broken_rules: bool,
    pub now: Timestamp,
}

pub fn plan(situation: &Situation<'_>) -> Plan {
    let Situation {
        inventory, pools, ..
    } = situation;
    let (mut plan, mounted) = (Plan::default(), inventory.mounted());
    let kept = situation.kept_spares();
    for claim in inventory.claims.values() {
        let pool = pools.get(&claim.cache);
        if claim.phase == Phase::Terminating || mounted.contains(claim.name.as_str()) {
            continue;
        }
        if let Some(holder) = &claim.holder {
            let runner = inventory.runners.get(&holder.name);
            if runner.is_none_or(|runner| runner.uid != holder.uid) {
                let cool_down = pool.map_or(claim.cool_down, |pool| pool.cool_down);
                plan.deserted.push((claim.clone(), cool_down));
            }
        } else if let Some(reason) = situation.fault_of(claim) {
            plan.delete.push((claim.clone(), reason));
        } else if let Some(pool) = pool.filter(|pool| pool.max_idle > claim.max_idle) {
            plan.extend.push((claim.clone(), pool.clone()));
        } else if situation.time_since(claim.idle_since()) >= claim.max_idle
            && !kept.contains(claim.name.as_str())
            && !situation.answers_a_live_miss(claim)
        {
            plan.delete.push((claim.clone(), Reason::Idle));
        }
    }
    for pool in pools.all() {
        growth::grow(pool, situation, &mounted, &mut plan);
    }
    plan
}

impl Situation<'_> {
    fn time_since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    /// Why the claim will never serve a job.
    fn fault_of(&self, claim: &Claim) -> Option<Reason> {
        let inventory = self.inventory;
        let (volume, node) = (inventory.volume_of(claim), claim.node.as_ref());
        let is_pending = claim.phase == Phase::Pending;
        let is_node_gone = match volume.map(|volume| &volume.reach) {
            // Trying the recorded node first saves a walk over all of them.
            Some(reach)
                if inventory
                    .node(node)
                    .is_some_and(|node| reach.includes(node)) =>
            {
                false
            }
            Some(reach) => reach.is_local() && !inventory.has_node_in(reach),
            None => is_pending && node.is_some() && inventory.node(node).is_none(),
        };
        let is_ours =
            volume.and_then(|volume| volume.belongs_to(&inventory.namespace, &claim.name));
        if claim.phase == Phase::Lost || (is_pending && is_ours == Some(false)) {
            Some(Reason::VolumeGone)
        } else if is_node_gone {
            Some(Reason::NodeGone)
        } else if is_pending && self.time_since(claim.created) >= BINDING_PATIENCE {
            Some(Reason::NeverBound)
        } else {
            None
        }
    }

    /// Each pool's newest `spare` spares, which would only be made again if they went.
    fn kept_spares(&self) -> HashSet<&str> {
        let kept = self.pools.all().flat_map(|pool| {
            let claims = self.inventory.claims_of(&pool.name);
            let mut spares: Vec<_> = claims.filter(|claim| is_spare(claim, pool)).collect();
            spares.sort_by_key(|claim| Reverse(claim.created));
            spares.into_iter().take(pool.spare)
        });
        kept.map(|claim| claim.name.as_str()).collect()
    }

    /// Without such a claim, the miss would be answered again.
    fn answers_a_live_miss(&self, claim: &Claim) -> bool {
        let mut pods = self.inventory.job_pods.values();
        (claim.made_for.as_ref()).is_some_and(|uid| pods.any(|pod| pod.uid == *uid))
    }
}

fn is_spare(claim: &Claim, pool: &Pool) -> bool {
    claim.key.is_none() && matches!(claim.phase, Phase::Pending | Phase::Bound) && claim.suits(pool)
}
