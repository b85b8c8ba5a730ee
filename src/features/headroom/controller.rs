//! The leader's loop: judge a runner or a placeholder whenever a pod on its node changes, and take the next step.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use parking_lot::{Mutex, MutexGuard};
use tracing::{debug, warn};

use super::{
    Reservations,
    actions::{Actor, Sources},
    decide::{Action, Reason, TIMEOUT, Wanted},
    memory::Memory,
    metrics::Metrics,
    placeholder::{FINGERPRINT_ANNOTATION, Template},
    quota::Account,
    world::{Subject, Update, World},
};
use crate::{
    cluster::{
        client::explain,
        events::{self, Events},
        store::{Key, Store, Trim},
        work_queue::{self, Next},
    },
    engine::{
        Effort, Need,
        actions::headroom::{self, Plan},
    },
    features::Evaluations,
    jobs::{Gates, Jobs, RunnerPod},
    model::{
        facts,
        pod::HOSTNAME_LABEL,
        reservation::{State as Reservation, protections},
    },
    reload::{Live, Snapshot},
    runtime::{RateLimit, SlowWork},
    text::json::Json,
};

/// Requests under way at once.
const CONCURRENCY: usize = 16;
/// A job costs about five writes, so this starts 20 jobs a second. The scheduler's own limit is 50 requests.
const WRITES_PER_SECOND: u32 = 100;
const WRITE_BURST: u32 = 500;
const QUOTA_PATIENCE: Duration = Duration::from_secs(5);
/// A namespace's account with its quota walks all its runners, so one serves for this long.
const ACCOUNT_LASTS: Duration = Duration::from_millis(200);

pub struct Controller {
    /// Those of the runners. A workflow pod may be in any.
    pub namespaces: HashSet<String>,
    pub jobs: Jobs,
    pub reservations: Reservations,
    pub slow_work: SlowWork,
    pub rules: Live,
    pub actor: Actor,
    pub events: Events,
    pub metrics: Metrics,
}

/// Lasts while this replica is the leader.
struct LeaderLoop<'a> {
    controller: &'a Controller,
    state: Mutex<State>,
    writes: RateLimit,
    /// A runner is judged whenever a neighbour changes, which seldom changes what the rules want.
    plans: Evaluations<Option<(Plan, Wanted)>>,
}

#[derive(Default)]
struct State {
    world: World,
    memory: Memory,
    accounts: HashMap<String, (Instant, Option<Account>)>,
}

impl Controller {
    pub async fn lead(&self) {
        self.jobs.listed().await;
        self.reservations.placeholders.listed().await;
        // Without the grant, runners are released as if there were no quota.
        drop(tokio::time::timeout(QUOTA_PATIENCE, self.reservations.quotas.listed()).await);
        let (plans, planned) = Evaluations::new(self.slow_work.clone());
        let leader = LeaderLoop {
            controller: self,
            state: Mutex::default(),
            writes: RateLimit::new(WRITES_PER_SECOND, WRITE_BURST),
            plans,
        };
        let pod_changes = stream::select_all([
            leader.follow(&self.reservations.placeholders, Update::Placeholder),
            leader.follow(&self.jobs.runners, Update::Runner),
            leader.follow(&self.jobs.pods, Update::Workflow),
            planned.map(Subject::Runner).boxed(),
        ]);
        let rule_changes = (self.rules.changes()).flat_map(|()| stream::iter(leader.subjects()));
        let changes = stream::select(pod_changes, rule_changes);
        let reconcile = |subject| leader.reconcile(subject);
        work_queue::run(CONCURRENCY, changes, || leader.subjects(), reconcile).await;
    }
}

