//! Elects one replica through a Lease.
//!
//! No replica reads the times in the Lease, since hosts' clocks differ. A follower takes over when
//! it has seen no write for the Lease's duration, and a leader stops well before that can happen.

mod candidate;

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector, encoding::DescriptorEncoder, metrics::MetricType, registry::Registry,
};
use tokio::{
    sync::{RwLock, watch},
    time::{Instant, sleep_until},
};

use self::candidate::Candidate;
use super::Cluster;
use crate::runtime::{Readiness, Tasks};

/// This replica's standing in an election.
#[derive(Clone, Debug)]
pub struct Leadership {
    /// Until when this replica may act as the leader.
    term: watch::Receiver<Option<Instant>>,
    /// Read-locked by running work, so that the Lease is given up only after the work has stopped.
    working: Arc<RwLock<()>>,
}

/// An election that this replica has yet to enter.
pub struct Campaign {
    candidate: Candidate,
    leadership: Leadership,
}

impl Campaign {
    pub fn new(cluster: &Cluster, lease: &str, registry: &mut Registry) -> Self {
        let (sender, term) = watch::channel(None);
        let leadership = Leadership {
            term,
            working: Arc::default(),
        };
        registry.register_collector(Box::new(leadership.clone()));
        let candidate = Candidate::new(cluster, lease, sender);
        Self {
            candidate,
            leadership,
        }
    }

    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Stands for election from when the replica is ready until it shuts down, and then frees the
    /// Lease. Call it after the last gate of `readiness` has been made.
    pub fn start(mut self, readiness: Readiness, tasks: &Tasks) {
        let shutdown = tasks.shutdown();
        tasks.spawn_with_cleanup("leader election", async move {
            if shutdown
                .run_until_cancelled(readiness.wait())
                .await
                .is_none()
            {
                return;
            }
            shutdown.run_until_cancelled(self.candidate.stand()).await;
            self.candidate.end_term();
            let _stopped = self.leadership.working.write().await;
            self.candidate.resign().await;
        });
    }
}

impl Leadership {
    /// For a replica that does not stand for election.
    pub fn never() -> Self {
        Self {
            term: watch::channel(None).1,
            working: Arc::default(),
        }
    }

    /// Runs `work()` whenever this replica leads, and drops the future before another can take the
    /// Lease. Never returns.
    pub async fn while_leading<F: Future<Output = ()>>(mut self, mut work: impl FnMut() -> F) {
        while self.term.wait_for(|term| is_running(*term)).await.is_ok() {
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

fn is_running(term: Option<Instant>) -> bool {
    term.is_some_and(|end| Instant::now() < end)
}

impl Collector for Leadership {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "1 on the replica that runs the controllers, and 0 on the others.";
        let mut metric = encoder.encode_descriptor("leader", help, None, MetricType::Gauge)?;
        metric.encode_gauge(&i64::from(is_running(*self.term.borrow())))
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

#[cfg(test)]
mod tests;
