//! Keeps the Secret, the published CAs and the certificate being served in step.
//!
//! Every replica does the same, and there is no leader. Each write is conditional on what was read,
//! so of two replicas that race, one wins and the other takes up the result.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::publishing::{self, Published, Registration};
use super::renewal::{Leaf, Policy, Situation, Stored, Write};
use super::serving::Serving;
use super::x509::{Certificate, write_bundle};
use super::{Options, issuing};
use crate::{
    cluster::{
        Cluster,
        client::explain,
        store::{Scope, Source, Trim},
    },
    runtime::{Gate, Readiness, pauses},
};

/// Watches report changes at once. This is for what falls due with time.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Bounds the rate of requests, should another controller insist on another `caBundle`.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
/// Changes that one pass answers together: more than three fresh lists yield.
const BATCH: usize = 64;

const REGISTRATIONS: &str = "admissionregistration.k8s.io/v1";
const MUTATING: Source = Source::new(
    "mutating-webhook",
    REGISTRATIONS,
    "mutatingwebhookconfigurations",
);
const VALIDATING: Source = Source::new(
    "validating-webhook",
    REGISTRATIONS,
    "validatingwebhookconfigurations",
);

/// The watches only say when to look. Each pass reads the objects afresh.
#[derive(PartialEq)]
struct Version(Value);

impl Trim for Version {
    const WATCH: &'static str = "tls-secret";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "secrets");
    const METADATA_ONLY: bool = true;

