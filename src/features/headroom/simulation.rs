//! Runs the real world, ledger, decisions and pacing against a model of a cluster, in seeded disorder.

mod cluster;
pub(super) mod pods;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::cluster::Cluster;
use super::{
    decide::{Action, Wanted},
    memory::Memory,
    pods::Placeholder,
    world::{Subject, Update, World},
};
use crate::{
    cluster::store::{Key, Trim},
    jobs::{HookPod, Pod, RunnerPod},
};

const TICK: Duration = Duration::from_millis(500);
const RESYNC: Duration = Duration::from_secs(25);
const JOBS: usize = 24;
/// Jobs arrive and faults strike for this long.
const STORM: u32 = 200;
/// Longer than any pause or deadline that a fault can leave behind.
const CALM: u32 = 700;
/// Ticks at the end in which nothing may be written.
const QUIET: u32 = 120;

/// Shows the cluster late, and without the states that came and went meanwhile.
struct Watch<T> {
    shown: BTreeMap<Key, Arc<T>>,
    cut_for: u32,
}

impl<T: Trim + Clone> Watch<T> {
    fn new() -> Self {
        Self {
            shown: BTreeMap::new(),
            cut_for: 0,
        }
    }

    fn catch_up(
        &mut self,
        truth: &BTreeMap<Key, T>,
        pod_of: fn(&mut T) -> &mut Pod,
        now: Instant,
    ) -> Vec<(Key, Option<Arc<T>>)> {
        if self.cut_for > 0 {
            self.cut_for -= 1;
            return Vec::new();
        }
        let gone = self.shown.extract_if(.., |key, _| !truth.contains_key(key));
        let mut changes: Vec<_> = gone.map(|(key, _)| (key, None)).collect();
        for (key, pod) in truth {
            let (mut pod, before) = (pod.clone(), self.shown.get(key));
            pod_of(&mut pod).since = now;
            before.inspect(|before| pod.carry_over(before));
            if before.is_none_or(|before| **before != pod) {
                let pod = Arc::new(pod);
                self.shown.insert(key.clone(), pod.clone());
                changes.push((key.clone(), Some(pod)));
            }
        }
        changes
    }
}

struct Leader {
    world: World,
    memory: Memory,
    runners: Watch<RunnerPod>,
    placeholders: Watch<Placeholder>,
    workflows: Watch<HookPod>,
    queue: BTreeMap<Subject, Instant>,
    resync_at: Instant,
}

impl Leader {
    fn new(now: Instant) -> Self {
        Self {
            world: World::default(),
            memory: Memory::default(),
            runners: Watch::new(),
            placeholders: Watch::new(),
            workflows: Watch::new(),
            queue: BTreeMap::new(),
            resync_at: now,
        }
    }

    /// `is_lost` says whether a wake-up, a request or an answer is lost. Returns how many writes it tried.
    fn tick(&mut self, cluster: &mut Cluster, mut is_lost: impl FnMut() -> bool) -> usize {
        let now = cluster.now;
        let runners = (self.runners).catch_up(&cluster.runners, |it| &mut it.pod, now);
        let placeholders =
            (self.placeholders).catch_up(&cluster.placeholders, |it| &mut it.pod, now);
        let workflows = (self.workflows).catch_up(&cluster.workflows, |it| &mut it.pod, now);
        let updates = (runners.into_iter().map(|(k, v)| Update::Runner(k, v)))
            .chain((placeholders.into_iter()).map(|(k, v)| Update::Placeholder(k, v)))
            .chain(workflows.into_iter().map(|(k, v)| Update::Workflow(k, v)));
        for update in updates {
            let subjects = self.world.apply(update).into_iter();
            (self.queue).extend(subjects.filter(|_| !is_lost()).map(|it| (it, now)));
        }
        if now >= self.resync_at {
            self.resync_at = now + RESYNC;
            self.memory.forget(&self.world, now);
            (self.queue).extend(self.world.subjects().into_iter().map(|it| (it, now)));
        }
        let due: Vec<_> = self.queue.extract_if(.., |_, at| *at <= now).collect();
        let mut writes = 0;
        for (subject, _) in due {
            let runner = self.world.runner_of(&subject);
            let wanted = runner.map(|runner| Wanted {
                size: runner.reserved.clone(),
                ..Wanted::default()
            });
            let decision = (self.memory).judge(&self.world, &subject, wanted.as_ref(), now);
            (self.queue).extend(decision.again_in.map(|time| (subject.clone(), now + time)));
            let Some(action) = decision.action else {
                continue;
            };
            writes += 1;
            let was_sent = !is_lost();
            let is_done = was_sent && cluster.perform(&action, runner.map(|it| &**it));
            let failure = (!was_sent || is_lost()).then(|| "timed out".to_owned());
            if is_done && failure.is_none() && matches!(action, Action::DeleteRunner(_)) {
                let node = runner.and_then(|runner| runner.destination.as_deref());
                self.memory.note_deletion(&subject, node, now);
            }
            self.memory.note_result(&subject, failure);
        }
        writes
    }
}

