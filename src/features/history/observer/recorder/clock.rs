//! The time of day, without its jumps forward.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

/// It follows the system's clock, but never runs more than twice as fast as time passes.
/// So a wrong clock ages no record much, and a right one is caught up with.
pub struct Clock(Timestamp, Instant);

impl Clock {
    pub fn starting_at(time: Timestamp) -> Self {
        Self(time, Instant::now())
    }

    pub fn follow(&mut self, system: Timestamp) -> Timestamp {
        let latest = self.0.checked_add(2 * self.1.elapsed()).unwrap_or(system);
        *self = Self::starting_at(system.min(latest));
        self.0
    }
}
