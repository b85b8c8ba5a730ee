//! Asking the engine about a pod, and fetching what it needs, inside the request's deadline.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::OptionFuture;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::review::Request;
use crate::{
    cluster::{
        context::{View, Watched},
        runners::Runners,
        sizes::SizeView,
    },
    controllers::caches::{Borrower, Lender},
    engine::{self, Admission, Effort, Loans, Need, Outcome, Status, history, step_job},
    model::{
        facts::{Facts, Gap, Identity, Topic},
        pod::{self, Kind},
    },
    reload::Snapshot,
    runtime::{SlowWork, Turn},
    text::json::Json,
};

/// Half of the connections, so that admissions which wait can never crowd out the others.
const MAX_WAITING: usize = 256;
/// Of those, the slow admissions of one namespace.
const MAX_QUEUED: usize = 64;
/// A waiting pod stays in memory, so a large one takes several places.
const VALUES_PER_PLACE: u32 = 1000;
/// The API server rounds the time it has left up to a whole second, and the answer must still reach it.
pub const MARGIN: Duration = Duration::from_millis(1200);

const TOO_BUSY: &str = "the rules for this namespace are slow, and too many of its pods are waiting for them; try again";

pub struct Admitted<'r> {
    pub outcome: Outcome<'r>,
    pub facts: Facts,
    /// For the observer, with `--history`.
    pub note: Option<String>,
}

/// What a replica knows of its cluster. Each is absent without a cluster, or with its feature off.
#[derive(Default)]
pub struct Views {
    pub runners: Option<Arc<Runners>>,
    pub context: Option<Watched>,
    pub lender: Option<Lender>,
    pub sizes: Option<SizeView>,
}

pub struct Settings {
    /// The namespaces in which runners may be gated.
    pub headroom: Vec<String>,
    pub require_match: bool,
    pub fact_timeout: Duration,
    pub keeps_history: bool,
}

pub struct Admitter {
    views: Views,
    settings: Settings,
    waiting: Semaphore,
    slow_work: SlowWork,
}

impl Admitter {
    pub fn new(views: Views, settings: Settings) -> Self {
        Self {
            views,
            settings,
            waiting: Semaphore::new(MAX_WAITING),
            slow_work: SlowWork::default(),
        }
    }

    pub fn keeps_history(&self) -> bool {
        self.settings.keeps_history
    }

