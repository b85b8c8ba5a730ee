//! In-memory views of the objects that a label selects, each trimmed as it is read.

use std::{borrow::Cow, fmt, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Cluster;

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
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    tracing::debug!(watch = T::WATCH, "watching");
    let mut config = watcher::Config::default().page_size(PAGE_SIZE).timeout(20);
    config.label_selector = (!T::SELECTOR.is_empty()).then(|| T::SELECTOR.to_owned());
    let events = watcher::watcher(api, config).default_backoff();
    events.filter_map(|event| std::future::ready(event.ok()))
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
