//! The requests that the pools make. Its reads are current, unlike the inventory.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
    },
};
use serde_json::{Value, json};

use super::{
    Claim,
    claim::{CACHE_LABEL, Holder},
};
use crate::{
    cluster::{
        client,
        store::{self, ByName, Source, Trim},
    },
    jobs::{HookPod, RunnerPod},
    model::{pod::RUNNER_LABEL, scheduling::Node},
};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}")]
pub struct Error {
    action: String,
    source: Box<kube::Error>,
}

impl Error {
    /// Otherwise the request may have been carried out all the same.
    pub fn is_refusal(&self) -> bool {
        matches!(&*self.source, kube::Error::Api(status) if (400..500).contains(&status.code))
    }
}

fn failed_to(action: &str, object: &str) -> impl FnOnce(kube::Error) -> Error {
    move |source| Error {
        action: format!("{action} {object}"),
        source: source.into(),
    }
}

pub struct Requests {
    client: Client,
    namespace: String,
}

impl Requests {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    fn api(&self) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<PersistentVolumeClaim>(&());
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    async fn list<T: Trim>(
        &self,
        source: Source,
        namespace: Option<&str>,
    ) -> Result<ByName<T>, Error> {
        let listed = store::list(&self.client, &source, namespace).await;
        let listed = listed.map_err(failed_to("list", source.plural))?;
        Ok(ByName::new(
            listed
                .into_iter()
                .map(|(key, object)| (key.name, object))
                .collect(),
        ))
    }

    pub async fn claims_of(&self, cache: &str) -> Result<ByName<Claim>, Error> {
        self.list(
            Claim::SOURCE.with_labels(format!("{CACHE_LABEL}={cache}")),
            Some(&self.namespace),
        )
        .await
    }

    pub async fn nodes(&self) -> Result<ByName<Node>, Error> {
        self.list(Node::SOURCE, None).await
    }

    pub async fn claim(&self, name: &str) -> Result<Option<Claim>, Error> {
        let found = client::find(&self.api(), name).await;
        let found = found.map_err(failed_to("read the claim", name))?;
        Ok(found.and_then(|claim| Claim::trim(&json!(claim))))
    }

    /// Whether the runner exists, or a pod of its job that mounts the claim.
    pub async fn is_in_use(&self, claim: &Claim, holder: &Holder) -> Result<bool, Error> {
        let namespace = Some(self.namespace.as_str());
        let runners_namespace = holder.namespace.as_deref().or(namespace);
        let runners = self
            .list::<RunnerPod>(
                Source::new("runner", "v1", "pods").named(&holder.name),
                runners_namespace,
            )
            .await?;
        if runners.values().any(|runner| runner.pod.uid == holder.uid) {
            return Ok(true);
        }
        let labelled = HookPod::SOURCE.with_labels(format!("{RUNNER_LABEL}={}", holder.name));
        let pods = self.list::<HookPod>(labelled, namespace).await?;
        Ok(pods.values().any(|pod| pod.claims.contains(&claim.name)))
    }

    /// Returns false where the claim has changed since it was read.
    pub async fn annotate(&self, claim: &Claim, annotations: &Value) -> Result<bool, Error> {
        let metadata = json!({"resourceVersion": claim.version, "annotations": annotations});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let (api, params) = (self.api(), PatchParams::default());
        let result = api.patch(&claim.name, &params, &patch).await;
        unless_changed(result).map_err(failed_to("update the claim", &claim.name))
    }

    /// Returns false where the claim has changed since it was read.
    pub async fn delete(&self, claim: &Claim) -> Result<bool, Error> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(claim.uid.clone()),
            resource_version: Some(claim.version.clone()),
        });
        let result = self.api().delete(&claim.name, &params).await;
        unless_changed(result).map_err(failed_to("delete the claim", &claim.name))
    }

    /// Can be repeated.
    pub async fn create(&self, manifest: &Value) -> Result<(), Error> {
        let send = async {
            let request = Claim::SOURCE
                .request(Some(&self.namespace))
                .create(&PostParams::default(), manifest.to_string().into_bytes())
                .map_err(kube::Error::BuildRequest)?;
            self.client.request::<DynamicObject>(request).await
        };
        match send.await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop).map_err(failed_to("create", "a claim")),
        }
    }
}

fn unless_changed<T>(result: kube::Result<T>) -> kube::Result<bool> {
    match result {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
        Err(error) if client::is_missing(&error) => Ok(false),
        result => result.map(|_| true),
    }
}
