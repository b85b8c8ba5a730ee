//! Who may call, judged by a connection's source address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::Instant;
use tracing::warn;

/// Keeps a flood of refusals from becoming a flood of log lines.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// Tells which addresses may call. It never gets an IPv4-mapped address.
pub trait Screen: Send + Sync {
    /// Whether a new connection can be served with no inquiry.
    fn may_connect(&self, address: IpAddr) -> bool;
    /// Whether a connection that was let in can send another request with no inquiry.
    fn may_continue(&self, address: IpAddr) -> bool;
    /// Finds out, within the 10 s that the API server gives a handshake. The error is for the log.
    fn inquire(&self, address: IpAddr) -> BoxFuture<'_, Result<(), String>>;
}

/// The default lets everybody in.
#[derive(Default)]
pub struct Door {
    screen: Option<Arc<dyn Screen>>,
    refusals: Counter,
    warned: Mutex<Option<Instant>>,
}

impl Door {
    pub fn new(screen: Option<Arc<dyn Screen>>, registry: &mut Registry) -> Self {
        let door = Self {
            screen,
            ..Self::default()
        };
        registry.register(
            "refused_connections",
            "Connections to the webhook that were refused because of their source address",
            door.refusals.clone(),
        );
        door
    }

    pub fn may_connect(&self, address: IpAddr) -> bool {
        (self.screen.as_ref()).is_none_or(|screen| screen.may_connect(address))
    }

    pub async fn inquire(&self, address: IpAddr) -> Result<(), String> {
        match &self.screen {
            Some(screen) => screen.inquire(address).await,
            None => Ok(()),
        }
    }

    /// Asked before each request, since an address can turn out to be a job's after it has connected.
    pub async fn may_continue(&self, address: IpAddr) -> bool {
        if (self.screen.as_ref()).is_none_or(|screen| screen.may_continue(address)) {
            return true;
        }
        // The box keeps this rare future out of every request's own.
        let verdict = Box::pin(self.inquire(address)).await;
        (verdict.inspect_err(|reason| self.note_refusal(address, reason))).is_ok()
    }

    pub fn note_refusal(&self, address: IpAddr, reason: &str) {
        let total = self.refusals.inc() + 1;
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            warn!(%address, reason, total, "refused a connection to the webhook");
        }
    }
}
