//! Taking the gate off runners: one at a time for the controller, and all at once for `podtailor ungate`.

use std::io::{self, Write};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::marks::{GATE, STATE_LABEL, State};
use crate::cluster::client;

/// A page holds metadata alone.
const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
pub struct Options {
    /// A namespace of runners
    #[arg(
        long,
        env = "PODTAILOR_RUNNER_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ',',
        required = true
    )]
    runner_namespace: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot list the pods of {0}")]
    List(String, #[source] Box<kube::Error>),
    #[error("cannot patch the pod {0}")]
    Patch(String, #[source] Box<kube::Error>),
}

/// Pods as raw JSON, so that nothing unknown is dropped.
pub fn pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}

pub fn label(state: State) -> Value {
    json!({"metadata": {"labels": {STATE_LABEL: state.name()}}})
}

/// A strategic merge patch that leaves other parties' gates where they are.
pub fn patch(state: State) -> Value {
    let mut patch = label(state);
    patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
    patch
}

/// Whether every runner was let go. One that fails does not keep the others waiting.
pub async fn run(options: Options) -> anyhow::Result<bool> {
    let client = client::connect().await?;
    let mut failures = Vec::new();
    for namespace in &options.runner_namespace {
        let count = in_namespace(&pods(&client, namespace), namespace, &mut failures).await;
        writeln!(io::stdout(), "{namespace}: {count} let go")?;
    }
    for failure in &failures {
        writeln!(io::stderr(), "error: {}", client::explain(failure))?;
    }
    Ok(failures.is_empty())
}

async fn in_namespace(
    pods: &Api<DynamicObject>,
    namespace: &str,
    failures: &mut Vec<Error>,
) -> usize {
    let mut page = ListParams::default()
        .labels(&format!("{STATE_LABEL}={}", State::Waiting.name()))
        .limit(PAGE_SIZE);
    let (params, cancel) = (
        PatchParams::default(),
        Patch::Strategic(patch(State::Cancelled)),
    );
    let mut count = 0;
    loop {
        let list = match pods.list_metadata(&page).await {
            Ok(list) => list,
            Err(error) => {
                failures.push(Error::List(namespace.to_owned(), error.into()));
                return count;
            }
        };
        for name in list.items.into_iter().filter_map(|pod| pod.metadata.name) {
            match pods.patch_metadata(&name, &params, &cancel).await {
                Ok(_) => count += 1,
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                Err(error) => {
                    failures.push(Error::Patch(format!("{namespace}/{name}"), error.into()));
                }
            }
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return count;
        }
    }
}
