//! The leader's loop: judge a runner or a placeholder whenever a pod on its node changes, and take the next step.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use tracing::{debug, warn};

use super::{
    actions::{Actor, Sources},
    decide::{Action, Reason, TIMEOUT, Wanted},
    memory::Memory,
    metrics::Metrics,
    placeholder::FINGERPRINT_ANNOTATION,
    pods::{Gates, Placeholder, Runner, Workflow},
    world::{Subject, Update, World},
};
use crate::{
    cluster::{
        client::explain,
        events::{self, Events},
        runners::Runners,
        store::{Key, Store, Trim},
        work_queue::{self, Next},
    },
    engine::reservation::{self, Plan},
    model::{facts, pod::HOSTNAME_LABEL, reservation::protections},
    reload::{Live, Snapshot},
    runtime::{RateLimit, SlowWork},
    text::json::Json,
};

/// Requests under way at once.
const CONCURRENCY: usize = 16;
/// A job costs about five writes, so this starts 20 jobs a second. The scheduler's own limit is 50 requests.
const WRITES_PER_SECOND: u32 = 100;
const WRITE_BURST: u32 = 500;

pub struct Controller {
    /// Those of the runners. A workflow pod may be in any.
    pub namespaces: HashSet<String>,
    pub runner_pods: Store<Runner>,
    pub workflow_pods: Store<Workflow>,
    pub placeholders: Store<Placeholder>,
    pub facts: Arc<Runners>,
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
    slow_work: SlowWork,
}

#[derive(Default)]
struct State {
    world: World,
    memory: Memory,
    /// A runner is judged whenever a neighbour changes, which seldom changes what the rules want.
    plans: HashMap<Key, Arc<Planned>>,
}

/// What one version of the rules wants for one version of a runner.
struct Planned {
    runner: Arc<facts::Runner>,
    rules: Weak<Snapshot>,
    reservation: Option<(Plan, Wanted)>,
}

impl Controller {
    pub async fn lead(&self) {
        // Until then, a pod's absence proves nothing.
        self.runner_pods.listed().await;
        self.workflow_pods.listed().await;
        self.placeholders.listed().await;
        let leader = LeaderLoop {
            controller: self,
            state: Mutex::default(),
            writes: RateLimit::new(WRITES_PER_SECOND, WRITE_BURST),
            slow_work: SlowWork::default(),
        };
        let pod_changes = stream::select_all([
            leader.follow(&self.placeholders, Update::Placeholder),
            leader.follow(&self.runner_pods, Update::Runner),
            leader.follow(&self.workflow_pods, Update::Workflow),
        ]);
        let rule_changes = (self.rules.changes()).flat_map(|()| stream::iter(leader.subjects()));
        let changes = stream::select(pod_changes, rule_changes);
        let reconcile = |subject| leader.reconcile(subject);
        work_queue::run(CONCURRENCY, changes, || leader.subjects(), reconcile).await;
    }
}