    fn trim(object: &Value) -> Option<Self> {
        Some(Self(object["metadata"]["resourceVersion"].clone()))
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read the Secret {0}, which the chart creates")]
    Read(String, #[source] Box<kube::Error>),
    #[error("cannot write the Secret {0}")]
    Write(String, #[source] Box<kube::Error>),
    #[error("there is no {0}: install the chart, or name another with --webhook-configuration")]
    Unregistered(String),
    #[error(transparent)]
    Publish(#[from] publishing::Error),
    #[error("cannot make a certificate")]
    Issue(#[from] issuing::Error),
}

pub fn start(
    options: &Options,
    policy: Policy,
    cluster: &Cluster,
    readiness: &Readiness,
    serving: Arc<Serving>,
) {
    let Cluster {
        client, namespace, ..
    } = cluster;
    let name = &options.webhook_configuration;
    let mutating = Registration::new::<MutatingWebhookConfiguration>(client, name);
    let validating = Registration::new::<ValidatingWebhookConfiguration>(client, name);

    let changes = |source: Source, name, scope| {
        let store = cluster
            .watches
            .store_from::<Version>(source.named(name), scope);
        stream::select(store.changes().map(drop), store.health_changes())
    };
    let changes = stream::select_all([
        changes(
            Version::SOURCE,
            &options.tls_secret,
            Scope::namespaces([namespace]),
        ),
        changes(MUTATING, name, Scope::Cluster),
        changes(VALIDATING, name, Scope::Cluster),
    ]);

    let keeper = Keeper {
        secrets: Api::namespaced(client.clone(), namespace),
        secret: options.tls_secret.clone(),
        gate: readiness.gate(&format!("the CA to be published in the {}", mutating.title)),
        mutating,
        validating,
        policy,
        serving,
        served: None,
        published: Sighting::default(),
        stored: Sighting::default(),
    };
    cluster.tasks.spawn("certificates", keeper.run(changes));
}

struct Keeper {
    secrets: Api<Secret>,
    secret: String,
    mutating: Registration,
    validating: Registration,
    policy: Policy,
    gate: Gate,
    serving: Arc<Serving>,
    served: Option<Leaf>,
    /// Of the CA whose key is in the Secret, in the mutating configuration.
    published: Sighting,
    /// Of the serving certificate, in the Secret.
    stored: Sighting,
}

enum Pass {
    Settled,
    /// The Secret has just been written, or a peer got in first.
    Again,
}

impl Keeper {
    async fn run(mut self, changes: impl Stream<Item = ()>) {
        let mut changes = std::pin::pin!(changes.ready_chunks(BATCH));
        let interval = (self.policy.overlap / 4).min(LONGEST_WAIT);
        let (mut complaint, mut pauses) = (None, pauses(FIRST_PAUSE, LONGEST_PAUSE));
        loop {
            let result = self.pass().await;
            if result.is_ok() {
                pauses.reset();
            }
            let wait = match result {
                Ok(Pass::Settled) => interval,
                Ok(Pass::Again) => Duration::ZERO,
                Err(_) => pauses.next_pause().min(interval),
            };
            let error = result.err().map(|error| explain(&error));
            if error.is_some() && error != complaint {
                warn!(error, "cannot keep the certificates up to date; retrying");
            }
            complaint = error;
            sleep(SHORTEST_WAIT).await;
            timeout(wait, changes.next()).await.ok();
        }
    }

    async fn pass(&mut self) -> Result<Pass, Error> {
        // Read afresh, and the Secret last. It is then at least as new as the one that any
        // `caBundle` came from, so that a slow replica cannot publish an older bundle over a newer.
        let mutating = self.mutating.read().await?;
        let validating = self.validating.read().await;
        let secret = self.secrets.get(&self.secret).await;
        let mut secret = secret.map_err(|error| Error::Read(self.secret.clone(), error.into()))?;

        let now = OffsetDateTime::now_utc();
        let data = secret.data.take().unwrap_or_default();
        let stored = Stored::read(&data, now);
        let situation = self.situation(&stored, mutating.as_ref(), now);
        if let Some(write) = self.policy.next_write(&data, &situation)? {
            self.store(&secret, write).await?;
            return Ok(Pass::Again);
        }

        let bundle = write_bundle(&stored.bundle);
        let mutating = mutating.ok_or_else(|| Error::Unregistered(self.mutating.title.clone()))?;
        if !self.mutating.publish(&mutating, &bundle).await? {
            return Ok(Pass::Again);
        }
        self.follow(stored, now);
        if let Some(served) = &self.served {
            self.serving
                .trust_until(self.policy.trusted_until(served, now));
        }
        self.gate.open();

        // It fails open, so neither readiness nor a renewal waits for it.
        match validating? {
            Some(found) if !self.validating.publish(&found, &bundle).await? => Ok(Pass::Again),
            _ => Ok(Pass::Settled),
        }
    }

    fn situation(
        &self,
        stored: &Stored,
        mutating: Option<&Published>,
        now: OffsetDateTime,
    ) -> Situation {
        let published = mutating.into_iter().flat_map(Published::authorities);
        let own = self.served.iter().map(|leaf| leaf.issuer.clone());
        let authority = stored.authority.as_ref();
        let leaf = stored.leaf.as_ref();
        Situation {
            now,
            in_use: published.chain(own).collect(),
            published_for: self.published.age(authority.map(|ca| &ca.certificate)),
            stored_for: self.stored.age(leaf.map(|leaf| &leaf.pair.certificate)),
        }
    }

    async fn store(&self, secret: &Secret, write: Write) -> Result<(), Error> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": secret.resource_version()},
            "data": write.data,
        }));
        let params = PatchParams::apply("podtailor");
        match self.secrets.patch(&self.secret, &params, &patch).await {
            Ok(_) => info!(secret = self.secret, "{}", write.reason),
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            Err(error) => return Err(Error::Write(self.secret.clone(), error.into())),
        }
        Ok(())
    }

    /// Serves the Secret's certificate, now that its bundle is published.
    fn follow(&mut self, stored: Stored, now: OffsetDateTime) {
        let (Some(authority), Some(leaf)) = (stored.authority, stored.leaf) else {
            return;
        };
        self.serving.set_authorities(&write_bundle(&stored.bundle));
        self.published.note(&authority.certificate);
        self.stored.note(&leaf.pair.certificate);

        if let Some(served) = &self.served {
            // Where the Secret was emptied, a new CA and its certificate appear together. What is
            // being served then bridges the overlap.
            let too_soon = leaf.issuer != served.issuer
                && self.published.age(Some(&leaf.issuer)) < self.policy.overlap;
            let still_good =
                served.pair.certificate.expires > now && stored.bundle.contains(&served.issuer);
            if served.pair.certificate == leaf.pair.certificate || (too_soon && still_good) {
                return;
            }
        }
        self.serving.serve(&leaf.pair);
        self.serving.report_ca(&leaf.issuer);
        self.served = Some(leaf);
    }
}

/// When this replica first saw a certificate in some place.
#[derive(Default)]
struct Sighting(Option<(Certificate, Instant)>);

impl Sighting {
    fn note(&mut self, certificate: &Certificate) {
        self.0.take_if(|(seen, _)| seen != certificate);
        self.0
            .get_or_insert_with(|| (certificate.clone(), Instant::now()));
    }

    /// Zero for any certificate but the one last noted.
    fn age(&self, certificate: Option<&Certificate>) -> Duration {
        match &self.0 {
            Some((seen, since)) if Some(seen) == certificate => since.elapsed(),
            _ => Duration::ZERO,
        }
    }
}
