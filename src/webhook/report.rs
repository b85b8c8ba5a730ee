//! Saying what happened: a line in the log, metrics, and Events on the runner pod.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tokio::time::Instant;
use tracing::{info, warn};

use super::review::{Refusal, Request};
use crate::{
    cluster::events::{self, Events},
    engine::{Ruling, Status, Verdict, history::Wording},
    features::job_events::JobEvents,
    model::{
        facts::{Facts, Identity},
        history, pod,
    },
    reload::RuleMetrics,
};

pub struct Reporter {
    patched: Counter,
    unchanged: Counter,
    denied: Counter,
    invalid: Counter,
    dry_run: Counter,
    duration: Histogram,
    rules: RuleMetrics,
    events: Option<Events>,
    job_events: Option<JobEvents>,
}

impl Reporter {
    pub fn new(
        rules: RuleMetrics,
        events: Option<Events>,
        job_events: Option<JobEvents>,
        registry: &mut Registry,
    ) -> Self {
        let admissions = Family::<[(&str, &str); 1], Counter>::default();
        let [patched, unchanged, denied, invalid, dry_run] =
            ["patched", "unchanged", "denied", "invalid", "dry_run"]
                .map(|result| admissions.get_or_create_owned(&[("result", result)]));
        // From 100 µs to 13 s: an admission that waits for a job takes seconds.
        let duration = Histogram::new(exponential_buckets(0.0001, 2.0, 18));
        registry.register("admissions", "Calls to /mutate, by result", admissions);
        registry.register_with_unit(
            "admission_duration",
            "Time from a request's last byte to its answer",
            Unit::Seconds,
            duration.clone(),
        );
        Self {
            patched,
            unchanged,
            denied,
            invalid,
            dry_run,
            duration,
            rules,
            events,
            job_events,
        }
    }

    pub fn invalid(&self, refusal: &Refusal, started: Instant) {
        self.invalid.inc();
        self.duration.observe(started.elapsed().as_secs_f64());
        warn!(result = "invalid", reason = refusal.reason, "admission");
    }

    fn count_rules(&self, outcome: &Ruling<'_>) {
        let refuser = match &outcome.verdict {
            Verdict::Denied(denial) => denial.rule.map(|rule| rule.rank),
            _ => None,
        };
        for (rule, status) in &outcome.reports {
            match status {
                Status::Applied | Status::Validated | Status::Audited(_) | Status::Refused => {
                    self.rules.hit(rule);
                }
                Status::Missing(_) if refuser != Some(rule.rank) => self.rules.skipped(rule),
                Status::Failed(_) | Status::Missing(_) => self.rules.error(rule),
                Status::Unmatched(_) => {}
            }
        }
    }

    pub fn decision(
        &self,
        request: &Request,
        outcome: &Ruling<'_>,
        facts: Option<&Facts>,
        note: Option<&str>,
        started: Instant,
    ) {
        let wording = Wording::of(outcome);
        let warnings = wording.warnings();
        let (counter, result, reason) = match &outcome.verdict {
            Verdict::Changed(_) => (&self.patched, "patched", None),
            Verdict::Unchanged => (&self.unchanged, "unchanged", None),
            Verdict::Denied(denial) => (&self.denied, "denied", Some(wording.denial(denial))),
        };
        // A dry run, such as doctor's, is no job, and must fire no alert.
        if request.is_dry_run() {
            self.dry_run.inc();
        } else {
            counter.inc();
            self.count_rules(outcome);
            self.duration.observe(started.elapsed().as_secs_f64());
        }
        let job = facts.and_then(|facts| facts.job.known());
        let took = started.elapsed();
        info!(
            namespace = request.namespace(),
            pod = pod::name(&request.object),
            kind = (request.kind() != "Pod").then(|| request.kind()),
            scale_set = facts.and_then(Facts::scale_set),
            repository = job.map(|job| job.repository.as_str()),
            run_id = job.map(|job| job.run_id),
            job = job.map(|job| job.name.as_str()),
            result,
            rules = outcome
                .applied()
                .map(|rule| &*rule.name)
                .collect::<Vec<_>>()
                .join(","),
            reason,
            warnings = (!warnings.is_empty()).then(|| warnings.join(" | ")),
            dry_run = request.is_dry_run().then_some(true),
            micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX),
            "admission"
        );
        if let Some(events) = self.events.as_ref().filter(|_| !request.is_dry_run()) {
            tell_runner(events, request, reason.as_deref(), &warnings, facts, note);
            if let (Some(job_events), Some(facts), "Pod") =
                (&self.job_events, facts, request.kind())
            {
                let runner = facts.runner.known();
                job_events.admitted(request.namespace(), &request.object, runner, outcome, note);
            }
        }
    }
}

/// The hooks show no warnings, and delete the pod, so the runner is where an operator can look.
fn tell_runner(
    events: &Events,
    request: &Request,
    denial: Option<&str>,
    warnings: &[String],
    facts: Option<&Facts>,
    note: Option<&str>,
) {
    if denial.is_none() && warnings.is_empty() {
        return;
    }
    let (namespace, name, uid) = match (
        Identity::of(&request.object, request.namespace(), &request.user_info),
        facts.and_then(|facts| facts.runner.known()),
    ) {
        (
            Identity::Proven {
                namespace,
                name,
                uid,
            },
            _,
        ) => (namespace, name, uid),
        (Identity::Claimed(name), Some(runner)) => (request.namespace(), name, runner.uid.as_str()),
        _ => return,
    };
    let (runner, pod) = (
        events::reference("Pod", namespace, name, uid),
        pod::name(&request.object),
    );
    if let Some(denial) = denial {
        let note = note.map(|note| (history::ANNOTATION.to_owned(), note.to_owned()));
        events.warn_with(
            &runner,
            "PodDenied",
            &format!("{pod}: {denial}"),
            note.into_iter().collect(),
        );
    }
    for warning in warnings {
        events.warn(&runner, "PodWarning", &format!("{pod}: {warning}"));
    }
}

#[cfg(test)]
mod tests;