impl LeaderLoop<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies the store into the world now, and each change as the stream is read.
    fn follow<T: Trim>(
        &self,
        store: &Store<T>,
        wrap: fn(Key, Option<Arc<T>>) -> Update,
    ) -> BoxStream<'_, Subject> {
        let update = move |key, pod| {
            Some(wrap(key, pod)).filter(|update| match update {
                Update::Runner(key, _) => self.controller.namespaces.contains(&key.namespace),
                _ => true,
            })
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
        (state.plans).retain(|key, _| state.world.runner(key).is_some());
        state.world.subjects()
    }

    async fn reconcile(&self, subject: Subject) -> Next {
        let planned = match &subject {
            Subject::Runner(key) if self.state().world.runner(key).is_none() => return Next::Done,
            Subject::Runner(key) => match self.plan(key).await {
                None => return self.without_rules(key),
                planned => planned,
            },
            Subject::Placeholder(_) => None,
        };
        let reservation = planned.as_ref().and_then(|it| it.reservation.as_ref());
        let (step, runner) = {
            let State { world, memory, .. } = &mut *self.state();
            let runner = world.runner_of(&subject).cloned();
            let is_replaced = (planned.as_ref().zip(runner.as_ref()))
                .is_some_and(|(planned, runner)| planned.runner.uid != runner.pod.uid);
            if is_replaced {
                return Next::After(Duration::from_millis(100));
            }
            let wanted = reservation.map(|(_, wanted)| wanted);
            (
                memory.judge(world, &subject, wanted, Instant::now()),
                runner,
            )
        };
        if let Some((reason, message)) = &step.notice {
            self.tell(runner.as_deref(), *reason, message);
        }
        if let Some(action) = &step.action {
            let sources = planned.as_ref().zip(reservation);
            let sources = sources.map(|(planned, (plan, _))| Sources {
                pod: planned.runner.pod(),
                plan,
                avoided: self.avoided_hostnames(&subject),
            });
            self.perform(&subject, action, runner.as_deref(), sources.as_ref())
                .await;
        }
        step.again_in.map_or(Next::Done, Next::After)
    }

    /// Nothing while the namespace's rules are not all loaded, or the runner has just gone.
    async fn plan(&self, key: &Key) -> Option<Arc<Planned>> {
        let runner = self.controller.facts.runner(&key.namespace, &key.name)?;
        let snapshot = self.controller.rules.snapshot();
        let is_current = |planned: &Arc<Planned>| {
            Arc::ptr_eq(&planned.runner, &runner) && planned.rules.as_ptr() == &raw const *snapshot
        };
        let known = self.state().plans.get(key).cloned();
        if let Some(planned) = known.filter(is_current) {
            return Some(planned);
        }
        let (namespace, template) = (key.namespace.clone(), &self.controller.actor.template);
        let (pod, rules) = (runner.pod(), Arc::downgrade(&snapshot));
        let evaluate = move || {
            let plan = reservation::plan(snapshot.rules_for(&namespace)?, &namespace, &pod);
            Some((pod, plan))
        };
        let (pod, plan) = self.slow_work.run(&key.namespace, evaluate).await?;
        let reservation = plan.map(|plan| {
            // If this fails, so does the creation, which reports it.
            let first = template.first(&pod, &plan).unwrap_or_default();
            let fingerprint = first["metadata"]["annotations"][FINGERPRINT_ANNOTATION].text();
            let wanted = Wanted {
                size: plan.size.clone(),
                fingerprint: fingerprint.to_owned(),
                conflict: (reservation::conflicts(&pod, &plan).next()).map(|(key, _)| key.clone()),
                protections: protections(|key| plan.metadata.annotations.get(key)),
            };
            (plan, wanted)
        });
        let planned = Arc::new(Planned {
            runner,
            rules,
            reservation,
        });
        self.state().plans.insert(key.clone(), planned.clone());
        Some(planned)
    }

    fn without_rules(&self, key: &Key) -> Next {
        let runner = self.state().world.runner(key).cloned();
        let is_overdue = |runner: &Arc<Runner>| {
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
        let nodes = nodes.iter().filter_map(|it| self.controller.facts.node(it));
        nodes
            .filter_map(|node| node.labels.get(HOSTNAME_LABEL).cloned())
            .collect()
    }

    async fn perform(
        &self,
        subject: &Subject,
        action: &Action,
        runner: Option<&Runner>,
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
    fn tell(&self, runner: Option<&Runner>, reason: Reason, cause: &str) {
        let reason = reason.name();
        let Some(Runner { pod, .. }) = runner else {
            return warn!(reason, cause, "headroom");
        };
        let (namespace, runner) = (&pod.key.namespace, &pod.key.name);
        let about = events::reference("Pod", namespace, runner, &pod.uid);
        if self.controller.events.warn_while(&about, reason, cause) {
            warn!(namespace, runner, reason, cause, "headroom");
        }
    }
}

impl Drop for LeaderLoop<'_> {
    fn drop(&mut self) {
        self.controller.metrics.set_reservations(|_| 0);
    }
}
