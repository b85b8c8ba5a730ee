//! A kind of object with its selectors, and the requests that list and watch it.

use futures::Stream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Client,
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use crate::model::{facts::LEGACY_RUNNER_LABEL, pod};

/// The text of a whole page is in memory at once, so this bounds what a list costs.
const PAGE_SIZE: u32 = 100;
const BY_NAME: &str = "metadata.name=";

/// What a watch asks the API server for. Stores with equal sources share one watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// For the log, and for the metrics of a store that is made from this source at run time.
    pub name: &'static str,
    api_version: &'static str,
    pub plural: &'static str,
    labels: &'static str,
    fields: &'static str,
    /// Whether a cluster may lack the resource. For any other, a 404 can only be a proxy's.
    pub is_optional: bool,
    /// Parts of the selectors that are known only at run time.
    more_labels: Option<String>,
    more_fields: Option<String>,
}

impl Source {
    pub const RUNNER_PODS: Self =
        Self::new("runners", "v1", "pods").labels("actions-ephemeral-runner=True");
    pub const LEGACY_RUNNER_PODS: Self =
        Self::new("legacy-runners", "v1", "pods").labels(LEGACY_RUNNER_LABEL);
    pub const POD_WARNINGS: Self =
        Self::new("events", "v1", "events").fields("type=Warning,involvedObject.kind=Pod");
    /// Workflow pods, and the pods of container steps.
    pub const HOOK_PODS: Self = Self::new("workflow-pods", "v1", "pods").labels(pod::RUNNER_LABEL);
    pub const EPHEMERAL_RUNNERS: Self = Self::new(
        "ephemeralrunners",
        "actions.github.com/v1alpha1",
        "ephemeralrunners",
    )
    .labels(pod::SCALE_SET_LABEL)
    .optional();
    pub const NODES: Self = Self::new("nodes", "v1", "nodes");
    pub const NAMESPACES: Self = Self::new("namespaces", "v1", "namespaces");

    pub const fn new(name: &'static str, api_version: &'static str, plural: &'static str) -> Self {
        Self {
            name,
            api_version,
            plural,
            labels: "",
            fields: "",
            is_optional: false,
            more_labels: None,
            more_fields: None,
        }
    }

    pub const fn labels(mut self, selector: &'static str) -> Self {
        self.labels = selector;
        self
    }

    pub const fn fields(mut self, selector: &'static str) -> Self {
        self.fields = selector;
        self
    }

    pub const fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    pub fn with_labels(mut self, selector: String) -> Self {
        self.more_labels = Some(selector);
        self
    }

    pub fn with_fields(mut self, selector: String) -> Self {
        self.more_fields = Some(selector);
        self
    }

    /// Only the object with this name, which a grant with `resourceNames` allows.
    pub fn named(self, name: &str) -> Self {
        self.with_fields(format!("{BY_NAME}{name}"))
    }

    pub fn is_one_object(&self) -> bool {
        (self.more_fields.as_ref()).is_some_and(|fields| fields.starts_with(BY_NAME))
    }

    /// Builds requests for one namespace, or for the whole cluster.
    pub fn request(&self, namespace: Option<&str>) -> Request {
        let is_core = !self.api_version.contains('/');
        let root = if is_core { "api" } else { "apis" };
        let namespace = namespace.map_or_else(String::new, |name| format!("namespaces/{name}/"));
        Request::new(format!(
            "/{root}/{}/{namespace}{}",
            self.api_version, self.plural
        ))
    }

    fn label_selector(&self) -> Option<String> {
        join(self.labels, self.more_labels.as_deref())
    }

    fn field_selector(&self) -> Option<String> {
        join(self.fields, self.more_fields.as_deref())
    }
}

fn join(selector: &str, more: Option<&str>) -> Option<String> {
    match more {
        None if selector.is_empty() => None,
        None => Some(selector.to_owned()),
        Some(more) if selector.is_empty() => Some(more.to_owned()),
        Some(more) => Some(format!("{selector},{more}")),
    }
}

/// A source, in one namespace or in all.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub client: &'a Client,
    pub source: &'a Source,
    pub namespace: Option<&'a str>,
    pub is_metadata_only: bool,
}

impl Query<'_> {
    /// Gives each object of one page to `take`, so that only one is a tree at a time.
    pub async fn page(
        &self,
        continue_token: Option<&str>,
        mut take: impl FnMut(&Value),
    ) -> kube::Result<ListMeta> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let params = ListParams {
            label_selector: self.source.label_selector(),
            field_selector: self.source.field_selector(),
            limit: Some(PAGE_SIZE),
            continue_token: continue_token.map(str::to_owned),
            ..ListParams::default()
        };
        let request = self.source.request(self.namespace);
        let request = if self.is_metadata_only {
            request.list_metadata(&params)
        } else {
            request.list(&params)
        };
        let request = request.map_err(kube::Error::BuildRequest)?;
        let text = self.client.request_text(request).await?;
        let mut page: Page<'_> = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
        for item in page.items.into_iter().flatten() {
            let object: Object =
                serde_json::from_str(item.get()).map_err(kube::Error::SerdeError)?;
            take(&object.0);
        }
        page.metadata.continue_.take_if(|token| token.is_empty());
        Ok(page.metadata)
    }

    /// The changes after `version`. The API server ends the stream after `seconds`.
    pub async fn watch(
        &self,
        version: &str,
        seconds: u32,
    ) -> kube::Result<impl Stream<Item = kube::Result<WatchEvent<Object>>> + use<>> {
        let params = WatchParams {
            label_selector: self.source.label_selector(),
            field_selector: self.source.field_selector(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let request = self.source.request(self.namespace);
        let request = if self.is_metadata_only {
            request.watch_metadata(&params, version)
        } else {
            request.watch(&params, version)
        };
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.client.request_events::<Object>(request).await
    }
}

/// An object without its `managedFields`. They are half of a pod's text, and whoever writes the
/// object can nest them deeper than the parser allows, which would stop the watch for everybody.
#[derive(Clone, Deserialize)]
#[serde(from = "Parts")]
pub struct Object(pub Value);

#[derive(Deserialize)]
struct Parts {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default, rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl From<Parts> for Object {
    fn from(mut parts: Parts) -> Self {
        let named = [
            ("metadata", parts.metadata.rest.into()),
            ("spec", parts.spec),
            ("status", parts.status),
        ];
        let present = named.into_iter().filter(|(_, value)| !value.is_null());
        (parts.rest).extend(present.map(|(key, value)| (key.to_owned(), value)));
        Self(parts.rest.into())
    }
}
