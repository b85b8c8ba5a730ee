//! Taking, renewing and freeing the Lease.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use crate::cluster::{
    Cluster,
    client::{self, explain},
};

/// How long a follower waits on a silent leader. This and the next two are Kubernetes' own values.
pub const LEASE_SECONDS: i32 = 15;
/// How long a renewal entitles the leader to work. The rest of the Lease's duration is for its
/// last requests to land.
pub const TERM: Duration = Duration::from_secs(10);
pub const RETRY: Duration = Duration::from_secs(2);
/// Leaves time for a second attempt within a term.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read the Lease")]
    Read(#[source] Box<kube::Error>),
    #[error("cannot update the Lease")]
    Update(#[source] Box<kube::Error>),
    #[error(
        "the Lease does not exist, and podtailor cannot create it: upgrade the chart, or create the Lease by hand"
    )]
    Create(#[source] Box<kube::Error>),
    #[error("the API server did not answer within {ATTEMPT_TIMEOUT:?}")]
    Timeout,
}

/// The pod's name, for whoever reads the Lease, and a number that tells its restarts apart.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "podtailor".into());
    format!("{host}_{:016x}", RandomState::new().hash_one(()))
}

async fn in_time(attempt: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    timeout(ATTEMPT_TIMEOUT, attempt)
        .await
        .unwrap_or(Err(Error::Timeout))
}

pub struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    term: watch::Sender<Option<Instant>>,
    observer: Observer,
}

impl Candidate {
    pub fn new(cluster: &Cluster, name: &str, term: watch::Sender<Option<Instant>>) -> Self {
        Self {
            api: Api::namespaced(cluster.client.clone(), &cluster.namespace),
            name: name.into(),
            identity: identity(),
            term,
            observer: Observer::default(),
        }
    }

    pub fn end_term(&self) {
        self.term.send_replace(None);
    }

    pub async fn resign(&self) {
        if let Err(error) = in_time(self.release()).await {
            warn!(
                lease = self.name,
                error = explain(&error),
                "cannot free the Lease; it will lapse"
            );
        }
    }

    /// Never returns.
    pub async fn stand(&mut self) {
        let mut complained = false;
        loop {
            let result = in_time(self.take_or_renew()).await;
            if let (Err(error), false) = (&result, complained) {
                warn!(
                    lease = self.name,
                    error = explain(error),
                    "cannot take part in the election; retrying"
                );
            }
            complained = result.is_err();
            sleep(RETRY).await;
        }
    }

    async fn take_or_renew(&mut self) -> Result<(), Error> {
        let mut lease = self.read().await?.unwrap_or_else(|| self.replacement());
        let spec = lease.spec.get_or_insert_default();
        let now = MicroTime(Timestamp::now());
        if holder(spec) != Some(&self.identity) {
            if self.term.send_replace(None).is_some() {
                warn!(lease = self.name, "no longer leading");
            }
            if !self.observer.finds_free(spec) {
                return Ok(());
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS);

        // Followers count from when they see this write, which cannot be before it is sent.
        let sent = Instant::now();
        if self.update(&lease).await? && self.term.send_replace(Some(sent + TERM)).is_none() {
            info!(lease = self.name, identity = self.identity, "leading");
        }
        Ok(())
    }

    async fn release(&self) -> Result<(), Error> {
        loop {
            let mut lease = self.read().await?.unwrap_or_default();
            let spec = lease.spec.get_or_insert_default();
            if holder(spec) != Some(&self.identity) {
                return Ok(());
            }
            spec.holder_identity = None;
            // A renewal that shutdown interrupted may still get in between.
            if self.update(&lease).await? {
                return Ok(());
            }
        }
    }

    /// Stands in for a Lease that does not exist, as under Argo CD, which never creates one.
    /// If it was deleted, its last holder may still be at work, and keeps it until it lapses.
    fn replacement(&self) -> Lease {
        let own = self.term.borrow().map(|_| LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            ..LeaseSpec::default()
        });
        Lease {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            },
            spec: own.or_else(|| self.observer.0.clone().map(|(spec, _)| spec)),
        }
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        let lease = client::find(&self.api, &self.name).await;
        lease.map_err(|error| Error::Read(error.into()))
    }

    /// Returns false where somebody else wrote first. A new Lease is created by PUT too, because
    /// RBAC can limit `create` to one name for a PUT, but not for a POST.
    async fn update(&self, lease: &Lease) -> Result<bool, Error> {
        let (params, is_new) = (
            PostParams::default(),
            lease.metadata.resource_version.is_none(),
        );
        match self.api.replace(&self.name, &params, lease).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            // It exists by now, and an update must name a version.
            Err(kube::Error::Api(status))
                if is_new && (status.code == 422 || status.is_already_exists()) =>
            {
                Ok(false)
            }
            Err(error) if is_new => Err(Error::Create(error.into())),
            Err(error) => Err(Error::Update(error.into())),
        }
    }
}

fn holder(spec: &LeaseSpec) -> Option<&String> {
    spec.holder_identity
        .as_ref()
        .filter(|name| !name.is_empty())
}

/// Times, by this host's monotonic clock, how long another's Lease has gone without a renewal.
#[derive(Default)]
pub struct Observer(Option<(LeaseSpec, Instant)>);

impl Observer {
    pub fn finds_free(&mut self, spec: &LeaseSpec) -> bool {
        self.0.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.0.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
        holder(spec).is_none()
            || since.elapsed() >= Duration::from_secs(seconds.unsigned_abs().into())
    }
}
