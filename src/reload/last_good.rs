//! The text of each ConfigMap's last good rules, kept in a ConfigMap of podtailor's own so that it outlives the process.
//!
//! Each key is a source's uid, and each value a [`ConfigMap`] as JSON. Every replica writes, conditionally,
//! and only ever moves an entry forwards, so they agree without a leader.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tracing::warn;

use crate::{cluster::Cluster, rules::ConfigMap};

/// A ConfigMap holds 1 MiB.
const CAPACITY: usize = 1 << 20;

/// By uid.
pub type Texts = BTreeMap<String, Arc<ConfigMap>>;

/// What this replica knows of one source.
pub struct Wish {
    pub good: Option<Arc<ConfigMap>>,
    pub is_broken: bool,
}

pub struct LastGood {
    api: Api<core::ConfigMap>,
    name: String,
    /// Entries of other namespaces belong to replicas with other flags, as during a rollout.
    watched: BTreeSet<String>,
}

pub fn is_newer(text: &ConfigMap, than: Option<&ConfigMap>) -> bool {
    than.is_none_or(|than| text.version() > than.version() && !text.has_same_text(than))
}

impl LastGood {
    pub fn new(cluster: &Cluster, name: &str, watched: BTreeSet<String>) -> Self {
        Self {
            api: Api::namespaced(cluster.client.clone(), &cluster.namespace),
            name: name.to_owned(),
            watched,
        }
    }

    /// Brings the store up to date, and returns what it then holds.
    pub async fn sync(&self, wishes: BTreeMap<String, Wish>) -> kube::Result<Texts> {
        loop {
            match self.attempt(&wishes).await {
                Err(kube::Error::Api(status))
                    if status.is_conflict() || status.is_already_exists() => {}
                // Better to serve without a safety net than never to become ready.
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    warn!(
                        name = self.name,
                        error = status.message,
                        "last good rules will not outlive this process: install that ConfigMap and its Role"
                    );
                    return Ok(Texts::new());
                }
                result => return result,
            }
        }
    }

    async fn attempt(&self, wishes: &BTreeMap<String, Wish>) -> kube::Result<Texts> {
        let found = self.api.get_opt(&self.name).await?;
        let stored = found
            .as_ref()
            .and_then(|store| store.data.clone())
            .unwrap_or_default();
        let texts = self.merge(&stored, wishes);
        let (data, left_out) = fit(&texts, wishes);
        if data == stored {
            return Ok(texts);
        }
        let data = Some(data);
        if let Some(store) = found {
            self.api
                .replace(
                    &self.name,
                    &PostParams::default(),
                    &core::ConfigMap { data, ..store },
                )
                .await?;
        } else {
            let metadata = ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            };
            self.api
                .create(
                    &PostParams::default(),
                    &core::ConfigMap {
                        metadata,
                        data,
                        ..core::ConfigMap::default()
                    },
                )
                .await?;
        }
        if !left_out.is_empty() {
            warn!(sources = ?left_out, "these last good rules will not outlive this process: all together they pass 1 MiB");
        }
        Ok(texts)
    }

    fn merge(&self, stored: &BTreeMap<String, String>, wishes: &BTreeMap<String, Wish>) -> Texts {
        let mut texts: Texts = stored
            .iter()
            .filter_map(|(uid, json)| Some((uid.clone(), serde_json::from_str(json).ok()?)))
            .collect();
        texts.retain(|uid, text| {
            wishes.contains_key(uid) || !self.watched.contains(&text.namespace)
        });
        for (uid, good) in wishes
            .iter()
            .filter_map(|(uid, wish)| Some((uid, wish.good.as_ref()?)))
        {
            if is_newer(good, texts.get(uid).map(AsRef::as_ref)) {
                texts.insert(uid.clone(), good.clone());
            }
        }
        texts
    }
}

/// As many texts as there is room for, those of broken sources first, and the names of the rest.
fn fit(texts: &Texts, wishes: &BTreeMap<String, Wish>) -> (BTreeMap<String, String>, Vec<String>) {
    let mut entries: Vec<_> = texts
        .iter()
        .map(|(uid, text)| (uid, serde_json::json!(text).to_string(), text))
        .collect();
    entries.sort_by_key(|(uid, json, _)| {
        (
            Reverse(wishes.get(*uid).is_some_and(|wish| wish.is_broken)),
            json.len(),
        )
    });
    let (mut data, mut left_out, mut room) = (BTreeMap::new(), Vec::new(), CAPACITY);
    for (uid, json, text) in entries {
        if let Some(rest) = room.checked_sub(uid.len() + json.len()) {
            room = rest;
            data.insert(uid.clone(), json);
        } else {
            left_out.push(text.id());
        }
    }
    (data, left_out)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(name: &str, bytes: usize) -> Arc<ConfigMap> {
        Arc::new(ConfigMap {
            name: name.into(),
            data: [("rules.yaml".into(), "#".repeat(bytes))].into(),
            ..ConfigMap::default()
        })
    }

    #[test]
    fn an_entry_of_the_first_stored_format_opens_whole() {
        let json = r#"{"namespace":"podtailor","name":"gpu","resourceVersion":"7","scaleSets":"gpu-*","data":{"a":"spec: {}"}}"#;
        let text: ConfigMap = serde_json::from_str(json).unwrap();
        assert_eq!(
            (
                text.id().as_str(),
                text.version(),
                text.scale_sets.as_deref()
            ),
            ("podtailor/gpu", 7, Some("gpu-*"))
        );
        assert_eq!(crate::rules::load_config_map(&text).rules().count(), 1);
    }

    #[test]
    fn when_room_runs_out_a_broken_source_keeps_its_place() {
        let texts = Texts::from([
            ("1".into(), text("small", 10)),
            ("2".into(), text("large", 600_000)),
            ("3".into(), text("broken", 700_000)),
        ]);
        let wishes = [(
            "3".into(),
            Wish {
                good: None,
                is_broken: true,
            },
        )]
        .into();
        let (data, left_out) = fit(&texts, &wishes);
        assert_eq!(data.keys().collect::<Vec<_>>(), ["1", "3"]);
        assert_eq!(left_out, ["large"]);
    }
}
