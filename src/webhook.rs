//! The HTTPS routes. They know AdmissionReview, and nothing about merging.

mod admit;
pub mod callers;
#[cfg(test)]
mod fuzz;
mod report;
mod review;
mod validate;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::Uri,
    response::Response,
    routing::{get, post},
};
use tokio::time::Instant;

use self::review::{Answer, Request};
pub use self::{
    admit::{Admitter, Settings, Views},
    report::Reporter,
};
use crate::{
    engine::{self, Verdict, history},
    model::pod::Kind,
    patch::diff,
    reload::Live,
    rules::Privilege,
    server::Body,
};

/// What the API server allows unless it says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a registration can ask for.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Webhook {
    pub rules: Live,
    pub admitter: Admitter,
    pub reporter: Reporter,
    pub tenants_may: Vec<Privilege>,
}

pub fn router(webhook: Webhook) -> Router {
    Router::new()
        .route("/mutate", post(mutate))
        .route("/validate", post(validate::handle))
        .route("/healthz", get(async || "ok\n"))
        .with_state(Arc::new(webhook))
}

async fn mutate(State(webhook): State<Arc<Webhook>>, uri: Uri, Body(body): Body) -> Response {
    let started = Instant::now();
    match Request::parse(&body) {
        Ok(request) => webhook.answer(&request, started, timeout(&uri)).await,
        Err(refusal) => {
            webhook.reporter.invalid(&refusal, started);
            refusal.into_response()
        }
    }
}

impl Webhook {
    async fn answer(&self, request: &Request, started: Instant, timeout: Duration) -> Response {
        let snapshot = self.admitter.rules(&self.rules, request, timeout).await;
        let (mut outcome, facts, note) = match request.creation() {
            Some(("", "Pod") | ("batch", "Job")) => {
                let admitted = self
                    .admitter
                    .admit(&snapshot, request, started, timeout)
                    .await;
                (admitted.outcome, Some(admitted.facts), admitted.note)
            }
            _ => (engine::Ruling::unchanged(), None, None),
        };
        let kind = Kind::of(&request.object).filter(|_| facts.is_some() && request.kind() == "Pod");
        let is_noted = self.admitter.keeps_history() && kind.is_some_and(|kind| !kind.is_runner());
        let noted =
            is_noted.then(|| history::attach(note.as_deref(), &request.object, &mut outcome));
        let mut answer = match &outcome.verdict {
            Verdict::Unchanged => match noted.flatten() {
                Some(object) => {
                    Answer::patch(&request.uid, &diff::between(&request.object, &object))
                }
                None => Answer::allow(&request.uid),
            },
            Verdict::Changed(object) => {
                Answer::patch(&request.uid, &diff::between(&request.object, object))
            }
            // ARC fails a runner for good on a 403 or a 422, and tries again on any other code.
            Verdict::Denied(denial) if kind == Some(Kind::Runner) => {
                Answer::refuse_for_now(&request.uid, denial.to_string())
            }
            Verdict::Denied(denial) => Answer::deny(&request.uid, denial.to_string()),
        };
        let broken = snapshot
            .warnings(request.namespace())
            .filter(|_| kind.is_some());
        answer.warn(outcome.warnings.iter().map(String::as_str).chain(broken));
        self.reporter
            .decision(request, &outcome, facts.as_ref(), note.as_deref(), started);
        answer.into_response()
    }
}

/// The API server passes what is left of its patience, rounded up, as `?timeout=10s`.
fn timeout(uri: &Uri) -> Duration {
    let given = uri
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("timeout="));
    given
        .and_then(|text| humantime::parse_duration(text).ok())
        .unwrap_or(DEFAULT_TIMEOUT)
        .min(MAX_TIMEOUT)
}
