//! Giving a runner the labels and annotations of `pods: busyRunner` rules, once ARC reports its job.

use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use crate::{
    cluster::{
        Cluster, client,
        context::Watched,
        events,
        store::Key,
        work_queue::{self, Next},
    },
    engine::{self, Admission, Need, Target, Verdict, history::Wording},
    features::{Evaluations, Feature, Flag, Grant, Place, Start, Switch},
    jobs::{Jobs, Phase},
    model::{
        facts::{Fact, Facts},
        pod::Kind,
    },
    reload::Live,
    rules::RuleSet,
    runtime::{RateLimit, SlowWork},
    text::json::Json,
};

pub const FEATURE: Feature = Feature {
    name: "busyRunners",
    switch: Switch::Flag(Flag {
        long: "busy-runners",
        env: "PODTAILOR_BUSY_RUNNERS",
        help: "Apply rules for `pods: busyRunner` to the runners of each --runner-namespace",
    }),
    needs_leader: true,
    grants: &[Grant::new(&["patch"], "pods", Place::RunnerNamespaces)],
    companion: None,
    is_used_by: |rule| rule.matches.takes(Kind::BusyRunner),
    start,
};

const CONCURRENCY: usize = 16;
const EVENT_REASON: &str = "BusyRunnerFailed";

struct BusyRunners {
    cluster: Cluster,
    namespaces: Vec<String>,
    jobs: Jobs,
    rules: Live,
    context: Watched,
    slow_work: SlowWork,
}

/// The merge patch that a runner needs, if any, and what went wrong.
type Wanted = (Option<Value>, Vec<String>);

fn start(start: &mut Start<'_>) {
    let controller = BusyRunners {
        cluster: start.cluster.clone(),
        namespaces: start.options.runner_namespace.clone(),
        jobs: start.jobs.clone(),
        rules: start.rules.clone(),
        context: start.context.clone(),
        slow_work: start.slow_work.clone(),
    };
    let leadership = start.leadership.clone();
    let lead = async move { leadership.while_leading(|| controller.lead()).await };
    start.cluster.tasks.spawn("busy runners", lead);
}

impl BusyRunners {
    async fn lead(&self) {
        let writes = RateLimit::new(100, 500);
        let (evaluations, evaluated) = Evaluations::new(self.slow_work.clone());
        let runners = || {
            self.jobs
                .runners
                .all()
                .into_iter()
                .map(|(key, _)| key)
                .collect::<Vec<_>>()
        };
        let changed = stream::select_all([
            self.jobs
                .assignments
                .changes()
                .map(|change| change.key)
                .boxed(),
            self.jobs.runners.changes().map(|change| change.key).boxed(),
            self.rules
                .changes()
                .flat_map(|()| stream::iter(runners()))
                .boxed(),
            evaluated.boxed(),
        ]);
        let resync = || {
            evaluations.forget();
            runners()
        };
        let reconcile = |key| self.reconcile(key, &evaluations, &writes);
        work_queue::run(CONCURRENCY, changed, resync, reconcile).await;
    }

    async fn reconcile(
        &self,
        key: Key,
        evaluations: &Evaluations<Wanted>,
        writes: &RateLimit,
    ) -> Next {
        let snapshot = self.rules.snapshot();
        let is_served = self.namespaces.contains(&key.namespace)
            && snapshot.rules_for(&key.namespace).is_some();
        let busy = (self.jobs.get(&key)).filter(|job| is_served && job.phase() == Phase::Busy);
        let Some((runner, job)) = busy.and_then(|job| Some((job.runner.facts.clone(), job.work?)))
        else {
            return Next::Done;
        };
        let inputs = (
            runner.clone(),
            job.clone(),
            snapshot.clone(),
            self.context.clone(),
        );
        let evaluate = move |effort| {
            let (runner, job, snapshot, context) = &inputs;
            let (pod, context) = (runner.pod(), context.view());
            let facts = Facts {
                runner: Fact::Known(runner.clone()),
                job: Fact::Known(job.clone()),
                ..Facts::missing("a runner has no workflow pod of its own")
            };
            let admission = Admission {
                target: Target::BusyRunner,
                context: &context,
                effort,
                ..Admission::new(&pod, &runner.namespace, &facts)
            };
            wanted(&snapshot.rules, admission)
        };
        let Some(wanted) = evaluations.get(&runner, &snapshot, evaluate) else {
            return Next::Done;
        };
        let (Key { namespace, name }, (patch, warnings)) = (key, &*wanted);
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
}

fn wanted(rules: &RuleSet, admission: Admission<'_>) -> Result<Wanted, Need> {
    let outcome = engine::decide(rules, admission)?;
    let wording = Wording::of(&outcome);
    let pod = match &outcome.verdict {
        Verdict::Unchanged => return Ok((None, wording.warnings())),
        Verdict::Denied(denial) => return Ok((None, vec![wording.denial(denial)])),
        Verdict::Changed(pod) => pod,
    };
    let facts = Facts {
        job: admission.facts.job.clone(),
        ..Facts::of_runner_pod(pod)
    };
    let again = engine::decide(
        rules,
        Admission {
            pod,
            facts: &facts,
            ..admission
        },
    )?;
    // The rules are not idempotent, so patching would loop.
    if matches!(again.verdict, Verdict::Changed(_)) {
        let problem = "the rules give another result each time that they run; a rule must not read a label or annotation that it writes";
        return Ok((None, vec![problem.to_owned()]));
    }
    let patch = metadata_patch(&admission.pod["metadata"], &pod["metadata"]);
    Ok((Some(patch), wording.warnings()))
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
