//! A server on loopback, with a CA of its own, and clients both well and badly behaved.

use std::fmt::Debug;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub const REVIEW: &str = include_str!("../recordings/hooks-0.8.1-workflow.json");
const RULES: &str = "
rules:
- name: pool
  mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: ci}}}}
";
/// Only a failing test waits this long. It is well short of the timeout for idle connections.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub type Connection = TlsStream<TcpStream>;

pub async fn eventually<T, E: Debug>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "never saw {what}: {error:?}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
pub struct Pair {
    pub chain: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self) -> Pair {
        self.issue_for(Duration::from_hours(24))
    }

    pub fn issue_for(&self, lifetime: Duration) -> Pair {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.not_after = time::OffsetDateTime::now_utc() + lifetime;
        Pair {
            chain: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// A client that trusts this CA alone.
    pub fn client(&self) -> reqwest::ClientBuilder {
        client().tls_certs_only([reqwest::Certificate::from_der(self.0.der()).unwrap()])
    }
}

#[expect(deprecated, reason = "ring is the one provider in this build")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn client() -> reqwest::ClientBuilder {
    // reqwest has no provider of its own. Another test may have installed this one.
    crypto().install_default().ok();
    reqwest::Client::builder().no_proxy().timeout(PATIENCE)
}

/// `podtailor serve`, in a directory of its own. It is killed on drop.
pub struct Process {
    dir: TempDir,
    child: Child,
}

