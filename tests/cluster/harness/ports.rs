//! Ports for the processes that tests start.

use std::{
    net::{SocketAddr, TcpListener},
    sync::atomic::{AtomicU32, Ordering},
};

const FIRST_PORT: u32 = 20_000;
const PORTS: u32 = 12_000;

/// For another process to listen on. It lies below the ports that Linux hands out, any of which
/// could go to someone else before that process binds it.
pub fn unused_address() -> SocketAddr {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Two test runs on one machine start far apart.
    let start = std::process::id() % 100 * 120;
    (0..PORTS)
        .map(|_| FIRST_PORT + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % PORTS)
        .map(|port| SocketAddr::from(([127, 0, 0, 1], u16::try_from(port).unwrap())))
        .find(|address| TcpListener::bind(address).is_ok())
        .expect("no free port on loopback")
}
