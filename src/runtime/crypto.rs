//! The one choice of cryptography.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The cryptography behind every key and handshake.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube and rcgen are built on it too"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
