//! What the leader should do about a namespace's claims. No I/O, and no memory.

mod growth;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Claim,
    claim::Phase,
    inventory::Inventory,
    pools::Pools,
    storage::{Origin, Shortage},
};
use crate::{
    jobs::HookPod,
    model::scheduling::{ByReach, Place},
    rules::Pool,
};

/// Longer than any healthy provisioner takes. The claim then makes way for a fresh attempt.
const BINDING_PATIENCE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Plan {
    /// Held claims whose pods are not in the inventory, each with its cool-down.
    /// They may only be undelivered, so this is a reason to look, not to free.
    pub holder_gone: Vec<(Arc<Claim>, Duration)>,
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
    /// The pod that missed.
    pub made_for: Option<Arc<HookPod>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Idle,
    Replaced,
    NodeGone,
    VolumeGone,
    NoRoom,
    NeverBound,
}

impl Reason {
    /// Whether it rests on other objects than the claim, which a precondition does not cover.
    pub fn needs_current_lists(self) -> bool {
        matches!(self, Self::Replaced | Self::NodeGone)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Idle => "it has been idle for maxIdle",
            Self::Replaced => "the pool is full, and a job missed",
            Self::NodeGone => "its node is gone",
            Self::VolumeGone => "its volume is gone, or went to another claim",
            Self::NoRoom => "the provisioner has no room on its node",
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
    /// The static volumes that claims have asked for.
    pub asked_for: &'a HashSet<String>,
    /// Each class and node for which the provisioner lately had no room.
    pub without_room: &'a HashSet<(String, String)>,
    pub now: Timestamp,
}

/// What is gathered once for all pools, so that a plan takes linear time.
struct Survey<'a> {
    by_cache: HashMap<&'a str, Vec<&'a Arc<Claim>>>,
    /// The claims that a job's pod mounts.
    mounted: HashSet<&'a str>,
    /// The UIDs of the jobs' pods.
    live: HashSet<&'a str>,
}

impl Survey<'_> {
    /// Without such a claim, the miss would be answered again.
    fn answers_a_live_miss(&self, claim: &Claim) -> bool {
        (claim.made_for.as_deref()).is_some_and(|uid| self.live.contains(uid))
    }

    fn claims_of(&self, pool: &Pool) -> &[&Arc<Claim>] {
        self.by_cache
            .get(pool.name.as_str())
            .map_or(&[], Vec::as_slice)
    }
}

pub fn plan(situation: &Situation<'_>) -> Plan {
    let Situation {
        inventory, pools, ..
    } = situation;
    let mut survey = Survey {
        by_cache: HashMap::new(),
        mounted: inventory.mounted(),
        live: inventory
            .job_pods
            .values()
            .map(|pod| pod.uid.as_str())
            .collect(),
    };
    for claim in inventory.claims.values() {
        survey.by_cache.entry(&claim.cache).or_default().push(claim);
    }
    let kept: HashSet<_> = pools
        .all()
        .flat_map(|pool| kept_spares(pool, &survey))
        .collect();
    let (mut plan, without_node) = (Plan::default(), claims_without_node(inventory));
    for claim in inventory.claims.values() {
        let (name, pool) = (claim.name.as_str(), pools.get(&claim.cache));
        if claim.phase == Phase::Terminating || survey.mounted.contains(name) {
            continue;
        }
        if let Some(holder) = &claim.holder {
            let runner = inventory.runners.get(&holder.name);
            if runner.is_none_or(|runner| runner.pod.uid != holder.uid) {
                let cool_down = pool.map_or(claim.cool_down, |pool| pool.cool_down);
                plan.holder_gone.push((claim.clone(), cool_down));
            }
        } else if let Some(reason) = situation.fault_of(claim, without_node.contains(name)) {
            plan.delete.push((claim.clone(), reason));
        } else if let Some(pool) = pool.filter(|pool| pool.max_idle > claim.max_idle) {
            plan.extend.push((claim.clone(), pool.clone()));
        } else if situation.time_since(claim.idle_since()) >= claim.max_idle
            && !kept.contains(name)
            && !survey.answers_a_live_miss(claim)
        {
            plan.delete.push((claim.clone(), Reason::Idle));
        }
    }
    growth::grow_all(situation, &survey, &mut plan);
    plan
}

/// Those of a local volume that no node reaches, and those that wait for a node that is gone.
fn claims_without_node(inventory: &Inventory) -> HashSet<&str> {
    let (mut gone, mut doubtful) = (HashSet::new(), Vec::new());
    for claim in inventory.claims.values() {
        let (name, node) = (claim.name.as_str(), inventory.node(claim.node.as_ref()));
        match inventory.volume_of(claim).map(|volume| &volume.reach) {
            // Trying the recorded node first mostly saves a walk over all of them.
            Some(reach) if reach.is_local() && !node.is_some_and(|node| reach.includes(node)) => {
                doubtful.push((Place::Reach(reach), name));
                gone.insert(name);
            }
            None if claim.phase == Phase::Pending && claim.node.is_some() && node.is_none() => {
                gone.insert(name);
            }
            _ => {}
        }
    }
    if !doubtful.is_empty() {
        let nodes = inventory.nodes.values().map(AsRef::as_ref);
        for reached in ByReach::from_iter(doubtful).take_all(nodes) {
            gone.remove(reached);
        }
    }
    gone
}

/// The pool's newest `spare` spares, which would only be made again if they went.
fn kept_spares<'a>(pool: &Pool, survey: &'a Survey<'_>) -> impl Iterator<Item = &'a str> + use<'a> {
    let claims = survey.claims_of(pool).iter().map(|claim| &***claim);
    let mut spares: Vec<&Claim> = claims.filter(|claim| is_spare(claim, pool)).collect();
    spares.sort_by_key(|claim| Reverse(claim.created));
    spares
        .into_iter()
        .take(pool.spare)
        .map(|claim| claim.name.as_str())
}

impl Situation<'_> {
    fn time_since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    /// Why the claim will never serve a job.
    fn fault_of(&self, claim: &Claim, is_node_gone: bool) -> Option<Reason> {
        let inventory = self.inventory;
        let is_pending = claim.phase == Phase::Pending;
        let volume = inventory.volume_of(claim);
        let is_ours =
            volume.and_then(|volume| volume.belongs_to(&inventory.namespace, &claim.name));
        // The provisioner has handed the claim back to a scheduler, which sees no pod for it.
        let is_handed_back = claim.volume.is_none()
            && claim.node.is_some()
            && !claim.has_selected_node
            && (inventory.classes.get(&claim.class))
                .is_some_and(|class| class.needs_selected_node());
        if claim.phase == Phase::Lost || (is_pending && is_ours == Some(false)) {
            Some(Reason::VolumeGone)
        } else if is_node_gone {
            Some(Reason::NodeGone)
        } else if is_pending && is_handed_back {
            Some(Reason::NoRoom)
        } else if is_pending && self.time_since(claim.created) >= BINDING_PATIENCE {
            Some(Reason::NeverBound)
        } else {
            None
        }
    }
}

fn is_spare(claim: &Claim, pool: &Pool) -> bool {
    claim.key.is_none() && matches!(claim.phase, Phase::Pending | Phase::Bound) && claim.suits(pool)
}
