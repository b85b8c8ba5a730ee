//! Asking the engine about a pod, and fetching what it needs, inside the request's deadline.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::review::Request;
use crate::{
    cluster::context::{View, Watched},
    engine::{self, Admission, Effort, Loans, Need, Ruling, Verdict, history, step_job},
    features::{Admissions, caches::Borrower},
    jobs::Jobs,
    model::{
        budget,
        facts::{Facts, Gap, Identity, Topic},
        fast_start::FastStart,
        pod::{self, Kind},
        report::Endpoint,
        sizing::Sizes,
    },
    reload::{Live, Snapshot},
    rules::Rule,
    runtime::{Allowance, Share, SlowWork, Turn},
};

/// A waiting pod stays in memory. It counts as at least this much, so that at most 1,024 wait,
/// which leaves connections for the admissions that do not.
const BYTES_PER_WAITING_POD: usize = 64 << 10;
const WAITING_BYTES: usize = 1024 * BYTES_PER_WAITING_POD;
/// How many slow admissions of one namespace may wait for their turn.
const MAX_QUEUED: usize = 64;
/// The API server rounds the time it has left up to a whole second, and the answer must still reach it.
const MARGIN: Duration = Duration::from_millis(1200);

const TOO_BUSY: &str = "the rules for this namespace are slow, and too many of its pods are waiting for them. Run the job again";

pub struct Admitted<'r> {
    pub outcome: Ruling<'r>,
    pub facts: Facts,
    /// For the observer, with `--history`.
    pub note: Option<String>,
}

/// What a replica knows of its cluster. Each is absent without a cluster, or with its feature off.
#[derive(Default)]
pub struct Views {
    pub jobs: Option<Jobs>,
    pub context: Option<Watched>,
    pub features: Admissions,
    /// Shared with the controllers.
    pub slow_work: SlowWork,
}

pub struct Settings {
    pub require_match: bool,
    /// How long to wait for a fact that the pod can be admitted without.
    pub fact_timeout: Duration,
}

pub struct Admitter {
    views: Views,
    settings: Settings,
    waiting: Allowance,
    waiting_now: Gauge,
}

impl Admitter {
    pub fn new(views: Views, settings: Settings, registry: &mut Registry) -> Self {
        let waiting_now = Gauge::default();
        let help = "Admissions that are waiting for a runner, a job or their turn";
        registry.register("admissions_waiting", help, waiting_now.clone());
        Self {
            views,
            settings,
            waiting: Allowance::new(WAITING_BYTES, WAITING_BYTES),
            waiting_now,
        }
    }

    pub fn keeps_history(&self) -> bool {
        self.views.features.keeps_history
    }

