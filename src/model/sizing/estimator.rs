//! From a job's runs to its requests. Every step is a ratio, so it treats small and large jobs alike.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Amounts, MEBIBYTE, MissRate, float, whole};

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
/// What is left of the static size, at least, after each of a job's first runs.
const KEPT_EACH_STEP: f64 = 0.8;
/// After so many, that is a millionth.
const MAX_STEPS: u32 = 64;
const DAY: i64 = 86_400;
/// How long such a raise lasts, and how long a size outlives the runs behind it.
const RAISE_LASTS: i64 = 7 * DAY;
const LIFETIME: i64 = 30 * DAY;

#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// In seconds since 1970.
    pub ended: i64,
    /// Zero for a run with too few samples to show its peak.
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
    /// The static size that the runs started from. Release 0.1 did not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Amounts>,
    /// How many steps the size may have come down from that; `None` for any number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    steps: Option<u32>,
    /// A sized pod was refused, so until this second the job gets its static size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<i64>,
}

impl Learnt {
    /// `runs` are the latest, up to [`MAX_RUNS`]. `before` is the last result, from which a size falls only slowly.
    pub fn from_runs(runs: &[Run], before: Option<&Self>) -> Self {
        let at = runs.iter().map(|run| run.ended).max().unwrap_or_default();
        let (mut counted, last_full_run) = without_brief(runs);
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
            steps: Some(narrow(counted.len() as u64).saturating_sub(MIN_RUNS - 1))
                .filter(|it| *it < MAX_STEPS),
            ..Self::default()
        };
        match before.filter(|before| !before.has_expired(at)) {
            Some(before) => fresh.after(before, last_full_run < Some(at)),
            None => fresh,
        }
    }

    fn after(mut self, before: &Self, was_brief: bool) -> Self {
        // Far fewer runs than before means that the database was lost. The old size then stands until they catch up.
        let knows_less = self.runs < before.runs / 2 || self.runs < before.runs.min(MIN_RUNS);
        // A job that has not run for a month must not lose a month's worth in one step.
        let elapsed = (self.at - before.at).clamp(0, DAY).unsigned_abs();
        let days = float(elapsed) / float(DAY.unsigned_abs());
        let kept = if knows_less || was_brief {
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
        (self.base, self.paused_until) =
            (before.base, before.paused_until.filter(|it| *it > self.at));
        self.steps = (self.steps.zip(before.steps))
            .map(|(now, then)| if was_brief { then } else { now.max(then) });
        if knows_less {
            (self.runs, self.at) = (before.runs, before.at);
        }
        self
    }

    /// A starved job shows only that it needs more than it had. It goes straight back to `cpu_millis`.
    pub fn starved(&mut self, cpu_millis: u64) {
        self.cpu = self.cpu.max(narrow(whole(float(cpu_millis) / CPU_MARGIN)));
    }

    pub fn pause(&mut self, now: i64) {
        (self.at, self.paused_until) = (self.at.max(now), Some(now + LIFETIME));
        self.steps
            .get_or_insert(if self.runs == 0 { 0 } else { MAX_STEPS });
    }

    /// For a pull request, which need not take again the steps that its branch has taken.
    pub fn after_steps_of(self, branch: &Self) -> Self {
        Self {
            steps: (self.steps.zip(branch.steps)).map(|(own, more)| own + more),
            ..self
        }
    }

    /// Whether the two give a job the same size, to within one part in twenty.
    pub fn is_as_good_as(&self, other: &Self) -> bool {
        let base = self.base.unwrap_or_default();
        let figures = |it: &Self| {
            let requests = [
                it.cpu_millis(base.cpu_millis),
                it.memory_bytes(MissRate::default(), base.memory_bytes),
            ];
            requests
                .into_iter()
                .map(Option::unwrap_or_default)
                .chain(it.memory.map(u64::from))
        };
        figures(self)
            .zip(figures(other))
            .all(|(own, other)| own.abs_diff(other) <= own / 20)
            && self.floor >= other.floor
            && self.paused_until.is_some() == other.paused_until.is_some()
            && (self.base.is_none() || self.base == other.base)
    }

    /// The least that a request of `current` may have come down to by now.
    fn stepped_down(&self, current: Option<u64>) -> f64 {
        let kept = |(current, steps)| float(current) * KEPT_EACH_STEP.powf(f64::from(steps));
        current.zip(self.steps).map_or(0.0, kept)
    }

    pub fn has_expired(&self, now: i64) -> bool {
        now - self.at > LIFETIME
    }

    /// Whether it can change any request.
    pub fn is_useful(&self) -> bool {
        self.runs >= MIN_RUNS || self.floor > 0 || self.paused_until.is_some()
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
        let least = floor.max(self.stepped_down(current) / 1024.0);
        Some(bytes(
            (usual + shortfall.max(0.0) * spread / 2.0).max(least),
        ))
    }

    /// In steps of 10 millicores.
    pub fn cpu_millis(&self, current: Option<u64>) -> Option<u64> {
        let millis = (f64::from(self.cpu) * CPU_MARGIN).max(self.stepped_down(current));
        (self.runs >= MIN_RUNS && self.cpu > 0).then(|| whole(millis).next_multiple_of(10))
    }

    /// The peak that `share` of the runs passed.
    fn above(&self, share: f64) -> f64 {
        let share = share.clamp(SHARES[0], SHARES[SHARES.len() - 1]);
        let next = SHARES.partition_point(|known| *known < share).max(1);
        let along = (share / SHARES[next - 1]).ln() / (SHARES[next] / SHARES[next - 1]).ln();
        f64::from(self.memory[next - 1]) * (1.0 - along) + f64::from(self.memory[next]) * along
    }
}

/// A run that was far shorter than usual was cancelled, or failed early, and one with few samples may
/// have peaked between them. Such a run counts only if it was the largest. Also returns when the last other run ended.
fn without_brief(runs: &[Run]) -> (Vec<&Run>, Option<i64>) {
    let measured = runs.iter().map(|run| run.seconds).filter(|it| *it > 0);
    let shortest = (all_but(0.25, &sorted(measured)) / 4).max(1);
    let (mut full, brief): (Vec<&Run>, Vec<_>) =
        runs.iter().partition(|run| run.seconds >= shortest);
    let last = full.iter().map(|run| run.ended).max();
    let highest = full.iter().map(|run| run.memory_bytes).max();
    full.extend(
        brief
            .into_iter()
            .filter(|run| highest.is_some_and(|it| run.memory_bytes > it)),
    );
    (full, last)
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
