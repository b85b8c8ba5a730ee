//! Kubernetes Events, written in the background so that no admission waits for one.
//!
//! podtailor may only create Events, so it corrects one by writing a newer one.

mod lasting;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tracing::warn;

use self::lasting::Lasting;
use super::client::{explain, is_transient};
use crate::model::digest::Digest;
use crate::runtime::Tasks;

/// Beyond this many unwritten Events, new ones are dropped. The log has them all the same.
const QUEUE: usize = 1024;
/// Events that are being written, or are waiting for their next attempt.
const UNDER_WAY: usize = 64;
const REQUESTS_AT_ONCE: usize = 4;
/// Seven attempts in 16 to 32 s.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_times(6)
    .with_jitter();
/// What the newer Events API allows in a message.
const MAX_MESSAGE_BYTES: usize = 1024;
/// Leaves room for the suffix in an Event's name.
const MAX_NAME_PREFIX: usize = 200;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Box<Event>>,
    lasting: Arc<Lasting>,
}

impl Events {
    /// Events that stay in their queue, for a test to read.
    #[cfg(test)]
    pub fn unsent() -> (Self, mpsc::Receiver<Box<Event>>) {
        let (queue, receiver) = mpsc::channel(QUEUE);
        let lasting = Arc::default();
        (Self { queue, lasting }, receiver)
    }

    pub fn start(client: Client, tasks: &Tasks) -> Self {
        let (queue, mut receiver) = mpsc::channel(QUEUE);
        let events = Self {
            queue,
            lasting: Arc::default(),
        };
        // The task keeps a sender, so that the queue never ends.
        let own = events.clone();
        tasks.spawn("Event writer", async move {
            let requests = Semaphore::new(REQUESTS_AT_ONCE);
            let write = async |event: Box<Event>| {
                if let Err(error) = write(&client, &requests, &event).await {
                    let about = &event.involved_object;
                    warn!(
                        about = about.name,
                        error = explain(&error),
                        "cannot write an Event"
                    );
                    if is_transient(&error) {
                        own.forget(&event);
                    }
                }
            };
            let queue = stream::poll_fn(|context| receiver.poll_recv(context));
            queue.for_each_concurrent(UNDER_WAY, write).await;
        });
        events
    }

    /// Reports something that happened. The Event is named after what it says, so that it appears
    /// once however many replicas say it.
    pub fn warn(&self, about: &ObjectReference, reason: &str, message: &str) {
        self.send(event("Warning", about, reason, message, &Value::Null));
    }

    /// As [`Self::warn`], where replicas may word it differently: the first to report the `occasion` wins.
    pub fn warn_once(&self, about: &ObjectReference, reason: &str, message: &str, occasion: &str) {
        let mut own = event("Warning", about, reason, message, &Value::Null);
        own.metadata = event("Warning", about, reason, occasion, &Value::Null).metadata;
        self.send(own);
    }

    /// As [`Self::warn`], with annotations for a program to read.
    pub fn warn_with(
        &self,
        about: &ObjectReference,
        reason: &str,
        message: &str,
        annotations: BTreeMap<String, String>,
    ) {
        let mut event = event("Warning", about, reason, message, &Value::Null);
        event.metadata.annotations = Some(annotations);
        self.send(event);
    }

    /// As [`Self::warn`], for something that needs no action.
    pub fn inform(&self, about: &ObjectReference, reason: &str, message: &str) {
        self.send(event("Normal", about, reason, message, &Value::Null));
    }

    /// Reports a state that lasts. Call it whenever the state is seen: it writes a new Event when
    /// the cause has changed or the last Event is old, and returns whether it did.
    pub fn warn_while(&self, about: &ObjectReference, reason: &str, message: &str) -> bool {
        let is_news = self.lasting.is_news(about, reason, message);
        if is_news {
            // A cause that comes back needs a new name, or its Event would not be the newest.
            let now = Timestamp::now().to_string().into();
            self.send(event("Warning", about, reason, message, &now));
        }
        is_news
    }

    fn send(&self, event: Event) {
        if let Err(refused) = self.queue.try_send(event.into()) {
            self.forget(&refused.into_inner());
        }
    }

    fn forget(&self, unwritten: &Event) {
        let reason = unwritten.reason.as_deref().unwrap_or_default();
        self.lasting.forget(&unwritten.involved_object, reason);
    }
}

/// A core object, for an Event to be about.
pub fn reference(kind: &str, namespace: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".to_owned()),
        kind: Some(kind.to_owned()),
        namespace: Some(namespace.to_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

/// Events that differ only in `occasion` get different names.
fn event(
    kind: &str,
    about: &ObjectReference,
    reason: &str,
    message: &str,
    occasion: &Value,
) -> Event {
    let identity = json!([about.uid, about.resource_version, reason, message, occasion]);
    let suffix = Digest::of(&identity.to_string());
    let name = about.name.as_deref().unwrap_or_default();
    let prefix = name[..name.floor_char_boundary(MAX_NAME_PREFIX)].trim_end_matches(['.', '-']);
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}.{suffix}")),
            namespace: about.namespace.clone(),
            ..ObjectMeta::default()
        },
        involved_object: about.clone(),
        type_: Some(kind.to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()),
        source: Some(EventSource {
            component: Some("podtailor".to_owned()),
            host: None,
        }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}

async fn write(client: &Client, requests: &Semaphore, event: &Event) -> kube::Result<()> {
    let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
    let api = Api::<Event>::namespaced(client.clone(), namespace);
    let attempt = || async {
        let _turn = requests.acquire().await;
        match Box::pin(api.create(&PostParams::default(), event)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    };
    attempt.retry(RETRIES).when(is_transient).await
}