struct Tally {
    cluster: Cluster,
    faults: usize,
    writes: usize,
    late_writes: usize,
}

fn run(seed: u64, has_faults: bool) -> Tally {
    let mut chance = Rng::with_seed(seed);
    let mut cluster = Cluster::new(chance.fork(), has_faults);
    let mut leader = Leader::new(cluster.now);
    let arrivals: Vec<_> = (0..JOBS).map(|_| chance.u32(0..STORM / 2)).collect();
    let (mut faults, mut writes, mut late_writes) = (0, 0, 0);
    for tick in 0..STORM + CALM {
        let is_stormy = has_faults && tick < STORM;
        for _ in arrivals.iter().filter(|arrival| **arrival == tick) {
            cluster.add_job();
        }
        if is_stormy && chance.u8(0..6) == 0 {
            faults += 1;
            match chance.u8(0..8) {
                0 => leader = Leader::new(cluster.now),
                1 => leader.runners.cut_for = chance.u32(1..20),
                2 => leader.placeholders.cut_for = chance.u32(1..20),
                3 => leader.workflows.cut_for = chance.u32(1..20),
                4 => cluster.drain_a_node(),
                5 => cluster.delete_a_placeholder(),
                _ => cluster.add_ordinary_pod(),
            }
        }
        cluster.tick(TICK);
        let written = leader.tick(&mut cluster, || is_stormy && chance.u8(0..10) == 0);
        writes += written;
        if tick >= STORM + CALM - QUIET {
            late_writes += written;
        }
    }
    Tally {
        cluster,
        faults,
        writes,
        late_writes,
    }
}

#[test]
fn after_any_faults_no_runner_stays_gated_beside_free_capacity_and_writes_stop() {
    let mut still_gated = 0;
    for seed in 0..40 {
        let outcome = run(seed, true);
        assert_eq!(outcome.cluster.complaints(), [""; 0], "seed {seed}");
        assert_eq!(outcome.late_writes, 0, "seed {seed}");
        let (writes, limit) = (outcome.writes, 10 * (JOBS + outcome.faults));
        assert!(writes <= limit, "seed {seed}: {writes} writes");
        still_gated += outcome.cluster.gated().count();
    }
    assert!(still_gated > 0, "no run ended with a full cluster");
}

#[test]
fn without_faults_every_workflow_pod_finds_its_capacity_whichever_placeholder_it_preempts() {
    let mut preempted = 0;
    for seed in 0..20 {
        let outcome = run(seed, false);
        let tally = &outcome.cluster.tally;
        assert_eq!(outcome.cluster.complaints(), [""; 0], "seed {seed}");
        let harm = (tally.refused_workflows, tally.deleted, tally.unreserved);
        assert_eq!(harm, (0, 0, 0), "seed {seed}");
        let writes = outcome.writes;
        assert!(writes <= 10 * JOBS, "seed {seed}: {writes} writes");
        preempted += tally.preempted;
    }
    assert!(preempted > 100, "only {preempted} preemptions");
}