impl LeaderLoop<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Copies the store into the world now, and each change as the stream is read.
    fn follow<T: Trim>(
        &self,
        store: &Store<T>,
        wrap: fn(Key, Option<Arc<T>>) -> Update,
    ) -> BoxStream<'_, Subject> {
        let update = move |key, pod| match wrap(key, pod) {
            Update::Runner(key, _) if !self.controller.namespaces.contains(&key.namespace) => None,
            Update::Runner(key, pod) => Some(Update::Runner(
                key,
                pod.filter(|it| Reservation::OPEN.contains(&it.state)),
            )),
            Update::Workflow(key, pod) => {
                Some(Update::Workflow(key, pod.filter(|it| it.is_workflow_pod())))
            }
            update @ Update::Placeholder(..) => Some(update),
        };
        let changes = store.changes();
        for (key, pod) in store.all() {
            drop(update(key, Some(pod)).map(|update| self.apply(update)));
        }
        changes
            .filter_map(move |change| ready(update(change.key, change.after)))
            .flat_map(|update| stream::iter(self.apply(update)))
            .boxed()
    }

    fn apply(&self, update: Update) -> Vec<Subject> {
        let world = &mut self.state().world;
        let subjects = world.apply(update);
        (self.controller.metrics).set_reservations(|state| world.count(state));
        subjects.into_iter().collect()
    }

    fn subjects(&self) -> Vec<Subject> {
        let state = &mut *self.state();
        state.memory.forget(&state.world, Instant::now());
        self.plans.forget();
        let gated: HashSet<_> = state
            .world
            .gated_runners()
            .map(|it| it.pod.uid.clone())
            .collect();
        state.world.shortages.retain(|uid, _| gated.contains(uid));
        state.world.subjects()
    }

    async fn reconcile(&self, subject: Subject) -> Next {
        let planned = match &subject {
            Subject::Runner(key) => {
                let Some(runner) = self.state().world.runner(key).map(|it| it.facts.clone()) else {
                    return Next::Done;
                };
                self.look_up_quota(key);
                let snapshot = self.controller.rules.snapshot();
                if snapshot.rules_for(&key.namespace).is_none() {
                    return self.without_rules(key);
                }
                let (own, rules) = (runner.clone(), snapshot.clone());
                let template = self.controller.actor.template.clone();
                let work = move |effort| plan(&own, &rules, &template, effort);
                let Some(reservation) = self.plans.get(&runner, &snapshot, work) else {
                    return Next::Done;
                };
                Some((runner, reservation))
            }
            Subject::Placeholder(_) => None,
        };
        let reservation = planned.as_ref().and_then(|(_, it)| Option::as_ref(it));
        let (decision, runner) = {
            let State { world, memory, .. } = &mut *self.state();
            let runner = world.runner_of(&subject).cloned();
            let wanted = reservation.map(|(_, wanted)| wanted);
            (
                memory.judge(world, &subject, wanted, Instant::now()),
                runner,
            )
        };
        if let Some((reason, message)) = &decision.notice {
            self.tell(runner.as_deref(), *reason, message);
        }
        if let Some(action) = &decision.action {
            let sources = planned.as_ref().zip(reservation);
            let sources = sources.map(|((runner, _), (plan, _))| Sources {
                pod: runner.pod(),
                plan,
                avoided: self.avoided_hostnames(&subject),
            });
            self.perform(&subject, action, runner.as_deref(), sources.as_ref())
                .await;
        }
        decision.again_in.map_or(Next::Done, Next::After)
    }

    /// Notes in the world whether a gated runner's job has room in its namespace's quota.
    fn look_up_quota(&self, key: &Key) {
        let State {
            world, accounts, ..
        } = &mut *self.state();
        let Some(runner) = world
            .runner(key)
            .filter(|it| it.state == Reservation::Waiting)
            .cloned()
        else {
            return;
        };
        let is_fresh =
            |(made, _): &(Instant, _)| made.elapsed() < ACCOUNT_LASTS && *made > runner.pod.since;
        if !accounts.get(&key.namespace).is_some_and(is_fresh) {
            let account = self.controller.reservations.account(&key.namespace);
            accounts.insert(key.namespace.clone(), (Instant::now(), account));
        }
        let account = accounts.get(&key.namespace).and_then(|(_, it)| it.as_ref());
        match account.and_then(|it| it.shortages.get(&runner.pod.uid)) {
            Some(shortage) => world
                .shortages
                .insert(runner.pod.uid.clone(), shortage.clone()),
            None => world.shortages.remove(&runner.pod.uid),
        };
    }

    fn without_rules(&self, key: &Key) -> Next {
        let runner = self.state().world.runner(key).cloned();
        let is_overdue = |runner: &Arc<RunnerPod>| {
            runner.gates != Gates::None && runner.pod.age(Instant::now()) >= TIMEOUT
        };
        if let Some(runner) = runner.filter(is_overdue) {
            let cause = "podtailor cannot read all the rules of this namespace; see its log";
            self.tell(Some(&runner), Reason::PlaceholderNotCreated, cause);
        }
        Next::Retry
    }

    fn avoided_hostnames(&self, subject: &Subject) -> Vec<String> {
        let nodes = self.state().memory.avoided_nodes(subject, Instant::now());
        let nodes = nodes.iter().filter_map(|it| self.controller.jobs.node(it));
        nodes
            .filter_map(|node| node.labels.get(HOSTNAME_LABEL).cloned())
            .collect()
    }

    async fn perform(
        &self,
        subject: &Subject,
        action: &Action,
        runner: Option<&RunnerPod>,
        sources: Option<&Sources<'_>>,
    ) {
        let Controller { actor, metrics, .. } = self.controller;
        self.writes.acquire().await;
        let result = actor.perform(action, runner, sources).await;
        debug!(
            ?subject,
            ?action,
            is_done = result.as_ref().ok(),
            "headroom"
        );
        let failure = result.as_ref().err().map(|error| {
            let message = explain(error);
            self.tell(runner, error.reason(), &message);
            message
        });
        self.state().memory.note_result(subject, failure);
        let (Ok(true), Some(runner)) = (result, runner) else {
            return;
        };
        match action {
            Action::Mark(state) => {
                let workflow = self.state().world.workflow_of(runner).cloned();
                metrics.note_move(runner.state, *state, workflow.as_deref());
            }
            Action::GiveUp(cause) => {
                metrics.timeouts.inc();
                let message = format!(
                    "podtailor removed the scheduling gate without a reservation, because {cause}"
                );
                self.tell(Some(runner), Reason::ReservationCancelled, &message);
            }
            Action::GiveBack(cause) => {
                let message = format!("podtailor gave the reservation back, because {cause}");
                self.tell(Some(runner), Reason::ReservationCancelled, &message);
            }
            Action::MakeRoom => {
                metrics.runners_deleted.inc();
                let message = "podtailor deleted the runner pod, which ARC creates again, because waiting runners fill the ResourceQuota and leave no room for a job";
                self.tell(Some(runner), Reason::RunnerDeleted, message);
            }
            Action::DeleteRunner(cause) => {
                metrics.runners_deleted.inc();
                let node = runner.destination.as_deref();
                (self.state().memory).note_deletion(subject, node, Instant::now());
                let message = format!(
                    "podtailor deleted the runner pod, which ARC creates again, because {cause}"
                );
                self.tell(Some(runner), Reason::RunnerDeleted, &message);
            }
            _ => {}
        }
    }

    /// In an Event on the runner, and in the log.
    fn tell(&self, runner: Option<&RunnerPod>, reason: Reason, cause: &str) {
        let reason = reason.name();
        let Some(RunnerPod { pod, .. }) = runner else {
            return warn!(reason, cause, "headroom");
        };
        let (namespace, runner) = (&pod.key.namespace, &pod.key.name);
        let about = events::reference("Pod", namespace, runner, &pod.uid);
        if self.controller.events.warn_while(&about, reason, cause) {
            warn!(namespace, runner, reason, cause, "headroom");
        }
    }
}

/// What the rules want for a runner, if they want a reservation.
fn plan(
    runner: &facts::Runner,
    rules: &Snapshot,
    template: &Template,
    effort: Effort,
) -> Result<Option<(Plan, Wanted)>, Need> {
    let pod = runner.pod();
    let plan = headroom::plan(&rules.rules, &runner.namespace, &pod, effort)?;
    Ok(plan.map(|plan| {
        // If this fails, so does the creation, which reports it.
        let first = template.first(&pod, &plan).unwrap_or_default();
        let fingerprint = first["metadata"]["annotations"][FINGERPRINT_ANNOTATION].text();
        let wanted = Wanted {
            size: plan.size.clone(),
            fingerprint: fingerprint.to_owned(),
            conflict: (headroom::conflicts(&pod, &plan).next()).map(|(key, _)| key.clone()),
            protections: protections(|key| plan.metadata.annotations.get(key)),
        };
        (plan, wanted)
    }))
}

impl Drop for LeaderLoop<'_> {
    fn drop(&mut self) {
        self.controller.metrics.set_reservations(|_| 0);
    }
}
