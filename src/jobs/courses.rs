//! Following the course of every job.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, channel::mpsc, future::ready, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, interval};

use super::{Course, HookPod, Jobs, Sighting};
use crate::cluster::{
    Cluster,
    store::{Change, Key},
};

/// For the watches of a runner and of its pods to agree.
pub const SETTLING_TIME: Duration = Duration::from_secs(2);

impl Jobs {
    /// All that there is of each job, and then each change, under the key of its runner.
    pub fn sightings(&self) -> impl Stream<Item = (Key, Sighting)> + Send + Unpin + use<> {
        let runners = (self
            .runners
            .replay()
            .flat_map(|it| versions(it, |runner| &runner.pod.uid)))
        .map(|(pod, is_gone)| (pod.pod.key.clone(), Sighting::Runner { pod, is_gone }));
        let assignments =
            (self.assignments.replay()).filter_map(|Change { key, after, .. }| {
                ready(after.map(|it| (key, Sighting::Assigned(it))))
            });
        let (store, jobs) = (self.pods.clone(), self.clone());
        let obstructed = (self.obstacles.changes()).filter_map(move |key| {
            ready(store.get(&key.namespace, &key.name).map(|pod| (pod, false)))
        });
        let pods = stream::select(
            self.pods
                .replay()
                .flat_map(|it| versions(it, |pod| &pod.uid)),
            obstructed,
        );
        // A pod may outlive its runner, and must then keep its key.
        let mut homes = HashMap::new();
        let pods = pods
            .filter(|(pod, _)| ready(pod.kind.is_some()))
            .map(move |(pod, is_gone)| {
                let key = homes
                    .remove(&pod.uid)
                    .unwrap_or_else(|| jobs.runner_of(&pod));
                homes.extend(
                    (!is_gone && key != pod.runner).then(|| (pod.uid.clone(), key.clone())),
                );
                (
                    key,
                    Sighting::Pod {
                        failure: jobs.failure_of(&pod),
                        pod,
                        is_gone,
                    },
                )
            });
        stream::select_all([runners.boxed(), assignments.boxed(), pods.boxed()])
    }

    /// The hooks can be told to create their pods in another namespace than their runner's.
    pub fn runner_of(&self, pod: &HookPod) -> Key {
        let home = pod.home.as_ref().and_then(|home| home.split_once('/'));
        let runner = home.and_then(|(namespace, uid)| {
            self.runners
                .get(namespace, &pod.runner.name)
                .filter(|it| it.pod.uid == uid)
        });
        runner.map_or_else(|| pod.runner.clone(), |runner| runner.pod.key.clone())
    }
}

/// The object that has gone, if one has, and the one that is there now.
fn versions<T>(change: Change<T>, uid: fn(&T) -> &String) -> impl Stream<Item = (Arc<T>, bool)> {
    let Change { before, after, .. } = change;
    let gone = before.filter(|old| after.as_ref().is_none_or(|new| uid(new) != uid(old)));
    stream::iter(
        gone.map(|it| (it, true))
            .into_iter()
            .chain(after.map(|it| (it, false))),
    )
}

/// The courses that a replica remembers, until just after each runner's end.
#[derive(Clone, Default)]
pub struct Courses(Arc<Mutex<Remembered>>);

#[derive(Default)]
struct Remembered {
    courses: HashMap<Key, Course>,
    /// The oldest first.
    settling: VecDeque<(Instant, Key)>,
    subscribers: Vec<mpsc::UnboundedSender<(Key, Course)>>,
}

impl Courses {
    pub fn follow(&self, cluster: &Cluster, jobs: &Jobs) {
        let (own, jobs, mut sightings) = (self.clone(), jobs.clone(), jobs.sightings());
        cluster.tasks.spawn("courses", async move {
            let mut ticks = interval(SETTLING_TIME / 4);
            loop {
                tokio::select! {
                    biased;
                    Some((key, sighting)) = sightings.next() => own.0.lock().see(key, &sighting),
                    _ = ticks.tick() => if jobs.is_current() {
                        own.0.lock().settle(&jobs);
                    }
                }
                tokio::task::consume_budget().await;
            }
        });
    }

    pub fn get(&self, runner: &Key) -> Option<Course> {
        self.0.lock().courses.get(runner).cloned()
    }

    /// Each job whose runner has ended.
    pub fn ended(&self) -> impl Stream<Item = (Key, Course)> + Send + Unpin + use<> {
        let (sender, receiver) = mpsc::unbounded();
        self.0.lock().subscribers.push(sender);
        receiver
    }
}

impl Remembered {
    fn see(&mut self, key: Key, sighting: &Sighting) {
        let course = self.courses.entry(key.clone()).or_default();
        if course.is_superseded_by(sighting) {
            *course = Course::default();
        }
        course.see(sighting);
        if is_over(course) {
            self.settling.push_back((Instant::now(), key));
        }
    }

    fn settle(&mut self, jobs: &Jobs) {
        while let Some((_, key)) = self
            .settling
            .pop_front_if(|(since, _)| since.elapsed() >= SETTLING_TIME)
        {
            let Some(course) = self.courses.get(&key).filter(|it| is_over(it)) else {
                continue;
            };
            (self.subscribers)
                .retain(|it| it.unbounded_send((key.clone(), course.clone())).is_ok());
            // A runner that is being deleted is seen again, and would then seem to have had no workflow pod.
            if jobs.get(&key).is_none() {
                self.courses.remove(&key);
            }
        }
    }
}

fn is_over(course: &Course) -> bool {
    (course.runner.as_ref()).map_or_else(|| course.end().is_some(), |runner| runner.end.is_some())
}
