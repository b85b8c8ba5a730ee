//! Following each job from when its runner has work to its end. The recorder alone writes the database.

mod clock;
mod job;
mod saving;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::block_in_place,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use self::{clock::Clock, job::Job};
use super::{
    database::{self, Database, Idler, Retention},
    feed::HEARTBEAT,
    metrics::Metrics,
    objects::{NoPod, Noted},
    usage::Sample,
};
use crate::{
    cluster::store::Key,
    jobs::{Assignment, RunnerPod, Sighting},
    model::{
        history::{self, Hours, Record},
        pod::{self, Kind},
        sizing::{
            Amounts, Shard,
            catalogue::{Catalogue, Shards},
        },
    },
};

/// The most that a crash can lose.
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// How long the API server keeps an Event by default, and more.
const EVENTS_LAST: SignedDuration = SignedDuration::from_hours(24);

pub enum News {
    Seen(Sighting, Option<Arc<Noted>>),
    NoPod(Arc<NoPod>),
}

pub enum Observation {
    /// `key` is the runner's. The runner and its assignment are as the view has them now.
    Job {
        key: Key,
        news: News,
        runner: Option<Arc<RunnerPod>>,
        assignment: Option<Arc<Assignment>>,
    },
    /// The uids of all pods, after the first list.
    Listed(HashSet<String>),
    /// All earlier news has been sent.
    Tick { is_current: bool },
    /// The view is current. These runners hold a reservation that no workflow pod has taken yet.
    Heartbeat(Vec<Arc<RunnerPod>>),
    Usage {
        samples: Vec<(Key, Sample)>,
        problem: Option<String>,
    },
    /// A question about the job of the runner with this uid.
    Asked(String, oneshot::Sender<Option<Record>>),
    /// The sizes that the ConfigMaps held at the start.
    Published(Vec<Arc<Shard>>),
}

