//! From a job's runs to its requests. Every step is a ratio, so it treats small and large jobs alike.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{MEBIBYTE, MissRate, float, whole};

/// With fewer, nothing says how much the runs vary.
pub const MIN_RUNS: u32 = 3;
/// How many of the latest runs count.
pub const MAX_RUNS: usize = 500;

/// The shares of runs above each published memory figure. Any miss rate is read from between them.
const SHARES: [f64; 7] = [0.001, 0.003, 0.01, 0.03, 0.09, 0.27, 0.5];
/// The very highest peaks are too few to rely on. So a request also covers, with [`MARGIN`] to spare, all but
/// this many times the miss rate.
const STEADIER: f64 = 3.0;
const MARGIN: f64 = 1.11;
/// The share of runs whose busiest moment may pass the CPU request, which only slows them.
const CPU_SHARE: f64 = 0.25;
/// How many of the latest runs count for CPU. Over many, a starved job's request would grow too slowly.
const CPU_RUNS: usize = 20;
/// A starved job uses just what it requested. This makes its next request higher, never lower.
const CPU_MARGIN: f64 = 1.15;
/// The next request after a run ran out of memory, as a multiple of what it had.
const RAISE: f64 = 1.25;
/// What is left of a size, at least, after a day.
const KEPT_DAILY: f64 = 0.8;
const DAY: i64 = 86_400;
/// How long such a raise lasts, and how long a size outlives the runs behind it.
const RAISE_LASTS: i64 = 7 * DAY;
const LIFETIME: i64 = 30 * DAY;

#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// In seconds since 1970.
    pub ended: i64,
    pub seconds: u64,
    pub memory_bytes: u64,
    pub cpu_millis: Option<u64>,
    /// It was killed or evicted for memory, so it needed more than `memory_bytes`.
    pub ran_out: bool,
}

/// What one key's runs come to. Memory is in KiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Learnt {
    pub runs: u32,
    /// When the last of them ended, in seconds since 1970.
    pub at: i64,
    /// One for each of [`SHARES`].
    memory: [u32; 7],
    /// The least to request, after a run ran out of memory.
    pub floor: u32,
    cpu: u32,
    /// Stands for the repository, among which the room for keys is shared.
    pub owner: u32,
}

impl Learnt {
    /// `runs` are the latest, up to [`MAX_RUNS`]. `before` is the last result, from which a size falls only slowly.
    pub fn from_runs(runs: &[Run], before: Option<&Self>) -> Self {
        let at = runs.iter().map(|run| run.ended).max().unwrap_or_default();
        let mut counted = without_cancelled(runs);
        counted.sort_by_key(|run| Reverse(run.ended));
        let memory = sorted(counted.iter().map(|run| run.memory_bytes.div_ceil(1024)));
        let cpu = sorted(
            counted
                .iter()
                .filter_map(|run| run.cpu_millis)
                .take(CPU_RUNS),
        );
        let lacked = (runs.iter()).filter(|run| run.ran_out && at - run.ended < RAISE_LASTS);
        let most_lacked = lacked.map(|run| run.memory_bytes / 1024).max();
        let fresh = Self {
            runs: narrow(counted.len() as u64),
            at,
            memory: SHARES.map(|share| narrow(all_but(share, &memory))),
            floor: narrow(whole(float(most_lacked.unwrap_or_default()) * RAISE)),
            cpu: narrow(all_but(CPU_SHARE, &cpu)),
            owner: 0,
        };
        match before.filter(|before| !before.has_expired(at)) {
            Some(before) => fresh.after(before),
            None => fresh,
        }
    }

