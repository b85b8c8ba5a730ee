//! `/validate`: refuses a broken rules ConfigMap as it is saved, in the words of `podtailor check`.

use std::sync::{Arc, LazyLock};

use axum::{extract::State, response::Response};
use serde_json::Value;
use tracing::info;

use super::{
    Webhook,
    review::{Answer, Request},
};
use crate::{
    engine::offline::dry_run,
    reload::Snapshot,
    rules::{self, ConfigMap, Loaded, Privilege},
    runtime::SlowWork,
    server::Body,
    text::diagnostic::{self, Problem},
};

/// Loading a large ConfigMap takes a core and tens of MiB, which admissions need more.
/// With two threads, one namespace cannot hold up another.
static LOADING: LazyLock<SlowWork> = LazyLock::new(|| SlowWork::new(2));
/// More than this would scroll the first one away.
const MAX_REPORTS: usize = 20;
/// Comparing each ConfigMap with all rules in force would make applying many of them quadratic.
const MAX_COMPARED: usize = 500;

pub async fn handle(State(webhook): State<Arc<Webhook>>, Body(body): Body) -> Response {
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
    // Rules that are stored already may have a flaw, and their labels and annotations must stay editable.
    let is_stored = request.old_object["metadata"]["labels"][rules::LABEL] == "true"
        && config_map.has_same_text(&ConfigMap::of(&request.old_object));
    let turn = LOADING.turn(request.namespace()).await;
    let loaded =
        turn.run_in_place(|| review(&config_map, &webhook.rules.snapshot(), &webhook.tenants_may));
    let is_refused =
        |problem: &&Problem| problem.is_error() || (problem.is_refused() && !is_stored);
    let mut refusals = loaded.problems.iter().filter(is_refused).peekable();
    if let Some(first) = refusals.peek() {
        info!(
            source = config_map.id(),
            problem = first.to_string(),
            "refused broken rules"
        );
        let verdict = if loaded.is_broken() {
            "do not load"
        } else {
            "can never work"
        };
        let reports = diagnostic::reports(refusals.take(MAX_REPORTS));
        return Answer::deny(&request.uid, format!("the rules {verdict}\n\n{reports}"))
            .into_response();
    }
    let warnings: Vec<_> = loaded.problems.iter().map(ToString::to_string).collect();
    let mut answer = Answer::allow(&request.uid);
    answer.warn(warnings.iter().map(String::as_str));
    answer.into_response()
}

/// Loads `config_map`, and tries it among the other rules in force.
fn review(config_map: &ConfigMap, in_force: &Snapshot, tenants_may: &[Privilege]) -> Loaded {
    let mut loaded = rules::load_config_map(config_map);
    loaded.confine(|namespace| in_force.is_tenant(namespace), tenants_may);
    let id = config_map.id();
    // Any rule may add the volume or container that this ConfigMap lacks, and a refusal must be certain.
    let neighbours = in_force.neighbours(&id, &config_map.namespace);
    dry_run::drop_resolved_problems(
        &mut loaded,
        neighbours.flat_map(|group| &group.rules).map(AsRef::as_ref),
    );
    let rules = in_force.rules_with(&id, &config_map.namespace, &loaded.groups, MAX_COMPARED);
    dry_run::review(&mut loaded, &rules, |rule| *rule.source == id);
    loaded
}