impl Process {
    pub fn spawn(dir: TempDir, args: &[&str]) -> Self {
        fs::write(dir.path().join("rules.yaml"), RULES).unwrap();
        let log = File::create(dir.path().join("log")).unwrap();
        let child = Command::new("/bin/sh")
            // Some container runtimes start a process with this limit on open files.
            .args(["-c", r#"ulimit -S -n 1024 && exec "$0" "$@""#])
            .arg(env!("CARGO_BIN_EXE_podtailor"))
            .args(["serve", "--rules=rules.yaml", "--log-format=json"])
            .args(args)
            .current_dir(dir.path())
            .env_clear()
            .env("PODTAILOR_LISTEN", "127.0.0.1:0")
            .env("PODTAILOR_ADMIN_LISTEN", "127.0.0.1:0")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self { dir, child }
    }

    pub fn save_rules(&self, text: &str) {
        fs::write(self.dir.path().join("rules.yaml"), text).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub async fn wait_for_log(&self, text: &str) -> String {
        eventually(text, async || {
            let log = self.log();
            let mut lines = log.split_inclusive('\n');
            let line = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            line.map(str::to_owned).ok_or(log)
        })
        .await
    }

    pub fn signal(&self, name: &str) {
        let pid = self.child.id().to_string();
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-c", r#"kill -s "$0" "$1""#, name, &pid])
            .status();
        assert!(status.unwrap().success());
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("it exit", async || {
            self.child.try_wait().unwrap().ok_or("running")
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A process that is ready.
pub struct Server {
    pub process: Process,
    pub webhook: SocketAddr,
    pub admin: SocketAddr,
    pub authority: Authority,
}

impl Server {
    /// Serves a certificate of its own CA, which is also in the file `ca.crt`.
    pub async fn start(args: &[&str]) -> Self {
        let (dir, authority) = (TempDir::new().unwrap(), Authority::new());
        fs::write(dir.path().join("ca.crt"), authority.pem()).unwrap();
        mount(&dir, &authority.issue());
        let files = ["--tls-cert=tls/tls.crt", "--tls-key=tls/tls.key"];
        Self::once_ready(Process::spawn(dir, &[&files, args].concat()), authority).await
    }

    pub async fn start_without_certificate() -> Self {
        let process = Process::spawn(TempDir::new().unwrap(), &[]);
        Self::once_ready(process, Authority::new()).await
    }

    async fn once_ready(process: Process, authority: Authority) -> Self {
        let line = process.wait_for_log("listening").await;
        let line: Value = serde_json::from_str(&line).unwrap();
        let address = |name: &str| line[name].as_str().unwrap().parse().unwrap();
        let server = Self {
            webhook: address("webhook"),
            admin: address("admin"),
            process,
            authority,
        };
        server.wait_for_readyz(200).await;
        server
    }

    /// Replaces the certificate's files as the kubelet does, by swapping a symlink.
    pub fn mount(&self, pair: &Pair) {
        mount(&self.process.dir, pair);
    }

    pub async fn wait_for_readyz(&self, status: u16) -> String {
        eventually("/readyz change", async || {
            match self.admin_get("/readyz").await {
                (found, text) if found == status => Ok(text),
                other => Err(other),
            }
        })
        .await
    }

    pub async fn admin_get(&self, path: &str) -> (u16, String) {
        let client = self.authority.client().build().unwrap();
        let response = client.get(format!("http://{}{path}", self.admin)).send();
        let response = response.await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn post(
        &self,
        client: reqwest::ClientBuilder,
        review: &str,
    ) -> reqwest::Result<reqwest::Response> {
        let request = client
            .build()?
            .post(format!("https://{}/mutate", self.webhook));
        let request = request.header("content-type", "application/json");
        request.body(review.to_owned()).send().await
    }

    /// The `response` to a review.
    pub async fn answer(&self, review: &str) -> Value {
        let response = self.post(self.authority.client(), review).await.unwrap();
        response.json::<Value>().await.unwrap()["response"].take()
    }

    /// Sends the recorded review on a new connection, and expects its patch.
    pub async fn admit(&self, client: reqwest::ClientBuilder) -> reqwest::Result<()> {
        let response = self.post(client, REVIEW).await?;
        assert_patches(&response.text().await?);
        Ok(())
    }

    /// A connection on which nothing but the handshake has happened.
    pub async fn connect(&self, protocol: &str) -> Connection {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.0.der().clone()).unwrap();
        let mut config = ClientConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let stream = TcpStream::connect(self.webhook).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        connector
            .connect(self.webhook.ip().into(), stream)
            .await
            .unwrap()
    }

    /// A connection whose request is being handled, and which owes a body of this length.
    pub async fn begin_request(&self, length: usize) -> Connection {
        let mut connection = self.connect("http/1.1").await;
        let expecting = head(length).replace("\r\n\r\n", "\r\nexpect: 100-continue\r\n\r\n");
        send(&mut connection, &expecting).await;
        let answer = read_response(&mut connection).await;
        assert!(answer.starts_with("HTTP/1.1 100"), "{answer}");
        connection
    }
}

fn mount(dir: &TempDir, pair: &Pair) {
    let version: PathBuf = TempDir::new_in(dir).unwrap().keep();
    fs::write(version.join("tls.crt"), &pair.chain).unwrap();
    fs::write(version.join("tls.key"), &pair.key).unwrap();
    symlink(version, dir.path().join("next")).unwrap();
    fs::rename(dir.path().join("next"), dir.path().join("tls")).unwrap();
}

pub fn assert_patches(answer: &str) {
    assert!(answer.contains(r#""patchType":"JSONPatch""#), "{answer}");
}

/// The start of an HTTP/1.1 admission, up to its body.
pub fn head(length: usize) -> String {
    format!(
        "POST /mutate HTTP/1.1\r\nhost: podtailor\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\n\r\n"
    )
}

pub async fn send(connection: &mut (impl AsyncWrite + Unpin), text: &str) {
    connection.write_all(text.as_bytes()).await.unwrap();
    connection.flush().await.unwrap();
}

/// Sends the recorded review on an HTTP/1.1 connection, expects its patch, and returns the response.
pub async fn admit_on(connection: &mut Connection) -> String {
    send(connection, &(head(REVIEW.len()) + REVIEW)).await;
    let response = read_response(connection).await;
    assert_patches(&response);
    response
}

/// One HTTP/1.1 response, headers and all.
pub async fn read_response(connection: &mut (impl AsyncRead + Unpin)) -> String {
    let mut text = String::new();
    while !text.ends_with("\r\n\r\n") {
        let byte = timeout(PATIENCE, connection.read_u8()).await;
        text.push(byte.unwrap().unwrap().into());
    }
    let length = text
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    connection.read_exact(&mut body).await.unwrap();
    text + &String::from_utf8(body).unwrap()
}

/// Waits for the server to close the connection, whether cleanly or not.
pub async fn wait_for_close(connection: &mut (impl AsyncRead + Unpin)) {
    let closed = timeout(PATIENCE, connection.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok(), "the connection is still open");
}
