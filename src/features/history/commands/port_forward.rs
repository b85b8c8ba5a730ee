//! Reaching the observer through the API server, so that Kubernetes decides who may read the history.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::{
    body::{Body, to_bytes},
    http::{Request, header},
};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::timeout;

use crate::{
    cluster::client,
    features::history::observer::{
        query::{Answer, BACKUP_ROUTE, Query, ROUTE},
        server::DEFAULT_PORT,
    },
    runtime::Tasks,
    terminal::text,
};

const SELECTOR: &str = "app.kubernetes.io/name=podtailor,app.kubernetes.io/component=observer";
const PORT_NAME: &str = "query";
const ANSWER_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_ANSWER_BYTES: usize = 256 << 20;
const OR_FILE: &str = "To read a database file instead, give --database FILE";

pub struct PortForward(SendRequest<Body>);

impl PortForward {
    pub async fn open(namespace: Option<String>) -> anyhow::Result<Self> {
        let mut config = client::config()
            .await
            .map_err(|error| anyhow!("{error}. {OR_FILE}"))?;
        config.read_timeout = Some(ANSWER_TIMEOUT);
        let client = client::with(config)?;
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => registered_namespace(&client)
                .await
                .unwrap_or_else(|| "podtailor".to_owned()),
        };
        let pods = Api::<Pod>::namespaced(client, &namespace);
        let pod = find(&pods, &namespace).await?;
        let (name, port) = (pod.name_any(), query_port(&pod).unwrap_or(DEFAULT_PORT));
        let mut forwarder = pods.portforward(&name, &[port]).await.map_err(|error| {
            anyhow!(
                "cannot open a port-forward to {namespace}/{name}: {}. That takes `get` and `create` on pods/portforward in its namespace",
                client::explain(&error)
            )
        })?;
        let stream = forwarder
            .take_stream(port)
            .context("the port-forward has no stream")?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        Tasks::default().spawn_finite("port-forward", async move {
            drop(connection.await);
            drop(forwarder);
        });
        Ok(Self(sender))
    }

    pub async fn backup(&mut self) -> anyhow::Result<Body> {
        let request = Request::post(BACKUP_ROUTE).header(header::HOST, "localhost");
        self.0.ready().await?;
        Ok(Body::new(
            self.0
                .send_request(request.body(Body::empty())?)
                .await?
                .into_body(),
        ))
    }

    pub async fn ask(&mut self, query: &Query) -> anyhow::Result<Answer> {
        let request = Request::post(ROUTE)
            .header(header::HOST, "localhost")
            .body(serde_json::to_vec(query)?.into())?;
        let exchange = async {
            self.0.ready().await?;
            let (head, body) = self.0.send_request(request).await?.into_parts();
            anyhow::Ok((
                head.status,
                to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?,
            ))
        };
        let (status, body) = (timeout(ANSWER_TIMEOUT, exchange).await)
            .context("the observer did not answer in time; ask about fewer jobs, with --since")?
            .context("the port-forward to the observer broke; check that its pod is running, and try again")?;
        if !status.is_success() {
            bail!(
                "the observer cannot answer: {}",
                text::clean(&String::from_utf8_lossy(&body))
            );
        }
        serde_json::from_slice(&body).context(super::source::WRONG_ANSWER)
    }
}

/// Not everyone who may read the history may read this.
async fn registered_namespace(client: &Client) -> Option<String> {
    let configuration = Api::<MutatingWebhookConfiguration>::all(client.clone())
        .get("000-podtailor")
        .await
        .ok()?;
    let mut webhooks = configuration.webhooks?.into_iter();
    webhooks.find_map(|webhook| Some(webhook.client_config.service?.namespace))
}

async fn find(pods: &Api<Pod>, namespace: &str) -> anyhow::Result<Pod> {
    let found = pods
        .list(&ListParams::default().labels(SELECTOR))
        .await
        .map_err(|error| {
            anyhow!(
                "cannot look for the observer in the namespace {namespace}: {}. {OR_FILE}",
                client::explain(&error)
            )
        })?;
    let is_running = |pod: &&Pod| {
        pod.metadata.deletion_timestamp.is_none()
            && pod
                .status
                .as_ref()
                .and_then(|status| status.phase.as_deref())
                == Some("Running")
    };
    match (found.iter().find(is_running), found.items.first()) {
        (Some(pod), _) => Ok(pod.clone()),
        (None, Some(pod)) => bail!(
            "the observer is not running; see `kubectl describe pod -n {namespace} {}`",
            pod.name_any()
        ),
        (None, None) => bail!(
            "there is no observer in the namespace {namespace}. To keep job history, set the chart's history.enabled=true. \
             If podtailor is in another namespace, give --namespace. {OR_FILE}"
        ),
    }
}

fn query_port(pod: &Pod) -> Option<u16> {
    let containers = pod.spec.as_ref()?.containers.iter();
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports
        .find(|port| port.name.as_deref() == Some(PORT_NAME))?
        .container_port
        .try_into()
        .ok()
}
