//! `podtailor ungate`: removes the scheduling gate from waiting runners.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::leftovers;
use crate::{
    cluster::{client, store},
    jobs::RunnerPod,
    terminal::render,
};

const REPLICAS: &str = "app.kubernetes.io/name=podtailor,app.kubernetes.io/component=webhook";
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// A namespace of runners [default: all]
    #[arg(
        long,
        env = "PODTAILOR_RUNNER_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    runner_namespace: Vec<String>,
    /// Leave the runners of this namespace gated, because headroom stays on there
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    except: Vec<String>,
    /// First wait until no replica of podtailor in this namespace gates any other runners, as during an upgrade
    #[arg(long, value_name = "NAMESPACE")]
    wait_for_replicas: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot list the pods of {0}")]
    List(String, #[source] Box<kube::Error>),
    #[error("cannot patch the pod {0}")]
    Patch(String, #[source] Box<kube::Error>),
}

/// How many gates were removed in each namespace.
type Counts = BTreeMap<String, usize>;

/// Whether every gate was removed. A runner that fails does not keep the others waiting.
pub async fn run(options: Options) -> anyhow::Result<bool> {
    let client = client::connect().await?;
    let named = options.runner_namespace.iter();
    let mut counts: Counts = named.map(|namespace| (namespace.clone(), 0)).collect();
    let failures = loop {
        // This is asked first, so that the last pass sees all that the last old replica gated.
        let old_replica = old_replica(&client, &options).await;
        let mut failures = remove_gates(&client, &options, &mut counts).await;
        match old_replica {
            Ok(Some(name)) => writeln!(io::stderr(), "waiting for {name} to stop")?,
            Ok(None) => break failures,
            Err(failure) => {
                failures.push(failure);
                break failures;
            }
        }
        tokio::time::sleep(PAUSE).await;
    };
    for (namespace, count) in &counts {
        writeln!(
            io::stdout(),
            "{namespace}: removed the scheduling gate from {}",
            render::count(*count, "runner")
        )?;
    }
    if counts.is_empty() && failures.is_empty() {
        writeln!(io::stdout(), "there is no gate to remove")?;
    }
    for failure in &failures {
        writeln!(io::stderr(), "error: {}", client::explain(failure))?;
    }
    Ok(failures.is_empty())
}

async fn remove_gates(client: &Client, options: &Options, counts: &mut Counts) -> Vec<Error> {
    let mut scopes: Vec<_> =
        (options.runner_namespace.iter().map(|it| Some(it.as_str()))).collect();
    if scopes.is_empty() {
        scopes.push(None);
    }
    let mut failures = Vec::new();
    for scope in scopes {
        let listed = store::list::<RunnerPod>(client, &leftovers::GATED_PODS, scope).await;
        let mut gated = listed.unwrap_or_else(|error| {
            let place = scope.unwrap_or("the cluster").to_owned();
            failures.push(Error::List(place, error.into()));
            Vec::new()
        });
        gated.retain(|(key, _)| !options.except.contains(&key.namespace));
        for (key, _) in gated {
            match leftovers::remove_gate(client, &key).await {
                Ok(()) => *counts.entry(key.namespace).or_default() += 1,
                Err(error) => failures.push(Error::Patch(key.to_string(), error.into())),
            }
        }
    }
    failures
}

/// The name of a replica that may still gate a runner which is to have no gate.
async fn old_replica(client: &Client, options: &Options) -> Result<Option<String>, Error> {
    let Some(namespace) = &options.wait_for_replicas else {
        return Ok(None);
    };
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let replicas = pods.list(&ListParams::default().labels(REPLICAS)).await;
    let replicas = replicas.map_err(|error| Error::List(namespace.clone(), error.into()))?;
    let old = replicas.iter().find(|it| gates_beyond(it, &options.except));
    Ok(old.map(ResourceExt::name_any))
}

/// It reads the flags as the chart writes them.
fn gates_beyond(replica: &Pod, namespaces: &[String]) -> bool {
    let phase = replica.status.as_ref().and_then(|it| it.phase.as_deref());
    let containers = replica.spec.iter().flat_map(|spec| &spec.containers);
    let mut flags = containers.flat_map(|container| container.args.iter().flatten());
    let mut served = (flags.clone()).filter_map(|flag| flag.strip_prefix("--runner-namespace="));
    !matches!(phase, Some("Succeeded" | "Failed"))
        && flags.any(|flag| flag == "--headroom")
        && served.any(|served| !namespaces.iter().any(|it| it == served))
}
