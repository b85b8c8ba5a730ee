//! The `caBundle` of each webhook in a configuration, mutating or validating.

use k8s_openapi::ByteString;
use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams};
use kube::core::DynamicObject;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::x509::{Certificate, read_bundle};
use crate::cluster::client;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the {0}")]
    Read(String, #[source] Box<kube::Error>),
    #[error("cannot understand the {0}")]
    Parse(String, #[source] serde_json::Error),
    #[error("cannot publish the CA in the {0}")]
    Patch(String, #[source] Box<kube::Error>),
}

/// One webhook configuration, by kind and name.
pub struct Registration {
    api: Api<DynamicObject>,
    name: String,
    /// For messages.
    pub title: String,
}

/// A configuration as it was read.
#[derive(Deserialize)]
pub struct Published {
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

#[derive(Deserialize)]
struct ClientConfig {
    #[serde(default, rename = "caBundle")]
    bundle: ByteString,
}

impl Registration {
    pub fn new<K: Resource<DynamicType = ()>>(client: &Client, name: &str) -> Self {
        Self {
            api: Api::all_with(client.clone(), &ApiResource::erase::<K>(&())),
            name: name.into(),
            title: format!("{} {name}", K::kind(&())),
        }
    }

    pub async fn read(&self) -> Result<Option<Published>, Error> {
        let object = client::find(&self.api, &self.name).await;
        object
            .map_err(|error| Error::Read(self.title.clone(), error.into()))?
            .map(|object| serde_json::to_value(object).and_then(serde_json::from_value))
            .transpose()
            .map_err(|error| Error::Parse(self.title.clone(), error))
    }

    /// Gives every webhook this bundle. Returns false where the configuration has changed since it
    /// was read, since whoever changed it may know of a newer bundle.
    pub async fn publish(&self, published: &Published, bundle: &[u8]) -> Result<bool, Error> {
        if published.bundles().all(|present| present == bundle) {
            return Ok(true);
        }
        let bundle = ByteString(bundle.into());
        let webhooks: Vec<_> = published
            .webhooks
            .iter()
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        // A patch, so that we own no other field and drop none that we do not know.
        let patch = Patch::Strategic(json!({
            "metadata": {"resourceVersion": published.metadata.resource_version},
            "webhooks": webhooks,
        }));
        let params = PatchParams::apply("podtailor");
        match self.api.patch(&self.name, &params, &patch).await {
            Ok(_) => {
                info!("published the CA in the {}", self.title);
                Ok(true)
            }
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            Err(error) => Err(Error::Patch(self.title.clone(), error.into())),
        }
    }
}

impl Published {
    pub fn authorities(&self) -> impl Iterator<Item = Certificate> {
        self.bundles().flat_map(read_bundle)
    }

    fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        let webhooks = self.webhooks.iter();
        webhooks.map(|webhook| webhook.client_config.bundle.0.as_slice())
    }
}
