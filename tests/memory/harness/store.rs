//! The objects, and every change that was made to them.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The plural in a URL, such as `pods`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self {
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let ending = if kind.ends_with('s') { "es" } else { "s" };
        let text = |field| object["metadata"][field].as_str().unwrap_or_default();
        Self::new(&(kind + ending), text("namespace"), text("name"))
    }
}

pub struct Change {
    pub resource: String,
    pub before: Option<Value>,
    /// After a deletion, this is the object's last state.
    pub after: Value,
    pub is_deletion: bool,
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Value>,
    /// A change's `resourceVersion` is its place here, counted from 1.
    pub changes: Vec<Change>,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn list(&self, resource: &str) -> impl Iterator<Item = &Value> {
        let own = self
            .objects
            .iter()
            .filter(move |(key, _)| key.resource == resource);
        own.map(|(_, object)| object)
    }

    /// Creates or replaces an object. A new one keeps any UID and creation time that it has.
    pub fn put(&mut self, key: &Key, mut object: Value) -> Value {
        let before = self.objects.get(key).cloned();
        let version = self.changes.len() + 1;
        let metadata = &mut object["metadata"];
        metadata["name"] = key.name.as_str().into();
        if !key.namespace.is_empty() {
            metadata["namespace"] = key.namespace.as_str().into();
        }
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        for (field, fresh) in [
            ("uid", format!("uid-{version}")),
            ("creationTimestamp", now),
        ] {
            match &before {
                Some(before) => metadata[field] = before["metadata"][field].clone(),
                None if metadata[field].is_null() => metadata[field] = fresh.into(),
                None => {}
            }
        }
        if before.as_ref() == Some(&object) {
            return object;
        }
        object["metadata"]["resourceVersion"] = version.to_string().into();
        self.objects.insert(key.clone(), object.clone());
        self.record(key, before, object, false)
    }

    /// A real API server marks a pod as it removes it.
    pub fn delete(&mut self, key: &Key) -> Option<Value> {
        let before = self.objects.remove(key)?;
        let mut last = before.clone();
        last["metadata"]["resourceVersion"] = (self.changes.len() + 1).to_string().into();
        if key.resource == "pods" {
            last["metadata"]["deletionTimestamp"] = Timestamp::now().to_string().into();
        }
        Some(self.record(key, Some(before), last, true))
    }

    fn record(
        &mut self,
        key: &Key,
        before: Option<Value>,
        after: Value,
        is_deletion: bool,
    ) -> Value {
        let resource = key.resource.clone();
        self.changes.push(Change {
            resource,
            before,
            after: after.clone(),
            is_deletion,
        });
        after
    }
}
