//! The leader's loop: whenever one of a reservation's pods changes, take its next step.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::{debug, warn};

use super::{
    actions::{Actor, Case, Error, Order},
    notes::Notes,
    placeholder::{FINGERPRINT_ANNOTATION, Template},
    seen::Key,
    step::{self, Action, Situation, Step, Trouble},
    world::{Shared, Slot},
};
use crate::{
    cluster::{
        client::explain,
        events::{self, Events},
        runners::Runners,
    },
    engine::reservation,
    model::{pod::HOSTNAME_LABEL, reservation::State},
    reload::{Live, Snapshot},
    text::json::Json,
};

/// Requests under way at once.
const CONCURRENCY: usize = 16;
/// For alarms, and for noticing new rules. It reads only memory.
const TICK: Duration = Duration::from_millis(500);
/// How often a reservation in trouble is judged again with no change, since a shunned node or an Event can lapse.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Controller {
    pub world: Shared,
    pub runners: Arc<Runners>,
    pub rules: Live,
    pub unread: Arc<Snapshot>,
    pub template: Template,
    pub actor: Actor,
    pub events: Events,
}

/// One spell as the leader.
struct Term<'a> {
    controller: &'a Controller,
    /// Those under which every reservation was last judged.
    rules: Arc<Snapshot>,
    queue: VecDeque<Key>,
    /// In the queue, or to go there when their request is answered.
    due: HashSet<Key>,
    busy: HashSet<Key>,
    /// Runners that the admissions' watch, which has the whole pod, has yet to deliver.
    undelivered: HashSet<Key>,
    notes: HashMap<Key, Notes>,
}

impl Controller {
    pub async fn lead(&self) {
        let mut changes = self.world.lock().listen();
        let mut deliveries = self.runners.changes();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut requests = FuturesUnordered::new();
        let mut term = Term {
            controller: self,
            rules: self.unread.clone(),
            queue: VecDeque::new(),
            due: HashSet::new(),
            busy: HashSet::new(),
            undelivered: HashSet::new(),
            notes: HashMap::new(),
        };
        loop {
            let can_step =
                !term.queue.is_empty() && requests.len() < CONCURRENCY && term.is_informed();
            tokio::select! {
                Some(key) = changes.recv() => term.enqueue(key),
                Ok(()) = deliveries.changed(), if !term.undelivered.is_empty() => {
                    for key in std::mem::take(&mut term.undelivered) {
                        term.enqueue(key);
                    }
                }
                Some((action, case, result)) = requests.next() => term.conclude(&action, &case, result),
                _ = ticks.tick() => term.tick(),
                // A long queue must not keep admissions off this thread.
                () = tokio::task::consume_budget(), if can_step => {
                    requests.extend(term.step().map(|(action, case)| async move {
                        let result = self.actor.perform(&action, &case).await;
                        (action, case, result)
                    }));
                }
            }
        }
    }
}

