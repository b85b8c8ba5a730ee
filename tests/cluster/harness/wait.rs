//! Polling for a condition.

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep};

/// Generous, since only a failing test waits this long and the machine may be loaded.
const PATIENCE: Duration = Duration::from_secs(90);
const INTERVAL: Duration = Duration::from_millis(100);

/// Polls until `attempt` succeeds. Past the deadline it panics with the last error.
pub async fn eventually<T, E: Debug>(what: &str, attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    eventually_within(PATIENCE, what, attempt).await
}

/// [`eventually`], for what is slow by design.
pub async fn eventually_within<T, E: Debug>(
    patience: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => {
                panic!("waited {patience:?} in vain until {what}; last seen: {error:?}")
            }
            Err(_) => sleep(INTERVAL).await,
        }
    }
}

/// Polls until `condition` is true.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(()).ok_or(false)).await;
}
