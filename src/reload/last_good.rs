//! The text of each ConfigMap's last good rules, kept in a ConfigMap of podtailor's own so that it outlives the process.
//!
//! Every replica writes, conditionally, and only ever moves an entry forwards, so they agree without a leader.

mod contents;
mod schedule;

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tracing::warn;

pub use self::{
    contents::{Desired, DesiredEntry, Stored, is_newer},
    schedule::Schedule,
};
use crate::cluster::{Cluster, client};

pub struct LastGood {
    api: Api<core::ConfigMap>,
    namespace: String,
    name: String,
}

impl LastGood {
    pub fn new(cluster: &Cluster, name: &str) -> Self {
        Self {
            api: Api::namespaced(cluster.client.clone(), &cluster.namespace),
            namespace: cluster.namespace.clone(),
            name: name.to_owned(),
        }
    }

    /// Brings the store up to date, and returns what it then holds. With nothing `desired`, it only reads.
    pub async fn sync(&self, desired: Option<Desired>) -> kube::Result<Stored> {
        let mut stored = Stored::default();
        loop {
            match self.attempt(desired.as_ref(), &mut stored).await {
                Err(kube::Error::Api(status))
                    if status.is_conflict() || status.is_already_exists() => {}
                // Better to serve without a safety net than never to become ready.
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    warn!(
                        name = self.name,
                        error = status.message,
                        "last good rules will not outlive this process: install that ConfigMap and its Role"
                    );
                    return Ok(stored);
                }
                result => return result.map(|()| stored),
            }
        }
    }

    async fn attempt(&self, desired: Option<&Desired>, stored: &mut Stored) -> kube::Result<()> {
        let mut found = client::find(&self.api, &self.name).await?;
        let before = found
            .as_mut()
            .and_then(|store| store.data.take())
            .unwrap_or_default();
        *stored = Stored::parse(&before);
        let Some(desired) = desired else {
            return Ok(());
        };
        stored.merge(desired);
        let (data, left_out) = stored.fit(desired, &self.namespace);
        if data == before {
            return Ok(());
        }
        let (data, params) = (Some(data), PostParams::default());
        if let Some(store) = found {
            let store = core::ConfigMap { data, ..store };
            self.api.replace(&self.name, &params, &store).await?;
        } else {
            let metadata = ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            };
            let store = core::ConfigMap {
                metadata,
                data,
                ..core::ConfigMap::default()
            };
            self.api.create(&params, &store).await?;
        }
        if let Some(first) = left_out.first() {
            warn!(
                sources = left_out.len(),
                first,
                "some last good rules will not outlive this process: all together they pass 1 MiB"
            );
        }
        Ok(())
    }
}
