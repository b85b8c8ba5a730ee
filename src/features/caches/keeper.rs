//! Carrying out the plans, on the leader. Each pool and each claim is a key of its own in the work
//! queue, so one that is stuck holds up no other.

mod claim_work;
mod namespace;
mod pool_work;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::channel::mpsc;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use self::namespace::{Item, Namespace};
use super::{inventory::Inventories, requests::Requests};
use crate::{
    cluster::work_queue::{self, Next},
    reload::Live,
    runtime::RateLimit,
};

/// Between the plans for a namespace, and between two steps for a pool or claim. A plan reads only memory.
const INTERVAL: Duration = Duration::from_millis(500);
/// Each takes a connection, and so a file descriptor.
const STEPS_AT_ONCE: usize = 64;
const WRITES_PER_SECOND: u32 = 100;

pub struct Keeper {
    inventories: Arc<Inventories>,
    rules: Live,
    namespaces: HashMap<String, (Requests, Mutex<Namespace>)>,
    steps: Semaphore,
    writes: RateLimit,
}

/// One namespace's part of the keeper.
#[derive(Clone, Copy)]
struct NamespaceKeeper<'a> {
    keeper: &'a Keeper,
    requests: &'a Requests,
    state: &'a Mutex<Namespace>,
}

impl Keeper {
    pub async fn run(client: Client, inventories: Arc<Inventories>, rules: Live) {
        let namespace = |name: &str| {
            (
                name.to_owned(),
                (Requests::new(client.clone(), name), Mutex::default()),
            )
        };
        let keeper = Self {
            namespaces: inventories.namespaces().map(namespace).collect(),
            inventories,
            rules,
            steps: Semaphore::new(STEPS_AT_ONCE),
            writes: RateLimit::new(WRITES_PER_SECOND, WRITES_PER_SECOND),
        };
        let (found, work) = mpsc::unbounded();
        let plans = || {
            keeper
                .namespaces
                .keys()
                .map(|name| (name.clone(), None))
                .collect::<Vec<_>>()
        };
        let reconcile = |(name, item): (String, Option<Item>)| {
            let (requests, state) = &keeper.namespaces[&name];
            let (site, found) = (
                NamespaceKeeper {
                    keeper: &keeper,
                    requests,
                    state,
                },
                &found,
            );
            async move {
                if let Some(item) = item {
                    return site.work_on(&item).await;
                }
                for item in site.plan() {
                    drop(found.unbounded_send((name.clone(), Some(item))));
                }
                Next::After(INTERVAL)
            }
        };
        // Steps wait for their turn by pool, which the queue's own limit would not do.
        work_queue::run(usize::MAX, work, plans, reconcile).await;
    }
}

impl<'a> NamespaceKeeper<'a> {
    fn state(self) -> MutexGuard<'a, Namespace> {
        self.state.lock()
    }

    async fn work_on(self, item: &Item) -> Next {
        let result = match item {
            Item::Pool(cache) => self.reshape_pool(cache).await,
            Item::Claim { uid } => self.tend_claim(uid).await,
        };
        self.state()
            .conclude(self.requests.namespace(), item, result)
    }
}
