//! Following each job from its workflow pod's creation to its end. The recorder alone writes the database.

mod job;
mod saving;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    task::block_in_place,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use self::job::Job;
use super::{
    catalogue::{Catalogue, Shards},
    database::{self, Database, IdleHeadroom, Retention},
    feed::HEARTBEAT,
    metrics::Metrics,
    objects::{Assignment, HookPod, IdleReservation, NoPod, Warning},
    usage::Sample,
};
use crate::{
    cluster::store::Key,
    model::{
        history::{self, Outcome, Trouble},
        pod,
        sizing::{Amounts, Shard, float},
    },
};

/// The most that a crash can lose.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const UNSEEN: &str = "the observer did not see the pod end, so it may have missed a fault";

pub enum Observation {
    Pod {
        key: Key,
        pod: Arc<HookPod>,
        assignment: Option<Arc<Assignment>>,
        is_gone: bool,
    },
    /// The uids of all pods, after the first list.
    Listed(HashSet<String>),
    Assigned {
        runner: Key,
        assignment: Arc<Assignment>,
    },
    Warning {
        namespace: String,
        warning: Arc<Warning>,
        assignment: Option<Arc<Assignment>>,
    },
    /// The watch of pods is connected.
    Heartbeat(Vec<Arc<IdleReservation>>),
    Usage {
        samples: Vec<(Key, Sample)>,
        problem: Option<String>,
    },
    /// The sizes that the ConfigMaps held at the start.
    Published(Vec<Arc<Shard>>),
}

pub struct Recorder {
    database: Database,
    retention: Retention,
    metrics: Metrics,
    /// By workflow pod.
    running: HashMap<Key, Job>,
    /// Not stored yet, the oldest first.
    ended: VecDeque<Job>,
    idle_headroom: BTreeMap<String, IdleHeadroom>,
    observed_until: Option<Timestamp>,
    usage_problem: Option<String>,
    is_state_stored: bool,
    is_failing: bool,
    catalogue: Catalogue,
}

impl Recorder {
    pub fn new(
        database: Database,
        retention: Retention,
        metrics: Metrics,
        wanted_sizes: watch::Sender<Option<Shards>>,
    ) -> Result<Self, database::Error> {
        let running = database.running()?.into_iter();
        Ok(Self {
            running: running
                .map(|record| {
                    (
                        Key::new(&record.namespace, &record.pod),
                        Job::stored(record),
                    )
                })
                .collect(),
            ended: VecDeque::new(),
            idle_headroom: BTreeMap::new(),
            observed_until: database.observed_until()?,
            usage_problem: None,
            is_state_stored: true,
            is_failing: false,
            catalogue: Catalogue::new(database.learnt()?, wanted_sizes),
            database,
            retention,
            metrics,
        })
    }

