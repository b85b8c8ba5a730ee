//! New claims: one for each miss, then the spares; and room for them in a full pool.

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{Order, Plan, Reason, Situation, Survey, is_spare};
use crate::{
    features::caches::{
        Claim,
        claim::Phase,
        inventory::Inventory,
        storage::{Origin, Shortage, Supply},
    },
    jobs::HookPod,
    model::scheduling::{ByReach, Node, Place},
    rules::Pool,
};

/// In a burst, every key misses while its claims are busy. They must not take each other's.
const RECENT_USE: Duration = Duration::from_mins(10);

/// A pod that got an emptyDir, on the node where it then ran.
struct Miss<'a> {
    pod: &'a Arc<HookPod>,
    node: &'a Node,
    digest: &'a str,
}

pub fn grow_all(situation: &Situation<'_>, survey: &Survey<'_>, plan: &mut Plan) {
    let mut misses = misses(situation.inventory);
    let shrinking: HashSet<_> = plan
        .delete
        .iter()
        .map(|(claim, _)| claim.cache.clone())
        .collect();
    let runners = situation.inventory.runners.values();
    let runners_nodes = LazyCell::new(|| {
        let mut seen = HashSet::new();
        let nodes = runners.filter_map(|runner| situation.inventory.node(runner.pod.node.as_ref()));
        nodes
            .filter(|node| seen.insert(&node.name))
            .collect::<Vec<_>>()
    });
    for pool in situation.pools.all() {
        let claims = survey.claims_of(pool);
        let mut growth = Growth {
            pool,
            situation,
            claims,
            supply: None,
            // Those that are being deleted count too, so that the bound holds at every moment.
            room: pool.max_volumes.saturating_sub(claims.len()),
            spares: claims.iter().filter(|claim| is_spare(claim, pool)).count(),
            plan,
        };
        // One replacement at a time, so that failing storage does not cost the pool its warm claims.
        let may_replace = claims.iter().all(|claim| claim.phase == Phase::Bound)
            && !shrinking.contains(&pool.name)
            && !(situation.has_broken_rules && claims.len() > pool.max_volumes);
        if let Some(misses) = misses.remove(pool.name.as_str()) {
            growth.answer(misses, survey, may_replace);
        }
        // A warm claim is worth more than a spare, so none is replaced for one.
        if growth.room > 0 && growth.spares < pool.spare {
            growth.add_spares(&runners_nodes);
        }
    }
}

struct Growth<'a> {
    pool: &'a Arc<Pool>,
    situation: &'a Situation<'a>,
    claims: &'a [&'a Arc<Claim>],
    /// Made when it is first needed, since that takes a walk over all volumes.
    supply: Option<Supply<'a>>,
    room: usize,
    spares: usize,
    plan: &'a mut Plan,
}

impl<'a> Growth<'a> {
    fn answer(&mut self, mut misses: Vec<Miss<'_>>, survey: &Survey<'_>, mut may_replace: bool) {
        let answered: HashSet<_> = self
            .claims
            .iter()
            .flat_map(|claim| &claim.made_for)
            .collect();
        misses.retain(|miss| !answered.contains(&miss.pod.uid));
        let free = self.claims.iter().copied().filter(|claim| {
            claim.holder.is_none()
                && matches!(claim.phase, Phase::Pending | Phase::Bound)
                && !survey.mounted.contains(claim.name.as_str())
                && !survey.answers_a_live_miss(claim)
        });
        let mut free = self.drop_served(&mut misses, free.collect());
        // A claim that no longer suits the rule goes first, and then the longest idle.
        free.sort_by_key(|claim| (claim.suits(self.pool), claim.idle_since(), &claim.name));
        let keys: HashSet<_> = (self.claims.iter().filter(|claim| claim.holder.is_some()))
            .filter_map(|claim| Some(claim.key.as_ref()?.digest.as_str()))
            .collect();
        for miss in misses {
            if self.room > 0 {
                let origin = self.origin(Some(miss.node));
                may_replace &= !self.order(origin, Some(miss.pod));
            } else if !may_replace {
                break;
            } else if let Some(claim) = self.replaceable(&free, &miss, keys.contains(miss.digest)) {
                match self.origin(Some(miss.node)) {
                    Ok(_) => return self.plan.delete.push((claim, Reason::Replaced)),
                    Err(shortage) => self.lacks(shortage),
                }
            }
        }
    }

