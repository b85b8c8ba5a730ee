//! The side of a store that its watch writes to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::channel::mpsc::UnboundedSender;
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::Value;

use super::{ByName, Change, Health, Key, Trim};

/// A store of any type. Changes are held back until `announce`, so that a watch can update all of
/// its stores before any reader hears of the change.
pub trait Sink: Send + Sync {
    fn is_metadata_only(&self) -> bool;
    fn health(&self) -> &Health;
    fn keys(&self, namespace: Option<&str>) -> Vec<Key>;
    fn put(&self, key: &Key, object: &Value);
    fn remove(&self, key: &Key, final_state: Option<&Value>);
    fn announce(&self);
}

type ByNamespace<T> = BTreeMap<String, ByName<T>>;

pub struct Contents<T> {
    pub health: Health,
    objects: RwLock<ByNamespace<T>>,
    outbox: Mutex<Outbox<T>>,
}

struct Outbox<T> {
    unannounced: Vec<Change<T>>,
    subscribers: Vec<UnboundedSender<Change<T>>>,
}

impl<T: Trim> Contents<T> {
    pub fn new(health: Health) -> Self {
        Self {
            health,
            objects: RwLock::default(),
            outbox: Mutex::new(Outbox {
                unannounced: Vec::new(),
                subscribers: Vec::new(),
            }),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, ByNamespace<T>> {
        self.objects.read()
    }

    pub fn subscribe(&self, subscriber: UnboundedSender<Change<T>>) {
        self.outbox().subscribers.push(subscriber);
    }

    /// Returns whether that changed anything.
    pub fn set_namespaces(&self, namespaces: &BTreeSet<String>) -> bool {
        if !self.health.set_namespaces(namespaces) {
            return false;
        }
        let mut keys = self.keys(None);
        keys.retain(|key| !namespaces.contains(&key.namespace));
        for key in keys {
            self.remove(&key, None);
        }
        self.announce();
        true
    }

    fn write(&self) -> RwLockWriteGuard<'_, ByNamespace<T>> {
        self.objects.write()
    }

    fn outbox(&self) -> MutexGuard<'_, Outbox<T>> {
        self.outbox.lock()
    }

    fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.read().get(&key.namespace)?.get(&key.name).cloned()
    }

    fn record(&self, key: &Key, before: Option<Arc<T>>, after: Option<Arc<T>>) {
        let key = key.clone();
        self.outbox()
            .unannounced
            .push(Change { key, before, after });
    }
}

fn trim<T: Trim>(object: &Value, before: Option<&T>) -> Option<T> {
    let mut kept = T::trim(object)?;
    if let Some(before) = before {
        kept.carry_over(before);
    }
    Some(kept)
}

impl<T: Trim> Sink for Contents<T> {
    fn is_metadata_only(&self) -> bool {
        T::METADATA_ONLY
    }

    fn health(&self) -> &Health {
        &self.health
    }

    fn keys(&self, namespace: Option<&str>) -> Vec<Key> {
        let objects = self.read();
        let wanted = (objects.iter()).filter(|(own, _)| namespace.is_none_or(|name| name == *own));
        wanted
            .flat_map(|(namespace, objects)| objects.keys().map(|name| Key::new(namespace, name)))
            .collect()
    }

    fn put(&self, key: &Key, object: &Value) {
        if !self.health.covers(&key.namespace) {
            return;
        }
        let before = self.get(key);
        let Some(after) = trim(object, before.as_deref()) else {
            return self.remove(key, None);
        };
        if before.as_deref() == Some(&after) {
            return;
        }
        let (after, mut objects) = (Arc::new(after), self.write());
        let neighbours = objects.entry(key.namespace.clone()).or_default();
        Arc::make_mut(neighbours).insert(key.name.clone(), after.clone());
        self.record(key, before, Some(after));
    }

    fn remove(&self, key: &Key, final_state: Option<&Value>) {
        let Some(before) = self.get(key) else {
            return;
        };
        let last = final_state.and_then(|object| trim(object, Some(&*before)));
        let mut objects = self.write();
        if let Some(neighbours) = objects.get_mut(&key.namespace) {
            Arc::make_mut(neighbours).remove(&key.name);
            if neighbours.is_empty() {
                objects.remove(&key.namespace);
            }
        }
        self.record(key, Some(last.map_or(before, Arc::new)), None);
    }

    fn announce(&self) {
        let outbox = &mut *self.outbox();
        for change in outbox.unannounced.drain(..) {
            outbox.subscribers.retain(|subscriber| {
                let copy = Change {
                    key: change.key.clone(),
                    before: change.before.clone(),
                    after: change.after.clone(),
                };
                subscriber.unbounded_send(copy).is_ok()
            });
        }
    }
}
