//! The controller's metrics. Only the leader updates them.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::{jobs::HookPod, model::reservation::State};

pub struct Metrics {
    reservations: [Gauge; State::OPEN.len()],
    lost: Counter,
    with_room: Counter,
    without_room: Counter,
    handover: Histogram,
    pub runners_deleted: Counter,
    pub timeouts: Counter,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("headroom");
        let reservations = Family::<[(&str, &str); 1], Gauge>::default();
        let handovers = Family::<[(&str, &str); 1], Counter>::default();
        let metrics = Self {
            reservations: State::OPEN
                .map(|state| reservations.get_or_create_owned(&[("state", state.name())])),
            lost: Counter::default(),
            with_room: handovers.get_or_create_owned(&[("room", "held")]),
            without_room: handovers.get_or_create_owned(&[("room", "lost")]),
            // From 25 ms to the 10 minutes after which the hooks give up.
            handover: Histogram::new(exponential_buckets(0.025, 2.0, 16)),
            runners_deleted: Counter::default(),
            timeouts: Counter::default(),
        };
        registry.register(
            "reservations",
            "Runners, by the state of their reservation",
            reservations,
        );
        registry.register(
            "placeholders_lost",
            "Reservations whose capacity another pod took while the runner was on its node",
            metrics.lost.clone(),
        );
        registry.register(
            "handovers",
            "Workflow pods, by whether their capacity was held or lost when they were created",
            handovers,
        );
        registry.register_with_unit(
            "handover",
            "Time from a workflow pod's creation until it has its node",
            Unit::Seconds,
            metrics.handover.clone(),
        );
        registry.register(
            "runners_deleted",
            "Runners deleted before they started, for ARC to create again",
            metrics.runners_deleted.clone(),
        );
        registry.register(
            "timeouts",
            "Runners whose gate was removed without a reservation, after a deadline",
            metrics.timeouts.clone(),
        );
        metrics
    }

    pub fn set_reservations(&self, count: impl Fn(State) -> usize) {
        for (state, gauge) in State::OPEN.into_iter().zip(&self.reservations) {
            gauge.set(i64::try_from(count(state)).unwrap_or(i64::MAX));
        }
    }

    /// Called once the API server has taken the new state, so that nothing counts twice.
    pub fn note_move(&self, from: State, to: State, workflow: Option<&HookPod>) {
        let counter = match (from, to) {
            (State::Held, State::Lost) => Some(&self.lost),
            (State::Held, State::Claimed | State::HandedOver) => Some(&self.with_room),
            (State::Lost, State::Claimed | State::HandedOver) => Some(&self.without_room),
            _ => None,
        };
        counter.map(Counter::inc);
        if let Some(workflow) =
            workflow.filter(|it| to == State::HandedOver && it.pod.node.is_some())
        {
            self.handover
                .observe(workflow.pod.since.elapsed().as_secs_f64());
        }
    }
}
