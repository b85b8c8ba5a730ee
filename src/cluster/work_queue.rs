//! The loop of a controller: judge an object when it changes, and every object now and then.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    pin::pin,
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    channel::mpsc,
    stream::{self, FuturesUnordered},
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::runtime::{Pauses, pauses};

/// A change can be missed, so every object is judged at least every 30 s. This leaves 5 s for the queue.
const RESYNC: Duration = Duration::from_secs(25);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Bounds how long an object waits after the cause of its failure is gone.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// When to judge an object again, if it does not change before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
    /// It failed. The pauses grow with each failure in a row.
    Retry,
}

/// Calls `reconcile` for each key in `changes`, and for `all_keys` at the start and every 25 s.
/// One key never runs twice at once. Never returns.
pub async fn run<K, F>(
    concurrency: usize,
    changes: impl Stream<Item = K>,
    all_keys: impl Fn() -> Vec<K>,
    reconcile: impl Fn(K) -> F,
) where
    K: Clone + Eq + Hash,
    F: Future<Output = Next>,
{
    let request = |message, delay| ScheduleRequest {
        message,
        run_at: Instant::now() + delay,
    };
    let (requeue, requeued) = mpsc::unbounded();
    // The receiver lives as long as the loop.
    let schedule = |key, delay| drop(requeue.unbounded_send(request(key, delay)));
    let changes = changes.map(|key| request(key, Duration::ZERO));
    let mut queue = pin!(scheduler(stream::select(changes, requeued)));
    let mut resync = interval(RESYNC);
    resync.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut running, mut busy) = (FuturesUnordered::new(), HashSet::new());
    let mut failing = HashMap::<K, Pauses>::new();
    loop {
        let due = async {
            if busy.len() < concurrency {
                let is_idle = |key: &K| !busy.contains(key);
                queue.as_mut().hold_unless(is_idle).next().await
            } else {
                queue.as_mut().hold().next().await
            }
        };
        tokio::select! {
            Some(key) = due => {
                busy.insert(key.clone());
                let work = reconcile(key.clone());
                running.push(async { (key, work.await) });
            }
            Some((key, next)) = running.next() => {
                busy.remove(&key);
                let failures = failing.remove(&key);
                match next {
                    Next::Done => {}
                    Next::After(delay) => schedule(key, delay),
                    Next::Retry => {
                        let mut pauses = failures.unwrap_or_else(|| pauses(FIRST_PAUSE, LONGEST_PAUSE));
                        schedule(key.clone(), pauses.next_pause());
                        failing.insert(key, pauses);
                    }
                }
            }
            _ = resync.tick() => {
                for key in all_keys() {
                    schedule(key, Duration::ZERO);
                }
            }
        }
        // A long queue of keys that need no request must not keep admissions off this thread.
        tokio::task::consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::{sleep, timeout};

    use super::*;

    /// The seconds at which each key's runs began, in the first minute.
    async fn starts(
        changes: impl Stream<Item = &'static str>,
        keys: &[&'static str],
    ) -> HashMap<&'static str, Vec<u64>> {
        let (begun, starts) = (Instant::now(), RefCell::new(HashMap::<_, Vec<_>>::new()));
        let reconcile = async |key| {
            let second = begun.elapsed().as_secs();
            starts.borrow_mut().entry(key).or_default().push(second);
            match key {
                "slow" => sleep(Duration::from_secs(40)).await,
                "timed" => return Next::After(Duration::from_secs(20)),
                "failing" => return Next::Retry,
                _ => {}
            }
            Next::Done
        };
        let queue = run(2, changes, || keys.to_vec(), reconcile);
        timeout(Duration::from_secs(59), queue).await.unwrap_err();
        starts.take()
    }

    #[tokio::test(start_paused = true)]
    async fn every_key_is_judged_again_and_a_slow_one_holds_up_no_other() {
        let starts = starts(stream::empty(), &["slow", "quiet", "timed"]).await;
        assert_eq!(starts["quiet"], [0, 25, 50]);
        assert_eq!(starts["timed"], [0, 20, 25, 45, 50]);
        assert_eq!(starts["slow"], [0, 40]);
    }

    #[tokio::test(start_paused = true)]
    async fn changes_during_a_run_cause_one_more_run_after_it() {
        let changes = stream::iter(["slow"; 10]).then(|key| async move {
            sleep(Duration::from_secs(1)).await;
            key
        });
        assert_eq!(starts(changes, &[]).await["slow"], [1, 41]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_is_retried_ever_more_slowly() {
        let starts = &starts(stream::iter(["failing"]), &[]).await["failing"];
        assert!((6..=12).contains(&starts.len()), "{starts:?}");
    }
}
