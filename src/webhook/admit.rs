//! Asking the engine about a pod, and fetching what it needs, inside the request's deadline.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::review::Request;
use crate::{
    cluster::runners::Runners,
    controllers::caches::{Borrower, Lender},
    engine::{self, Admission, Loans, Need, Outcome},
    model::{
        facts::{Facts, Gap, Identity, Topic},
        pod::Kind,
    },
    rules::RuleSet,
    text::json::Json,
};

/// Half of the connections, so that admissions which wait can never crowd out the others.
const MAX_WAITING: usize = 256;
/// A waiting pod stays in memory, so a large one takes several places.
const VALUES_PER_PLACE: u32 = 1000;
/// The API server rounds the time it has left up to a whole second, and the answer must still reach it.
const MARGIN: Duration = Duration::from_millis(1200);

pub struct Admitter {
    runners: Option<Arc<Runners>>,
    lender: Option<Lender>,
    /// The namespaces in which runners may be gated.
    headroom: Vec<String>,
    require_match: bool,
    fact_timeout: Duration,
    waiting: Semaphore,
}

impl Admitter {
    pub fn new(
        runners: Option<Arc<Runners>>,
        lender: Option<Lender>,
        headroom: Vec<String>,
        require_match: bool,
        fact_timeout: Duration,
    ) -> Self {
        Self {
            runners,
            lender,
            headroom,
            require_match,
            fact_timeout,
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    pub async fn admit<'r>(
        &self,
        rules: &'r RuleSet,
        request: &Request,
        started: Instant,
        timeout: Duration,
    ) -> (Outcome<'r>, Facts) {
        let patience = self.fact_timeout.min(timeout.saturating_sub(MARGIN));
        let mut facts = self.facts(request, None);
        let mut loans = self.lender.is_none().then(Loans::new);
        loop {
            let admission = Admission {
                pod: &request.object,
                namespace: request.namespace(),
                user_info: &request.user_info,
                facts: &facts,
                loans: loans.as_ref(),
                require_match: self.require_match,
                headroom: self.headroom.iter().any(|name| name == request.namespace()),
                explain: false,
            };
            match engine::decide(rules, admission) {
                Ok(outcome) => return (outcome, facts),
                Err(Need::Claims { wants, pod }) => {
                    let time_left = timeout.saturating_sub(MARGIN + started.elapsed());
                    let borrower = Borrower {
                        namespace: request.namespace(),
                        pod: &pod,
                        facts: &facts,
                        is_dry_run: request.is_dry_run(),
                        time_left,
                    };
                    loans = OptionFuture::from(
                        self.lender
                            .as_ref()
                            .map(|lender| lender.lend(wants, borrower)),
                    )
                    .await;
                }
                Err(Need::Fact(topic)) => {
                    facts = self.wait_for(topic, request, started, patience).await;
                }
            }
        }
    }

    fn facts(&self, request: &Request, given_up: Option<&str>) -> Facts {
        let (pod, namespace) = (&request.object, request.namespace());
        match &self.runners {
            _ if Kind::of(pod) == Some(Kind::Runner) => Facts::of_runner_pod(pod),
            Some(runners) => runners.facts(
                pod,
                namespace,
                &Identity::of(pod, namespace, &request.user_info),
                given_up,
            ),
            None => {
                Facts::missing("no runner is known, since podtailor is not connected to a cluster")
            }
        }
    }

    /// Facts in which `topic` is no longer pending. After a timeout, nothing is.
    async fn wait_for(
        &self,
        topic: Topic,
        request: &Request,
        started: Instant,
        patience: Duration,
    ) -> Facts {
        let (Some(runners), Ok(_place)) = (
            &self.runners,
            self.waiting
                .try_acquire_many(1 + count_values(&request.object) / VALUES_PER_PLACE),
        ) else {
            return self.facts(request, Some("at once, and there was no room to wait"));
        };
        let mut changes = runners.changes();
        loop {
            let facts = self.facts(request, None);
            if facts.gap(topic) != Some(Gap::Pending) {
                return facts;
            }
            if Instant::now() >= started + patience
                || timeout_at(started + patience, changes.changed())
                    .await
                    .is_err()
            {
                return self.facts(request, Some(&format!("within {patience:?}")));
            }
        }
    }
}

fn count_values(value: &Value) -> u32 {
    1 + value
        .items()
        .iter()
        .chain(value.entries().map(|(_, value)| value))
        .map(count_values)
        .sum::<u32>()
}
