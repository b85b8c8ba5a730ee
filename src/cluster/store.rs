//! The objects that a watch has delivered, each trimmed to what one reader needs.

mod contents;
mod health;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube::Client;
use serde_json::Value;

use self::contents::Contents;
pub use self::health::Unlisted;
pub(super) use self::{
    contents::Sink,
    health::{Health, Report},
};
pub use super::source::Source;
use super::{source::Query, watch::Subscription};
use crate::text::json::Json;

/// The part of an object that is worth keeping. A change is announced only if this part differs.
pub trait Trim: PartialEq + Sized + Send + Sync + 'static {
    /// The store's `watch` label in metrics. Under [`Scope::Namespaces`], `/NAMESPACE` is added.
    const WATCH: &'static str;
    const SOURCE: Source;
    /// The watch asks only for metadata if this is true of all its stores.
    const METADATA_ONLY: bool = false;

    /// `None` leaves the object out of the store.
    fn trim(object: &Value) -> Option<Self>;

    /// Takes over what only the previous version knows, such as when it was first seen.
    fn carry_over(&mut self, _before: &Self) {}
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    /// One watch of the whole cluster serves them where the grants allow it, and else one for each.
    Namespaces(BTreeSet<String>),
}

impl Scope {
    pub fn namespaces(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        Self::Namespaces(names.collect())
    }
}

/// `namespace` is empty for an object that has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self::new(metadata["namespace"].text(), metadata["name"].text())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Debug)]
pub struct Change<T> {
    pub key: Key,
    /// For a deletion this is the object's final state, if the watch saw it go.
    pub before: Option<Arc<T>>,
    pub after: Option<Arc<T>>,
}

pub type ByName<T> = Arc<BTreeMap<String, Arc<T>>>;

/// Kept up to date until the last of its clones and of its streams is dropped.
pub struct Store<T> {
    contents: Arc<Contents<T>>,
    subscription: Arc<Subscription>,
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self {
            contents: self.contents.clone(),
            subscription: self.subscription.clone(),
        }
    }
}

impl<T: Trim> Store<T> {
    pub(super) fn new(
        health: Health,
        subscribe: impl FnOnce(Arc<dyn Sink>) -> Subscription,
    ) -> Self {
        let contents = Arc::new(Contents::new(health));
        Self {
            subscription: subscribe(contents.clone()).into(),
            contents,
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.contents.read().get(namespace)?.get(name).cloned()
    }

    /// A snapshot. It costs nothing, unless the namespace changes while the snapshot is in use.
    pub fn in_namespace(&self, namespace: &str) -> ByName<T> {
        let objects = self.contents.read();
        objects.get(namespace).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        let objects = self.contents.read();
        let all = objects.iter().flat_map(|(namespace, objects)| {
            (objects.iter()).map(|(name, object)| (Key::new(namespace, name), object.clone()))
        });
        all.collect()
    }

    /// Every change from now on. It is queued without limit, so keep reading the stream, or drop it.
    pub fn changes(&self) -> impl Stream<Item = Change<T>> + Send + Unpin + use<T> {
        let (sender, receiver) = mpsc::unbounded();
        self.contents.subscribe(sender);
        self.kept_alive_by(receiver)
    }

    /// What the store holds, and then each change. An object may come twice.
    pub fn replay(&self) -> impl Stream<Item = Change<T>> + Send + Unpin + use<T> {
        let changes = self.changes();
        let present = self.all().into_iter().map(|(key, object)| Change {
            key,
            before: None,
            after: Some(object),
        });
        stream::iter(present).chain(changes)
    }

    fn kept_alive_by<S: Stream>(&self, stream: S) -> impl Stream<Item = S::Item> + use<S, T> {
        let subscription = self.subscription.clone();
        stream.inspect(move |_| {
            let _ = &subscription;
        })
    }

    /// Whether every namespace has been listed once. Until then, an object's absence proves nothing.
    pub fn is_listed(&self) -> bool {
        self.contents.health.is_listed()
    }

    pub async fn listed(&self) {
        let mut changes = self.health_changes();
        while !self.is_listed() {
            changes.next().await;
        }
    }

    /// Whether this namespace has been listed once, and if not, why not.
    pub fn check(&self, namespace: &str) -> Result<(), Unlisted> {
        self.contents.health.check(namespace)
    }

    /// Whether the watch is connected now, in every namespace.
    pub fn is_current(&self) -> bool {
        self.contents.health.is_current()
    }

    /// Whether the API server does not serve the resource, as when a CRD is not installed.
    pub fn is_absent(&self) -> bool {
        self.contents.health.is_absent()
    }

    /// Yields after a list has finished, and when a watch fails or recovers.
    pub fn health_changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<T> {
        let receiver = self.contents.health.subscribe();
        let changes = stream::unfold(receiver, |mut receiver| async {
            receiver.changed().await.ok().map(|()| ((), receiver))
        });
        self.kept_alive_by(changes.boxed())
    }

    /// Changes the namespaces of a store that was made with [`Scope::Namespaces`].
    pub fn set_namespaces(&self, namespaces: &BTreeSet<String>) {
        if self.contents.set_namespaces(namespaces) {
            self.subscription.list_again();
        }
    }
}

/// Asks the API server itself, for a decision that must not rest on a watch which may be behind.
pub async fn list<T: Trim>(
    client: &Client,
    source: &Source,
    namespace: Option<&str>,
) -> kube::Result<Vec<(Key, Arc<T>)>> {
    let query = Query {
        client,
        source,
        namespace,
        is_metadata_only: T::METADATA_ONLY,
    };
    let (mut objects, mut token) = (Vec::new(), None);
    loop {
        let page = query.page(token.as_deref(), |object| {
            objects.extend(T::trim(object).map(|kept| (Key::of(object), Arc::new(kept))));
        });
        token = page.await?.continue_;
        if token.is_none() {
            return Ok(objects);
        }
    }
}
