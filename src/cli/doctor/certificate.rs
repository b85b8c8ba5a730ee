//! Would the API server accept the certificate that podtailor has been given?

use std::time::Duration;

use humantime::format_rfc3339_seconds;
use k8s_openapi::api::core::v1::Secret;
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use time::OffsetDateTime;

use super::installation::{Installation, REINSTALL};
use super::report::Finding;
use super::settings::{Settings, Tls};
use super::{Error, get};
use crate::runtime::crypto;

/// Time enough to renew by hand.
const NOTICE: Duration = Duration::from_hours(30 * 24);

pub async fn check(found: &Installation, settings: &Settings) -> Result<Vec<Finding>, Error> {
    let (name, key, fix) = match &settings.tls {
        Tls::Managed { secret } => {
            let fix = "A running replica repairs the certificate, if it has the permissions.";
            (
                secret,
                "tls.crt",
                format!("{fix}\n{}", found.read_the_log()),
            )
        }
        Tls::Mounted { secret, key } => {
            let fix = format!(
                "Run certs/install --namespace {0} --secret {secret}\n\
                 With cert-manager, find out why it issued none: kubectl describe -n {0} certificate",
                found.namespace
            );
            (secret, key.as_str(), fix)
        }
        Tls::Unknown => {
            return Ok(vec![Finding::warning(
                "the file of --tls-cert is not from a Secret, so doctor cannot read it",
                "The dry run below tests the certificate. For its expiry, see the metric \
                 podtailor_certificate_expiry_timestamp_seconds.",
            )]);
        }
    };

    let title = format!("the Secret {}/{name}", found.namespace);
    let Some(secret) = get(found.own::<Secret>(), name).await? else {
        let managed = matches!(settings.tls, Tls::Managed { .. });
        let fix = if managed { REINSTALL } else { &fix };
        return Ok(vec![Finding::failure(format!("{title} is missing"), fix)]);
    };
    let pem = secret
        .data
        .unwrap_or_default()
        .remove(key)
        .unwrap_or_default();
    let chain = read(&pem.0);
    let Some((starts, ends)) = chain.first().and_then(validity) else {
        let text = format!("{title} has no certificate in {key}");
        return Ok(vec![Finding::failure(text, fix)]);
    };

    let now = OffsetDateTime::now_utc();
    let end = format_rfc3339_seconds(ends.max(OffsetDateTime::UNIX_EPOCH).into());
    if ends < now {
        let text = format!("the certificate in {title} expired at {end}");
        return Ok(vec![Finding::failure(text, fix)]);
    }
    let text = format!("the certificate in {title} expires at {end}");
    // podtailor and cert-manager both renew with a third of the lifetime left.
    let overdue = ends - now < NOTICE && ends - now < (ends - starts) / 4;
    let expiry = if overdue {
        Finding::warning(text, &fix)
    } else {
        Finding::pass(text)
    };
    Ok([expiry]
        .into_iter()
        .chain(trust(found, &chain, &fix))
        .collect())
}

/// One finding for each group of webhooks with the same result.
fn trust(found: &Installation, chain: &[CertificateDer], fix: &str) -> Vec<Finding> {
    let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
    for (name, caller) in found.callers() {
        let bundle = read(caller.ca_bundle.as_ref().map_or(&[], |it| &it.0));
        let service = caller.service.as_ref();
        let host = service.map(|it| format!("{}.{}.svc", it.name, it.namespace));
        let verdict = verify(chain, bundle, host.as_deref());
        groups.entry(verdict).or_default().push(name);
    }
    let findings = groups.into_iter().map(|(verdict, names)| {
        let names = names.join(", ");
        match verdict {
            Ok(()) => Finding::pass(format!("the certificate is trusted by {names}")),
            Err(why) => Finding::failure(
                format!("the certificate is not trusted by {names}: {why}"),
                fix,
            ),
        }
    });
    findings.collect()
}

fn verify(
    chain: &[CertificateDer],
    bundle: Vec<CertificateDer>,
    host: Option<&str>,
) -> Result<(), String> {
    let (leaf, intermediates) = chain.split_first().ok_or("the file has no certificate")?;
    let parsed = ParsedCertificate::try_from(leaf).map_err(|error| error.to_string())?;
    if let Some(host) = host {
        let name = ServerName::try_from(host).map_err(|error| error.to_string())?;
        verify_server_name(&parsed, &name).map_err(|_| format!("it does not name {host}"))?;
    }
    if bundle.is_empty() {
        return Err("the caBundle is empty".into());
    }
    // Go, unlike rustls, takes a self-signed certificate that is its own CA, and checks a CA's expiry.
    if bundle.contains(leaf) {
        return Ok(());
    }
    let now = OffsetDateTime::now_utc();
    let current = |ca: &CertificateDer| validity(ca).is_some_and(|(_, ends)| ends > now);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.into_iter().filter(current));
    let algorithms = crypto().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &roots,
        intermediates,
        UnixTime::now(),
        algorithms,
    )
    .map_err(|error| format!("no valid CA in the caBundle has signed it ({error})"))
}

fn read(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

fn validity(der: &CertificateDer) -> Option<(OffsetDateTime, OffsetDateTime)> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let validity = certificate.validity();
    Some((
        validity.not_before.to_datetime(),
        validity.not_after.to_datetime(),
    ))
}
