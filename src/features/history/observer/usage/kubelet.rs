//! Usage from each kubelet's `/metrics/resource`, over a connection of our own whose certificate is verified.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::http::Request;
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use tokio::time::timeout;

use super::{Round, Sample};
use crate::{
    cluster::{
        Cluster, client,
        store::{Key, Scope, Source, Store, Trim},
    },
    jobs::{Jobs, Phase},
    model::{history::Load, sizing::whole},
    text::json::Json,
};

const SCRAPES_AT_ONCE: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--kubelet-ca: cannot read a PEM certificate from {}: {cause}", .path.display())]
    Ca { path: PathBuf, cause: String },
    #[error(transparent)]
    Client(#[from] client::Error),
}

#[derive(PartialEq)]
struct Endpoint {
    address: SocketAddr,
    /// A kubelet's certificate always has this name, but a self-signed one may lack the address.
    hostname: Option<String>,
}

impl Trim for Endpoint {
    const WATCH: &'static str = "nodes";
    const SOURCE: Source = Source::NODES;

    fn trim(node: &Value) -> Option<Self> {
        let status = &node["status"];
        let address = |kind: &str| {
            let mut addresses = status["addresses"].items().iter();
            addresses.find(|address| address["type"] == kind)?["address"].as_str()
        };
        let ip: IpAddr = address("InternalIP")
            .or(address("ExternalIP"))?
            .parse()
            .ok()?;
        let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64()?;
        Some(Self {
            address: (ip, port.try_into().ok()?).into(),
            hostname: address("Hostname").map(str::to_owned),
        })
    }
}

/// One container, as its kubelet last measured it. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    at: f64,
    started: Option<f64>,
    cpu_seconds: f64,
    load: Load,
}

type Readings = HashMap<Key, BTreeMap<String, Reading>>;

pub struct Kubelets {
    config: Config,
    jobs: Jobs,
    endpoints: Store<Endpoint>,
    /// By node. Keeping a client keeps its connection.
    clients: HashMap<String, (Arc<Endpoint>, Client)>,
    last: Readings,
}

impl Kubelets {
    pub async fn new(cluster: &Cluster, jobs: Jobs, ca: Option<&Path>) -> Result<Self, Error> {
        let mut config = client::config().await?;
        (config.accept_invalid_certs, config.proxy_url) = (false, None);
        if let Some(path) = ca {
            (config.root_cert, config.root_cert_file) = (Some(read_certificates(path)?), None);
        }
        let endpoints = cluster.watches.store(Scope::Cluster);
        Ok(Self {
            config,
            jobs,
            endpoints,
            clients: HashMap::new(),
            last: Readings::new(),
        })
    }

    /// Asks the kubelets of the nodes that run jobs; `None` if there are none.
    pub async fn sample(&mut self) -> Option<Round> {
        let pods = self
            .jobs
            .pods
            .all()
            .into_iter()
            .filter(|(_, pod)| pod.status.has_started && !pod.status.is_over);
        let jobs = self
            .jobs
            .runners
            .all()
            .into_iter()
            .filter_map(|(key, _)| self.jobs.get(&key));
        let runners = jobs
            .filter(|job| job.phase() == Phase::Busy && job.runner.has_started)
            .map(|job| (job.runner.pod.key.clone(), job.runner.pod.node.clone()));
        let measured: HashMap<_, _> = pods
            .map(|(key, pod)| (key, pod.node.clone()))
            .chain(runners)
            .collect();
        let nodes: BTreeSet<_> = measured.values().flatten().cloned().collect();
        self.clients.retain(|node, _| nodes.contains(node));
        let clients: Vec<_> = nodes
            .into_iter()
            .map(|node| (self.client(&node), node))
            .collect();
        if clients.is_empty() {
            return None;
        }
        let mut scrapes = stream::iter(clients)
            .map(scrape)
            .buffer_unordered(SCRAPES_AT_ONCE);
        let (mut readings, mut problem) = (Readings::new(), None);
        while let Some((node, result)) = scrapes.next().await {
            match result {
                // A kubelet may speak only of its own pods.
                Ok(text) => readings.extend(parse(&text).into_iter().filter(|(key, _)| {
                    measured
                        .get(key)
                        .is_some_and(|own| own.as_ref() == Some(&node))
                })),
                Err(cause) => problem = Some(format!("cannot read the kubelet of {node}: {cause}")),
            }
        }
        let samples = samples(&mut readings, &self.last);
        self.last = readings;
        Some((samples, problem))
    }

    fn client(&mut self, node: &str) -> Result<Client, String> {
        let endpoint = self
            .endpoints
            .get("", node)
            .ok_or("its Node has no address")?;
        if let Some((_, client)) = self
            .clients
            .get(node)
            .filter(|(known, _)| *known == endpoint)
        {
            return Ok(client.clone());
        }
        let mut config = self.config.clone();
        config.cluster_url = format!("https://{}", endpoint.address)
            .parse()
            .map_err(|error| format!("{error}"))?;
        config.tls_server_name.clone_from(&endpoint.hostname);
        let client = Client::try_from(config).map_err(|error| client::explain(&error))?;
        self.clients
            .insert(node.to_owned(), (endpoint, client.clone()));
        Ok(client)
    }
}

fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>, Error> {
    let read = CertificateDer::pem_file_iter(path).and_then(|certificates| {
        certificates
            .map(|der| Ok(der?.to_vec()))
            .collect::<Result<Vec<_>, _>>()
    });
    let cause = match read {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds none".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::Ca {
        path: path.to_owned(),
        cause,
    })
}

async fn scrape(
    (client, node): (Result<Client, String>, String),
) -> (String, Result<String, String>) {
    let text = async {
        let request = Request::get("/metrics/resource")
            .body(Vec::new())
            .map_err(|error| error.to_string())?;
        let answer = timeout(SCRAPE_TIMEOUT, client?.request_text(request)).await;
        let answer = answer.map_err(|_| format!("no answer within {SCRAPE_TIMEOUT:?}"))?;
        answer.map_err(|error| match client::explain(&error) {
            cause if cause.contains("certificate") => {
                format!("{cause}; set serverTLSBootstrap on the kubelets, or give their CA in the chart's history.kubeletCA")
            }
            cause => cause,
        })
    };
    (node, text.await)
}

/// Lines are `name{container="job",namespace="a",pod="b"} VALUE MILLISECONDS`. Those names need no escapes.
fn parse(text: &str) -> Readings {
    let mut readings = Readings::new();
    let mut read = |line: &str| {
        let (metric, rest) = line.strip_prefix("container_")?.split_once('{')?;
        let (labels, numbers) = rest.split_once('}')?;
        let label = |name: &str| {
            labels.split(',').find_map(|label| {
                label
                    .strip_prefix(name)?
                    .strip_prefix("=\"")?
                    .strip_suffix('"')
            })
        };
        let mut numbers = numbers
            .split_whitespace()
            .map_while(|number| number.parse::<f64>().ok());
        let (key, value) = (
            Key::new(label("namespace")?, label("pod")?),
            numbers.next()?,
        );
        let reading = readings
            .entry(key)
            .or_default()
            .entry(label("container")?.to_owned())
            .or_default();
        match metric {
            "cpu_usage_seconds_total" => {
                (reading.cpu_seconds, reading.at) = (value, numbers.next()? / 1000.0);
            }
            "memory_working_set_bytes" => reading.load.memory_bytes = whole(value),
            "start_time_seconds" => reading.started = Some(value),
            _ => {}
        }
        Some(())
    };
    for line in text.lines() {
        read(line);
    }
    readings
}

/// CPU is a running total, so its rate is taken since the last reading, or else since the container's start.
fn samples(readings: &mut Readings, last: &Readings) -> Vec<(Key, Sample)> {
    let sample = |(key, containers): (&Key, &mut BTreeMap<String, Reading>)| {
        for (name, now) in containers.iter_mut() {
            let start = Reading {
                at: now.started.unwrap_or(now.at),
                ..Reading::default()
            };
            let before = last
                .get(key)
                .and_then(|containers| containers.get(name))
                .unwrap_or(&start);
            now.load.cpu_millis = if now.at > before.at {
                whole(
                    1000.0 * (now.cpu_seconds - before.cpu_seconds) / (now.at - before.at).max(1.0),
                )
            } else {
                before.load.cpu_millis
            };
        }
        let time = |seconds: f64| {
            Timestamp::from_millisecond(whole(seconds * 1000.0).cast_signed()).unwrap_or_default()
        };
        let loads = containers
            .iter()
            .map(|(name, reading)| (name.as_str(), time(reading.at), reading.load));
        Some((key.clone(), Sample::of(loads)?))
    };
    readings.iter_mut().filter_map(sample).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_the_rate_since_the_last_reading() {
        let read = |cpu: f64, second: u32| {
            let labels = r#"{container="job",namespace="ci",pod="a"}"#;
            parse(&format!(
                "# TYPE container_cpu_usage_seconds_total counter\n\
                 container_cpu_usage_seconds_total{labels} {cpu} {second}000\n\
                 container_memory_working_set_bytes{labels} 1.048576e+06 {second}000\n\
                 container_start_time_seconds{labels} 100\n"
            ))
        };
        let load = |cpu_millis| Load {
            cpu_millis,
            memory_bytes: 1 << 20,
        };
        let mut first = read(5.0, 110);
        assert_eq!(samples(&mut first, &Readings::new())[0].1.job, load(500));
        assert_eq!(samples(&mut read(5.0, 110), &first)[0].1.job, load(500));
        assert_eq!(samples(&mut read(25.0, 120), &first)[0].1.job, load(2000));
    }
}
