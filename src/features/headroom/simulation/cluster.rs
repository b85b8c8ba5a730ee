//! A model of the API server, the scheduler, ARC and the hooks.

mod scheduler;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::scheduler::Scheduler;
use super::pods::{self, size};
use crate::{
    cluster::store::Key,
    features::headroom::{decide::Action, pods::Placeholder},
    jobs::{Gates, HookPod, RunnerPod},
    model::{pod::workflow_name, reservation::State, resource_list::Size},
};

const NODES: [&str; 3] = ["cpu=5", "cpu=9", "cpu=9500m,acme.io/gpu=2"];
const JOB_SIZES: [&str; 4] = ["cpu=1", "cpu=1", "cpu=4", "cpu=2,acme.io/gpu=1"];

#[derive(Default)]
pub struct Tally {
    pub preempted: usize,
    pub refused_workflows: usize,
    pub deleted: usize,
    pub unreserved: usize,
}

/// A runner from its creation until its pod has gone.
struct Job {
    runner: RunnerPod,
    /// Ticks until its next stage, counted while its pods have nodes.
    wait: u32,
    /// As with `minRunners`.
    stays_idle: bool,
    has_workflow: bool,
}

pub struct Cluster {
    pub now: Instant,
    /// Those that the controller's store keeps.
    pub runners: BTreeMap<Key, RunnerPod>,
    pub placeholders: BTreeMap<Key, Placeholder>,
    pub workflows: BTreeMap<Key, HookPod>,
    pub tally: Tally,
    jobs: BTreeMap<Key, Job>,
    scheduler: Scheduler,
    /// Ordinary pods by uid, and drained nodes by name, with the ticks that they have left.
    passing: BTreeMap<String, u32>,
    has_faults: bool,
    chance: Rng,
    serial: u32,
}

impl Cluster {
    pub fn new(mut chance: Rng, has_faults: bool) -> Self {
        Self {
            now: Instant::now(),
            runners: BTreeMap::new(),
            placeholders: BTreeMap::new(),
            workflows: BTreeMap::new(),
            tally: Tally::default(),
            jobs: BTreeMap::new(),
            scheduler: Scheduler::new(NODES.map(size), chance.fork()),
            passing: BTreeMap::new(),
            has_faults,
            chance,
            serial: 0,
        }
    }

