//! `podtailor observe` as a process on loopback, with the grants that the chart gives it.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::{Cluster, NAMESPACE, until, unused_address, yaml};

/// It is killed on drop.
pub struct Observer {
    process: Child,
    queries: SocketAddr,
    pub admin: SocketAddr,
    /// Its standard output and standard error, and those of the ones before it on the same database.
    log: PathBuf,
    http: reqwest::Client,
}

impl Observer {
    /// `launcher` is a command that ends in the program. Waits until the observer is ready.
    pub async fn start(cluster: &Cluster, launcher: &[&str], database: &Path) -> Self {
        let mut config = yaml(&fs::read_to_string(cluster.dir().join("kubeconfig")).unwrap());
        config["users"][0]["user"]["token"] = cluster
            .token(NAMESPACE, "podtailor-observer", None)
            .await
            .into();
        let kubeconfig = tempfile::NamedTempFile::new_in(cluster.dir())
            .unwrap()
            .keep()
            .unwrap()
            .1;
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let log = cluster
            .dir()
            .join(database.file_name().unwrap())
            .with_extension("log");
        let output = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let [queries, admin] = [(); 2].map(|()| unused_address());
        let process = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .args(launcher)
            .args(["observe", "--namespace", NAMESPACE, "--database"])
            .arg(database)
            .arg(format!("--query-port={}", queries.port()))
            .arg(format!("--admin-listen={admin}"))
            .env("KUBECONFIG", kubeconfig)
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let observer = Self {
            process,
            queries,
            admin,
            log,
            http,
        };
        until("the observer is ready", async || {
            observer.get("/readyz").await == "ok\n"
        })
        .await;
        observer
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// `kill -9`
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The value of a series with no labels.
    #[allow(dead_code, reason = "for the benchmark")]
    pub async fn metric(&self, name: &str) -> Option<u64> {
        let metrics = self.get("/metrics").await;
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }

    pub async fn ask(&self, query: &Value) -> Value {
        let request = self.http.post(format!("http://{}/v1/query", self.queries));
        let answer = request.json(query).send().await.unwrap();
        answer.error_for_status().unwrap().json().await.unwrap()
    }

    /// The newest records.
    pub async fn records(&self) -> Vec<Value> {
        let answer = self.ask(&json!({"jobs": {}})).await;
        let entries = answer["jobs"]["entries"].as_array().unwrap();
        entries
            .iter()
            .map(|entry| entry["record"].clone())
            .collect()
    }

    async fn get(&self, path: &str) -> String {
        match self
            .http
            .get(format!("http://{}{path}", self.admin))
            .send()
            .await
        {
            Ok(response) => response.text().await.unwrap_or_default(),
            Err(_) => String::new(),
        }
    }
}
