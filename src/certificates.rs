//! The webhook's certificate: from the operator's files, or made and renewed in the cluster.
//!
//! ```text
//! files ─────────────────────────────▶ serving ──▶ TLS handshakes
//! renewal ◀──▶ managed ◀──▶ Secret ───────▲
//!                 └───────▶ caBundle of each webhook configuration
//! ```

mod files;
mod issuing;
mod managed;
mod publishing;
mod renewal;
mod serving;
mod x509;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use humantime::{format_duration, parse_duration};
use prometheus_client::registry::Registry;
use rustls::pki_types::{InvalidDnsNameError, ServerName};
use time::OffsetDateTime;
use tracing::warn;

use self::issuing::Authority;
use self::renewal::Policy;
use self::serving::Pair;
pub use self::serving::Serving;
use crate::cluster::Cluster;
use crate::runtime::{Readiness, Tasks};

/// Certificates hold whole seconds, and each renewal is a write to the API server.
const SHORTEST_OVERLAP: Duration = Duration::from_secs(1);
/// Keeps dates well inside what X.509 can hold.
const LONGEST_LIFETIME: Duration = Duration::from_hours(100 * 8766);

#[derive(Debug, clap::Args)]
#[group(id = "certificates")]
pub struct Options {
    /// Serve this PEM certificate chain, reloading it when it changes [default: make and renew one]
    #[arg(
        long,
        env = "PODTAILOR_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    pub tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(
        long,
        env = "PODTAILOR_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    pub tls_key: Option<PathBuf>,