    fn uid(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    pub fn add_job(&mut self) {
        let (uid, job) = (self.uid(), self.chance.choice(JOB_SIZES).unwrap());
        let job = Job {
            runner: pods::runner(&format!("runner-{uid}"), &uid, size(job), self.now),
            wait: self.chance.u32(1..10),
            stays_idle: self.chance.u8(0..3) == 0,
            has_workflow: false,
        };
        self.jobs.insert(job.runner.pod.key.clone(), job);
    }

    pub fn add_ordinary_pod(&mut self) {
        let (uid, node) = (self.uid(), self.scheduler.any_node());
        let cpu = size(&format!("cpu={}", self.chance.u8(1..5)));
        self.scheduler.submit(&uid, cpu, Some(&node), 0, true);
        self.passing.insert(uid, self.chance.u32(1..60));
    }

    pub fn delete_a_placeholder(&mut self) {
        let placeholder = self.chance.choice(self.placeholders.values());
        placeholder.inspect(|it| self.scheduler.remove(&it.pod.uid));
    }

    pub fn drain_a_node(&mut self) {
        let node = self.scheduler.any_node();
        self.scheduler.drain(&node);
        self.passing.insert(node, self.chance.u32(1..60));
    }

    pub fn tick(&mut self, time: Duration) {
        self.now += time;
        self.passing.retain(|name, ticks| {
            *ticks -= 1;
            if *ticks == 0 {
                self.scheduler.remove(name);
            }
            *ticks > 0
        });
        for key in self.jobs.keys().cloned().collect::<Vec<_>>() {
            self.advance(&key);
        }
        self.tally.preempted += self.scheduler.run();
        let scheduler = &self.scheduler;
        (self.placeholders).retain(|_, it| scheduler.report(&mut it.pod));
        for workflow in self.workflows.values_mut() {
            scheduler.report(&mut workflow.pod);
            self.tally.refused_workflows += usize::from(workflow.pod.standing_refusal().is_some());
        }
        for job in self.jobs.values_mut() {
            scheduler.report(&mut job.runner.pod);
        }
        let runners = self.jobs.iter().map(|(key, job)| (key, &job.runner));
        self.runners = runners
            .filter(|(_, runner)| State::OPEN.contains(&runner.state))
            .map(|(key, runner)| (key.clone(), runner.clone()))
            .collect();
    }

    /// A runner starts, creates its workflow pod, ends, and is deleted a while later.
    fn advance(&mut self, key: &Key) {
        let (uid, job) = (self.uid(), self.jobs.get_mut(key).unwrap());
        let workflow_key = Key::new(&key.namespace, &workflow_name(&key.name));
        let workflow = self.workflows.get(&workflow_key);
        if job.runner.pod.node.is_none() || workflow.is_some_and(|it| it.pod.node.is_none()) {
            return;
        }
        job.wait = job.wait.saturating_sub(1);
        if job.wait > 0 {
            return;
        }
        job.wait = self.chance.u32(1..20);
        let runner = &mut job.runner;
        if !runner.has_started {
            runner.has_started = true;
        } else if runner.pod.has_ended {
            self.jobs.remove(key);
        } else if job.has_workflow {
            runner.pod.has_ended = true;
            self.scheduler.remove(&runner.pod.uid);
            (self.workflows.remove(&workflow_key)).inspect(|it| self.scheduler.remove(&it.pod.uid));
        } else if !job.stays_idle {
            job.has_workflow = true;
            let mut workflow = pods::workflow(&uid, runner, self.now);
            workflow.pod.can_preempt = !self.has_faults || self.chance.u8(0..8) > 0;
            let (job, node) = (runner.reserved.clone(), runner.pod.node.as_deref());
            (self.scheduler).submit(&uid, job, node, 0, workflow.pod.can_preempt);
            self.scheduler.tolerate_drains(&uid);
            self.workflows.insert(workflow_key, workflow);
        }
    }

    /// As the API server would: nothing happens to a pod that is not the version that was judged.
    pub fn perform(&mut self, action: &Action, judged: Option<&RunnerPod>) -> bool {
        let uid = self.uid();
        match (action, judged) {
            (Action::Reserve(name), Some(runner)) => {
                self.create(pods::placeholder(name, &uid, runner, None, self.now), None)
            }
            (Action::Replace(name, size), Some(runner)) => {
                let placeholder = pods::placeholder(name, &uid, runner, Some(size), self.now);
                self.create(placeholder, runner.destination.as_deref())
            }
            (Action::Shrink(seen, size), _) => {
                let stored = self.placeholders.get_mut(&seen.pod.key);
                let stored = stored.filter(|stored| stored.pod.uid == seen.pod.uid);
                self.scheduler.resize(&seen.pod.uid, size);
                stored.map(|it| it.requests.clone_from(size)).is_some()
            }
            (Action::Remove(seen), _) => {
                let stored = self.placeholders.get(&seen.pod.key).map(|it| &it.pod);
                let is_same =
                    stored.is_some_and(|it| (&it.uid, &it.node) == (&seen.pod.uid, &seen.pod.node));
                if is_same {
                    self.placeholders.remove(&seen.pod.key);
                    self.scheduler.remove(&seen.pod.uid);
                }
                is_same
            }
            (Action::ReleaseOther(other, placeholder), _) => {
                self.change_runner(&Action::Release(placeholder.clone()), other, &uid)
            }
            (_, Some(runner)) => self.change_runner(action, runner, &uid),
            (_, None) => unreachable!("{action:?} needs a runner"),
        }
    }

    fn create(&mut self, placeholder: Placeholder, node: Option<&str>) -> bool {
        let (key, uid) = (placeholder.pod.key.clone(), &placeholder.pod.uid);
        let is_new = !self.placeholders.contains_key(&key);
        if is_new {
            (self.scheduler).submit(uid, placeholder.requests.clone(), node, -1, false);
            node.inspect(|_| self.scheduler.tolerate_drains(uid));
            self.placeholders.insert(key, placeholder);
        }
        is_new
    }

    fn change_runner(&mut self, action: &Action, judged: &RunnerPod, new_uid: &str) -> bool {
        let version = |it: &RunnerPod| (it.pod.uid.clone(), it.state, it.has_started);
        let stored = self.jobs.get_mut(&judged.pod.key).map(|it| &mut it.runner);
        let Some(runner) = stored.filter(|stored| version(stored) == version(judged)) else {
            return false;
        };
        match action {
            Action::Mark(state) => runner.state = *state,
            Action::Release(placeholder) => {
                runner.state = State::Held;
                runner.destination.clone_from(&placeholder.pod.node);
            }
            Action::GiveUp(_) => {
                runner.state = State::Cancelled;
                self.tally.unreserved += 1;
            }
            Action::DeleteRunner(_) => {
                assert!(!runner.has_started, "a started runner was deleted");
                self.scheduler.remove(&runner.pod.uid);
                let job = runner.reserved.clone();
                *runner = pods::runner(&judged.pod.key.name, new_uid, job, self.now);
                self.tally.deleted += 1;
            }
            _ => unreachable!("{action:?}"),
        }
        if runner.state != State::Waiting && runner.gates != Gates::None {
            runner.gates = Gates::None;
            let (uid, node) = (&runner.pod.uid, runner.destination.as_deref());
            (self.scheduler).submit(uid, runner.share.clone(), node, 0, true);
            self.scheduler.delay_binding(uid, self.chance.u32(0..12));
        }
        true
    }

    pub fn gated(&self) -> impl Iterator<Item = &RunnerPod> {
        (self.runners.values()).filter(|runner| runner.state == State::Waiting)
    }

    /// What is wrong with a cluster that has come to rest. It counts from the pods, not from the ledger.
    pub fn complaints(&self) -> Vec<String> {
        let mut complaints = Vec::new();
        for (node, unused) in self.scheduler.unused_by_all_but_placeholders() {
            let add = |sum: Size, size: &Size| sum.plus(size);
            let promised = (self.runners.values())
                .filter(|it| it.destination.as_ref() == Some(&node))
                .map(|it| &it.reserved)
                .fold(Size::default(), add);
            let held = (self.placeholders.values())
                .filter(|it| it.pod.node.as_ref() == Some(&node))
                .map(|it| &it.requests)
                .fold(Size::default(), add);
            // A placeholder that stays for its GPU alone cannot shrink below 1m of CPU.
            let most = promised.clone().plus(&size("cpu=2m"));
            let free = unused.minus(&promised.clone().at_least(&held.at_most(&most)));
            let fitting = self
                .gated()
                .find(|runner| free.covers(&runner.reserved.clone().plus(&runner.share)));
            complaints.extend(fitting.map(|it| format!("{} fits on {node}", it.pod.key)));
            if unused.covers(&promised) && !(held.covers(&promised) && most.covers(&held)) {
                complaints.push(format!("{node} holds {held} for {promised}"));
            }
        }
        let stuck = (self.runners.values()).filter(|it| it.gates == Gates::None && !it.has_started);
        complaints.extend(stuck.map(|it| format!("{} never started", it.pod.key)));
        complaints
    }
}
