//! What the store of last good rules holds. Later releases must go on reading it.
//!
//! Each key is a source's UID, and its value a [`ConfigMap`] as JSON. The key `incomplete` lists
//! the namespaces that have rules which are not there.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::rules::ConfigMap;

/// A ConfigMap holds 1 MiB.
const CAPACITY: usize = 1 << 20;
const INCOMPLETE: &str = "incomplete";

#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    /// By UID.
    pub texts: BTreeMap<String, Arc<ConfigMap>>,
    pub incomplete: BTreeSet<String>,
}

/// What this replica knows.
#[derive(Default)]
pub struct Desired {
    /// By UID.
    pub entries: BTreeMap<String, DesiredEntry>,
    /// The namespaces that have no sources but those in `entries`. What is stored for any other is
    /// kept: it cannot be listed, or belongs to replicas with other flags, as during a rollout.
    pub listed: BTreeSet<String>,
    /// The namespaces that this replica takes rules from.
    pub served: BTreeSet<String>,
    /// Those with a source that fails closed and has no good text.
    pub incomplete: BTreeSet<String>,
}

pub struct DesiredEntry {
    pub good: Option<Arc<ConfigMap>>,
    pub is_broken: bool,
}

impl Desired {
    pub fn bytes(&self) -> usize {
        let texts = self.entries.values().flat_map(|entry| &entry.good);
        texts
            .flat_map(|text| text.data.values())
            .map(String::len)
            .sum()
    }
}

pub fn is_newer(text: &ConfigMap, than: Option<&ConfigMap>) -> bool {
    than.is_none_or(|than| text.version() > than.version() && !text.has_same_text(than))
}

impl Stored {
    pub fn parse(data: &BTreeMap<String, String>) -> Self {
        let entry =
            |(uid, json): (&String, &String)| Some((uid.clone(), serde_json::from_str(json).ok()?));
        let incomplete = data
            .get(INCOMPLETE)
            .into_iter()
            .flat_map(|list| list.split(','));
        Self {
            texts: data.iter().filter_map(entry).collect(),
            incomplete: incomplete.map(str::to_owned).collect(),
        }
    }

    pub fn texts_of(&self, namespace: &str) -> impl Iterator<Item = (&String, &Arc<ConfigMap>)> {
        (self.texts.iter()).filter(move |(_, text)| text.namespace == namespace)
    }

    pub fn merge(&mut self, desired: &Desired) {
        self.texts.retain(|uid, text| {
            desired.entries.contains_key(uid) || !desired.listed.contains(&text.namespace)
        });
        for (uid, entry) in &desired.entries {
            let stored = self.texts.get(uid).map(AsRef::as_ref);
            // An equal text is replaced too, so that the two share their memory.
            let replaces = |good: &&Arc<_>| is_newer(good, stored) || stored == Some(good);
            if let Some(good) = entry.good.as_ref().filter(replaces) {
                self.texts.insert(uid.clone(), good.clone());
            }
        }
        self.incomplete
            .retain(|name| !desired.listed.contains(name));
        self.incomplete.extend(desired.incomplete.iter().cloned());
    }