pub struct Recorder {
    database: Database,
    retention: Retention,
    metrics: Metrics,
    /// By runner.
    running: HashMap<Key, Job>,
    /// Not stored yet, the oldest first.
    ended: VecDeque<Job>,
    idle_headroom: BTreeMap<Idler, Hours>,
    /// By the name of a workflow pod that is not plainly its runner's: that runner.
    odd_names: HashMap<Key, Key>,
    clock: Clock,
    /// What ages records. It also distrusts the time at which the observer starts.
    calendar: Clock,
    last_relief: Option<Instant>,
    has_reserve: bool,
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
                .map(|it| (Key::new(&it.namespace, &it.runner), Job::resumed(it)))
                .collect(),
            ended: VecDeque::new(),
            idle_headroom: BTreeMap::new(),
            odd_names: HashMap::new(),
            clock: Clock::starting_at(Timestamp::now()),
            calendar: Clock::starting_at(database.aged_until()?.unwrap_or(Timestamp::MAX)),
            last_relief: None,
            has_reserve: false,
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
                Some(observation) = observations.recv() => {
                    let now = self.clock.follow(Timestamp::now());
                    self.observe(observation, now);
                }
                _ = saves.tick() => {
                    let now = self.clock.follow(Timestamp::now());
                    block_in_place(|| self.save(now));
                }
                () = shutdown.cancelled() => break,
            }
        }
        let now = self.clock.follow(Timestamp::now());
        while let Ok(observation) = observations.try_recv() {
            self.observe(observation, now);
        }
        self.close_where(|job| job.course.end().is_some());
        block_in_place(|| self.save(now));
        self.print_unwritten(0);
    }

    fn observe(&mut self, observation: Observation, now: Timestamp) {
        let last_seen = self.observed_until.unwrap_or_default();
        match observation {
            Observation::Job {
                key,
                news,
                runner,
                assignment,
            } => {
                let runner = match &news {
                    News::Seen(Sighting::Runner { pod, .. }, _) => Some(pod.clone()),
                    _ => runner,
                };
                let Some(job) = self.job_for(&key, &news, runner, assignment, now) else {
                    return;
                };
                job.update(|job| match &news {
                    News::Seen(sighting, note) => job.see(sighting, note.as_deref(), now),
                    News::NoPod(event) => job.hear(event),
                });
                job.notice_end(last_seen, now);
                if let News::Seen(Sighting::Pod { pod, .. }, _) = news
                    && pod.kind == Some(Kind::Workflow)
                    && runner_by_name(&pod.key) != key
                {
                    self.odd_names.insert(pod.key.clone(), key);
                }
            }
            Observation::Listed(uids) => {
                for job in self.running.values_mut() {
                    job.course.has_gap = true;
                    job.course.keep_only(|uid| uids.contains(uid));
                    job.notice_end(last_seen, now);
                }
            }
            Observation::Tick { is_current: true } => {
                self.observed_until = Some(now);
                self.close_where(|job| job.is_settled(now));
            }
            Observation::Tick { is_current: false } => {
                self.running
                    .values_mut()
                    .for_each(|job| job.course.has_gap = true);
            }
            Observation::Heartbeat(reservations) => {
                for runner in &reservations {
                    self.count_idle(runner);
                }
                self.is_state_stored = false;
            }
            Observation::Usage { samples, problem } => {
                for (pod, sample) in samples {
                    let key =
                        (self.odd_names.get(&pod).cloned()).unwrap_or_else(|| runner_by_name(&pod));
                    (self.running.entry(key)).and_modify(|job| job.sample(&pod.name, &sample));
                }
                self.is_state_stored &= problem == self.usage_problem;
                self.usage_problem = problem;
            }
            Observation::Asked(uid, answer) => {
                let running = self
                    .running
                    .values()
                    .map(|job| &job.record)
                    .find(|it| it.id == uid)
                    .cloned();
                drop(answer.send(running.or_else(|| self.database.record(&uid).ok())));
            }
            Observation::Published(shards) => self.catalogue.adopt(&shards),
        }
    }

    /// The job that `news` is about. `None` for an idle runner, and for a job whose record is closed.
    fn job_for(
        &mut self,
        key: &Key,
        news: &News,
        runner: Option<Arc<RunnerPod>>,
        assignment: Option<Arc<Assignment>>,
        now: Timestamp,
    ) -> Option<&mut Job> {
        let is_superseded =
            |job: &Job| matches!(news, News::Seen(it, _) if job.course.is_superseded_by(it));
        if self.running.get(key).is_some_and(is_superseded) {
            let earlier = self.running.remove(key)?;
            self.ended
                .push_back(earlier.close(self.observed_until.unwrap_or_default()));
        }
        if self.running.contains_key(key) {
            return self.running.get_mut(key);
        }
        let of_runner = runner.as_ref().map(|it| (&*it.pod.uid, it.pod.created));
        let (id, since) = match news {
            News::Seen(Sighting::Pod { pod, .. }, _) if pod.kind == Some(Kind::Workflow) => {
                of_runner.unwrap_or((&pod.uid, pod.created))
            }
            News::NoPod(event) if event.pod == pod::workflow_name(&key.name) => {
                of_runner.unwrap_or((&event.note.uid, event.at - EVENTS_LAST))
            }
            _ => of_runner.filter(|_| assignment.as_ref().is_some_and(|it| it.work.is_some()))?,
        };
        let is_same = |job: &Job| {
            (&job.record.namespace, &job.record.runner) == (&key.namespace, &key.name)
                && job.record.created_at >= since
        };
        if self.ended.iter().any(is_same) || self.database.has_job(key, since).unwrap_or(false) {
            return None;
        }
        let mut job = Job::new(id, key, now.max(since));
        let runner = runner.map(|pod| Sighting::Runner {
            pod,
            is_gone: false,
        });
        for sighting in assignment.map(Sighting::Assigned).into_iter().chain(runner) {
            job.see(&sighting, None, now);
        }
        Some(self.running.entry(key.clone()).or_insert(job))
    }

    fn close_where(&mut self, is_done: impl Fn(&Job) -> bool) {
        let last_seen = self.observed_until.unwrap_or_default();
        let done = self.running.extract_if(|_, job| is_done(job));
        self.ended.extend(done.map(|(_, job)| job.close(last_seen)));
        self.odd_names
            .retain(|_, runner| self.running.contains_key(runner));
    }

    fn count_idle(&mut self, runner: &RunnerPod) {
        let idler = Idler {
            namespace: runner.pod.key.namespace.clone(),
            scale_set: runner.facts.scale_set.clone().unwrap_or_default(),
            labels: history::own_labels(&runner.facts.pod()),
        };
        let (size, seconds) = (&runner.reserved, HEARTBEAT.as_secs_f64());
        *self.idle_headroom.entry(idler).or_default() +=
            Hours::of(Amounts::of(size), history::gpus(size), seconds);
    }
}

/// The runner of a workflow pod, unless the hooks cut its name or use another namespace. A runner is its own.
fn runner_by_name(pod: &Key) -> Key {
    Key::new(
        &pod.namespace,
        pod.name.strip_suffix("-workflow").unwrap_or(&pod.name),
    )
}
