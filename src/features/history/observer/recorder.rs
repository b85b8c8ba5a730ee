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
    database::{self, Database, IdleHeadroom, Retention},
    feed::HEARTBEAT,
    metrics::Metrics,
    objects::{NoPod, Noted},
    usage::Sample,
};
use crate::{
    cluster::store::Key,
    jobs::{Assignment, HookPod, RunnerPod},
    model::{
        history::{self, Failure, Outcome},
        pod::{self, Kind},
        sizing::{
            Amounts, Shard,
            catalogue::{Catalogue, Shards},
            float,
        },
    },
};

/// The most that a crash can lose.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const UNSEEN: &str = "the observer did not see the pod end, so it may have missed a fault";

pub enum Observation {
    Pod {
        pod: Arc<HookPod>,
        failure: Option<Failure>,
        note: Option<Arc<Noted>>,
        assignment: Option<Arc<Assignment>>,
        is_gone: bool,
    },
    /// The uids of all pods, after the first list.
    Listed(HashSet<String>),
    Assigned {
        runner: Key,
        assignment: Arc<Assignment>,
    },
    NoPod {
        namespace: String,
        event: Arc<NoPod>,
        assignment: Option<Arc<Assignment>>,
    },
    /// The view is current. These runners hold a reservation that no workflow pod has taken yet.
    Heartbeat(Vec<Arc<RunnerPod>>),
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
    wanted_sizes: watch::Sender<Option<Shards>>,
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
            catalogue: Catalogue::new(database.learnt()?),
            wanted_sizes,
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
            Observation::Pod {
                pod,
                failure,
                note,
                assignment,
                is_gone,
            } => {
                let (runner, name) = (&pod.runner, &pod.key.name);
                if pod.kind == Some(Kind::Workflow) {
                    let note = note.and_then(|note| note.take());
                    let mut job = self.job_with(&pod, note);
                    if let Some(assignment) = assignment {
                        job.assign(&assignment);
                    }
                    job.follow(&pod, failure, now);
                    if is_gone || pod.status.is_over {
                        job.record.end(pod.status.finished_at.unwrap_or(now));
                        self.ended.push_back(job);
                    } else {
                        self.running.insert(pod.key.clone(), job);
                    }
                } else if let Some(job) = self.job_of(&runner.namespace, &runner.name) {
                    job.note_step(name, failure);
                }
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
            Observation::NoPod {
                namespace,
                event,
                assignment,
            } => self.add_without_pod(&namespace, &event, assignment.as_deref()),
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
    fn job_with(&mut self, pod: &HookPod, note: Option<history::Note>) -> Job {
        match self.running.remove(&pod.key) {
            Some(job) if job.record.id == pod.uid => return job,
            Some(earlier) => self.end_unseen(earlier),
            None => {}
        }
        Job::of_pod(pod, note)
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
                    Some(Failure::new(event.outcome, job.record.reason)),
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

    fn count_idle(&mut self, runner: &RunnerPod) {
        let (scale_set, size) = (
            runner.facts.scale_set.clone().unwrap_or_default(),
            &runner.reserved,
        );
        let (idle, amounts) = (
            self.idle_headroom.entry(scale_set).or_default(),
            Amounts::of(size),
        );
        let held =
            |amount: Option<u64>| float(amount.unwrap_or_default()) * HEARTBEAT.as_secs_f64();
        idle.cpu_millis += held(amounts.cpu_millis);
        idle.memory_bytes += held(amounts.memory_bytes);
        idle.gpus += held(Some(history::gpus(size)));
    }
}
