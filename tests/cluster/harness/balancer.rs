//! What kube-proxy does for a Service: each connection goes to the next ready replica.

use std::{
    collections::VecDeque,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    thread,
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime,
};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The addresses of the ready replicas.
#[derive(Clone, Default)]
pub struct Endpoints(Arc<Mutex<VecDeque<SocketAddr>>>);

impl Endpoints {
    pub fn add(&self, address: SocketAddr) {
        self.remove(address);
        self.0.lock().unwrap().push_back(address);
    }

    /// Connections that are already made stay.
    pub fn remove(&self, address: SocketAddr) {
        self.0.lock().unwrap().retain(|other| *other != address);
    }

    pub fn contains(&self, address: SocketAddr) -> bool {
        self.0.lock().unwrap().contains(&address)
    }

    fn next(&self) -> Option<SocketAddr> {
        let mut addresses = self.0.lock().unwrap();
        let next = addresses.pop_front()?;
        addresses.push_back(next);
        Some(next)
    }
}

pub struct Balancer {
    pub address: SocketAddr,
    pub endpoints: Endpoints,
    _stop: DropGuard,
}

impl Balancer {
    pub fn listen(ip: Ipv4Addr) -> Self {
        let listener = std::net::TcpListener::bind((ip, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let stop = CancellationToken::new();
        let balancer = Self {
            address: listener.local_addr().unwrap(),
            endpoints: Endpoints::default(),
            _stop: stop.clone().drop_guard(),
        };
        let endpoints = balancer.endpoints.clone();
        // On a thread of its own, it keeps going while the test's thread is busy.
        thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_io().build();
            let serving = stop.run_until_cancelled(serve(listener, endpoints));
            runtime.unwrap().block_on(serving);
        });
        balancer
    }
}

async fn serve(listener: std::net::TcpListener, endpoints: Endpoints) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((mut client, _)) = listener.accept().await {
        let Some(address) = endpoints.next() else {
            continue;
        };
        #[expect(clippy::disallowed_methods, reason = "its client sees any failure")]
        tokio::spawn(async move {
            let mut replica = TcpStream::connect(address).await?;
            client.set_nodelay(true)?;
            replica.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut replica).await
        });
    }
}