    /// The rules in force, once those of the request's namespace have loaded or time has run out.
    pub async fn rules(&self, live: &Live, request: &Request, timeout: Duration) -> Arc<Snapshot> {
        if live.snapshot().is_loading(request.namespace())
            && let Some(_place) = self.place(request)
        {
            let loaded = live.loaded(request.namespace());
            drop(tokio::time::timeout(timeout.saturating_sub(MARGIN), loaded).await);
        }
        live.snapshot()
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
        let wait = Wait {
            request,
            pod,
            started,
        };
        let brief = deadline.min(started + self.settings.fact_timeout);
        // A Job's controller tries again by itself, and nobody has to run a dry run again.
        let is_cheap_to_refuse = request.is_dry_run() || pod::owning_job(&request.object).is_some();
        let last_moment = if is_cheap_to_refuse { brief } else { deadline };
        let mut facts = self.facts(request, pod, None);
        let mut loans = self.views.features.lender.is_none().then(Loans::new);
        let (rules, mut effort) = (&snapshot.rules, Effort::Quick);
        let refusal = Kind::of(pod).and_then(|kind| snapshot.refusal(request.namespace(), kind));
        let around = self.surroundings(snapshot, request, pod);
        let mut waited = Duration::ZERO;
        loop {
            let context = self.views.context.as_ref().map(Watched::view);
            let mut admission = Admission {
                user_info: &request.user_info,
                loans: loans.as_ref(),
                require_match: self.settings.require_match,
                headroom: around.may_gate,
                reports: around.reports.as_ref(),
                stores_in_use: around.stores_in_use.as_deref(),
                is_node_reserved: around.is_node_reserved,
                sizes: &around.sizes,
                effort,
                waited,
                now: SystemTime::now(),
                ..Admission::new(pod, request.namespace(), &facts)
            };
            if let Some(context) = &context {
                admission.context = context;
            }
            let decide = || match (refusal, &job_pod) {
                (Some(cause), _) => Ok(Ruling::refused(cause)),
                (None, Some(_)) => step_job::decide(rules, &request.object, admission),
                (None, None) => engine::decide(rules, admission),
            };
            let decision = match effort {
                Effort::Quick => decide(),
                Effort::Full => match self.turn(request, deadline).await {
                    Some(turn) => turn.run_in_place(decide),
                    None => Ok(Ruling::refused(TOO_BUSY)),
                },
            };
            if let Some(context) = context.as_ref().filter(|context| context.was_early())
                && self.catches_up(context, request, last_moment).await
            {
                continue;
            }
            match decision {
                Ok(outcome) if !outcome.effects.claims.is_empty() => {
                    loans = Some(self.take_claims(outcome, request, &facts, deadline).await);
                }
                Ok(outcome) => {
                    if outcome.is_refused_in_doubt()
                        && let Some(later) = self.wait_for_more(&facts, wait, last_moment).await
                    {
                        (facts, waited) = (later, started.elapsed());
                        loans = self.views.features.lender.is_none().then(Loans::new);
                        continue;
                    }
                    let outcome = self.within_quota(outcome, request);
                    let note = (self.views.features.keeps_history)
                        .then(|| history::note(rules, admission, &outcome));
                    return Admitted {
                        outcome,
                        facts,
                        note: note.flatten(),
                    };
                }
                Err(Need::Time) => effort = Effort::Full,
                Err(Need::Fact(topic)) => {
                    let is_settled = |facts: &Facts| facts.gap(topic) != Some(Gap::Pending);
                    facts = match self.wait(wait, brief, is_settled).await {
                        Ok(facts) | Err(facts) => facts,
                    };
                    waited = started.elapsed();
                }
            }
        }
    }

    fn surroundings(&self, snapshot: &Snapshot, request: &Request, pod: &Value) -> Surroundings {
        let (namespace, reservations) =
            (request.namespace(), self.views.features.headroom.as_ref());
        // Without all the rules, no controller would remove a runner's gate.
        let may_gate = snapshot.rules_for(namespace).is_some()
            && reservations.is_some_and(|it| it.namespaces.iter().any(|name| name == namespace));
        let is_node_reserved = (reservations.zip(pod["spec"]["nodeName"].as_str()))
            .is_some_and(|(it, node)| it.may_be_on(node));
        let sizes = self
            .views
            .features
            .sizes
            .as_ref()
            .map(|sizes| sizes.of(namespace))
            .unwrap_or_default();
        let reports = (self.views.features.reports.as_ref())
            .filter(|_| Kind::of(pod) == Some(Kind::Runner))
            .and_then(|it| it.endpoint(namespace));
        let uses_stores = |rule: &Rule| rule.equipment.fast_start == Some(FastStart::Node);
        let stores_in_use = (self.views.jobs.as_ref())
            .filter(|_| {
                Kind::of(pod) == Some(Kind::Runner) && snapshot.rules.all().iter().any(uses_stores)
            })
            .and_then(|jobs| jobs.stores_in_use(namespace));
        Surroundings {
            may_gate,
            is_node_reserved,
            sizes,
            reports,
            stores_in_use,
        }
    }

