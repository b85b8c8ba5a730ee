//! Giving a runner the labels and annotations of `pods: busyRunner` rules, once ARC reports its job.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};
use tokio::task::block_in_place;
use tracing::{info, warn};

use crate::{
    cluster::{
        Cluster, client,
        context::Watched,
        events,
        lease::Leadership,
        runners::Runners,
        store::Key,
        work_queue::{self, Next},
    },
    engine::{Admission, Effort, Need, Outcome, Verdict, busy_runner, history::Wording},
    model::facts::{Fact, Facts, Job},
    reload::Live,
    rules::RuleSet,
    runtime::RateLimit,
    text::json::Json,
};

const CONCURRENCY: usize = 16;
const EVENT_REASON: &str = "BusyRunnerFailed";

pub struct BusyRunners {
    pub cluster: Cluster,
    pub namespaces: Vec<String>,
    pub runners: Arc<Runners>,
    pub rules: Live,
    pub context: Watched,
}

impl BusyRunners {
    pub fn start(self, leadership: Leadership) {
        let tasks = self.cluster.tasks.clone();
        tasks.spawn("busy runners", async move {
            leadership.while_leading(|| self.lead()).await;
        });
    }

    async fn lead(&self) {
        let writes = RateLimit::new(100, 500);
        let changed = stream::select_all([
            self.runners.jobs.changes().map(|change| change.key).boxed(),
            self.runners.pods.changes().map(|change| change.key).boxed(),
            self.rules
                .changes()
                .flat_map(|()| stream::iter(self.busy()))
                .boxed(),
        ]);
        work_queue::run(
            CONCURRENCY,
            changed,
            || self.busy(),
            |key| self.reconcile(key, &writes),
        )
        .await;
    }

    fn busy(&self) -> Vec<Key> {
        self.runners
            .jobs
            .all()
            .into_iter()
            .map(|(key, _)| key)
            .collect()
    }

    async fn reconcile(&self, Key { namespace, name }: Key, writes: &RateLimit) -> Next {
        let found =
            (self.runners.runner(&namespace, &name)).zip(self.runners.jobs.get(&namespace, &name));
        let Some((runner, job)) = found.filter(|_| self.namespaces.contains(&namespace)) else {
            return Next::Done;
        };
        let about = events::reference("Pod", &namespace, &name, &runner.uid);
        let complain = |problem: &str| {
            if self
                .cluster
                .events
                .warn_while(&about, EVENT_REASON, problem)
            {
                warn!(
                    namespace,
                    runner = name,
                    problem,
                    "cannot label a busy runner"
                );
            }
        };
        let snapshot = self.rules.snapshot();
        let wanted = snapshot
            .rules_for(&namespace)
            .map(|rules| self.wanted(rules, &namespace, &runner.pod(), &job));
        let (patch, warnings) = wanted.unwrap_or_default();
        if !warnings.is_empty() {
            complain(&warnings.join("; "));
        }
        let Some(patch) = patch else {
            return Next::Done;
        };
        writes.acquire().await;
        let (pods, params) = (
            client::pods(&self.cluster.client, &namespace),
            PatchParams::default(),
        );
        match pods
            .patch_metadata(&name, &params, &Patch::Merge(patch))
            .await
        {
            Ok(_) => info!(
                namespace,
                runner = name,
                repository = job.repository,
                "labelled a busy runner"
            ),
            Err(error) if client::is_missing(&error) => {}
            Err(error) => {
                complain(&format!(
                    "cannot patch the runner: {}",
                    client::explain(&error)
                ));
                return Next::Retry;
            }
        }
        Next::Done
    }

    /// The merge patch that the runner needs, if any, and what went wrong.
    fn wanted(
        &self,
        rules: &RuleSet,
        namespace: &str,
        pod: &Value,
        job: &Arc<Job>,
    ) -> (Option<Value>, Vec<String>) {
        let outcome = self.decide(rules, namespace, pod, job);
        let wording = Wording::of(&outcome);
        let warnings = wording.warnings();
        match &outcome.verdict {
            Verdict::Unchanged => (None, warnings),
            Verdict::Denied(denial) => (None, vec![wording.denial(denial)]),
            // Each patch would bring on the next.
            Verdict::Changed(result) if matches!(self.decide(rules, namespace, result, job).verdict, Verdict::Changed(_)) => {
                (None, vec!["the rules give another result each time that they run; a rule must not read a label or annotation that it writes".to_owned()])
            }
            Verdict::Changed(result) => (Some(metadata_patch(&pod["metadata"], &result["metadata"])), warnings),
        }
    }

    fn decide<'r>(
        &self,
        rules: &'r RuleSet,
        namespace: &str,
        pod: &Value,
        job: &Arc<Job>,
    ) -> Outcome<'r> {
        let facts = Facts {
            job: Fact::Known(job.clone()),
            ..Facts::of_runner_pod(pod)
        };
        let context = self.context.view();
        let decide = |effort| {
            let admission = Admission {
                context: &context,
                effort,
                ..Admission::new(pod, namespace, &facts)
            };
            busy_runner::decide(rules, admission)
        };
        match decide(Effort::Quick) {
            Err(Need::Time) => block_in_place(|| decide(Effort::Full)),
            decided => decided,
        }
        .unwrap_or_else(|_| Outcome::unchanged())
    }
}

/// The uid keeps it from a later runner of the same name.
fn metadata_patch(old: &Value, new: &Value) -> Value {
    let changes = |section: &str| -> Map<_, _> {
        let (old, new) = (&old[section], &new[section]);
        let keys = old.entries().chain(new.entries()).map(|(key, _)| key);
        keys.filter(|key| old[*key] != new[*key])
            .map(|key| (key.clone(), new[key].clone()))
            .collect()
    };
    json!({"metadata": {"uid": old["uid"], "labels": changes("labels"), "annotations": changes("annotations")}})
}
