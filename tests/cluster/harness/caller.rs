//! Calls the port for reports, as a runner's script does.

use std::net::SocketAddr;

use serde_json::Value;

use super::{Cluster, Runner};

pub const SERVER_NAME: &str = "podtailor.podtailor.svc";

pub struct Caller {
    pub token: String,
    http: reqwest::Client,
    port: u16,
}

impl Caller {
    /// With the token and the authorities that the runner's volume would hold.
    pub async fn of(cluster: &Cluster, runner: &Runner, address: SocketAddr) -> Self {
        let account = runner.pod["spec"]["serviceAccountName"].as_str().unwrap();
        let pod = format!("--bound-object-name={}", runner.name);
        let request = [
            "create",
            "token",
            account,
            "-n",
            &runner.namespace,
            "--audience=podtailor",
            "--bound-object-kind=Pod",
            &pod,
        ];
        let authorities = runner.pod["metadata"]["annotations"]["podtailor.dev/report-ca"]
            .as_str()
            .unwrap();
        let authorities = reqwest::Certificate::from_pem_bundle(authorities.as_bytes()).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(authorities)
            .resolve(SERVER_NAME, address);
        Self {
            token: cluster.kubectl(&request).await.trim().to_owned(),
            http: http.build().unwrap(),
            port: address.port(),
        }
    }

    pub async fn post(&self, route: &str, body: &Value) -> Result<String, u16> {
        let request = self
            .http
            .post(format!("https://{SERVER_NAME}:{}/v1/{route}", self.port));
        let answer = request
            .bearer_auth(&self.token)
            .json(body)
            .send()
            .await
            .unwrap();
        match answer.status().as_u16() {
            200 => Ok(answer.text().await.unwrap()),
            status => Err(status),
        }
    }
}