    /// The Secret in which replicas share the certificates that they make
    #[arg(
        long,
        env = "PODTAILOR_TLS_SECRET",
        value_name = "NAME",
        default_value = "podtailor-tls"
    )]
    pub tls_secret: String,

    /// The Service that the certificate is made for
    #[arg(
        long,
        env = "PODTAILOR_SERVICE",
        value_name = "NAME",
        default_value = "podtailor"
    )]
    pub service: String,

    /// The mutating and the validating webhook configuration in which to publish the CA
    #[arg(long, env = "PODTAILOR_WEBHOOK_CONFIGURATION", value_name = "NAME")]
    #[arg(default_value = "000-podtailor")]
    pub webhook_configuration: String,

    /// Another DNS name or IP address to make the certificate for (repeatable)
    #[arg(
        long,
        env = "PODTAILOR_TLS_SAN",
        value_name = "NAME",
        value_delimiter = ','
    )]
    #[arg(value_parser = parse_name)]
    pub tls_san: Vec<String>,

    /// How long a new CA is published beside the old one before it is served from
    #[arg(
        long,
        env = "PODTAILOR_CA_OVERLAP",
        value_name = "DURATION",
        default_value = "10m"
    )]
    #[arg(value_parser = parse_duration)]
    pub ca_overlap: Duration,

    /// How long a CA is valid; it is renewed with a third of this left
    #[arg(
        long,
        env = "PODTAILOR_CA_LIFETIME",
        value_name = "DURATION",
        default_value = "10y"
    )]
    #[arg(value_parser = parse_duration)]
    pub ca_lifetime: Duration,

    /// How long a serving certificate is valid; it is renewed with a third of this left
    #[arg(
        long,
        env = "PODTAILOR_CERT_LIFETIME",
        value_name = "DURATION",
        default_value = "90d"
    )]
    #[arg(value_parser = parse_duration)]
    pub cert_lifetime: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Files(#[from] files::Error),
    #[error("--ca-overlap must be at least {}", format_duration(SHORTEST_OVERLAP))]
    Overlap,
    #[error(
        "{flag} must be at least four times --ca-overlap ({}), so that a renewal ends in time, \
         and at most 100 years",
        format_duration(*overlap)
    )]
    Lifetime {
        flag: &'static str,
        overlap: Duration,
    },
    #[error("cannot make a certificate")]
    Issue(#[from] issuing::Error),
    #[error("cannot serve the certificate just made")]
    Serve(#[from] serving::Error),
}

/// Starts keeping a certificate fresh, for as long as the runtime lives.
pub async fn start(
    options: &Options,
    cluster: Option<&Cluster>,
    readiness: &Readiness,
    tasks: &Tasks,
    registry: &mut Registry,
) -> Result<Arc<Serving>, Error> {
    let serving = Arc::new(Serving::new(registry));
    if let (Some(certificate), Some(key)) = (&options.tls_cert, &options.tls_key) {
        files::start(certificate, key, serving.clone(), tasks).await?;
    } else if let Some(cluster) = cluster {
        let policy = options.policy(&cluster.namespace)?;
        managed::start(options, policy, cluster, readiness, serving.clone());
    } else {
        serving.serve(&throwaway(options)?);
        warn!(
            "serving a throwaway certificate for localhost, which no client trusts: \
             use `curl --insecure`, or pass --tls-cert and --tls-key"
        );
    }
    let own = serving.clone();
    readiness.require(
        "a certificate that has not expired, from a CA that is still published",
        move || own.is_trusted(),
    );
    Ok(serving)
}

impl Options {
    fn policy(&self, namespace: &str) -> Result<Policy, Error> {
        let overlap = self.ca_overlap;
        if overlap < SHORTEST_OVERLAP {
            return Err(Error::Overlap);
        }
        for (flag, lifetime) in [
            ("--ca-lifetime", self.ca_lifetime),
            ("--cert-lifetime", self.cert_lifetime),
        ] {
            if lifetime / 4 < overlap || lifetime > LONGEST_LIFETIME {
                return Err(Error::Lifetime { flag, overlap });
            }
        }
        // The name that the API server verifies, whatever the cluster's domain.
        let service = format!("{}.{namespace}.svc", self.service);
        Ok(Policy {
            names: self.tls_san.iter().cloned().chain([service]).collect(),
            overlap,
            ca_lifetime: self.ca_lifetime,
            cert_lifetime: self.cert_lifetime,
        })
    }
}

fn throwaway(options: &Options) -> Result<Pair, Error> {
    let now = OffsetDateTime::now_utc();
    let lifetime = options.cert_lifetime.min(LONGEST_LIFETIME);
    let local = ["localhost", "127.0.0.1", "::1"].map(String::from);
    let names = options.tls_san.iter().cloned().chain(local).collect();
    let issued = Authority::generate(now, lifetime)?.issue(&names, now, lifetime)?;
    Ok(Pair::from_pem(
        issued.chain.as_bytes(),
        issued.key.as_bytes(),
    )?)
}

/// Spells the name as it will be read back from a certificate, or it would seem for ever missing.
fn parse_name(text: &str) -> Result<String, InvalidDnsNameError> {
    Ok(match ServerName::try_from(text)? {
        ServerName::IpAddress(address) => std::net::IpAddr::from(address).to_string(),
        _ => text.to_ascii_lowercase(),
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }

    fn policy(flags: &str) -> Result<Policy, String> {
        let command = Command::try_parse_from(format!("serve {flags}").split_whitespace());
        let options = command.map_err(|error| error.to_string())?.options;
        options.policy("ci").map_err(|error| error.to_string())
    }

    #[test]
    fn the_certificate_names_the_service_and_each_extra_name_in_one_spelling() {
        let names = policy("--tls-san Hook.Example,0:0::1").unwrap().names;
        assert_eq!(
            Vec::from_iter(names),
            ["::1", "hook.example", "podtailor.ci.svc"]
        );
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_flag() {
        for (flags, named) in [
            ("--cert-lifetime 39m", "--cert-lifetime"),
            ("--ca-lifetime 39m", "--ca-lifetime"),
            ("--ca-lifetime 9000y", "--ca-lifetime"),
            ("--ca-overlap 0s", "--ca-overlap"),
            ("--tls-san https://hook", "--tls-san"),
            ("--tls-cert tls.crt", "--tls-key"),
        ] {
            let error = policy(flags).err().unwrap();
            assert!(error.contains(named), "{flags}: {error}");
        }
        assert!(policy("--cert-lifetime 40m --ca-lifetime 100y").is_ok());
    }
}
