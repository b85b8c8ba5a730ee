//! podtailor as the chart installs it, but with local processes in place of the Deployment.
//!
//! They get the Deployment's flags and its service account. The API server calls them through the
//! chart's webhook configurations and Service, whose address is a [`Balancer`] on loopback.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{
    Api, BUSYBOX, Cluster, NAMESPACE, RUNNER_NAMESPACE, Replica, balancer::Balancer, eventually,
    render_chart, rules_config_map, yaml,
};

/// In the control plane's range for Services.
const SERVICE_IP: Ipv4Addr = Ipv4Addr::new(127, 96, 0, 10);

pub struct Podtailor {
    admin: Api,
    program: PathBuf,
    args: Vec<String>,
    kubeconfig: PathBuf,
    balancer: Balancer,
    replicas: Mutex<Vec<Arc<Replica>>>,
}

/// How podtailor is to be installed.
#[must_use]
pub struct Setup {
    values: Value,
    program: PathBuf,
    args: Vec<String>,
    replicas: usize,
    by_url: bool,
}

impl Podtailor {
    /// One replica, with the chart's default values.
    pub async fn start(cluster: &Cluster) -> Self {
        Self::setup().start(cluster).await
    }

    pub fn setup() -> Setup {
        Setup {
            values: json!({}),
            program: env!("CARGO_BIN_EXE_podtailor").into(),
            args: Vec::new(),
            replicas: 1,
            by_url: false,
        }
    }

    /// For the chart's service account.
    #[allow(dead_code, reason = "the tests and the benchmark each use a part")]
    pub fn kubeconfig(&self) -> &std::path::Path {
        &self.kubeconfig
    }

    /// Replicas are numbered in the order of their start, and keep their number when they stop.
    pub fn replica(&self, number: usize) -> Arc<Replica> {
        self.replicas.lock().unwrap()[number].clone()
    }

    /// The replicas that became ready and have not been stopped.
    pub fn serving(&self) -> Vec<Arc<Replica>> {
        let replicas = self.replicas.lock().unwrap();
        replicas
            .iter()
            .filter(|r| r.is_serving())
            .cloned()
            .collect()
    }

    /// Starts one more replica, and waits until it is ready.
    pub async fn add_replica(&self) -> Arc<Replica> {
        let replica = self.spawn_replica();
        replica.wait_until_ready().await;
        replica
    }

    /// Starts one more replica. It gets no calls before [`Replica::wait_until_ready`].
    pub fn spawn_replica(&self) -> Arc<Replica> {
        let mut replicas = self.replicas.lock().unwrap();
        let name = format!("podtailor-{}", replicas.len());
        let endpoints = self.balancer.endpoints.clone();
        let replica = Arc::new(Replica::spawn(
            name,
            &self.program,
            &self.args,
            &self.kubeconfig,
            endpoints,
        ));
        replicas.push(replica.clone());
        replica
    }

    /// [`Replica::metric`], summed over the serving replicas. An absent series counts as 0.
    pub async fn metric(&self, selector: &str) -> f64 {
        let mut sum = 0.0;
        for replica in self.serving() {
            sum += replica.metric(selector).await.unwrap_or_default();
        }
        sum
    }

    /// Saves a rules ConfigMap in podtailor's namespace, and waits until it is live.
    pub async fn save_rules(&self, name: &str, rules: &str) {
        self.save(&rules_config_map(NAMESPACE, name, rules)).await;
    }

    /// Saves any rules ConfigMap, and waits until every serving replica has loaded it.
    pub async fn save(&self, config_map: &Value) {
        let saved = self.admin.apply(config_map).await;
        let text = |field: &str| saved["metadata"][field].as_str().unwrap();
        let source = format!("{}/{}", text("namespace"), text("name"));
        let selector = format!("podtailor_source_resource_version{{source=\"{source}\"}}");
        let version: f64 = text("resourceVersion").parse().unwrap();
        for replica in self.serving() {
            let what = format!("{} has {source} at version {version}", replica.name);
            eventually(&what, async || match replica.metric(&selector).await {
                Some(loaded) if loaded >= version => Ok(()),
                behind => Err(behind),
            })
            .await;
        }
    }

