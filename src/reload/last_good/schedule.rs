//! When to sync the last good rules.

use std::time::Duration;

use tokio::time::Instant;

use super::Desired;
use crate::runtime::{Pauses, pauses};

/// Mends the store if something emptied it.
const RESYNC: Duration = Duration::from_secs(30);
/// A sync reads and writes every text. A pause in proportion, 4 s for each MB, keeps the cost of
/// many edits in a row linear.
const PAUSE_PER_BYTE: Duration = Duration::from_micros(4);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

pub struct Schedule {
    started: Instant,
    pause: Duration,
    has_changes: bool,
    retries: Pauses,
}

impl Schedule {
    /// The first sync is due at once.
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            pause: Duration::ZERO,
            has_changes: true,
            retries: pauses(FIRST_RETRY, LONGEST_RETRY),
        }
    }

    pub fn due(&self) -> Instant {
        self.started + if self.has_changes { self.pause } else { RESYNC }
    }

    pub fn changed(&mut self) {
        self.has_changes = true;
    }

    pub fn started(&mut self, desired: Option<&Desired>) {
        let bytes = desired
            .map_or(0, Desired::bytes)
            .try_into()
            .unwrap_or(u32::MAX);
        (self.started, self.pause) = (Instant::now(), RESYNC.min(PAUSE_PER_BYTE * bytes));
        self.has_changes = desired.is_none();
    }

    pub fn succeeded(&mut self) {
        self.retries.reset();
    }

    pub fn failed(&mut self) {
        (self.started, self.has_changes) = (Instant::now(), true);
        self.pause = self.pause.max(self.retries.next_pause());
    }
}
