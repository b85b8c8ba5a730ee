//! The connection to the API server.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};
use kube::{Client, Config};
use serde::de::DeserializeOwned;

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
    #[error(
        "the kubeconfig's client certificate is of X.509 version 1, which podtailor cannot use. \
         Use a token, or run `kubectl proxy` and give its address as the kubeconfig's server"
    )]
    OldCertificate,
}

/// A client for the kubeconfig's cluster, or else for the one that this pod runs in. Sends no request.
pub async fn connect() -> Result<Client, Error> {
    with(config().await?)
}

pub fn with(config: Config) -> Result<Client, Error> {
    Client::try_from(config).map_err(|error| {
        // rustls wraps this cause in a type that cannot be matched.
        if format!("{error:?}").contains("UnsupportedCertVersion") {
            Error::OldCertificate
        } else {
            Error::Configure(error.into())
        }
    })
}

pub async fn config() -> Result<Config, Error> {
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
    Ok(config)
}

/// Pods as raw JSON, so that nothing unknown is dropped.
pub fn pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}

/// The HTTP status with which the API server refused, if it answered at all.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether the API server itself said that the object does not exist. A proxy's 404 says nothing of it.
pub fn is_missing(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.reason == "NotFound")
}

/// The object, or `None` if it [`is_missing`].
pub async fn find<K>(api: &Api<K>, name: &str) -> kube::Result<Option<K>>
where
    K: Clone + DeserializeOwned + Debug,
{
    match api.get(name).await {
        Err(error) if is_missing(&error) => Ok(None),
        found => found.map(Some),
    }
}

/// Whether the same request may well succeed a moment later.
pub fn is_transient(error: &kube::Error) -> bool {
    status_code(error).is_none_or(|code| code == 429 || code >= 500)
}

/// An error with its causes, for a person. kube's own text stops at "client error (Connect)"
/// whatever went wrong, and follows the API server's message with a debug dump.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |cause| cause.source()) {
        let boxed = cause.downcast_ref::<Box<kube::Error>>().map(AsRef::as_ref);
        let (part, is_last) = match boxed.or_else(|| cause.downcast_ref()) {
            Some(kube::Error::Api(status)) if status.message.is_empty() => {
                (format!("the API server answered {}", status.code), true)
            }
            Some(kube::Error::Api(status)) => (status.message.clone(), true),
            // Its own text only puts the name of a Rust type before its cause's.
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ => (cause.to_string(), false),
        };
        if text.is_empty() {
            text = part;
        } else if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
        if is_last {
            break;
        }
    }
    text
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

    #[tokio::test]
    async fn a_404_that_is_not_the_api_servers_does_not_make_an_object_missing() {
        let status =
            r#"{"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}"#;
        for (body, is_missing) in [(status, true), ("404 page not found", false)] {
            let answer = async move || (hyper::StatusCode::NOT_FOUND, body);
            let client = Client::new(axum::Router::new().fallback(answer), "ci");
            let found = find(&pods(&client, "ci"), "a").await;
            assert_eq!(matches!(found, Ok(None)), is_missing, "{body}");
        }
    }

    #[test]
    fn a_refusal_is_explained_in_the_api_servers_words_alone() {
        #[derive(Debug, thiserror::Error)]
        #[error("cannot update the runner")]
        struct Failure(#[source] Box<kube::Error>);

        let refusal = || kube::Error::Api(kube::core::Status::failure("injected", "Oops").boxed());
        assert_eq!(explain(&refusal()), "injected");
        assert_eq!(
            explain(&Failure(refusal().into())),
            "cannot update the runner: injected"
        );
    }
}
