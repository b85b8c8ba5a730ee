//! Work that takes too long for an async worker: loading rules, and admissions with costly rules.

use std::{
    collections::HashMap,
    panic,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{
    sync::{self, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore},
    task,
};

/// Each job may hold tens of MiB, and this many fit in the chart's memory limit.
const THREADS: usize = 4;

/// Runs one job at a time for each key, so one key's queue never holds up another key.
#[derive(Clone, Debug)]
pub struct SlowWork {
    threads: Arc<Semaphore>,
    queues: Arc<Mutex<HashMap<String, Weak<sync::Mutex<()>>>>>,
}

/// The right to do slow work for one key.
pub struct Turn {
    _thread: Option<OwnedSemaphorePermit>,
    _key: OwnedMutexGuard<()>,
}

impl Default for SlowWork {
    fn default() -> Self {
        Self::new(THREADS)
    }
}

impl SlowWork {
    pub fn new(threads: usize) -> Self {
        Self {
            threads: Arc::new(Semaphore::new(threads)),
            queues: Arc::default(),
        }
    }

    /// Runs `work` on a blocking thread. A panic in it is the caller's.
    pub async fn run<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let turn = self.turn(key).await;
        let job = task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        match job.await.map_err(task::JoinError::try_into_panic) {
            Ok(result) => result,
            Err(Ok(payload)) => panic::resume_unwind(payload),
            // The runtime is shutting down, and drops the caller next.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// Waits for the key's earlier jobs, and only then for a thread.
    pub async fn turn(&self, key: &str) -> Turn {
        let key = self.queue(key).lock_owned().await;
        Turn {
            _thread: self.threads.clone().acquire_owned().await.ok(),
            _key: key,
        }
    }

    /// How many jobs of `key` are running or waiting.
    pub fn queued(&self, key: &str) -> usize {
        Arc::strong_count(&self.queue(key)) - 1
    }

    fn queue(&self, key: &str) -> Arc<sync::Mutex<()>> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(key).and_then(Weak::upgrade) {
            return queue;
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::default();
        queues.insert(key.to_owned(), Arc::downgrade(&queue));
        queue
    }
}

impl Turn {
    /// For work that borrows. The worker's other tasks move to another thread meanwhile.
    pub fn run_in_place<T>(self, work: impl FnOnce() -> T) -> T {
        let result = task::block_in_place(work);
        drop(self);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn jobs_that_wait_for_a_busy_key_take_no_thread_from_another_key() {
        let pool = SlowWork::new(2);
        let busy = pool.turn("a").await;
        let mut queued = pin!(pool.run("a", || "a"));
        assert!(poll!(&mut queued).is_pending());
        assert_eq!(pool.run("b", || "b").await, "b");
        assert!(poll!(&mut queued).is_pending());
        drop(busy);
        assert_eq!(queued.await, "a");
    }

    #[tokio::test]
    async fn no_more_jobs_run_than_there_are_threads() {
        let pool = SlowWork::new(1);
        let busy = pool.turn("a").await;
        let mut other = pin!(pool.turn("b"));
        assert!(poll!(&mut other).is_pending());
        drop(busy);
        assert!(poll!(&mut other).is_ready());
    }
}
