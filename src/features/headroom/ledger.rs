//! One node's account: what its placeholders hold, against what its runners were promised.
//!
//! The scheduler preempts whichever placeholder it likes, so a node's placeholders count as one pool.
//! A gated runner is released only on capacity that the pool holds beyond every earlier promise.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{placeholder::smallest_size, pods::Placeholder, world::World};
use crate::{
    jobs::{Pod, RunnerPod},
    model::{
        reservation::{RESIZABLE, State},
        resource_list::Size,
    },
};

/// For this long after it appears, a pod may have taken its capacity or not. The API does not show which.
pub const SCHEDULING_TIME: Duration = Duration::from_secs(3);
pub const NO_POD_SLOT: &str = "Too many pods";
/// The scheduler never preempts for a device that a DRA driver serves.
const NO_DEVICE: [&str; 1] = ["cannot allocate all claims"];
const NO_CAPACITY: [&str; 2] = ["Insufficient", NO_POD_SLOT];

/// Whether a gated runner can be released on a placeholder of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Usable,
    /// That depends on a pod that is being scheduled right now.
    Undecided,
    /// A pod that cannot preempt is waiting for this capacity.
    InTheWay,
}

#[derive(Default)]
pub struct Ledger {
    /// By runner's uid: the part of its reservation that no placeholder holds.
    pub missing: HashMap<String, Size>,
    /// By placeholder's name. A gated runner's placeholder with no entry makes up for capacity that the node lost.
    pub offers: HashMap<String, Offer>,
    /// By placeholder's name: what it should shrink to. An empty size means that it should go.
    pub cuts: HashMap<String, Size>,
    /// The account will change with time alone.
    pub is_provisional: bool,
}

/// Whether the pool must still hold the capacity of a runner or a workflow pod.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StillHeld {
    Yes,
    Maybe,
    No,
}

fn still_held(pod: &Pod, now: Instant) -> StillHeld {
    if pod.node.is_some() || pod.has_ended || is_stuck(pod) {
        StillHeld::No
    } else if pod.age(now) < SCHEDULING_TIME {
        StillHeld::Maybe
    } else if pod.standing_refusal().is_none() {
        // The scheduler counts it on the node already, and waits for its volumes or its victims.
        StillHeld::No
    } else {
        StillHeld::Yes
    }
}

/// What the pool holds beyond the promises so far.
struct Balance {
    /// If every pod that is being scheduled has taken its capacity.
    at_best: Size,
    /// If none has.
    at_worst: Size,
}

impl Balance {
    fn promise(&mut self, size: &Size, still_held: StillHeld) {
        if still_held == StillHeld::Yes {
            self.at_best = self.at_best.minus(size);
        }
        if still_held != StillHeld::No {
            self.at_worst = self.at_worst.minus(size);
        }
    }
}

