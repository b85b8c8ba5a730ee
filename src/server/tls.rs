//! The TLS settings of the webhook's port.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::BoxError;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ResolvesServerCert, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::runtime::crypto;

pub const ALPN_HTTP2: &[u8] = b"h2";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: --tls-client-ca takes a PEM file of CA certificates", path.display())]
    ClientCa { path: PathBuf, source: BoxError },
    #[error("cannot set up TLS")]
    Configure(#[from] rustls::Error),
}

pub fn acceptor(
    certificate: Arc<dyn ResolvesServerCert>,
    client_ca: Option<&Path>,
) -> Result<TlsAcceptor, Error> {
    let clients = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => client_verifier(path).map_err(|source| Error::ClientCa {
            path: path.into(),
            source,
        })?,
    };
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![ALPN_HTTP2.into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn client_verifier(path: &Path) -> Result<Arc<dyn ClientCertVerifier>, BoxError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), crypto()).build()?)
}
