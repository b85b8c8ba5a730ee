//! The kubelet's Events about pods that it cannot start. Their status says only `ContainerCreating`.

use std::{collections::HashMap, sync::Arc};

use futures::{Stream, StreamExt, channel::mpsc};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    cluster::{
        Cluster,
        store::{Change, Key, Scope, Source, Trim},
    },
    model::{
        history::{Failure, OBSTACLES, Outcome, quoting},
        pod,
    },
    text::json::Json,
};

#[derive(PartialEq)]
pub struct Obstacle {
    pod: Key,
    uid: String,
    at: Option<Timestamp>,
    reason: String,
    /// It may quote a value, and is never shown as it is.
    message: String,
}

impl Obstacle {
    pub fn failure(&self, is_computed: bool) -> Failure {
        Failure::new(
            Outcome::NotStarted,
            quoting::quote(&self.reason, &self.message, is_computed),
        )
    }
}

impl Trim for Obstacle {
    const WATCH: &'static str = "obstacles";
    const SOURCE: Source = Source::POD_WARNINGS;

    fn trim(event: &Value) -> Option<Self> {
        let (about, reason) = (&event["involvedObject"], event["reason"].text());
        let name = about["name"].text();
        (OBSTACLES.contains(&reason) && pod::may_be_hooks(name)).then(|| Self {
            pod: Key::new(event["metadata"]["namespace"].text(), name),
            uid: about["uid"].text().to_owned(),
            at: event["lastTimestamp"].text().parse().ok(),
            reason: reason.to_owned(),
            message: event["message"].text().to_owned(),
        })
    }
}

/// The latest obstacle of each pod.
#[derive(Clone, Default)]
pub struct Obstacles(Arc<Mutex<Latest>>);

#[derive(Default)]
struct Latest {
    by_uid: HashMap<String, Arc<Obstacle>>,
    subscribers: Vec<mpsc::UnboundedSender<Key>>,
}

impl Obstacles {
    pub fn start(cluster: &Cluster) -> Self {
        let (obstacles, store) = (Self::default(), cluster.watches.store(Scope::Cluster));
        let (own, mut changes) = (obstacles.clone(), store.replay());
        cluster.tasks.spawn("obstacles", async move {
            while let Some(change) = changes.next().await {
                own.note(change);
            }
        });
        obstacles
    }

    pub fn of(&self, uid: &str) -> Option<Arc<Obstacle>> {
        self.0.lock().by_uid.get(uid).cloned()
    }

    /// Each pod that meets a new obstacle.
    pub fn changes(&self) -> impl Stream<Item = Key> + Send + Unpin + use<> {
        let (sender, receiver) = mpsc::unbounded();
        self.0.lock().subscribers.push(sender);
        receiver
    }

    fn note(&self, Change { before, after, .. }: Change<Obstacle>) {
        let latest = &mut *self.0.lock();
        if let Some(gone) = before.filter(|gone| latest.by_uid.get(&gone.uid) == Some(gone)) {
            latest.by_uid.remove(&gone.uid);
        }
        if let Some(new) = after.filter(|new| {
            latest
                .by_uid
                .get(&new.uid)
                .is_none_or(|old| old.at <= new.at)
        }) {
            (latest.subscribers)
                .retain(|subscriber| subscriber.unbounded_send(new.pod.clone()).is_ok());
            latest.by_uid.insert(new.uid.clone(), new);
        }
    }
}