    /// A runner pod counts against its quota even while it is gated.
    fn within_quota<'r>(&self, outcome: Ruling<'r>, request: &Request) -> Ruling<'r> {
        let runner = match &outcome.verdict {
            _ if Kind::of(&request.object) != Some(Kind::Runner) => return outcome,
            Verdict::Denied(_) => return outcome,
            Verdict::Changed(runner) => runner,
            Verdict::Unchanged => &request.object,
        };
        let reservations = self.views.features.headroom.as_ref();
        match reservations.and_then(|it| it.quota_refusal(request.namespace(), runner)) {
            Some(reason) => Ruling::refused(&reason),
            None => outcome,
        }
    }

    async fn take_claims(
        &self,
        outcome: Ruling<'_>,
        request: &Request,
        facts: &Facts,
        deadline: Instant,
    ) -> Loans {
        let (Some(lender), Verdict::Changed(pod)) = (&self.views.features.lender, &outcome.verdict)
        else {
            return Loans::new();
        };
        let borrower = Borrower {
            namespace: request.namespace(),
            pod,
            facts,
            is_dry_run: request.is_dry_run(),
            time_left: deadline.saturating_duration_since(Instant::now()),
        };
        lender.lend(&outcome.effects.claims, borrower).await
    }

    /// A rule that has just loaded may read what its watch has yet to list.
    async fn catches_up(&self, context: &View, request: &Request, deadline: Instant) -> bool {
        let Some(_place) = self.place(request) else {
            return false;
        };
        Instant::now() < deadline && timeout_at(deadline, context.catch_up()).await.is_ok()
    }

    /// One namespace's slow admissions wait for each other, and for nobody else's.
    async fn turn(&self, request: &Request, deadline: Instant) -> Option<Turn> {
        if self.views.slow_work.queued(request.namespace()) >= MAX_QUEUED {
            return None;
        }
        let _place = self.place(request)?;
        timeout_at(deadline, self.views.slow_work.turn(request.namespace()))
            .await
            .ok()
    }

    fn place(&self, request: &Request) -> Option<Place<'_>> {
        let bytes = budget::weight(&request.object).max(BYTES_PER_WAITING_POD);
        let share = self.waiting.take(request.namespace(), bytes, None).ok()?;
        self.waiting_now.inc();
        Some(Place {
            _share: share,
            gauge: &self.waiting_now,
        })
    }

    fn facts(&self, request: &Request, pod: &Value, given_up: Option<&str>) -> Facts {
        let namespace = request.namespace();
        match &self.views.jobs {
            _ if Kind::of(pod) == Some(Kind::Runner) => Facts::of_runner_pod(pod),
            Some(jobs) => jobs.facts(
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

    /// Waits until the facts are `enough`. Failing that, the error has facts in which nothing is pending.
    async fn wait(
        &self,
        wait: Wait<'_>,
        until: Instant,
        enough: impl Fn(&Facts) -> bool,
    ) -> Result<Facts, Facts> {
        let Wait {
            request,
            pod,
            started,
        } = wait;
        let (Some(jobs), Some(_place)) = (&self.views.jobs, self.place(request)) else {
            let reason = "at once, and too many pods were waiting";
            return Err(self.facts(request, pod, Some(reason)));
        };
        let mut changes = jobs.changes();
        loop {
            let facts = self.facts(request, pod, None);
            if enough(&facts) {
                return Ok(facts);
            }
            if Instant::now() >= until || timeout_at(until, changes.changed()).await.is_err() {
                let reason = format!("within {:?}", until - started);
                return Err(self.facts(request, pod, Some(&reason)));
            }
        }
    }

    /// Refusing a job costs more than waiting for it. Returns the facts to decide on again: once
    /// they hold more than `so_far`, or once, with the final reasons, when time has run out.
    async fn wait_for_more(&self, so_far: &Facts, wait: Wait<'_>, until: Instant) -> Option<Facts> {
        let kind = Kind::of(wait.pod);
        let topics = [
            Topic::RunnersNode,
            Topic::Job,
            Topic::JobName,
            Topic::JobReport,
            Topic::WorkflowPod,
        ]
        .into_iter();
        let lacking = topics.filter(|&topic| {
            so_far.gap(topic).is_some() && (topic != Topic::WorkflowPod || kind == Some(Kind::Step))
        });
        let has_more = |facts: &Facts| lacking.clone().any(|topic| facts.gap(topic).is_none());
        let is_pending =
            |facts: &Facts| (lacking.clone()).any(|topic| facts.gap(topic) == Some(Gap::Pending));
        let enough = |facts: &Facts| has_more(facts) || !is_pending(facts);
        match self.wait(wait, until, enough).await {
            Ok(facts) => has_more(&facts).then_some(facts),
            Err(facts) => {
                let is_news = lacking
                    .clone()
                    .any(|topic| facts.gap(topic) != so_far.gap(topic));
                is_news.then_some(facts)
            }
        }
    }
}

/// What the features know of one pod's namespace and node.
struct Surroundings {
    may_gate: bool,
    is_node_reserved: bool,
    sizes: Sizes,
    reports: Option<Endpoint>,
    stores_in_use: Option<Vec<String>>,
}

/// An admission that is waiting for facts.
#[derive(Clone, Copy)]
struct Wait<'a> {
    request: &'a Request,
    pod: &'a Value,
    started: Instant,
}

/// The right to wait.
struct Place<'a> {
    _share: Share,
    gauge: &'a Gauge,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.gauge.dec();
    }
}
