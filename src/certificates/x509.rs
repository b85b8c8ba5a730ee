//! The little that podtailor reads from a certificate.

use std::collections::BTreeSet;
use std::net::IpAddr;

use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::prelude::FromDer;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub expires: OffsetDateTime,
    pub public_key: Vec<u8>,
    /// Its DNS names and IP addresses.
    pub names: BTreeSet<String>,
}

impl Certificate {
    pub fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let parsed = parse(&der)?;
        let extension = parsed.subject_alternative_name().ok()?;
        let names = extension.iter().flat_map(|san| &san.value.general_names);
        Some(Self {
            expires: parsed.validity().not_after.to_datetime(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            names: names.filter_map(spell).collect(),
            der,
        })
    }

    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        parse(&self.der)
            .zip(parse(&issuer.der))
            .is_some_and(|(this, issuer)| this.verify_signature(Some(issuer.public_key())).is_ok())
    }
}

/// The certificates in a PEM bundle, leaving out any that cannot be read, as the API server does.
pub fn read_bundle(pem: &[u8]) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem)
        .filter_map(|der| Certificate::from_der(der.ok()?))
        .collect()
}

pub fn write_bundle(certificates: &[Certificate]) -> Vec<u8> {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates
        .iter()
        .map(|certificate| Pem::new("CERTIFICATE", certificate.der.to_vec()))
        .flat_map(|block| pem::encode_config(&block, config).into_bytes())
        .collect()
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    Some(certificate)
}

fn spell(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    }
}