    /// The API server learns of a registration, and of its CA, a moment after they are stored.
    /// The probe that shows it is a dry run, and counts in `podtailor_admissions_total`.
    pub async fn wait_until_called(&self) {
        let probe = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "probe", "namespace": RUNNER_NAMESPACE, "labels": {"runner-pod": "probe"}},
            "spec": {"containers": [{"name": "probe", "image": BUSYBOX}]},
        });
        let before = self.metric("podtailor_admissions_total").await;
        eventually("the API server calls podtailor", async || {
            let answer = self.admin.try_dry_run(&probe).await;
            let called = self.metric("podtailor_admissions_total").await > before;
            called.then_some(()).ok_or(answer.err())
        })
        .await;
    }
}

impl Setup {
    /// Another build than cargo's own.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn program(mut self, program: PathBuf) -> Self {
        self.program = program;
        self
    }

    /// The chart's values. The namespaces that they name are created.
    pub fn values(mut self, values: Value) -> Self {
        self.values = values;
        self
    }

    /// More flags, each as `--flag` or `--flag=value`. They replace the chart's of the same name.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// With 0, podtailor is registered and nothing runs.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas;
        self
    }

    /// Registers a loopback URL, which the API server calls over HTTP/2 on one connection, in place
    /// of the Service, which it calls over HTTP/1.1. Always so in a cluster that runs pods.
    pub fn by_url(mut self) -> Self {
        self.by_url = true;
        self
    }

    /// Installs, starts the replicas, and waits until the API server calls them.
    pub async fn start(self, cluster: &Cluster) -> Podtailor {
        let by_url = self.by_url || cluster.runs_pods();
        let balancer = Balancer::listen(if by_url {
            Ipv4Addr::LOCALHOST
        } else {
            SERVICE_IP
        });

        cluster.add_namespace(NAMESPACE).await;
        for list in ["rulesNamespaces", "runnerNamespaces"] {
            for name in self.values[list].as_array().into_iter().flatten() {
                cluster.add_namespace(name.as_str().unwrap()).await;
            }
        }
        let mut args = Vec::new();
        for mut object in render_chart(&self.values).await.unwrap() {
            if object["kind"] == "Deployment" {
                if object["metadata"]["name"] == "podtailor" {
                    args = self.args_for(&object);
                }
                continue;
            }
            redirect(&mut object, balancer.address, by_url);
            cluster.apply(&object).await;
            if object["kind"] == "Namespace" {
                let name = object["metadata"]["name"].as_str().unwrap();
                cluster.add_service_account(name, "default").await;
            }
        }

        let podtailor = Podtailor {
            admin: Api::clone(cluster),
            program: self.program,
            args,
            kubeconfig: write_kubeconfig(cluster).await,
            balancer,
            replicas: Mutex::default(),
        };
        let replicas: Vec<_> = (0..self.replicas)
            .map(|_| podtailor.spawn_replica())
            .collect();
        for replica in &replicas {
            replica.wait_until_ready().await;
        }
        if !replicas.is_empty() {
            podtailor.wait_until_called().await;
        }
        podtailor
    }

    fn args_for(&self, deployment: &Value) -> Vec<String> {
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let mut args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        let replaced: Vec<_> = self.args.iter().map(|arg| flag(arg)).collect();
        args.retain(|arg| !flag(arg).ends_with("listen") && !replaced.contains(&flag(arg)));
        args.extend_from_slice(&self.args);
        if !args.iter().any(|arg| flag(arg) == "--tls-cert") {
            args.push("--tls-san=127.0.0.1".to_owned());
        }
        args
    }
}

fn flag(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(flag, _)| flag)
}

/// Points the Service and the webhooks at `address`.
fn redirect(object: &mut Value, address: SocketAddr, by_url: bool) {
    if object["kind"] == "Service" && object["metadata"]["name"] == "podtailor" && !by_url {
        object["spec"]["clusterIP"] = json!(address.ip());
        object["spec"]["ports"][0]["port"] = address.port().into();
    }
    let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
    for webhook in webhooks.into_iter().flatten() {
        let client = &mut webhook["clientConfig"];
        let path = client["service"]["path"].as_str().unwrap();
        let change = if by_url {
            json!({"service": null, "url": format!("https://{address}{path}")})
        } else {
            json!({"service": {"port": address.port()}})
        };
        json_patch::merge(client, &change);
    }
}

/// A kubeconfig for the chart's service account, in a directory that also takes the logs.
async fn write_kubeconfig(cluster: &Cluster) -> PathBuf {
    let mut config = yaml(&fs::read_to_string(cluster.dir().join("kubeconfig")).unwrap());
    config["users"][0]["user"]["token"] = cluster.token(NAMESPACE, "podtailor", None).await.into();
    let path = tempfile::tempdir_in(cluster.dir())
        .unwrap()
        .keep()
        .join("kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    path
}
