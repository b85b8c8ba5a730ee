//! Kubernetes Events, written in the background so that no admission waits for one.

use std::hash::{DefaultHasher, Hash, Hasher};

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
use tokio::sync::mpsc;
use tracing::warn;

/// Beyond this many unwritten Events, new ones are dropped. The log has them all the same.
const QUEUE: usize = 1024;
const WRITERS: usize = 4;
/// What the newer Events API allows in a message.
const MAX_MESSAGE_BYTES: usize = 1024;
/// Leaves room for the suffix in an Event's name.
const MAX_NAME_PREFIX: usize = 200;

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn start(client: Client) -> Self {
        let (sender, mut receiver) = mpsc::channel(QUEUE);
        let queue = stream::poll_fn(move |context| receiver.poll_recv(context));
        tokio::spawn(queue.for_each_concurrent(WRITERS, move |event| write(client.clone(), event)));
        Self(sender)
    }

    /// An Event is named after what it says, so that it appears once however many replicas say it.
    pub fn warn(&self, about: &ObjectReference, reason: &str, message: &str) {
        let mut hasher = DefaultHasher::new();
        (&about.uid, &about.resource_version, reason, message).hash(&mut hasher);
        let name = about.name.as_deref().unwrap_or_default();
        let prefix = name[..name.floor_char_boundary(MAX_NAME_PREFIX)].trim_end_matches(['.', '-']);
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{prefix}.{:016x}", hasher.finish())),
                namespace: about.namespace.clone(),
                ..ObjectMeta::default()
            },
            involved_object: about.clone(),
            type_: Some("Warning".to_owned()),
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
        };
        drop(self.0.try_send(event));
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

async fn write(client: Client, event: Event) {
    let api = Api::<Event>::namespaced(
        client,
        event.metadata.namespace.as_deref().unwrap_or_default(),
    );
    match api.create(&PostParams::default(), &event).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(error) => warn!(about = event.involved_object.name, %error, "cannot write an Event"),
        Ok(_) => {}
    }
}
