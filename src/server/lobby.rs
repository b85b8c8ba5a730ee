//! Where connections wait while their address is looked into.
//!
//! They have had no handshake and take no place among the connections that are served, so a job
//! cannot crowd the API server out.

use std::collections::{HashMap, hash_map::Entry};
use std::net::IpAddr;

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::door::Door;

pub struct Lobby<'a, C> {
    door: &'a Door,
    limit: usize,
    /// Each address has one inquiry, however many connections it opens.
    waiting: HashMap<IpAddr, Vec<C>>,
    inquiries: FuturesUnordered<BoxFuture<'a, (IpAddr, Result<(), String>)>>,
}

impl<'a, C> Lobby<'a, C> {
    pub fn new(door: &'a Door, limit: usize) -> Self {
        Self {
            door,
            limit,
            waiting: HashMap::new(),
            inquiries: FuturesUnordered::new(),
        }
    }

    /// Gives the connection back if it need not wait.
    pub fn enter(&mut self, address: IpAddr, connection: C) -> Option<C> {
        let door = self.door;
        if door.may_connect(address) {
            return Some(connection);
        }
        let entry = self.waiting.entry(address);
        if matches!(entry, Entry::Vacant(_)) {
            let inquiry = async move { (address, door.inquire(address).await) };
            self.inquiries.push(inquiry.boxed());
        }
        entry.or_default().push(connection);
        if self.waiting.values().map(Vec::len).sum::<usize>() > self.limit {
            self.close_one_of_the_most();
        }
        None
    }

    /// Whoever floods the lobby loses its own connections, and nobody else's.
    fn close_one_of_the_most(&mut self) {
        let most = self.waiting.iter_mut().max_by_key(|(_, all)| all.len());
        if let Some((address, connections)) = most {
            connections.pop();
            let reason = "too many connections wait for their address to be checked";
            self.door.note_refusal(*address, reason);
        }
    }

    /// The next connections that may be served; `None` where none is waiting. It is safe to cancel.
    pub async fn admitted(&mut self) -> Option<Vec<C>> {
        loop {
            let (address, verdict) = self.inquiries.next().await?;
            let connections = self.waiting.remove(&address).unwrap_or_default();
            let Err(reason) = verdict else {
                return Some(connections);
            };
            for _closed in connections {
                self.door.note_refusal(address, &reason);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use prometheus_client::{encoding::text, registry::Registry};

    use super::super::Screen;
    use super::*;

    const KNOWN: [u8; 4] = [10, 0, 0, 1];
    const TUNNEL: [u8; 4] = [10, 0, 0, 2];
    const JOB: [u8; 4] = [10, 0, 0, 3];

    #[derive(Default)]
    struct Inquiries(AtomicUsize);

    impl Screen for Inquiries {
        fn may_connect(&self, address: IpAddr) -> bool {
            address == IpAddr::from(KNOWN)
        }

        fn may_continue(&self, address: IpAddr) -> bool {
            self.may_connect(address)
        }

        fn inquire(&self, address: IpAddr) -> BoxFuture<'_, Result<(), String>> {
            self.0.fetch_add(1, Ordering::Relaxed);
            let is_job = address == IpAddr::from(JOB);
            async move { if is_job { Err("a job".into()) } else { Ok(()) } }.boxed()
        }
    }

    #[tokio::test]
    async fn a_job_that_floods_it_keeps_nobody_else_out() {
        let (screen, mut registry) = (Arc::new(Inquiries::default()), Registry::default());
        let door = Door::new(Some(screen.clone()), &mut registry);
        let mut lobby = Lobby::new(&door, 10);
        for round in 0..3 {
            for _ in 0..100 {
                assert_eq!(lobby.enter(JOB.into(), -1), None);
            }
            assert_eq!(lobby.enter(TUNNEL.into(), round), None);
            assert_eq!(lobby.enter(KNOWN.into(), round), Some(round));
            assert_eq!(lobby.waiting.values().flatten().count(), 10);
        }

        assert_eq!(lobby.admitted().await, Some(vec![0, 1, 2]));
        assert_eq!(lobby.admitted().await, None);
        assert_eq!(screen.0.load(Ordering::Relaxed), 2);
        let mut metrics = String::new();
        text::encode(&mut metrics, &registry).unwrap();
        assert!(metrics.contains("refused_connections_total 300\n"));
    }
}
