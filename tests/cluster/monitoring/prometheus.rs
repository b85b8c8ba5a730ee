//! A real Prometheus, on loopback.

use std::{
    fs::{self, File},
    net::SocketAddr,
};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::{Cluster, eventually, project_path, yaml};

pub struct Prometheus {
    address: String,
    http: reqwest::Client,
    _process: Child,
}

impl Prometheus {
    /// It scrapes the API server and each of `jobs`, and evaluates the chart's alerts.
    pub fn start(cluster: &Cluster, jobs: &[(&str, SocketAddr)]) -> Self {
        let dir = cluster.dir();
        let kubeconfig = yaml(&fs::read_to_string(dir.join("kubeconfig")).unwrap());
        let api = &kubeconfig["clusters"][0]["cluster"];
        let api_address = api["server"].as_str().unwrap();
        let api_address: SocketAddr = api_address.trim_start_matches("https://").parse().unwrap();
        let mut scrapes = vec![json!({
            "job_name": "apiserver",
            "scheme": "https",
            "scrape_interval": "3s",
            "tls_config": {"ca_file": api["certificate-authority"]},
            "authorization": {"credentials": kubeconfig["users"][0]["user"]["token"]},
            "static_configs": [{"targets": [api_address]}],
            "metric_relabel_configs": [
                {"source_labels": ["__name__"], "regex": "apiserver_admission_webhook_.*", "action": "keep"},
            ],
        })];
        scrapes.extend(jobs.iter().map(
            |(job, address)| json!({"job_name": job, "static_configs": [{"targets": [address]}]}),
        ));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [project_path("manifests/chart/alerts.yaml")],
            "scrape_configs": scrapes,
        });
        fs::write(dir.join("prometheus.yaml"), config.to_string()).unwrap();

        // Each control plane has a loopback address to itself, so any port there is free.
        let address = format!("{}:29090", api_address.ip());
        // setpriv becomes Prometheus, and has it killed if the tests are.
        let process = Command::new("setpriv")
            .args(["--pdeathsig=KILL", "prometheus"])
            .arg("--config.file=prometheus.yaml")
            .arg("--storage.tsdb.path=prometheus")
            .arg(format!("--web.listen-address={address}"))
            .current_dir(dir)
            .stderr(File::create(dir.join("prometheus.log")).unwrap())
            .kill_on_drop(true)
            .spawn();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self {
            address,
            http: http.build().unwrap(),
            _process: process.unwrap(),
        }
    }

    /// Whether a query gives at least one number.
    pub async fn has_data(&self, query: &str) -> Result<(), String> {
        let url = format!("http://{}/api/v1/query", self.address);
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let answer = self.http.get(url).send().await;
        let answer = answer.map_err(|error| error.to_string())?.json().await;
        let answer: Value = answer.map_err(|error| error.to_string())?;
        let mut samples = answer["data"]["result"].as_array().into_iter().flatten();
        let has_number = samples.any(|sample| sample["value"][1] != "NaN");
        has_number.then_some(()).ok_or(format!("{query}: {answer}"))
    }

    pub async fn wait_for_data(&self, query: &str) {
        eventually("Prometheus has data", async || self.has_data(query).await).await;
    }
}
