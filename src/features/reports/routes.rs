//! The two requests of the job hook.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    http::{HeaderMap, StatusCode, header},
    routing::post,
};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    sources::{self, Address, Told},
    tokens::{Refusal, Tokens},
    wording,
};
use crate::{
    cluster::{
        client,
        store::{Scope, Store},
    },
    features::Start,
    jobs::{Jobs, RunnerPod},
    model::{facts::Job, report::JOB_ANNOTATION},
};

const MAX_BODY_BYTES: usize = 2048;
/// The hook has given up by then.
const DEADLINE: Duration = Duration::from_secs(3);
/// The hook runs once the job's actions are downloaded. Any later, a step that has read the token may be speaking.
const LATEST_REPORT: Duration = Duration::from_mins(2);
const WATCH_LAG: Duration = Duration::from_millis(100);
const TOO_SLOW: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "podtailor ran out of time");

struct Desk {
    client: Client,
    jobs: Jobs,
    tokens: Tokens,
    told: Store<Told>,
    observer: Address,
}

pub fn router(start: &Start<'_>) -> Router {
    let (cluster, jobs) = (start.cluster, start.jobs);
    let desk = Desk {
        client: cluster.client.clone(),
        jobs: jobs.clone(),
        tokens: Tokens::new(cluster, jobs, &start.options.runner_namespace),
        told: cluster.watches.store(Scope::Cluster),
        observer: Address::of_service(cluster, "podtailor-observer", "admin"),
    };
    let started = async |State(desk): State<Arc<Desk>>, headers, body| {
        timeout(DEADLINE, desk.started(&headers, body))
            .await
            .unwrap_or(Err(TOO_SLOW))
    };
    let completed = async |State(desk): State<Arc<Desk>>, headers| {
        timeout(DEADLINE, desk.completed(&headers))
            .await
            .unwrap_or(Err(TOO_SLOW))
    };
    let routes = Router::new().route("/v1/started", post(started));
    routes
        .route("/v1/completed", post(completed))
        .with_state(Arc::new(desk))
}

impl Desk {
    async fn runner(&self, headers: &HeaderMap) -> Result<Arc<RunnerPod>, Refusal> {
        let token = (headers.get(header::AUTHORIZATION))
            .and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        self.tokens.runner(token.unwrap_or_default().trim()).await
    }

    async fn started(&self, headers: &HeaderMap, body: Body) -> Result<(), Refusal> {
        let (key, uid) = self
            .runner(headers)
            .await
            .map(|it| (it.pod.key.clone(), it.pod.uid.clone()))?;
        let body = to_bytes(body, MAX_BODY_BYTES).await.ok();
        let job = body
            .and_then(|body| parse(&body))
            .ok_or((StatusCode::BAD_REQUEST, "this is not a report of a job"))?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), &key.namespace);
        loop {
            let runner =
                (self.jobs.runners.get(&key.namespace, &key.name)).filter(|it| it.pod.uid == uid);
            let runner = runner
                .filter(|it| it.report.is_none())
                .ok_or((StatusCode::CONFLICT, "this runner has reported already"))?;
            if self.has_begun(&runner) {
                return Err((StatusCode::CONFLICT, "the job has begun already"));
            }
            // The version makes it the first report, whichever replica gets another.
            let patch = json!({"metadata": {"resourceVersion": runner.pod.version, "annotations": {JOB_ANNOTATION: json!(job).to_string()}}});
            match Box::pin(pods.patch_metadata(
                &key.name,
                &PatchParams::default(),
                &Patch::Merge(patch),
            ))
            .await
            {
                Ok(_) => return Ok(()),
                Err(error) if client::status_code(&error) == Some(409) => sleep(WATCH_LAG).await,
                Err(_) => {
                    return Err((
                        StatusCode::SERVICE_UNAVAILABLE,
                        "the API server did not store the report",
                    ));
                }
            }
        }
    }

    /// Whether the job's own code may have run.
    fn has_begun(&self, runner: &RunnerPod) -> bool {
        let key = &runner.pod.key;
        let assignment = self.jobs.assignments.get(&key.namespace, &key.name);
        assignment.is_some_and(|it| it.work.is_some() && it.since.elapsed() > LATEST_REPORT)
            || self
                .jobs
                .courses
                .get(key)
                .is_some_and(|it| it.workflow.is_some())
    }

    async fn completed(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let runner = self.runner(headers).await?;
        let (key, uid) = (&runner.pod.key, &runner.pod.uid);
        let measured = sources::measured(&self.observer, uid).await;
        let mut course = self.jobs.courses.get(key).unwrap_or_default();
        // An Event's name begins with its runner's.
        let events = self.told.in_namespace(&key.namespace);
        let own = events.range(format!("{}.", key.name)..format!("{}/", key.name));
        for (_, told) in own.filter(|(_, told)| told.runner_uid == *uid) {
            course.hear(&key.name, &told.pod, told.failure.clone());
        }
        Ok(json!(wording::report(
            &runner,
            &course,
            measured,
            Timestamp::now()
        ))
        .to_string())
    }
}

/// A job's name and workflow are for ARC to say.
fn parse(body: &[u8]) -> Option<Job> {
    let job: Job = serde_json::from_slice(body).ok()?;
    let is_whole =
        job.git_ref.is_some() && job.attempt.is_some() && job.actor.is_some() && job.run_id > 0;
    (is_whole && !job.repository.is_empty() && job.lacks_name() && job.workflow_ref.is_empty())
        .then_some(job)
}
