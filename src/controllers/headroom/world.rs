//! The pods of every reservation, as the watches last showed them. Followers keep this too, to take over at once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::{sync::mpsc, time::Instant};

use super::seen::{Key, Member, Placeholder, Runner, Workflow};
use crate::{
    cluster::{Cluster, view},
    model::reservation::{HOME, State},
};

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

#[derive(Default)]
pub struct World {
    pub runners: Table<Runner>,
    pub placeholders: Table<Placeholder>,
    pub workflows: Table<Workflow>,
    /// The leader's, for the key of each change.
    listener: Option<mpsc::UnboundedSender<Key>>,
}

impl Shared {
    pub fn start(cluster: &Cluster, namespaces: &[String]) -> Self {
        let shared = Self(Arc::default());
        shared.follow(cluster, None, Some(namespaces), |world| &mut world.runners);
        shared.follow(cluster, None, Some(namespaces), |world| {
            &mut world.workflows
        });
        shared.follow(cluster, Some(HOME), None, |world| &mut world.placeholders);
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Watches one namespace or all, and keeps the pods whose runners are in `only`, or all.
    fn follow<T: Member>(
        &self,
        cluster: &Cluster,
        namespace: Option<&str>,
        only: Option<&[String]>,
        table: fn(&mut World) -> &mut Table<T>,
    ) {
        let (shared, only) = (self.clone(), only.map(<[String]>::to_vec));
        let is_kept = move |key: &Key| {
            only.as_ref()
                .is_none_or(|only| only.iter().any(|name| name == key.namespace()))
        };
        tokio::spawn(
            view::events::<T>(cluster, namespace).for_each(move |event| {
                let mut world = shared.lock();
                for key in table(&mut world).take(event, &is_kept) {
                    world
                        .listener
                        .take_if(|listener| listener.send(key).is_err());
                }
                std::future::ready(())
            }),
        );
    }
}

impl World {
    pub fn listen(&mut self) -> mpsc::UnboundedReceiver<Key> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listener = Some(sender);
        receiver
    }

    /// Until then, an absent pod proves nothing.
    pub fn is_listed(&self) -> bool {
        self.runners.is_listed && self.placeholders.is_listed && self.workflows.is_listed
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.runners
            .slots
            .keys()
            .chain(self.placeholders.slots.keys())
    }

    pub fn count(&self, state: State) -> usize {
        self.runners
            .slots
            .values()
            .filter(|slot| slot.value.state == state)
            .count()
    }

    /// Whether a runner on `node` has lost its room, and not had it back.
    pub fn owes_room(&self, node: &str) -> bool {
        let runners = self.runners.slots.values().map(|slot| &slot.value);
        runners
            .filter(|runner| runner.pod.node.as_deref() == Some(node))
            .any(|runner| {
                let has_room = self
                    .placeholders
                    .get(&runner.key)
                    .is_some_and(|slot| slot.value.pod.node.is_some());
                matches!(runner.state, State::Held | State::Lost)
                    && !has_room
                    && self.workflows.get(&runner.key).is_none()
            })
    }
}

pub struct Table<T> {
    slots: HashMap<Key, Slot<T>>,
    listing: u64,
    is_listed: bool,
}

#[derive(Clone, Debug)]
pub struct Slot<T> {
    pub value: Arc<T>,
    /// When this process first saw the pod come as far as it has. No other host's clock is trusted.
    pub since: Instant,
    /// Which list it was last seen in, or after.
    listing: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            listing: 0,
            is_listed: false,
        }
    }
}

impl<T: Member> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&Slot<T>> {
        self.slots.get(key)
    }

    /// Returns the keys that changed.
    fn take(
        &mut self,
        event: Event<view::Trimmed<T>>,
        is_kept: &impl Fn(&Key) -> bool,
    ) -> Vec<Key> {
        match event {
            Event::Init => {
                (self.listing, self.is_listed) = (self.listing + 1, false);
                Vec::new()
            }
            Event::InitDone => {
                self.is_listed = true;
                let gone = self
                    .slots
                    .extract_if(|_, slot| slot.listing != self.listing);
                gone.map(|(key, _)| key).collect()
            }
            Event::Apply(object) | Event::InitApply(object) => {
                let Some(value) = object.value.filter(|value| is_kept(value.key())) else {
                    return Vec::new();
                };
                let key = value.key().clone();
                let before = self
                    .slots
                    .get(&key)
                    .filter(|slot| value.is_still(&slot.value));
                let since = before.map_or_else(Instant::now, |slot| slot.since);
                self.slots.insert(
                    key.clone(),
                    Slot {
                        value,
                        since,
                        listing: self.listing,
                    },
                );
                vec![key]
            }
            Event::Delete(object) => {
                let gone = object
                    .value
                    .and_then(|value| self.slots.remove_entry(value.key()));
                Vec::from_iter(gone.map(|(key, _)| key))
            }
        }
    }
}
