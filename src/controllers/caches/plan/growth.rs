//! New claims: one for each miss, then the spares; and room for them in a full pool.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use super::{Order, Plan, Reason, Situation, is_spare};
use crate::{
    controllers::caches::{
        Claim,
        claim::Phase,
        inventory::Inventory,
        pods::JobPod,
        storage::{self, Origin, Shortage},
        topology::Node,
    },
    rules::Pool,
};

/// A pod that got an emptyDir, on the node where it then ran.
struct Miss<'a> {
    pod: &'a JobPod,
    node: &'a Node,
    digest: &'a str,
}

pub fn grow(pool: &Arc<Pool>, situation: &Situation<'_>, mounted: &HashSet<&str>, plan: &mut Plan) {
    let inventory = situation.inventory;
    // Those that are being deleted count too, so that the bound holds at every moment.
    let claims: Vec<_> = inventory.claims_of(&pool.name).collect();
    let mut room = pool.max_volumes.saturating_sub(claims.len());
    let mut spares = claims.iter().filter(|claim| is_spare(claim, pool)).count();
    // One replacement at a time, so that failing storage does not cost the pool its warm claims.
    let mut may_replace = claims.iter().all(|claim| claim.phase == Phase::Bound)
        && plan
            .delete
            .iter()
            .all(|(claim, _)| claim.cache != pool.name)
        && !(situation.has_broken_rules && claims.len() > pool.max_volumes);

    let live: HashSet<_> = inventory.job_pods.values().map(|pod| &pod.uid).collect();
    let answered: HashSet<_> = claims.iter().flat_map(|claim| &claim.made_for).collect();
    let mut free = claims.clone();
    free.retain(|claim| {
        claim.holder.is_none()
            && matches!(claim.phase, Phase::Pending | Phase::Bound)
            && !mounted.contains(claim.name.as_str())
            && claim
                .made_for
                .as_ref()
                .is_none_or(|uid| !live.contains(uid))
    });
    let mut misses = misses(pool, inventory);
    misses.retain(|miss| !answered.contains(&miss.pod.uid));
    // A free claim stands for one miss only, so that a burst grows the pool by its own size.
    misses.retain(|miss| {
        let serves = |claim: &&Arc<Claim>| would_serve(claim, miss, pool, inventory);
        let found = free.iter().position(serves);
        found.map(|at| free.swap_remove(at)).is_none()
    });

    for miss in misses {
        if room == 0 && !may_replace {
            break;
        }
        let origin = match origin(pool, Some(miss.node), inventory, plan) {
            Ok(origin) => origin,
            Err(shortage) => {
                plan.shortages.push((pool.name.clone(), shortage));
                continue;
            }
        };
        if room > 0 {
            (room, spares) = (room - 1, spares + 1);
            may_replace = false;
            plan.order(pool, origin, Some(&miss.pod.uid));
        } else if let Some(claim) = longest_idle(&free, &miss, pool) {
            may_replace = false;
            plan.delete.push((claim, Reason::Replaced));
        }
    }

    // A warm claim is worth more than a spare, so none is replaced for one.
    for _ in 0..room.min(pool.spare.saturating_sub(spares)) {
        let origin = origin(pool, likely_node(&claims, inventory), inventory, plan)
            .or_else(|_| origin(pool, None, inventory, plan));
        match origin {
            Ok(origin) => plan.order(pool, origin, None),
            Err(Shortage::Node) => break,
            Err(shortage) => return plan.shortages.push((pool.name.clone(), shortage)),
        }
    }
}

impl Plan {
    fn order(&mut self, pool: &Arc<Pool>, origin: Origin, made_for: Option<&String>) {
        self.create.push(Order {
            pool: pool.clone(),
            origin,
            made_for: made_for.cloned(),
        });
    }
}

/// Oldest first. A pod that has no node yet counts once it has one.
fn misses<'a>(pool: &Pool, inventory: &'a Inventory) -> Vec<Miss<'a>> {
    let misses = inventory.job_pods.values().filter_map(|pod| {
        let (_, digest) = pod.misses.iter().find(|(cache, _)| *cache == pool.name)?;
        let node = inventory.node(pod.node.as_ref())?;
        Some(Miss { pod, node, digest })
    });
    let mut misses: Vec<_> = misses.collect();
    misses.sort_by_key(|miss| miss.pod.created);
    misses
}

/// Whether the next job like the one that missed would get this claim.
fn would_serve(claim: &Claim, miss: &Miss<'_>, pool: &Pool, inventory: &Inventory) -> bool {
    claim.suits(pool)
        && (claim.key.is_none() || claim.has_key(miss.digest))
        && match inventory.volume_of(claim) {
            Some(volume) => volume.reach.includes(miss.node),
            None => (claim.node.as_ref()).is_none_or(|node| *node == miss.node.name),
        }
}

/// Only a claim that lay idle when the job missed. Otherwise, in a pool that is too small,
/// the jobs that missed would have each claim replaced as soon as it came free.
fn longest_idle(free: &[&Arc<Claim>], miss: &Miss<'_>, pool: &Pool) -> Option<Arc<Claim>> {
    let idle = free.iter().copied();
    idle.filter(|claim| claim.idle_since() <= miss.pod.created)
        .min_by_key(|claim| (claim.suits(pool), claim.idle_since()))
        .cloned()
}

fn origin(
    pool: &Pool,
    node: Option<&Node>,
    inventory: &Inventory,
    plan: &Plan,
) -> Result<Origin, Shortage> {
    let ordered = plan.create.iter();
    let spoken_for: Vec<_> = ordered
        .filter_map(|order| order.origin.volume.clone())
        .collect();
    storage::origin(pool, node, inventory, &spoken_for)
}

/// Where a spare is most likely to be wanted: where the cache was last used, or else beside a runner.
fn likely_node<'a>(claims: &[&Arc<Claim>], inventory: &'a Inventory) -> Option<&'a Node> {
    let mut claims = claims.to_vec();
    claims.sort_by_key(|claim| Reverse(claim.idle_since()));
    let used = claims.iter().map(|claim| &claim.node);
    let beside_runners = inventory.runners.values().map(|runner| &runner.node);
    used.chain(beside_runners)
        .find_map(|name| inventory.node(name.as_ref()))
}
