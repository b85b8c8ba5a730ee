//! Accepts connections, up to a limit.
//!
//! At the limit a newcomer takes the place of an idle or stalled connection. Refusing it instead
//! would let anybody lock the API server out by holding connections open. If all are busy, the
//! newcomer waits while the oldest is closed after its next answer, so no request is lost.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::connection::{self, Site};
use super::lobby::Lobby;
use super::occupancy::Occupancy;

/// How often to look again while every connection is new or busy.
const RECHECK: Duration = Duration::from_millis(50);
/// Keeps a flood of connections from becoming a flood of log lines.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// Serves `site` until it starts draining, and returns when its last connection has closed.
pub async fn serve(mut socket: TcpListener, site: Site, limit: usize) {
    let site = Arc::new(site);
    let mut connections = Connections {
        limit,
        tasks: JoinSet::new(),
        open: HashMap::new(),
        warned: None,
    };
    let accept = async {
        let mut lobby = Lobby::new(&site.door, limit);
        loop {
            tokio::select! {
                biased;
                Some(()) = connections.reap() => {}
                Some(admitted) = lobby.admitted() => {
                    for (stream, peer) in admitted {
                        connections.add(stream, peer, &site).await;
                    }
                }
                // axum's `accept` waits out errors such as a lack of file descriptors.
                (stream, peer) = Listener::accept(&mut socket) => {
                    // A socket on `[::]` shows an IPv4 caller as `::ffff:10.0.0.1`.
                    let peer = peer.ip().to_canonical();
                    if let Some((stream, peer)) = lobby.enter(peer, (stream, peer)) {
                        connections.add(stream, peer, &site).await;
                    }
                }
            }
        }
    };
    site.draining.run_until_cancelled(accept).await;
    drop(socket);
    while connections.reap().await.is_some() {}
}

struct Connections {
    limit: usize,
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Arc<Occupancy>)>,
    warned: Option<Instant>,
}

impl Connections {
    async fn add(&mut self, stream: TcpStream, peer: IpAddr, site: &Arc<Site>) {
        self.make_room().await;
        let occupancy = Arc::new(Occupancy::new());
        let task = connection::serve(stream, peer, site.clone(), occupancy.clone());
        let handle = self.tasks.spawn(task);
        self.open.insert(handle.id(), (handle, occupancy));
    }

    /// Waits for a connection to close; `None` where none is open.
    async fn reap(&mut self) -> Option<()> {
        let ended = self.tasks.join_next_with_id().await?;
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.remove(&id);
        Some(())
    }

    async fn make_room(&mut self) {
        while self.open.len() >= self.limit {
            if self.warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                warn!(
                    limit = self.limit,
                    "too many connections; closing the quietest"
                );
                self.warned = Some(Instant::now());
            }
            let now = Instant::now();
            let quietest = self
                .open
                .values()
                .filter_map(|(task, occupancy)| Some((occupancy.worth(now)?, task)))
                .min_by_key(|(worth, _)| *worth);
            if let Some((_, task)) = quietest {
                task.abort();
            } else {
                let occupancies = self.open.values().map(|(_, occupancy)| occupancy);
                let seniors = occupancies.filter_map(|it| Some((it.seniority(now)?, it)));
                if let Some((_, oldest)) = seniors.min_by_key(|(opened, _)| *opened) {
                    oldest.ask_to_leave();
                }
            }
            timeout(RECHECK, self.reap()).await.ok();
        }
    }
}
