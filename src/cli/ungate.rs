//! `podtailor ungate`: removes the scheduling gate from every waiting runner.

use std::io::{self, Write};

use kube::{
    Api,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};

use crate::{
    cluster::client::{self, pods},
    model::reservation::{self, STATE_LABEL, State},
};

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

/// Whether every gate was removed. A runner that fails does not keep the others waiting.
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
        Patch::Strategic(reservation::ungate_patch(State::Cancelled)),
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