impl Term<'_> {
    fn is_informed(&self) -> bool {
        !Arc::ptr_eq(&self.rules, &self.controller.unread)
            && self.controller.world.lock().is_listed()
    }

    fn enqueue(&mut self, key: Key) {
        if self.due.insert(key.clone()) && !self.busy.contains(&key) {
            self.queue.push_back(key);
        }
    }

    fn tick(&mut self) {
        let (world, now) = (self.controller.world.lock(), Instant::now());
        self.controller
            .actor
            .metrics
            .set_reservations(|state| world.count(state));
        let mut keys = Vec::new();
        self.notes.retain(|key, notes| {
            keys.extend(
                notes
                    .alarm
                    .take_if(|alarm| *alarm <= now)
                    .map(|_| key.clone()),
            );
            world.runners.get(key).is_some()
                || world.placeholders.get(key).is_some()
                || !notes.are_spent()
        });
        let rules = self.controller.rules.snapshot();
        if !Arc::ptr_eq(&rules, &self.rules) {
            self.rules = rules;
            keys.extend(world.keys().cloned());
        }
        drop(world);
        for key in keys {
            self.enqueue(key);
        }
    }

    /// Judges the first reservation in the queue, and returns what is to be done about it.
    fn step(&mut self) -> Option<(Action, Case)> {
        let key = self.queue.pop_front()?;
        self.due.remove(&key);
        let (case, node_owes_room) = self.gather(key)?;
        let manifest = case
            .order
            .as_ref()
            .and_then(|order| order.manifest.as_ref().ok());
        let step = step::next(&Situation {
            runner: case.runner.as_ref().map(aged),
            placeholder: case.placeholder.as_ref().map(aged),
            workflow: case.workflow.as_ref().map(|slot| &*slot.value),
            is_wanted: case.order.is_some(),
            fingerprint: manifest.map_or("", |pod| {
                pod["metadata"]["annotations"][FINGERPRINT_ANNOTATION].text()
            }),
            node_owes_room,
        });
        match step {
            Step::Rest => {}
            Step::Wait(time) => self.notes(&case.key).wake_in(time),
            Step::Tell(trouble, message) => {
                self.notes(&case.key).wake_in(RECHECK);
                self.tell(&case, trouble, &message);
            }

            Step::Act(action) => {
                if self.notes(&case.key).may_try(&action) {
                    self.busy.insert(case.key.clone());
                    return Some((action, case));
                }
            }
        }
        None
    }

    /// The reservation, and whether its placeholder's node owes room to another runner.
    fn gather(&mut self, key: Key) -> Option<(Case, bool)> {
        let world = self.controller.world.lock();
        let mut case = Case {
            runner: world.runners.get(&key).cloned(),
            placeholder: world.placeholders.get(&key).cloned(),
            workflow: world.workflows.get(&key).cloned(),
            order: None,
            key,
        };
        let Some(runner) = case.runner.as_ref().map(|slot| slot.value.clone()) else {
            return Some((case, false));
        };
        let node = case
            .placeholder
            .as_ref()
            .and_then(|slot| slot.value.pod.node.as_deref());
        let node_owes_room =
            runner.state == State::Waiting && node.is_some_and(|node| world.owes_room(node));
        drop(world);

        let (namespace, template) = (case.key.namespace(), &self.controller.template);
        let whole = self.controller.runners.runner(namespace, case.key.runner());
        let Some(pod) = whole
            .filter(|whole| whole.uid == runner.pod.uid)
            .map(|whole| whole.pod())
        else {
            self.undelivered.insert(case.key);
            return None;
        };
        let shunned = self.notes.get(&case.key).map_or(&[][..], Notes::shunned);
        let snapshot = self.controller.rules.snapshot();
        case.order = reservation::plan(&snapshot.rules, namespace, &pod).map(|plan| {
            let manifest = match &runner.pod.node {
                Some(node) => template.replacement(&pod, &plan, node),
                None => template.first(&pod, &plan, shunned),
            };
            Order {
                plan,
                manifest: manifest.map_err(Arc::new),
            }
        });
        Some((case, node_owes_room))
    }

    fn conclude(&mut self, action: &Action, case: &Case, result: Result<bool, Error>) {
        self.busy.remove(&case.key);
        if self.due.contains(&case.key) {
            self.queue.push_back(case.key.clone());
        }
        match result {
            Ok(true) => {
                debug!(runner = case.key.0, ?action, "headroom");
                self.notes(&case.key).succeeded();
                if let Action::Retire(cause) = action {
                    self.retired(case, cause);
                }
            }
            // A change is on its way. The alarm is for one that a new list passes over.
            Ok(false) => self.notes(&case.key).wake_in(RECHECK),
            Err(error) => {
                self.notes(&case.key).failed(action);
                self.tell(case, error.trouble(), &explain(&error));
            }
        }
    }

    fn retired(&mut self, case: &Case, why: &str) {
        self.controller.actor.metrics.runners_deleted.inc();
        self.tell(
            case,
            Trouble::RunnerDeleted,
            &format!("deleted, for ARC to make again, since {why}"),
        );
        let node = case.runner.as_ref().and_then(|slot| {
            self.controller
                .runners
                .node(slot.value.destination.as_ref()?)
        });
        if let Some(hostname) = node.and_then(|node| node.labels.get(HOSTNAME_LABEL).cloned()) {
            self.notes(&case.key).shun(hostname);
        }
    }

    /// In the log, and in an Event if there is a runner.
    fn tell(&mut self, case: &Case, trouble: Trouble, message: &str) {
        let uid = case.runner.as_ref().map(|slot| slot.value.pod.uid.as_str());
        if !self
            .notes(&case.key)
            .is_news(uid.unwrap_or_default(), trouble)
        {
            return;
        }
        let (namespace, runner, reason) =
            (case.key.namespace(), case.key.runner(), trouble.reason());
        warn!(namespace, runner, reason, cause = message, "headroom");
        if let Some(uid) = uid {
            self.controller.events.warn(
                &events::reference("Pod", namespace, runner, uid),
                reason,
                message,
            );
        }
    }

    fn notes(&mut self, key: &Key) -> &mut Notes {
        self.notes.entry(key.clone()).or_default()
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.controller.actor.metrics.set_reservations(|_| 0);
    }
}

fn aged<T>(slot: &Slot<T>) -> step::Aged<'_, T> {
    (&slot.value, slot.since.elapsed())
}
