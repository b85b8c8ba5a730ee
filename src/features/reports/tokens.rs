//! Which runner a request comes from. The API server decides, but no job can make podtailor ask it often.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    cluster::Cluster,
    jobs::{Jobs, RunnerPod},
    model::report::AUDIENCE,
    text::json::Json,
};

/// A runner needs two requests in its life.
const REQUESTS_PER_WINDOW: u8 = 10;
const WINDOW: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 8;

pub type Refusal = (StatusCode, &'static str);
const UNKNOWN: Refusal = (
    StatusCode::UNAUTHORIZED,
    "this is not the token of a runner with reports",
);

pub struct Tokens {
    api: Api<TokenReview>,
    jobs: Jobs,
    namespaces: Vec<String>,
    /// Since when, and by uid how many requests have claimed to be that runner's.
    counts: Mutex<(Instant, HashMap<String, u8>)>,
    reviews: Semaphore,
}

impl Tokens {
    pub fn new(cluster: &Cluster, jobs: &Jobs, namespaces: &[String]) -> Self {
        Self {
            api: Api::all(cluster.client.clone()),
            jobs: jobs.clone(),
            namespaces: namespaces.to_vec(),
            counts: Mutex::new((Instant::now(), HashMap::new())),
            reviews: Semaphore::new(REVIEWS_AT_ONCE),
        }
    }

    pub async fn runner(&self, token: &str) -> Result<Arc<RunnerPod>, Refusal> {
        let runner = self.claimed(token).ok_or(UNKNOWN)?;
        if !self.count(&runner.pod.uid) {
            return Err((
                StatusCode::TOO_MANY_REQUESTS,
                "this runner has asked too often",
            ));
        }
        let spec = TokenReviewSpec {
            audiences: Some(vec![AUDIENCE.to_owned()]),
            token: Some(token.to_owned()),
        };
        let (review, _turn) = (
            TokenReview {
                spec,
                ..TokenReview::default()
            },
            self.reviews.acquire().await,
        );
        let reviewed = Box::pin(self.api.create(&PostParams::default(), &review)).await;
        let status = reviewed
            .map_err(|_| {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the API server did not review the token",
                )
            })?
            .status;
        let status = status.unwrap_or_default();
        // The review holds the token's claims against its signature and against the pod.
        let is_valid = status.authenticated == Some(true)
            && status.audiences.is_some_and(|it| it == [AUDIENCE]);
        is_valid.then_some(runner).ok_or(UNKNOWN)
    }

    /// The runner that the token names, before anything has checked that it is genuine.
    fn claimed(&self, token: &str) -> Option<Arc<RunnerPod>> {
        let claims: Value = serde_json::from_slice(
            &BASE64_URL_SAFE_NO_PAD
                .decode(token.split('.').nth(1)?)
                .ok()?,
        )
        .ok()?;
        let (namespace, pod) = (
            claims["kubernetes.io"]["namespace"].text(),
            &claims["kubernetes.io"]["pod"],
        );
        let runner = self.jobs.runners.get(namespace, pod["name"].text())?;
        let is_served =
            runner.facts.has_reports && self.namespaces.iter().any(|it| it == namespace);
        (is_served && pod["uid"] == runner.pod.uid).then_some(runner)
    }

    /// Whether the runner is within its share.
    fn count(&self, uid: &str) -> bool {
        let (since, counts) = &mut *self.counts.lock();
        if since.elapsed() >= WINDOW {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        let count = counts.entry(uid.to_owned()).or_default();
        *count = count.saturating_add(1);
        *count <= REQUESTS_PER_WINDOW
    }
}
