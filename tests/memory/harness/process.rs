//! A podtailor process that serves until it is dropped.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use super::{Api, NAMESPACE, eventually, ports::unused_address};

pub struct Process {
    child: Child,
    admin: SocketAddr,
    log: PathBuf,
    http: reqwest::Client,
}

/// The binary, with none of the caller's variables, so that it can reach no other cluster.
pub fn podtailor(api: &Api) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podtailor"));
    command
        .env_clear()
        .env("KUBECONFIG", api.file("kubeconfig"));
    command.current_dir(api.file("")).stdin(Stdio::null());
    command
}

#[expect(deprecated, reason = "ring is the one provider in this build")]
pub fn client(roots: Option<reqwest::Certificate>) -> reqwest::Client {
    // reqwest has no provider of its own. Another test may have installed this one.
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(roots)
        .build()
        .unwrap()
}

impl Process {
    /// Waits until it is ready.
    pub async fn start(api: &Api, command: &mut Command) -> Self {
        let admin = unused_address();
        let name = format!("podtailor-{}", admin.port());
        let log = api.file(&format!("{name}.log"));
        let output = File::create(&log).unwrap();
        command
            .args(["--namespace", NAMESPACE, &format!("--admin-listen={admin}")])
            .env("HOSTNAME", name)
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let mut process = Self {
            child: command.spawn().unwrap(),
            admin,
            log,
            http: client(None),
        };
        eventually("podtailor is ready", async || {
            assert_eq!(process.child.try_wait().unwrap(), None, "it has exited");
            process.get("/readyz").await
        })
        .await;
        process
    }

    async fn get(&self, path: &str) -> reqwest::Result<String> {
        let response = self
            .http
            .get(format!("http://{}{path}", self.admin))
            .send()
            .await?;
        response.error_for_status()?.text().await
    }

    /// The sum of the series that begin with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let metrics = self.get("/metrics").await.unwrap();
        let own = metrics.lines().filter(|line| line.starts_with(prefix));
        own.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            println!("--- {}:\n{log}", self.log.display());
        }
    }
}
