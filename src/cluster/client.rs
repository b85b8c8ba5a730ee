//! The connection to the API server.

use std::time::Duration;

use kube::{Client, Config};

/// Covers TCP and TLS. kube's 30 s would hold a retry back long after the API server has returned.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a request may go without a byte moving; kube has no such limit on reads.
/// A quiet watch is ended and renewed sooner than this.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find a cluster: set KUBECONFIG, or run in a pod with a service account token")]
    Find(#[source] Box<kube::config::InferConfigError>),
    #[error("cannot use the cluster's credentials: check the kubeconfig's current context")]
    Configure(#[source] Box<kube::Error>),
}

/// A client for the kubeconfig's cluster, or else for the one that this pod runs in. Sends no request.
pub async fn connect() -> Result<Client, Error> {
    let mut config = Config::infer()
        .await
        .map_err(|error| Error::Find(error.into()))?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(SILENCE_TIMEOUT);
    config.write_timeout = Some(SILENCE_TIMEOUT);
    // Otherwise the time that a connection spent in the pool counts against its next request.
    config.reset_reader_on_write = true;
    // kube would retry 429, 503 and 504 for minutes, unseen. Each caller knows its own deadline.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| Error::Configure(error.into()))
}
