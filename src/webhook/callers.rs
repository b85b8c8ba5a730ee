//! Keeps jobs away from the webhook, by the addresses of their pods.
//!
//! The API server can call from any address: its own, a node's, an overlay's or a tunnel pod's. So
//! an address is refused only when it is known to be a job's. The first connection from an address
//! waits while the API server is asked who has it, since a watch may be behind. The watches then
//! say when that answer no longer holds, and remember the pods that were deleted while they ran.

mod inquiry;
mod memory;
mod pod;
#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Semaphore,
    time::{sleep_until, timeout},
};
use tracing::warn;

use self::{
    inquiry::{Finding, Inquiry},
    memory::Memory,
    pod::JobPod,
};
use crate::{
    cluster::{
        Cluster,
        client::explain,
        store::{Scope, Source, Store},
    },
    runtime::{Gate, Readiness},
    server::Screen,
};

/// The pod of a step Job may have only the labels that the Job controller gives it.
const PODS_OF_BATCH_JOBS: Source = Source::new("step-job-pods", "v1", "pods").labels("job-name");
/// With the pause after a refusal, this is inside the 10 s that the API server gives a handshake.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(8);
/// Bounds the load that jobs can put on the API server by calling.
const INQUIRIES_ABOUT_JOBS: usize = 4;

pub struct Callers {
    client: Client,
    stores: [Store<JobPod>; 4],
    is_listed: AtomicBool,
    memory: Mutex<Memory>,
    turns: Semaphore,
}

impl Callers {
    pub fn start(cluster: &Cluster, readiness: &Readiness) -> Arc<dyn Screen> {
        let sources = [
            Source::RUNNER_PODS,
            Source::LEGACY_RUNNER_PODS,
            Source::HOOK_PODS,
            PODS_OF_BATCH_JOBS,
        ];
        let callers = Arc::new(Self {
            client: cluster.client.clone(),
            stores: sources.map(|source| cluster.watches.store_from(source, Scope::Cluster)),
            is_listed: AtomicBool::new(false),
            memory: Mutex::default(),
            turns: Semaphore::new(INQUIRIES_ABOUT_JOBS),
        });
        let listed = readiness.gate("the addresses of jobs' pods");
        (cluster.tasks).spawn("callers", callers.clone().follow(listed));
        callers
    }

    async fn follow(self: Arc<Self>, listed: Gate) {
        let mut changes = stream::select_all(self.stores.iter().map(Store::changes));
        for store in &self.stores {
            store.listed().await;
            for (_, pod) in store.all() {
                self.memory().note(None, Some(pod));
            }
        }
        self.is_listed.store(true, Ordering::Release);
        listed.open();
        while let Some(change) = changes.next().await {
            self.memory().note(change.before, change.after);
        }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock()
    }

    async fn judge(&self, address: IpAddr) -> Result<(), String> {
        if !self.is_listed.load(Ordering::Acquire) {
            return Err("this replica has not yet listed the pods of jobs".to_owned());
        }
        let earliest = self.memory().next_inquiry(address);
        sleep_until(earliest).await;
        let is_suspect = self.memory().job_at(address).is_some();
        let finding = match timeout(INQUIRY_TIMEOUT, self.ask(address, is_suspect)).await {
            Ok(finding) => finding.map_err(|error| explain(&error)),
            Err(_) => Err(format!("no answer within {INQUIRY_TIMEOUT:?}")),
        };
        // A job must not be able to fill the log, and its refusal is reported anyway.
        if let (Err(error), false) = (&finding, is_suspect) {
            warn!(%address, error, "cannot ask which pod has a caller's address; going by the watches");
        }
        self.memory().conclude(address, finding.ok())
    }

    async fn ask(&self, address: IpAddr, is_suspect: bool) -> kube::Result<Finding> {
        let _turn = if is_suspect {
            self.turns.acquire().await.ok()
        } else {
            None
        };
        let inquiry = Inquiry {
            client: &self.client,
            address,
            search: self.memory().search_for(address),
        };
        inquiry.run().await
    }
}

/// No other pod can send from here.
fn is_own(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

impl Screen for Callers {
    fn may_connect(&self, address: IpAddr) -> bool {
        let is_current = || self.stores.iter().all(Store::is_current);
        is_own(address) || self.memory().may_connect(address, is_current)
    }

    fn may_continue(&self, address: IpAddr) -> bool {
        is_own(address) || self.memory().may_continue(address)
    }

    fn inquire(&self, address: IpAddr) -> BoxFuture<'_, Result<(), String>> {
        self.judge(address).boxed()
    }
}