    /// Drops the misses whose next job would get one of the `free` claims, and returns the other
    /// claims. A claim stands for one miss only, so that a burst grows the pool by its own size.
    fn drop_served(
        &self,
        misses: &mut Vec<Miss<'_>>,
        free: Vec<&'a Arc<Claim>>,
    ) -> Vec<&'a Arc<Claim>> {
        let (suitable, mut others): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|claim| claim.suits(self.pool));
        let mut by_key = HashMap::<_, ByReach<'_, _>>::new();
        for claim in suitable {
            let place = match (self.situation.inventory.volume_of(claim), &claim.node) {
                (Some(volume), _) => Place::Reach(&volume.reach),
                (None, Some(node)) => Place::Node(node),
                (None, None) => Place::Anywhere,
            };
            let key = claim.key.as_ref().map(|key| key.digest.clone());
            by_key.entry(key).or_default().push(place, claim);
        }
        misses.retain(|miss| {
            // If this job had to wait for a new node, so will the next.
            let new_node_of =
                (miss.pod.node_pool.as_ref()).filter(|_| miss.node.created > miss.pod.created);
            let serves =
                |claim: &&Arc<Claim>| new_node_of.is_none_or(|pool| claim.has_served(pool));
            let mut take = |key| by_key.get_mut(&key)?.take_if(miss.node, serves);
            take(Some(miss.digest.to_owned()))
                .or_else(|| take(None))
                .is_none()
        });
        others.extend(by_key.into_values().flat_map(ByReach::into_remaining));
        others
    }

    /// Only a claim that lay idle when the job missed. Otherwise, in a pool that is too small,
    /// the jobs that missed would have each claim replaced as soon as it came free.
    fn replaceable(
        &self,
        free: &[&Arc<Claim>],
        miss: &Miss<'_>,
        is_key_busy: bool,
    ) -> Option<Arc<Claim>> {
        let first_suitable = free.partition_point(|claim| !claim.suits(self.pool));
        let was_idle = |claim: &&&Arc<Claim>| claim.idle_since() <= miss.pod.created;
        let is_wanted = |claim: &Claim| {
            is_key_busy
                && claim.key.is_some()
                && self.situation.time_since(claim.idle_since()) < RECENT_USE
        };
        let unsuitable = free[..first_suitable].first().filter(was_idle);
        let suitable = free.get(first_suitable).filter(was_idle);
        let claim = unsuitable.or(suitable.filter(|claim| !is_wanted(claim)))?;
        Some(Arc::clone(claim))
    }

    /// Where a spare is most likely to be wanted: where the cache was last used, or else beside a runner.
    fn add_spares(&mut self, runners_nodes: &[&Node]) {
        let mut claims = self.claims.to_vec();
        claims.sort_by_key(|claim| Reverse(claim.idle_since()));
        let inventory = self.situation.inventory;
        let used = claims
            .iter()
            .filter_map(|claim| inventory.node(claim.node.as_ref()));
        let mut nodes = used.chain(runners_nodes.iter().copied());
        let node = nodes.find(|node| self.has_room_on(node));
        while self.room > 0 && self.spares < self.pool.spare {
            let origin = self.origin(node).or_else(|_| self.origin(None));
            if origin == Err(Shortage::Node) || !self.order(origin, None) {
                return;
            }
        }
    }

    fn supply(&mut self) -> &mut Supply<'a> {
        let Situation {
            inventory,
            asked_for,
            ..
        } = self.situation;
        (self.supply).get_or_insert_with(|| Supply::new(self.pool, inventory, asked_for))
    }

    fn has_room_on(&mut self, node: &Node) -> bool {
        let place = (self.supply().class.to_owned(), node.name.clone());
        !self.situation.without_room.contains(&place)
    }

    fn origin(&mut self, node: Option<&Node>) -> Result<Origin, Shortage> {
        let origin = self.supply().take(node)?;
        match node.filter(|node| origin.selects_node && !self.has_room_on(node)) {
            Some(full) => Err(Shortage::Room(full.name.clone())),
            None => Ok(origin),
        }
    }

    /// Returns whether there will be a new claim.
    fn order(&mut self, origin: Result<Origin, Shortage>, made_for: Option<&Arc<HookPod>>) -> bool {
        let Ok(origin) = origin.map_err(|shortage| self.lacks(shortage)) else {
            return false;
        };
        (self.room, self.spares) = (self.room - 1, self.spares + 1);
        self.plan.create.push(Order {
            pool: self.pool.clone(),
            origin,
            made_for: made_for.cloned(),
        });
        true
    }

    fn lacks(&mut self, shortage: Shortage) {
        self.plan.shortages.push((self.pool.name.clone(), shortage));
    }
}

/// By cache, oldest first. A pod that has no node yet counts once it has one.
fn misses(inventory: &Inventory) -> HashMap<&str, Vec<Miss<'_>>> {
    let mut pods: Vec<_> = inventory
        .job_pods
        .values()
        .filter(|pod| !pod.misses.is_empty())
        .collect();
    pods.sort_by_key(|pod| pod.created);
    let mut by_cache = HashMap::<_, Vec<_>>::new();
    for pod in pods {
        let Some(node) = inventory.node(pod.node.as_ref()) else {
            continue;
        };
        // A pod's own annotation must not count twice for one cache.
        let misses: HashMap<_, _> = pod
            .misses
            .iter()
            .map(|(cache, digest)| (cache, digest))
            .collect();
        for (cache, digest) in misses {
            by_cache
                .entry(cache.as_str())
                .or_default()
                .push(Miss { pod, node, digest });
        }
    }
    by_cache
}