    fn after(mut self, before: &Self) -> Self {
        // Far fewer runs than before means that the database was lost. The old size then stands until they catch up.
        let knows_less = self.runs < before.runs / 2 || self.runs < before.runs.min(MIN_RUNS);
        // A job that has not run for a month must not lose a month's worth in one step.
        let elapsed = (self.at - before.at).clamp(0, DAY).unsigned_abs();
        let days = float(elapsed) / float(DAY.unsigned_abs());
        let kept = if knows_less {
            1.0
        } else {
            KEPT_DAILY.powf(days)
        };
        let slowly = |now: u32, then: u32| now.max(narrow(whole(f64::from(then) * kept)));
        for (now, then) in self.memory.iter_mut().zip(before.memory) {
            *now = slowly(*now, then);
        }
        self.floor = slowly(self.floor, before.floor);
        if self.floor < self.memory[SHARES.len() - 1] {
            self.floor = 0;
        }
        self.cpu = slowly(self.cpu, before.cpu);
        if knows_less {
            (self.runs, self.at) = (before.runs, before.at);
        }
        self
    }

    pub fn has_expired(&self, now: i64) -> bool {
        now - self.at > LIFETIME
    }

    /// Whether it can change any request.
    pub fn is_useful(&self) -> bool {
        self.runs >= MIN_RUNS || self.floor > 0
    }

    /// Whether a run that ran out of memory sets the request.
    pub fn is_raised(&self) -> bool {
        self.floor > self.memory[0]
    }

    /// In whole MiB. With too few runs, a raise is all that can be learnt, and only if it is above `current`.
    pub fn memory_bytes(&self, miss_rate: MissRate, current: Option<u64>) -> Option<u64> {
        let bytes = |kib: f64| whole(kib * 1024.0).max(1).next_multiple_of(MEBIBYTE);
        let floor = f64::from(self.floor);
        if self.runs < MIN_RUNS {
            return (self.floor > 0)
                .then(|| bytes(floor))
                .filter(|raised| Some(*raised) > current);
        }
        let rate = miss_rate.share();
        let usual = self.above(rate).max(self.above(rate * STEADIER) * MARGIN);
        // Too few runs cannot show so rare a peak. Allow more, the more they vary and the fewer they are.
        let shortfall = -(rate * STEADIER * f64::from(self.runs + 1)).ln();
        let spread = self.above(0.0) - self.above(0.5);
        Some(bytes(
            (usual + shortfall.max(0.0) * spread / 2.0).max(floor),
        ))
    }

    /// In steps of 10 millicores.
    pub fn cpu_millis(&self) -> Option<u64> {
        (self.runs >= MIN_RUNS && self.cpu > 0)
            .then(|| whole(f64::from(self.cpu) * CPU_MARGIN).next_multiple_of(10))
    }

    /// The peak that `share` of the runs passed.
    fn above(&self, share: f64) -> f64 {
        let share = share.clamp(SHARES[0], SHARES[SHARES.len() - 1]);
        let next = SHARES.partition_point(|known| *known < share).max(1);
        let along = (share / SHARES[next - 1]).ln() / (SHARES[next] / SHARES[next - 1]).ln();
        f64::from(self.memory[next - 1]) * (1.0 - along) + f64::from(self.memory[next]) * along
    }
}

/// A pod's status does not tell a cancelled run. One that was both far shorter and smaller than usual is taken for one.
fn without_cancelled(runs: &[Run]) -> Vec<&Run> {
    let long = all_but(0.25, &sorted(runs.iter().map(|run| run.seconds)));
    let is_short = |run: &Run| run.seconds < long / 4;
    let full = runs.iter().filter(|run| !is_short(run));
    let usual = all_but(0.5, &sorted(full.map(|run| run.memory_bytes)));
    (runs.iter())
        .filter(|run| !is_short(run) || run.memory_bytes >= usual / 2)
        .collect()
}

fn sorted(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values
}

/// The least of `sorted` that at most `share` of them pass; zero if there are none.
fn all_but(share: f64, sorted: &[u64]) -> u64 {
    let above = whole((share * float(sorted.len() as u64)).floor());
    let found = sorted.iter().rev().nth(above.try_into().unwrap_or(0));
    found.copied().unwrap_or_default()
}

fn narrow(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests;
