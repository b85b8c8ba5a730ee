//! What a report draws on besides the view of jobs: podtailor's own Events, and the observer.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use axum::{
    body::{Body, to_bytes},
    http::{Request, header},
};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    cluster::{
        Cluster,
        store::{Scope, Source, Store, Trim},
    },
    model::history::{Failure, MEASURED_ROUTE, Measured, Outcome},
    text::json::Json,
};

const OBSERVER_TIMEOUT: Duration = Duration::from_millis(300);

/// podtailor's Event about a pod of the hooks. Another replica may have written it.
#[derive(PartialEq)]
pub struct Told {
    pub runner_uid: String,
    pub pod: String,
    pub failure: Failure,
}

impl Trim for Told {
    const WATCH: &'static str = "told";
    const SOURCE: Source = Source::POD_WARNINGS;

    /// A pod may have recovered from any other cause.
    fn trim(event: &Value) -> Option<Self> {
        let mut outcomes = Outcome::ENDINGS
            .into_iter()
            .filter(|it| it.is_final() || matches!(it, Outcome::Denied | Outcome::NotCreated));
        let outcome = outcomes.find(|it| {
            event["reason"] == it.event_reason() && event["source"]["component"] == "podtailor"
        })?;
        let (pod, reason) = event["message"].text().split_once(": ")?;
        Some(Self {
            runner_uid: event["involvedObject"]["uid"].text().to_owned(),
            pod: pod.to_owned(),
            failure: Failure::new(outcome, reason.to_owned()),
        })
    }
}

/// A Service's address, and its ports by name.
#[derive(PartialEq)]
struct Service(IpAddr, Vec<(String, u16)>);

impl Trim for Service {
    const WATCH: &'static str = "services";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "services");

    fn trim(service: &Value) -> Option<Self> {
        let port = |port: &Value| {
            Some((
                port["name"].text().to_owned(),
                port["port"].as_u64()?.try_into().ok()?,
            ))
        };
        let spec = &service["spec"];
        Some(Self(
            spec["clusterIP"].text().parse().ok()?,
            spec["ports"].items().iter().filter_map(port).collect(),
        ))
    }
}

/// One port of a Service in podtailor's namespace.
#[derive(Clone)]
pub struct Address {
    services: Store<Service>,
    namespace: String,
    service: String,
    port: &'static str,
}

impl Address {
    pub fn of_service(cluster: &Cluster, service: &str, port: &'static str) -> Self {
        Self {
            services: cluster
                .watches
                .store(Scope::namespaces([&cluster.namespace])),
            namespace: cluster.namespace.clone(),
            service: service.to_owned(),
            port,
        }
    }

    /// Without the grant, admissions go on, and runners get no hooks.
    pub async fn listed(&self) {
        drop(timeout(Duration::from_secs(5), self.services.listed()).await);
    }

    pub fn get(&self) -> Option<SocketAddr> {
        let Service(address, ports) = &*self.services.get(&self.namespace, &self.service)?;
        let (_, port) = ports.iter().find(|(name, _)| name == self.port)?;
        Some((*address, *port).into())
    }
}

/// `None` without history, and if the observer is slow.
pub async fn measured(observer: &Address, runner_uid: &str) -> Option<Measured> {
    let ask = async {
        let stream = TcpStream::connect(observer.get()?).await.ok()?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.ok()?;
        let request =
            Request::get(format!("{MEASURED_ROUTE}/{runner_uid}")).header(header::HOST, "observer");
        let exchange = async move {
            let answer = sender
                .send_request(request.body(Body::empty()).ok()?)
                .await
                .ok()?;
            serde_json::from_slice(&to_bytes(Body::new(answer.into_body()), 4096).await.ok()?).ok()
        };
        tokio::join!(exchange, connection).0
    };
    timeout(OBSERVER_TIMEOUT, ask).await.ok()?
}
