//! The floor: podtailor's own HTTP and TLS stack, returning podtailor's own answer, canned.

#[path = "../../src"]
pub mod src {
    #[allow(dead_code, unused_imports, reason = "podtailor uses the rest")]
    pub mod runtime;
    #[allow(dead_code, unused_imports, reason = "podtailor uses the rest")]
    pub mod server;
}

use std::{
    env, fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{Router, http::header::CONTENT_TYPE, routing::post};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use src::{runtime, server};
use tokio::process::{Child, Command};

use crate::harness::{Cluster, Replica, eventually};

/// Makes this program the floor, with its files in that folder.
pub const FOLDER: &str = "PODTAILOR_BENCH_FLOOR";
const UID_LENGTH: usize = 36;

pub struct Floor {
    pub address: SocketAddr,
    /// As PEM.
    pub certificate: String,
    _process: Child,
}

impl Floor {
    pub async fn start(cluster: &Cluster, podtailor: &Replica, review: &str) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let answer = client
            .post(format!("https://{}/mutate", podtailor.address))
            .body(review.to_owned())
            .send()
            .await
            .unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let folder = cluster.dir();
        fs::write(folder.join("answer"), answer.text().await.unwrap()).unwrap();
        fs::write(folder.join("address"), address.to_string()).unwrap();
        let process = Command::new(env::current_exe().unwrap())
            .env(FOLDER, folder)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        eventually("the floor listens", async || TcpStream::connect(address)).await;
        Self {
            address,
            certificate: fs::read_to_string(folder.join("certificate")).unwrap(),
            _process: process,
        }
    }
}

pub async fn serve(folder: &Path) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let pair = rcgen::generate_simple_self_signed(["floor.podtailor.svc".to_owned()]).unwrap();
    fs::write(folder.join("certificate"), pair.cert.pem()).unwrap();
    let key = CertifiedKey::from_der(
        vec![pair.cert.der().clone()],
        pair.signing_key.into(),
        &runtime::crypto(),
    )
    .unwrap();

    // The API server wants its uid back, which is all that is read of a request.
    let answer = read("answer").into_bytes().leak();
    let (answer, place) = (&*answer, uid_place(answer));
    let mutate = async move |server::Body(body)| {
        let mut answer = answer.to_vec();
        answer[place..][..UID_LENGTH].copy_from_slice(&body[uid_place(&body)..][..UID_LENGTH]);
        ([(CONTENT_TYPE, "application/json")], answer)
    };
    let options = server::Options {
        listen: read("address").parse().unwrap(),
        admin_listen: "127.0.0.1:0".parse().unwrap(),
        tls_client_ca: None,
        shutdown_delay: Duration::ZERO,
    };
    let routes = Router::new().route("/mutate", post(mutate));
    let (readiness, registry, shutdown) = Default::default();
    server::run(
        &options,
        Arc::new(SingleCertAndKey::from(key)),
        routes,
        None,
        readiness,
        registry,
        shutdown,
    )
    .await
    .unwrap();
}

fn uid_place(json: &[u8]) -> usize {
    let after_key = json
        .windows(6)
        .position(|window| window == br#""uid":"#)
        .unwrap()
        + 6;
    after_key
        + json[after_key..]
            .iter()
            .position(|byte| *byte == b'"')
            .unwrap()
        + 1
}
