//! Background tasks that the process cannot do without: if one dies, the process shuts down.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{error, warn};

/// Cleanup starts with the shutdown and runs beside the server's drain, so this is seldom reached.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Default)]
pub struct Tasks {
    unawaited: TaskTracker,
    with_cleanup: TaskTracker,
    shutdown: CancellationToken,
    first_death: Arc<OnceLock<TaskDied>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the background task `{0}` stopped. This is a bug in podtailor: please report it, with the log"
)]
pub struct TaskDied(String);

impl Tasks {
    /// Starts a task that must never end. It runs until the process exits, since the requests that
    /// are answered during a shutdown still need it.
    pub fn spawn(&self, name: &str, task: impl Future<Output = ()> + Send + 'static) {
        let (tasks, name) = (self.clone(), name.to_owned());
        self.unawaited.spawn(async move {
            drop(AssertUnwindSafe(task).catch_unwind().await);
            tasks.report_death(name);
        });
    }

    /// Starts a task that may end. Only a panic in it shuts the process down.
    pub fn spawn_finite(&self, name: &str, task: impl Future<Output = ()> + Send + 'static) {
        let (tasks, name) = (self.clone(), name.to_owned());
        self.unawaited.spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                tasks.report_death(name);
            }
        });
    }

    /// Starts a task that waits for [`Self::shutdown`], cleans up and ends. The process waits for it.
    pub fn spawn_with_cleanup(&self, name: &str, task: impl Future<Output = ()> + Send + 'static) {
        let (tasks, name) = (self.clone(), name.to_owned());
        self.with_cleanup.spawn(async move {
            let has_panicked = AssertUnwindSafe(task).catch_unwind().await.is_err();
            if has_panicked || !tasks.shutdown.is_cancelled() {
                tasks.report_death(name);
            }
        });
    }

    /// Cancelled when a task dies. Whoever handles signals cancels it too.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// Runs `main`, which must end soon after [`Self::shutdown`], and then waits for the tasks' cleanup.
    pub async fn supervise<T>(&self, main: impl Future<Output = T>) -> Result<T, TaskDied> {
        let output = main.await;
        self.shutdown.cancel();
        self.with_cleanup.close();
        let cleanup = timeout(CLEANUP_TIMEOUT, self.with_cleanup.wait());
        if cleanup.await.is_err() {
            warn!("exiting, although a background task has not finished after {CLEANUP_TIMEOUT:?}");
        }
        self.first_death.get().cloned().map_or(Ok(output), Err)
    }

    fn report_death(&self, name: String) {
        error!(task = name, "a background task stopped; shutting down");
        self.first_death.get_or_init(|| TaskDied(name));
        self.shutdown.cancel();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::{sync::oneshot, time::sleep};

    use super::*;

    async fn outcome(start: impl FnOnce(&Tasks)) -> Result<(), TaskDied> {
        let tasks = Tasks::default();
        start(&tasks);
        tasks.supervise(tasks.shutdown().cancelled_owned()).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_or_ends_early_stops_the_process_and_is_named() {
        let died = Err(TaskDied("a".into()));
        let panics = || async { panic!("on purpose") };
        assert_eq!(outcome(|tasks| tasks.spawn("a", panics())).await, died);
        assert_eq!(
            outcome(|tasks| tasks.spawn_finite("a", panics())).await,
            died
        );
        assert_eq!(outcome(|tasks| tasks.spawn("a", async {})).await, died);
        assert_eq!(
            outcome(|tasks| tasks.spawn_with_cleanup("a", panics())).await,
            died
        );
        assert_eq!(
            outcome(|tasks| tasks.spawn_with_cleanup("a", async {})).await,
            died
        );
    }

    #[tokio::test(start_paused = true)]
    async fn shutdown_waits_for_cleanup_but_not_for_endless_tasks() {
        let (tasks, (done, mut is_done)) = (Tasks::default(), oneshot::channel());
        let shutdown = tasks.shutdown();
        tasks.spawn("watch", pending());
        tasks.spawn_with_cleanup("lease", async move {
            shutdown.cancelled().await;
            sleep(Duration::from_secs(3)).await;
            done.send(()).unwrap();
        });
        assert_eq!(tasks.supervise(async { 7 }).await, Ok(7));
        assert_eq!(is_done.try_recv(), Ok(()));
    }
}
