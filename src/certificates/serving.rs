//! The certificate that handshakes get now.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use time::OffsetDateTime;
use tracing::info;

use super::x509::Certificate;
use crate::runtime::crypto;

/// A certificate chain, and the key that is known to belong to it.
#[derive(Clone)]
pub struct Pair {
    pub certificate: Certificate,
    key: Arc<CertifiedKey>,
}

/// These name no cause from the PEM parser, whose messages can quote a line of the key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate is not a complete X.509 chain in PEM")]
    Chain,
    #[error("the key is not a complete, unencrypted private key in PEM")]
    Key,
    #[error("the key does not belong to the certificate")]
    Mismatch,
    #[error("the key must be RSA of 2,048 bits or more, ECDSA P-256 or P-384, or Ed25519: {0}")]
    Unsupported(rustls::Error),
}

impl Pair {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.map_err(|_| Error::Chain)?;
        let leaf = chain.first().cloned().and_then(Certificate::from_der);
        let certificate = leaf.ok_or(Error::Chain)?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::Key)?;
        match CertifiedKey::from_der(chain, key, &crypto()) {
            Ok(key) => Ok(Self {
                certificate,
                key: key.into(),
            }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(Error::Mismatch),
            Err(rustls::Error::InvalidCertificate(_)) => Err(Error::Chain),
            Err(error) => Err(Error::Unsupported(error)),
        }
    }
}

#[derive(Debug)]
pub struct Serving {
    key: ArcSwapOption<CertifiedKey>,
    /// What a client should trust, in PEM.
    pub authorities: Arc<ArcSwap<String>>,
    /// In Unix time.
    trusted_until: AtomicI64,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Serving {
    pub fn new(registry: &mut Registry) -> Self {
        let expiry = Family::default();
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the certificate being served expires, and the CA that podtailor made to sign it",
            expiry.clone(),
        );
        Self {
            key: ArcSwapOption::empty(),
            authorities: Arc::default(),
            trusted_until: AtomicI64::new(0),
            expiry,
        }
    }

    /// Open connections keep the certificate that they began with.
    pub fn serve(&self, pair: &Pair) {
        self.key.store(Some(pair.key.clone()));
        let Certificate { names, expires, .. } = &pair.certificate;
        self.trust_until(*expires);
        self.report_expiry("serving", &pair.certificate);
        info!(?names, %expires, "serving a certificate");
    }

    pub fn set_authorities(&self, pem: &[u8]) {
        self.authorities
            .store(String::from_utf8_lossy(pem).into_owned().into());
    }

    pub fn trust_until(&self, time: OffsetDateTime) {
        self.trusted_until
            .store(time.unix_timestamp(), Ordering::Relaxed);
    }

    /// Whether the API server still accepts the certificate, as far as this replica can tell.
    pub fn is_trusted(&self) -> bool {
        OffsetDateTime::now_utc().unix_timestamp() <= self.trusted_until.load(Ordering::Relaxed)
    }

    pub fn report_ca(&self, ca: &Certificate) {
        self.report_expiry("ca", ca);
    }

    fn report_expiry(&self, label: &'static str, certificate: &Certificate) {
        self.expiry
            .get_or_create(&[("certificate", label)])
            .set(certificate.expires.unix_timestamp());
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.key.load_full()
    }
}
