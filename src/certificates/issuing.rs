//! Makes CAs and serving certificates, with ECDSA P-256 keys.

use std::collections::BTreeSet;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

pub use rcgen::Error;

use super::x509::Certificate;

/// An API server whose clock is behind ours must not find a new certificate not yet valid.
const BACKDATING: Duration = Duration::from_hours(1);

/// A CA whose key we hold.
pub struct Authority {
    pub certificate: Certificate,
    key: KeyPair,
}

/// A serving certificate and its key, as PEM.
pub struct Issued {
    pub chain: String,
    pub key: String,
}

impl Authority {
    pub fn generate(now: OffsetDateTime, lifetime: Duration) -> Result<Self, Error> {
        // The time tells two CAs apart for whoever reads a bundle.
        let subject = format!("podtailor CA {}", now.unix_timestamp());
        let mut params = params(&subject, &BTreeSet::new(), now, lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let certificate = Certificate::from_der(params.self_signed(&key)?.into())
            .ok_or(Error::CouldNotParseCertificate)?;
        Ok(Self { certificate, key })
    }

    /// The one of `candidates` that this PEM key belongs to.
    pub fn find<'a>(
        key: &[u8],
        candidates: impl IntoIterator<Item = &'a Certificate>,
    ) -> Option<Self> {
        let key = KeyPair::from_pem(str::from_utf8(key).ok()?).ok()?;
        let certificate = candidates
            .into_iter()
            .find(|candidate| candidate.public_key == key.public_key_raw())?
            .clone();
        Some(Self { certificate, key })
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    pub fn issue(
        &self,
        names: &BTreeSet<String>,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<Issued, Error> {
        let mut params = params("podtailor", names, now, lifetime)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der, &self.key)?;
        let key = KeyPair::generate()?;
        Ok(Issued {
            chain: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn params(
    subject: &str,
    names: &BTreeSet<String>,
    now: OffsetDateTime,
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names.iter().cloned().collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = now - BACKDATING;
    params.not_after = now + lifetime;
    Ok(params)
}