impl Ledger {
    pub fn of(world: &World, node: &str, now: Instant) -> Self {
        let placeholders = world.placeholders_on(node);
        let mut pool: Vec<_> = placeholders.filter(|it| !it.pod.has_ended).collect();
        pool.sort_by_key(|placeholder| placeholder.pod.since);
        let held = (pool.iter()).fold(Size::default(), |sum, it| sum.plus(&it.requests));
        let mut balance = Balance {
            at_best: held.clone(),
            at_worst: held,
        };

        // A shortfall goes to the last of these, so first to a runner that can still be replaced.
        let mut runners: Vec<_> = world.runners_on(node).collect();
        runners.sort_by_cached_key(|runner| {
            let mut own = world.placeholders_of(&runner.pod.uid);
            let has_own = own.any(|it| it.pod.node == runner.destination && !it.pod.has_ended);
            let is_idle = world.workflow_of(runner).is_none();
            (is_idle, !runner.has_started, !has_own, runner.pod.created)
        });
        let (mut ledger, mut promised) = (Self::default(), HashMap::new());
        let mut is_blocked = false;
        for runner in &runners {
            let workflow = world.workflow_of(runner).map(|workflow| &workflow.pod);
            let job = match workflow {
                Some(pod) => still_held(pod, now),
                None if runner.state == State::Claimed => StillHeld::No,
                None => StillHeld::Yes,
            };
            let missing = runner.reserved.minus(&balance.at_best);
            if job == StillHeld::Yes && !missing.is_empty() {
                ledger.missing.insert(runner.pod.uid.clone(), missing);
            }
            balance.promise(&runner.reserved, job);
            if job != StillHeld::No {
                promised.insert(runner.pod.uid.as_str(), runner.reserved.clone());
            }
            ledger.is_provisional |= job == StillHeld::Maybe;
            is_blocked |= workflow.into_iter().chain([&runner.pod]).any(is_stuck);
        }
        for runner in &runners {
            let own = still_held(&runner.pod, now);
            balance.promise(&runner.share, own);
            if own != StillHeld::No {
                let size = promised.entry(runner.pod.uid.as_str()).or_default();
                *size = runner.share.clone().plus(size);
            }
            ledger.is_provisional |= own == StillHeld::Maybe;
        }

        pool.retain(|placeholder| {
            let runner = world.by_uid(&placeholder.runner_uid);
            let offer = runner.and_then(|it| offer(placeholder, it, &mut balance, is_blocked));
            let name = &placeholder.pod.key.name;
            (ledger.offers).extend(offer.map(|offer| (name.clone(), offer)));
            offer.is_none()
        });
        ledger.cuts = cuts(&pool, promised, balance.at_worst);
        ledger
    }
}

/// Whether the pod waits for capacity that only the removal of a placeholder can give it.
fn is_stuck(pod: &Pod) -> bool {
    let cannot_take_it =
        pod.is_refused_for(&NO_DEVICE) || (!pod.can_preempt && pod.is_refused_for(&NO_CAPACITY));
    pod.node.is_none() && !pod.has_ended && cannot_take_it
}

fn offer(
    placeholder: &Placeholder,
    runner: &RunnerPod,
    balance: &mut Balance,
    is_blocked: bool,
) -> Option<Offer> {
    let size = runner.reserved.clone().plus(&runner.share);
    let is_enough = placeholder.requests.covers(&size) && balance.at_best.covers(&size);
    if runner.state != State::Waiting || !is_enough {
        return None;
    }
    let offer = if is_blocked {
        Offer::InTheWay
    } else if balance.at_worst.covers(&size) {
        Offer::Usable
    } else {
        Offer::Undecided
    };
    balance.promise(&size, StillHeld::Yes);
    Some(offer)
}

/// Gives `surplus` back to the node. Each placeholder keeps what its own runner was `promised`.
fn cuts<'a>(
    pool: &[&'a Arc<Placeholder>],
    mut promised: HashMap<&'a str, Size>,
    mut surplus: Size,
) -> HashMap<String, Size> {
    let (mut cuts, mut staying) = (HashMap::new(), Vec::new());
    for placeholder in pool {
        let size = &placeholder.requests;
        let own = promised.entry(&placeholder.runner_uid).or_default();
        let spare = size.minus(own);
        *own = own.minus(size);
        // Only a deletion frees a device. What else the pod held is then reserved again.
        let has_spare_device = (size.0.keys())
            .any(|name| !RESIZABLE.contains(&name.as_str()) && surplus.0.contains_key(name));
        if spare.covers(size) && (surplus.covers(size) || has_spare_device) {
            surplus = surplus.minus(size);
            cuts.insert(placeholder.pod.key.name.clone(), Size::default());
        } else {
            staying.push((placeholder, spare));
        }
    }
    for (placeholder, spare) in staying {
        let size = &placeholder.requests;
        let allowed = size.minus(&smallest_size()).only(&RESIZABLE);
        let cut = allowed.at_most(&spare).at_most(&surplus);
        if !cut.is_empty() {
            surplus = surplus.minus(&cut);
            cuts.insert(placeholder.pod.key.name.clone(), size.minus(&cut));
        }
    }
    cuts
}
