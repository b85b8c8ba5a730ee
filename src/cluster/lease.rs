//! Elects one replica through a Lease.
//!
//! No replica reads the times in the Lease, since hosts' clocks differ. A follower takes over when
//! it has seen no write for the Lease's duration, and a leader stops well before that can happen.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::client::explain;

/// How long a follower waits on a silent leader. This and the next two are Kubernetes' own values.
const LEASE_SECONDS: i32 = 15;
/// How long a renewal entitles the leader to work. The rest of the Lease's duration is for its
/// last requests to land.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// Leaves time for a second attempt within a term.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read the Lease, which the chart creates")]
    Read(#[source] Box<kube::Error>),
    #[error("cannot update the Lease")]
    Update(#[source] Box<kube::Error>),
    #[error("the API server did not answer within {ATTEMPT_TIMEOUT:?}")]
    Timeout,
}

/// This replica's standing in an election.
#[derive(Clone)]
pub struct Leadership {
    /// Until when this replica may act as the leader.
    term: watch::Receiver<Option<Instant>>,
    /// Read-locked by running work, so that the Lease is given up only after the work has stopped.
    working: Arc<RwLock<()>>,
}

/// Stands for election until `shutdown`, and then frees the Lease for the next leader.
pub fn campaign(
    client: Client,
    namespace: &str,
    lease: &str,
    shutdown: CancellationToken,
) -> Leadership {
    let (sender, term) = watch::channel(None);
    let working = Arc::<RwLock<()>>::default();
    let mut candidate = Candidate {
        api: Api::namespaced(client, namespace),
        name: lease.into(),
        identity: identity(),
        term: sender,
        observer: Observer::default(),
    };
    let leadership = Leadership {
        term,
        working: working.clone(),
    };
    tokio::spawn(async move {
        shutdown.run_until_cancelled(candidate.stand()).await;
        candidate.term.send_replace(None);
        let _stopped = working.write().await;
        if let Err(error) = in_time(candidate.release()).await {
            warn!(
                lease = candidate.name,
                error = explain(&error),
                "cannot free the Lease; it will lapse"
            );
        }
    });
    leadership
}

impl Leadership {
    /// Runs `work()` whenever this replica leads, and drops the future before another can take the
    /// Lease. Never returns.
    pub async fn while_leading<F: Future<Output = ()>>(mut self, mut work: impl FnMut() -> F) {
        let is_running = |term: &Option<Instant>| term.is_some_and(|end| Instant::now() < end);
        while self.term.wait_for(is_running).await.is_ok() {
            let _working = self.working.read().await;
            let work_once = async {
                work().await;
                std::future::pending::<()>().await;
            };
            tokio::select! {
                biased;
                () = term_ended(&mut self.term) => {}
                () = work_once => {}
            }
        }
        std::future::pending::<()>().await;
    }
}

async fn term_ended(term: &mut watch::Receiver<Option<Instant>>) {
    loop {
        let Some(end) = *term.borrow_and_update() else {
            return;
        };
        tokio::select! {
            // After a pause of the whole process, a new term must not hide that the old one ended.
            biased;
            () = sleep_until(end) => return,
            Ok(()) = term.changed() => {}
        }
    }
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

struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    term: watch::Sender<Option<Instant>>,
    observer: Observer,
}

impl Candidate {
    async fn stand(&mut self) {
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
        let mut lease = self.read().await?;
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
            let mut lease = self.read().await?;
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

    async fn read(&self) -> Result<Lease, Error> {
        let lease = self.api.get(&self.name).await;
        lease.map_err(|error| Error::Read(error.into()))
    }

    /// Returns false where somebody else wrote first.
    async fn update(&self, lease: &Lease) -> Result<bool, Error> {
        let params = PostParams::default();
        match self.api.replace(&self.name, &params, lease).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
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
struct Observer(Option<(LeaseSpec, Instant)>);

impl Observer {
    fn finds_free(&mut self, spec: &LeaseSpec) -> bool {
        self.0.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.0.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
        holder(spec).is_none()
            || since.elapsed() >= Duration::from_secs(seconds.unsigned_abs().into())
    }
}

#[cfg(test)]
mod tests;