    /// Decides on a Pod, or on the Job of a container step.
    pub async fn admit<'r>(
        &self,
        snapshot: &'r Snapshot,
        request: &Request,
        started: Instant,
        timeout: Duration,
    ) -> Admitted<'r> {
        let job_pod = (request.kind() == "Job").then(|| step_job::pod_of(&request.object));
        let pod = job_pod.as_ref().unwrap_or(&request.object);
        let deadline = started + timeout.saturating_sub(MARGIN);
        let patience = self
            .settings
            .fact_timeout
            .min(timeout.saturating_sub(MARGIN));
        let mut facts = self.facts(request, pod, None);
        let mut loans = self.views.lender.is_none().then(Loans::new);
        let (rules, mut effort) = (&snapshot.rules, Effort::Quick);
        let refusal = (snapshot.refusal(request.namespace())).filter(|_| Kind::of(pod).is_some());
        let sizes = self
            .views
            .sizes
            .as_ref()
            .map(SizeView::current)
            .unwrap_or_default();
        loop {
            let context = self.views.context.as_ref().map(Watched::view);
            let mut admission = Admission {
                user_info: &request.user_info,
                loans: loans.as_ref(),
                require_match: self.settings.require_match,
                headroom: self
                    .settings
                    .headroom
                    .iter()
                    .any(|name| name == request.namespace()),
                sizes: &sizes,
                effort,
                now: SystemTime::now(),
                ..Admission::new(pod, request.namespace(), &facts)
            };
            if let Some(context) = &context {
                admission.context = context;
            }
            let decide = || match (refusal, &job_pod) {
                (Some(cause), _) => Ok(Outcome::refused(cause)),
                (None, Some(_)) => step_job::decide(rules, &request.object, admission),
                (None, None) => engine::decide(rules, admission),
            };
            let decision = match effort {
                Effort::Quick => decide(),
                Effort::Full => match self.turn(request, deadline).await {
                    Some(turn) => turn.run_in_place(decide),
                    None => Ok(Outcome::refused(TOO_BUSY)),
                },
            };
            if let Some(context) = context.as_ref().filter(|context| context.was_early())
                && self.catches_up(context, request, started + patience).await
            {
                continue;
            }
            match decision {
                Ok(outcome) => {
                    let outcome = self.unless_orphaned(outcome, request, &facts);
                    let note = (self.settings.keeps_history)
                        .then(|| history::note(rules, admission, &outcome));
                    return Admitted {
                        outcome,
                        facts,
                        note: note.flatten(),
                    };
                }
                Err(Need::Time) => effort = Effort::Full,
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
                        self.views
                            .lender
                            .as_ref()
                            .map(|lender| lender.lend(wants, borrower)),
                    )
                    .await;
                }
                Err(Need::Fact(topic)) => {
                    facts = self.wait_for(topic, request, pod, started, patience).await;
                }
            }
        }
    }

    /// A rule that has just loaded may read what its watch has yet to list.
    async fn catches_up(&self, context: &View, request: &Request, deadline: Instant) -> bool {
        let Some(_place) = self.place(&request.object) else {
            return false;
        };
        Instant::now() < deadline && timeout_at(deadline, context.catch_up()).await.is_ok()
    }

    /// One namespace's slow admissions wait for each other, and for nobody else's.
    async fn turn(&self, request: &Request, deadline: Instant) -> Option<Turn> {
        if self.slow_work.queued(request.namespace()) >= MAX_QUEUED {
            return None;
        }
        let _place = self.place(&request.object)?;
        timeout_at(deadline, self.slow_work.turn(request.namespace()))
            .await
            .ok()
    }

    fn place(&self, object: &Value) -> Option<SemaphorePermit<'_>> {
        self.waiting
            .try_acquire_many(1 + count_values(object) / VALUES_PER_PLACE)
            .ok()
    }

    /// A Job's pod is created again until it is admitted. Once its runner has gone, the rule that
    /// refused it would be skipped for want of that runner.
    fn unless_orphaned<'r>(
        &self,
        outcome: Outcome<'r>,
        request: &Request,
        facts: &Facts,
    ) -> Outcome<'r> {
        let skips_a_rule = || {
            outcome
                .reports
                .iter()
                .any(|(_, status)| matches!(status, Status::Missing(_)))
        };
        match facts.gap(Topic::Runner) {
            Some(Gap::Missing(reason))
                if self.views.runners.is_some()
                    && pod::owning_job(&request.object).is_some_and(pod::is_step_name)
                    && Kind::of(&request.object) == Some(Kind::Step)
                    && skips_a_rule() =>
            {
                Outcome::refused(&format!(
                    "the rules for this step need its runner, and {reason}"
                ))
            }
            _ => outcome,
        }
    }

    fn facts(&self, request: &Request, pod: &Value, given_up: Option<&str>) -> Facts {
        let namespace = request.namespace();
        match &self.views.runners {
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
        pod: &Value,
        started: Instant,
        patience: Duration,
    ) -> Facts {
        let (Some(runners), Some(_place)) = (&self.views.runners, self.place(&request.object))
        else {
            return self.facts(request, pod, Some("at once, and there was no room to wait"));
        };
        let mut changes = runners.changes();
        loop {
            let facts = self.facts(request, pod, None);
            if facts.gap(topic) != Some(Gap::Pending) {
                return facts;
            }
            if Instant::now() >= started + patience
                || timeout_at(started + patience, changes.changed())
                    .await
                    .is_err()
            {
                return self.facts(request, pod, Some(&format!("within {patience:?}")));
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
