//! `/validate`: refuses a broken rules ConfigMap as it is saved, in the words of `podtailor check`.

use axum::response::Response;
use serde_json::Value;
use tokio::{sync::Semaphore, task::block_in_place};
use tracing::info;

use super::review::{Answer, Request};
use crate::{
    rules::{self, ConfigMap},
    server::Body,
    text::diagnostic,
};

/// Loading a large ConfigMap takes a core and tens of megabytes, which admissions need more.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
/// More than this would scroll the first one away.
const MAX_REPORTS: usize = 20;

pub async fn handle(Body(body): Body) -> Response {
    let request = match Request::parse(&body) {
        Ok(request) => request,
        Err(refusal) => return refusal.into_response(),
    };
    let metadata = &request.object["metadata"];
    // Taking the label off, or a finalizer, must work however broken the rules are.
    if request.kind() != "ConfigMap"
        || metadata["labels"][rules::LABEL] != "true"
        || metadata["deletionTimestamp"] != Value::Null
    {
        return Answer::allow(&request.uid).into_response();
    }
    let config_map = ConfigMap {
        namespace: request.namespace().to_owned(),
        ..ConfigMap::of(&request.object)
    };
    let _turn = ONE_AT_A_TIME.acquire().await;
    let loaded = block_in_place(|| rules::load_config_map(&config_map));
    if let Some(first) = loaded.errors().next() {
        info!(
            source = config_map.id(),
            problem = first.to_string(),
            "refused broken rules"
        );
        let reports = diagnostic::reports(loaded.errors().take(MAX_REPORTS));
        return Answer::deny(&request.uid, format!("the rules do not load\n\n{reports}"))
            .into_response();
    }
    let warnings: Vec<_> = loaded.problems.iter().map(ToString::to_string).collect();
    let mut answer = Answer::allow(&request.uid);
    answer.warn(warnings.iter().map(String::as_str));
    answer.into_response()
}
