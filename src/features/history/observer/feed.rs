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
    recorder::Observation,
};
use crate::{
    cluster::{
        Cluster,
        store::{Change, Scope, Store},
    },
    jobs::{HookPod, Jobs},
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
        let (mut pods, mut assignments) = (jobs.pods.replay(), jobs.assignments.changes());
        let mut obstacles = jobs.obstacles.changes();
        // Events are about pods, and so wait until those are known.
        let mut no_pods = stream::pending().boxed();
        let (mut heartbeat, mut is_listed) = (interval(HEARTBEAT), false);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            // In this order, so that every listed pod is sent before the list is called complete.
            tokio::select! {
                biased;
                Some(Change { before, after, .. }) = pods.next() => {
                    let is_replaced = |old: &Arc<HookPod>| after.as_ref().is_none_or(|new| new.uid != old.uid);
                    if let Some(gone) = before.filter(is_replaced) {
                        send(self.observe(gone, true)).await;
                    }
                    if let Some(pod) = after {
                        send(self.observe(pod, false)).await;
                    }
                }
                () = jobs.listed(), if !is_listed => {
                    let uids = jobs.pods.all().into_iter().map(|(_, pod)| pod.uid.clone());
                    send(Observation::Listed(uids.collect())).await;
                    (no_pods, is_listed) = (self.no_pods.replay().boxed(), true);
                }
                Some(Change { key, after, .. }) = assignments.next() => {
                    if let Some(assignment) = after {
                        send(Observation::Assigned { runner: key, assignment }).await;
                    }
                }
                Some(key) = obstacles.next() => {
                    if let Some(pod) = jobs.pods.get(&key.namespace, &key.name) {
                        send(self.observe(pod, false)).await;
                    }
                }
                Some(Change { key, after, .. }) = no_pods.next() => {
                    if let Some(event) = after {
                        let assignment = jobs.assignments.get(&key.namespace, &event.runner);
                        send(Observation::NoPod { namespace: key.namespace, event, assignment }).await;
                    }
                }
                _ = heartbeat.tick(), if is_listed => {
                    if jobs.is_current() {
                        let runners = jobs.runners.all().into_iter().map(|(_, runner)| runner);
                        send(Observation::Heartbeat(runners.filter(|it| it.state == State::Held).collect())).await;
                    }
                }
            }
        }
    }

    fn observe(&mut self, pod: Arc<HookPod>, is_gone: bool) -> Observation {
        while let Some(Some(Change { after, .. })) = self.new_notes.next().now_or_never() {
            (self.unread_notes).extend(after.map(|note| (note.uid.clone(), note)));
        }
        let stored = || {
            self.notes
                .get(&pod.key.namespace, &pod.key.name)
                .filter(|note| note.uid == pod.uid)
        };
        Observation::Pod {
            note: self.unread_notes.remove(&pod.uid).or_else(stored),
            failure: self.jobs.failure_of(&pod),
            assignment: (self.jobs.assignments).get(&pod.runner.namespace, &pod.runner.name),
            pod,
            is_gone,
        }
    }
}
