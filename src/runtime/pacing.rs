//! How long to pause after a failure, and how fast to write.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Pauses that double, with jitter so that replicas do not retry in step.
#[derive(Debug)]
pub struct Pauses {
    builder: ExponentialBuilder,
    backoff: ExponentialBackoff,
}

pub fn pauses(first: Duration, longest: Duration) -> Pauses {
    // backon's jitter adds up to the whole of a pause, after it has applied the limit.
    let builder = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times();
    Pauses {
        builder,
        backoff: builder.build(),
    }
}

impl Pauses {
    pub fn next_pause(&mut self) -> Duration {
        self.backoff.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.backoff = self.builder.build();
    }
}

/// A token bucket, measured in time. It holds at most `credit`, and refills as time passes.
#[derive(Debug)]
pub struct TokenBucket {
    credit: Duration,
    full_at: Instant,
}

impl TokenBucket {
    pub fn new(credit: Duration) -> Self {
        Self {
            credit,
            full_at: Instant::now(),
        }
    }

    /// Takes `pause` from the bucket, and returns how long the caller must wait.
    pub fn add(&mut self, pause: Duration) -> Duration {
        let now = Instant::now();
        self.full_at = self.full_at.max(now) + pause;
        (self.full_at - now).saturating_sub(self.credit)
    }
}

/// Lets a burst through at once, and after it a steady rate, in the order of arrival.
#[derive(Debug)]
pub struct RateLimit {
    interval: Duration,
    bucket: Mutex<TokenBucket>,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self {
            interval,
            bucket: Mutex::new(TokenBucket::new(interval * burst.max(1))),
        }
    }

    pub async fn acquire(&self) {
        let wait = (self.bucket.lock()).add(self.interval);
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_up_to_the_longest_and_start_again_after_a_reset() {
        let (first, longest) = (Duration::from_millis(200), Duration::from_secs(4));
        let mut pauses = pauses(first, longest);
        let all: Vec<_> = (0..100).map(|_| pauses.next_pause()).collect();
        assert!(all.iter().all(|pause| (first..=longest).contains(pause)));
        assert!(all[10..].iter().all(|pause| *pause >= longest / 2));
        pauses.reset();
        assert!(pauses.next_pause() < first * 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_idle_time_earns_only_one_more() {
        let limit = RateLimit::new(10, 5);
        for _ in 0..2 {
            let start = Instant::now();
            for _ in 0..25 {
                limit.acquire().await;
            }
            assert_eq!(start.elapsed(), Duration::from_secs(2));
            sleep(Duration::from_mins(1)).await;
        }
    }
}
