//! From the watches to the recorder.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};

use super::{
    objects::{Assignment, HookPod, IdleReservation, Warning},
    recorder::Observation,
};
use crate::{
    cluster::{
        Cluster,
        store::{Change, Key, Scope, Store, Trim},
    },
    runtime::Gate,
};

pub const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Stores {
    pub pods: Store<HookPod>,
    assignments: Store<Assignment>,
    warnings: Store<Warning>,
    reservations: Store<IdleReservation>,
}

impl Stores {
    pub fn start(cluster: &Cluster) -> Self {
        Self {
            pods: cluster.watches.store(Scope::Cluster),
            assignments: cluster.watches.store(Scope::Cluster),
            warnings: cluster.watches.store(Scope::Cluster),
            reservations: cluster.watches.store(Scope::Cluster),
        }
    }

    fn assignment(&self, namespace: &str, runner: &str) -> Option<Arc<Assignment>> {
        self.assignments.get(namespace, runner)
    }

    fn of_pod(&self, Change { key, before, after }: Change<HookPod>) -> Vec<Observation> {
        let gone =
            before.filter(|before| after.as_ref().is_none_or(|after| after.uid != before.uid));
        let versions = gone
            .map(|pod| (pod, true))
            .into_iter()
            .chain(after.map(|pod| (pod, false)));
        let observe = |(pod, is_gone): (Arc<HookPod>, bool)| Observation::Pod {
            key: key.clone(),
            assignment: self.assignment(&key.namespace, &pod.runner),
            pod,
            is_gone,
        };
        versions.map(observe).collect()
    }

    fn of_warning(&self, key: Key, warning: Arc<Warning>) -> Observation {
        let assignment = match &*warning {
            Warning::NoPod(event) => self.assignment(&key.namespace, &event.runner),
            Warning::Obstacle { .. } => None,
        };
        Observation::Warning {
            namespace: key.namespace,
            warning,
            assignment,
        }
    }
}

pub async fn run(stores: Stores, recorder: mpsc::Sender<Observation>, listed: Gate) {
    // The recorder is gone only during a shutdown.
    let send = async |observation| drop(recorder.send(observation).await);
    let mut pods = from_the_start(&stores.pods);
    let mut assignments = stores.assignments.changes();
    // Events are about pods, and so wait until those are known.
    let mut warnings = stream::pending().boxed();
    let (mut heartbeat, mut is_listed) = (interval(HEARTBEAT), false);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        // In this order, so that every listed pod is sent before the list is called complete.
        tokio::select! {
            biased;
            Some(change) = pods.next() => {
                for observation in stores.of_pod(change) {
                    send(observation).await;
                }
            }
            () = stores.pods.listed(), if !is_listed => {
                let uids = stores.pods.all().into_iter().map(|(_, pod)| pod.uid.clone());
                send(Observation::Listed(uids.collect())).await;
                (warnings, is_listed) = (from_the_start(&stores.warnings).boxed(), true);
                listed.open();
            }
            Some(Change { key, after, .. }) = assignments.next() => {
                if let Some(assignment) = after {
                    send(Observation::Assigned { runner: key, assignment }).await;
                }
            }
            Some(Change { key, after, .. }) = warnings.next() => {
                if let Some(warning) = after {
                    send(stores.of_warning(key, warning)).await;
                }
            }
            _ = heartbeat.tick(), if is_listed => {
                if stores.pods.is_current() {
                    let idle = stores.reservations.all().into_iter().map(|(_, reservation)| reservation);
                    send(Observation::Heartbeat(idle.collect())).await;
                }
            }
        }
    }
}

/// What the store holds, and then each change. An object may come twice.
fn from_the_start<T: Trim>(
    store: &Store<T>,
) -> impl Stream<Item = Change<T>> + Send + Unpin + use<T> {
    let changes = store.changes();
    let present = store.all().into_iter().map(|(key, object)| Change {
        key,
        before: None,
        after: Some(object),
    });
    stream::iter(present).chain(changes)
}
