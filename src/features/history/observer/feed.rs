//! From the view of jobs to the recorder.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};

use super::{
    objects::{NoPod, Noted},
    recorder::{News, Observation},
};
use crate::{
    cluster::{
        Cluster,
        store::{Change, Key, Scope, Store},
    },
    jobs::{HookPod, Jobs, SETTLING_TIME, Sighting},
    model::reservation::State,
};

pub const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Feed {
    jobs: Jobs,
    no_pods: Store<NoPod>,
    notes: Store<Noted>,
    new_notes: BoxStream<'static, Change<Noted>>,
    /// By uid. A pod may have left the store by the time that its creation is read.
    unread_notes: HashMap<String, Arc<Noted>>,
}

impl Feed {
    pub fn new(cluster: &Cluster, jobs: Jobs) -> Self {
        let notes = cluster.watches.store(Scope::Cluster);
        Self {
            jobs,
            no_pods: cluster.watches.store(Scope::Cluster),
            new_notes: notes.changes().boxed(),
            notes,
            unread_notes: HashMap::new(),
        }
    }

    pub async fn run(mut self, recorder: mpsc::Sender<Observation>) {
        // The recorder is gone only during a shutdown.
        let send = async |observation| drop(recorder.send(observation).await);
        let jobs = self.jobs.clone();
        self.notes.listed().await;
        jobs.listed().await;
        let mut sightings = jobs.sightings();
        let runners = jobs
            .runners
            .all()
            .into_iter()
            .map(|(_, it)| it.pod.uid.clone());
        let mut uids = Some(
            runners
                .chain(jobs.pods.all().into_iter().map(|(_, it)| it.uid.clone()))
                .collect(),
        );
        // Events are about pods, and so wait until those are known.
        let mut no_pods = stream::pending::<Change<NoPod>>().boxed();
        let (mut ticks, mut heartbeat) = (interval(SETTLING_TIME / 4), interval(HEARTBEAT));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            // In this order, so that no job is closed while news of it waits.
            tokio::select! {
                biased;
                Some((runner, sighting)) = sightings.next() => {
                    let note = match &sighting {
                        Sighting::Pod { pod, .. } => self.note_of(pod),
                        _ => None,
                    };
                    send(self.about(runner, News::Seen(sighting, note))).await;
                }
                Some(Change { key, after, .. }) = no_pods.next() => {
                    if let Some(event) = after {
                        send(self.about(Key::new(&key.namespace, &event.runner), News::NoPod(event))).await;
                    }
                }
                _ = ticks.tick() => {
                    if let Some(uids) = uids.take() {
                        send(Observation::Listed(uids)).await;
                        no_pods = self.no_pods.replay().boxed();
                    }
                    send(Observation::Tick { is_current: jobs.is_current() }).await;
                }
                _ = heartbeat.tick() => {
                    if jobs.is_current() {
                        let runners = jobs.runners.all().into_iter().map(|(_, runner)| runner);
                        send(Observation::Heartbeat(runners.filter(|it| it.state == State::Held).collect())).await;
                    }
                }
            }
        }
    }

    fn about(&self, key: Key, news: News) -> Observation {
        Observation::Job {
            runner: self.jobs.runners.get(&key.namespace, &key.name),
            assignment: self.jobs.assignments.get(&key.namespace, &key.name),
            key,
            news,
        }
    }

    fn note_of(&mut self, pod: &HookPod) -> Option<Arc<Noted>> {
        while let Some(Some(Change { after, .. })) = self.new_notes.next().now_or_never() {
            (self.unread_notes).extend(after.map(|note| (note.uid.clone(), note)));
        }
        let stored = || {
            (self.notes.get(&pod.key.namespace, &pod.key.name)).filter(|note| note.uid == pod.uid)
        };
        self.unread_notes.remove(&pod.uid).or_else(stored)
    }
}