    pub async fn run(
        mut self,
        mut observations: mpsc::Receiver<Observation>,
        shutdown: CancellationToken,
    ) {
        let mut saves = interval(SAVE_EVERY);
        saves.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(observation) = observations.recv() => self.observe(observation, Timestamp::now()),
                _ = saves.tick() => block_in_place(|| self.save(Timestamp::now())),
                () = shutdown.cancelled() => break,
            }
        }
        while let Ok(observation) = observations.try_recv() {
            self.observe(observation, Timestamp::now());
        }
        block_in_place(|| self.save(Timestamp::now()));
    }

    fn observe(&mut self, observation: Observation, now: Timestamp) {
        match observation {
            Observation::Pod { key, pod, .. } if pod.is_step => {
                if let Some(job) = self.job_of(&key.namespace, &pod.runner) {
                    job.note_step(
                        &key.name,
                        pod.status.trouble_after(job.record.steps.get(&key.name)),
                    );
                }
            }
            Observation::Pod {
                key,
                pod,
                assignment,
                is_gone,
            } => {
                self.follow(&key, &pod, assignment.as_deref(), is_gone, now);
            }
            Observation::Listed(uids) => {
                let gone = self
                    .running
                    .extract_if(|_, job| !uids.contains(&job.record.id));
                for (_, job) in gone.collect::<Vec<_>>() {
                    self.end_unseen(job);
                }
            }
            Observation::Assigned { runner, assignment } => {
                if let Some(job) = self.job_of(&runner.namespace, &runner.name) {
                    job.assign(&assignment);
                }
            }
            Observation::Warning {
                namespace,
                warning,
                assignment,
            } => match &*warning {
                Warning::NoPod(event) => {
                    self.add_without_pod(&namespace, event, assignment.as_deref());
                }
                Warning::Obstacle {
                    pod,
                    uid,
                    reason,
                    message,
                } => {
                    let job = self.running.get_mut(&Key::new(&namespace, pod));
                    if let Some(job) = job.filter(|job| job.record.id == *uid) {
                        job.meet_obstacle(reason, message);
                    }
                }
            },
            Observation::Heartbeat(reservations) => {
                for reservation in &reservations {
                    self.count_idle(reservation);
                }
                (self.observed_until, self.is_state_stored) = (Some(now), false);
            }
            Observation::Usage { samples, problem } => {
                for (key, sample) in samples {
                    self.running
                        .entry(key)
                        .and_modify(|job| job.sample(&sample));
                }
                self.is_state_stored &= problem == self.usage_problem;
                self.usage_problem = problem;
            }
            Observation::Published(shards) => self.catalogue.adopt(&shards),
        }
    }

    fn job_of(&mut self, namespace: &str, runner: &str) -> Option<&mut Job> {
        let job = self
            .running
            .get_mut(&Key::new(namespace, &pod::workflow_name(runner)))?;
        (job.record.runner == runner).then_some(job)
    }

    /// A pod that is seen again after its end makes a new job here, which the database then turns down.
    fn follow(
        &mut self,
        key: &Key,
        pod: &HookPod,
        assignment: Option<&Assignment>,
        is_gone: bool,
        now: Timestamp,
    ) {
        let mut job = match self.running.remove(key) {
            Some(job) if job.record.id == pod.uid => job,
            other => {
                if let Some(earlier) = other {
                    self.end_unseen(earlier);
                }
                Job::of_pod(key, pod)
            }
        };
        // A job that was running before a restart has its note stored already.
        drop(pod.note.take());
        if let Some(assignment) = assignment {
            job.assign(assignment);
        }
        job.follow(pod, now);
        if is_gone || pod.status.is_over {
            job.record.end(pod.status.finished_at.unwrap_or(now));
            self.ended.push_back(job);
        } else {
            self.running.insert(key.clone(), job);
        }
    }

    fn end_unseen(&mut self, mut job: Job) {
        let record = &mut job.record;
        let saw_no_fault = !record.outcome.is_failure();
        record.end(self.observed_until.unwrap_or_default());
        if saw_no_fault {
            record.outcome = Outcome::Finished;
            UNSEEN.clone_into(&mut record.reason);
        }
        self.ended.push_back(job);
    }

    fn add_without_pod(&mut self, namespace: &str, event: &NoPod, assignment: Option<&Assignment>) {
        let mut job = Job::without_pod(namespace, event);
        if event.pod != pod::workflow_name(&event.runner) {
            if let Some(parent) = self.job_of(namespace, &event.runner) {
                parent.note_step(
                    &event.pod,
                    Some(Trouble::new(event.outcome, job.record.reason)),
                );
            }
            return;
        }
        // A replica whose watch was behind may have missed a pod that was stored.
        let admitted = event.at - SignedDuration::from_secs(history::STORED_WITHIN_SECONDS.into());
        let has_pod = || {
            self.database
                .has_pod(namespace, &event.pod, admitted)
                .unwrap_or(false)
        };
        if event.outcome == Outcome::Denied || !has_pod() {
            if let Some(assignment) = assignment {
                job.assign(assignment);
            }
            self.ended.push_back(job);
        }
    }

    fn count_idle(&mut self, IdleReservation { scale_set, size }: &IdleReservation) {
        let (idle, amounts) = (
            self.idle_headroom.entry(scale_set.clone()).or_default(),
            Amounts::of(size),
        );
        let held =
            |amount: Option<u64>| float(amount.unwrap_or_default()) * HEARTBEAT.as_secs_f64();
        idle.cpu_millis += held(amounts.cpu_millis);
        idle.memory_bytes += held(amounts.memory_bytes);
        idle.gpus += held(Some(history::gpus(size)));
    }
}
