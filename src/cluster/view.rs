//! In-memory views of the objects that a label selects, each trimmed as it is read.

use std::{
    borrow::Cow,
    collections::HashMap,
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::sync::watch;

use super::Cluster;
use crate::runtime::Gate;

/// A whole page is in memory before it is trimmed, so this bounds what a list costs.
const PAGE_SIZE: u32 = 100;

/// The part of an object that is worth keeping.
pub trait Trim: Sized + Send + Sync + 'static {
    /// Names the watch, in logs and metrics.
    const WATCH: &'static str;
    /// The label selector.
    const SELECTOR: &'static str;
    const METADATA_ONLY: bool = false;

    fn resource() -> ApiResource;
    /// `None` leaves the object out of the view.
    fn trim(object: &Value) -> Option<Self>;
}

/// An object's identity, and what was kept of it.
pub struct Trimmed<T> {
    pub metadata: ObjectMeta,
    pub value: Option<Arc<T>>,
}

/// The events of `T` in one namespace, or in all.
pub fn events<T: Trim>(
    cluster: &Cluster,
    namespace: Option<&str>,
) -> impl Stream<Item = Event<Trimmed<T>>> + Send + use<T> {
    let (client, resource) = (cluster.client.clone(), T::resource());
    let (api, name) = match namespace {
        Some(namespace) => (
            Api::namespaced_with(client, namespace, &resource),
            format!("{}/{namespace}", T::WATCH),
        ),
        None => (Api::all_with(client, &resource), T::WATCH.to_owned()),
    };
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.label_selector = (!T::SELECTOR.is_empty()).then(|| T::SELECTOR.to_owned());
    cluster.watches.events(&name, api, config)
}

pub struct View<T>(Arc<RwLock<HashMap<Box<str>, Slot<T>>>>);

struct Slot<T> {
    /// Which list it was last seen in, or after.
    listing: u64,
    value: Arc<T>,
}

impl<T: Trim> View<T> {
    /// Opens `listed` after the first list, and signals `changed` after every event.
    pub fn start(
        cluster: &Cluster,
        namespace: Option<&str>,
        listed: Gate,
        changed: watch::Sender<()>,
    ) -> Self {
        let (view, events) = (Self(Arc::default()), events::<T>(cluster, namespace));
        let writer = Self(view.0.clone());
        let mut listing = 0;
        tokio::spawn(events.for_each(move |event| {
            let is_listed = matches!(event, Event::InitDone);
            writer.take(event, &mut listing);
            if is_listed {
                listed.open();
            }
            changed.send_replace(());
            std::future::ready(())
        }));
        view
    }

    /// `namespace` is empty for an object that has none.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        let slots = self.0.read().unwrap_or_else(PoisonError::into_inner);
        slots
            .get(&key(namespace, name))
            .map(|slot| slot.value.clone())
    }

    /// A new list overwrites in place and then sweeps, so that it never holds two copies.
    fn take(&self, event: Event<Trimmed<T>>, listing: &mut u64) {
        let mut slots = self.0.write().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Init => *listing += 1,
            Event::InitDone => slots.retain(|_, slot| slot.listing == *listing),
            Event::Apply(object) | Event::InitApply(object) => {
                let key = object.key();
                match object.value {
                    Some(value) => slots.insert(
                        key,
                        Slot {
                            listing: *listing,
                            value,
                        },
                    ),
                    None => slots.remove(&key),
                };
            }
            Event::Delete(object) => drop(slots.remove(&object.key())),
        }
    }
}

fn key(namespace: &str, name: &str) -> Box<str> {
    [namespace, "/", name].concat().into()
}

impl<T> Trimmed<T> {
    fn key(&self) -> Box<str> {
        key(
            self.metadata.namespace.as_deref().unwrap_or_default(),
            self.metadata.name.as_deref().unwrap_or_default(),
        )
    }
}

impl<'de, T: Trim> Deserialize<'de> for Trimmed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let field = |name: &str| object["metadata"][name].as_str().map(str::to_owned);
        let metadata = ObjectMeta {
            name: field("name"),
            namespace: field("namespace"),
            uid: field("uid"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Ok(Self {
            metadata,
            value: T::trim(&object).map(Arc::new),
        })
    }
}

impl<T> Clone for Trimmed<T> {
    fn clone(&self) -> Self {
        Self {
            metadata: self.metadata.clone(),
            value: self.value.clone(),
        }
    }
}

/// The name alone: the rest may hold a pod's variables.
impl<T> fmt::Debug for Trimmed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key())
    }
}

impl<T: Trim> Resource for Trimmed<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn metadata_api() -> bool {
        T::METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
