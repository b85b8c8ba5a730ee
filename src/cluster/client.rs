//! The connection to the API server.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};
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

/// An error with its causes, for a log. kube's own text stops at "client error (Connect)", whether
/// the connection was refused, timed out or failed TLS.
pub fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| match cause.to_string() {
        cause if text.contains(&cause) => text,
        cause => format!("{text}: {cause}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refused_connection_is_explained_once() {
        // Bound, so that nothing else is there, but not listening.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("https://{}", socket.local_addr().unwrap());
        let mut config = Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());

        let client = Client::try_from(config).unwrap();
        let text = explain(&client.apiserver_version().await.unwrap_err());
        assert_eq!(text.matches("Connection refused").count(), 1, "{text}");
        assert_eq!(text.matches("client error").count(), 1, "{text}");
    }
}

/// Pods as raw JSON, so that nothing unknown is dropped.
pub fn pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}
