//! The listeners, HTTPS for the API server and for jobs, and plain HTTP for probes and metrics, from binding
//! to the end of a graceful shutdown.
//!
//! Nothing here knows about admission, and only `runtime` is imported: the benchmark builds its
//! floor from those two modules.

pub mod admin;
mod body;
mod connection;
mod door;
mod listener;
mod lobby;
mod occupancy;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::Router;
use prometheus_client::registry::Registry;
use rustls::server::ResolvesServerCert;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::{runtime, sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::{body::Body, door::Screen};
use self::{connection::Site, door::Door};
use crate::runtime::{Readiness, Tasks};

/// The API server needs one for each admission in flight: 1,024 that wait for ARC, and 512 others.
const WEBHOOK_CONNECTIONS: usize = 1536;
/// For the kubelet and a few scrapers.
const ADMIN_CONNECTIONS: usize = 64;
/// A job holds one for a few milliseconds at each end.
const JOB_CONNECTIONS: usize = 256;
/// The kernel drops a connection that finds its queue full, and the client tries again only after
/// a second. This holds a burst of all the connections that are served.
const BACKLOG: u32 = 2048;
/// For the connections that are served, as many in the lobby, and the watches. Some container
/// runtimes start a process with 1,024.
const FILE_DESCRIPTORS: u64 = 4096;
/// The longest deadline that an admission can have.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[group(id = "server")]
pub struct Options {
    /// Where to serve the webhook, over HTTPS
    #[arg(
        long,
        env = "PODTAILOR_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8443"
    )]
    pub listen: SocketAddr,

    /// Where to serve /healthz, /readyz and /metrics, over HTTP
    #[arg(
        long,
        env = "PODTAILOR_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8080"
    )]
    pub admin_listen: SocketAddr,

    /// Accept only clients with a certificate from a CA in this PEM file
    #[arg(long, env = "PODTAILOR_TLS_CLIENT_CA", value_name = "FILE")]
    pub tls_client_ca: Option<PathBuf>,

    /// How long to go on accepting connections after SIGTERM, while the Service forgets this pod
    #[arg(
        long,
        env = "PODTAILOR_SHUTDOWN_DELAY",
        value_name = "DURATION",
        default_value = "5s"
    )]
    #[arg(value_parser = humantime::parse_duration)]
    pub shutdown_delay: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: choose another address with {flag}")]
    Bind {
        address: SocketAddr,
        flag: &'static str,
        source: io::Error,
    },
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error("cannot listen for signals")]
    Signals(#[source] io::Error),
    #[error("cannot start a thread")]
    Thread(#[source] io::Error),
    #[error("stopped by a second signal, without waiting for requests in flight")]
    Aborted,
}

/// Serves until a signal arrives or `shutdown` is cancelled, and then until requests have drained.
pub async fn run(
    options: &Options,
    certificate: Arc<dyn ResolvesServerCert>,
    webhook: Router,
    screen: Option<Arc<dyn Screen>>,
    readiness: Readiness,
    mut registry: Registry,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let tls = tls::acceptor(certificate, options.tls_client_ca.as_deref())?;
    let mut signals = Signals::new().map_err(Error::Signals)?;
    raise_descriptor_limit();
    let (webhook_socket, webhook_address) = bind(options.listen, "--listen")?;
    let (admin_socket, admin_address) = bind(options.admin_listen, "--admin-listen")?;
    info!(webhook = %webhook_address, admin = %admin_address, "listening");

    let draining = CancellationToken::new();
    let door = Door::new(screen, &mut registry);
    let admin = Site {
        router: admin::router(readiness.clone(), registry, shutdown.clone()),
        tls: None,
        door: Door::default(),
        readiness: Readiness::default(),
        closing: shutdown.clone(),
        // Probes are answered to the last.
        draining: CancellationToken::new(),
    };
    let webhook = Site {
        // Builds each route's service now, and not for every request.
        router: webhook.with_state(()),
        tls: Some(tls),
        door,
        readiness,
        closing: shutdown.clone(),
        draining: draining.clone(),
    };

    let stop = async {
        if shutdown.run_until_cancelled(signals.next()).await.is_some() {
            shutdown.cancel();
        }
        info!(delay = ?options.shutdown_delay, "shutting down");
        tokio::select! {
            () = signals.next() => Err(Error::Aborted),
            () = drain_after(options.shutdown_delay, &draining) => Ok(()),
        }
    };
    tokio::select! {
        () = listener::serve(webhook_socket, webhook, WEBHOOK_CONNECTIONS) => Ok(()),
        () = listener::serve(admin_socket, admin, ADMIN_CONNECTIONS) => Ok(()),
        result = stop => result,
    }
}

/// Serves `router` until the process ends. It has a thread of its own, so that a flood from jobs takes none from admissions.
pub fn serve_jobs(
    address: SocketAddr,
    certificate: Arc<dyn ResolvesServerCert>,
    router: Router,
    tasks: &Tasks,
) -> Result<(), Error> {
    let tls = Some(tls::acceptor(certificate, None)?);
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::Thread)?;
    let bound = {
        let _entered = runtime.enter();
        bind(address, "--reports-listen")
    };
    let (socket, address) = match bound {
        Ok(bound) => bound,
        Err(error) => {
            // A runtime cannot simply be dropped inside another.
            runtime.shutdown_background();
            return Err(error);
        }
    };
    info!(reports = %address, "listening");
    let site = Site {
        router,
        tls,
        door: Door::default(),
        readiness: Readiness::default(),
        closing: tasks.shutdown(),
        draining: CancellationToken::new(),
    };
    let (is_alive, has_died) = oneshot::channel::<()>();
    let serve = move || {
        runtime.block_on(listener::serve(socket, site, JOB_CONNECTIONS));
        drop(is_alive);
    };
    thread::Builder::new()
        .name("jobs".into())
        .spawn(serve)
        .map_err(Error::Thread)?;
    tasks.spawn("server for jobs", async { drop(has_died.await) });
    Ok(())
}

/// Returns only if the drain takes too long.
async fn drain_after(delay: Duration, draining: &CancellationToken) {
    sleep(delay).await;
    draining.cancel();
    sleep(DRAIN_TIMEOUT).await;
    warn!("closing connections that are still busy after {DRAIN_TIMEOUT:?}");
}

fn raise_descriptor_limit() {
    match rlimit::increase_nofile_limit(FILE_DESCRIPTORS) {
        Ok(limit) if limit >= FILE_DESCRIPTORS => {}
        Ok(limit) => warn!(
            limit,
            "a burst of pods may use up the open files; raise their hard limit to {FILE_DESCRIPTORS}"
        ),
        Err(error) => warn!(%error, "cannot raise the limit on open files to {FILE_DESCRIPTORS}"),
    }
}

fn bind(address: SocketAddr, flag: &'static str) -> Result<(TcpListener, SocketAddr), Error> {
    let listen = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, bound))
    };
    listen().map_err(|source| Error::Bind {
        address,
        flag,
        source,
    })
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