    /// The data of a ConfigMap with as many texts as there is room for, and the names of the rest.
    ///
    /// The operator's come first, and then the tenants' from the smallest tenant up, so that large
    /// rules push out only their owner's. Among one owner's, a broken source's come first.
    pub fn fit(
        &self,
        desired: &Desired,
        operator: &str,
    ) -> (BTreeMap<String, String>, Vec<String>) {
        let mut entries: Vec<_> = (self.texts.iter())
            .map(|(uid, text)| (uid, serde_json::json!(text).to_string(), text))
            .collect();
        let mut totals = HashMap::<&str, usize>::new();
        for (_, json, text) in &entries {
            *totals.entry(&text.namespace).or_default() += json.len();
        }
        entries.sort_by_cached_key(|(uid, json, text)| {
            let owner = text.namespace.as_str();
            let is_broken = desired
                .entries
                .get(*uid)
                .is_some_and(|entry| entry.is_broken);
            let is_served = desired.served.contains(owner);
            (
                owner != operator,
                !is_served,
                totals[owner],
                owner,
                !is_broken,
                json.len(),
            )
        });
        let mut incomplete: BTreeSet<_> = self.incomplete.iter().map(String::as_str).collect();
        let longest_list: usize = (totals.keys().chain(&incomplete))
            .map(|name| name.len() + 1)
            .sum();
        let mut room = CAPACITY.saturating_sub(INCOMPLETE.len() + longest_list);
        let (mut data, mut left_out) = (BTreeMap::new(), Vec::new());
        for (uid, json, text) in entries {
            if let Some(rest) = room.checked_sub(uid.len() + json.len()) {
                room = rest;
                data.insert(uid.clone(), json);
            } else {
                incomplete.insert(&text.namespace);
                left_out.push(text.id());
            }
        }
        if !incomplete.is_empty() {
            data.insert(INCOMPLETE.to_owned(), Vec::from_iter(incomplete).join(","));
        }
        (data, left_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each source is `namespace/name`, which is also its UID, with the size of its text.
    fn desired(sources: &[(&str, usize)]) -> Desired {
        let mut desired = Desired::default();
        for (id, bytes) in sources {
            let (namespace, name) = id.split_once('/').unwrap();
            let text = ConfigMap {
                namespace: namespace.into(),
                name: name.into(),
                data: [("rules.yaml".into(), "#".repeat(*bytes))].into(),
                ..ConfigMap::default()
            };
            let (good, is_broken) = (Some(text.into()), name == "broken");
            desired
                .entries
                .insert((*id).into(), DesiredEntry { good, is_broken });
            desired.listed.insert(namespace.into());
            desired.served.insert(namespace.into());
        }
        desired
    }

    fn written(mut stored: Stored, desired: &Desired) -> Stored {
        stored.merge(desired);
        Stored::parse(&stored.fit(desired, "podtailor").0)
    }

    fn names(stored: &Stored) -> Vec<&String> {
        stored.texts.keys().chain(&stored.incomplete).collect()
    }

    #[test]
    fn an_entry_of_the_first_stored_format_opens_whole() {
        let json = r#"{"namespace":"podtailor","name":"gpu","resourceVersion":"7","scaleSets":"gpu-*","data":{"a":"spec: {}"}}"#;
        let text = &Stored::parse(&[("uid".into(), json.into())].into()).texts["uid"];
        assert_eq!(
            (
                text.id().as_str(),
                text.version(),
                text.scale_sets.as_deref()
            ),
            ("podtailor/gpu", 7, Some("gpu-*"))
        );
        assert_eq!(crate::rules::load_config_map(text).rules().count(), 1);
    }

    #[test]
    fn when_room_runs_out_a_broken_source_keeps_its_place() {
        let desired = desired(&[("a/small", 10), ("a/large", 600_000), ("a/broken", 700_000)]);
        assert_eq!(
            names(&written(Stored::default(), &desired)),
            ["a/broken", "a/small", "a"]
        );
    }

    #[test]
    fn a_tenants_large_rules_push_out_neither_the_operators_nor_a_smaller_tenants() {
        let desired = desired(&[
            ("podtailor/all", 700_000),
            ("modest/one", 200_000),
            ("greedy/broken", 190_000),
            ("greedy/two", 180_000),
        ]);
        assert_eq!(
            names(&written(Stored::default(), &desired)),
            ["modest/one", "podtailor/all", "greedy"]
        );
    }

    #[test]
    fn what_is_stored_for_a_namespace_stays_until_that_namespace_is_listed() {
        let first = desired(&[("a/one", 10), ("a/huge", CAPACITY), ("b/old", 10)]);
        let stored = written(
            written(Stored::default(), &first),
            &desired(&[("b/new", 10)]),
        );
        assert_eq!(names(&stored), ["a/one", "b/new", "a"]);
        assert_eq!(
            names(&written(stored, &desired(&[("a/one", 10)]))),
            ["a/one", "b/new"]
        );
    }
}
