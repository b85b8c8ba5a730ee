//! What a connection is doing, and so when it has had its time.
//!
//! hyper has one timeout for both slow headers and idle connections, and these need very different
//! ones.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The API server keeps an idle connection for 90 s, and does not retry a POST that crosses our
/// closing of it. So it must be the one that closes.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// From a request's first byte to the end of its headers, which fit in one packet.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Time enough for a handshake and a request, or for an answer to leave.
const GRACE: Duration = Duration::from_secs(1);

pub struct Occupancy {
    opened: Instant,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    requests: usize,
    /// When a request last began or ended.
    active: Instant,
    headers_began: Option<Instant>,
}

/// Orders connections by how much they would be missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    in_use: bool,
    active: Instant,
}

/// Counts as a request in flight until it is dropped.
pub struct InFlight(Arc<Occupancy>);

impl Occupancy {
    pub fn new() -> Self {
        let opened = Instant::now();
        let state = Mutex::new(State {
            requests: 0,
            active: opened,
            headers_began: None,
        });
        Self { opened, state }
    }

    /// For HTTP/1.1, where bytes between requests can only be the start of the next.
    pub fn note_bytes(&self) {
        let mut state = self.state();
        if state.requests == 0 {
            state.headers_began.get_or_insert_with(Instant::now);
        }
    }

    pub fn begin_request(self: &Arc<Self>) -> InFlight {
        let mut state = self.state();
        state.requests += 1;
        state.active = Instant::now();
        state.headers_began = None;
        InFlight(self.clone())
    }

    /// `None` for a connection too new to judge, so that a burst queues and does not eat itself.
    pub fn worth(&self, now: Instant) -> Option<Worth> {
        let state = self.state();
        (now >= self.opened + GRACE).then(|| Worth {
            in_use: state.requests > 0 || now < state.active + GRACE,
            active: state.active,
        })
    }

    /// Returns once the connection has been idle, or in the middle of headers, for too long.
    pub async fn overstayed(&self) {
        loop {
            let now = Instant::now();
            // No deadline that is set during the sleep can fall before this.
            let recheck = now + HEADER_TIMEOUT;
            let state = *self.state();
            let deadline = match state.headers_began {
                Some(began) => began + HEADER_TIMEOUT,
                None if state.requests == 0 => state.active + IDLE_TIMEOUT,
                None => recheck,
            };
            if deadline <= now {
                return;
            }
            sleep_until(deadline.min(recheck)).await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.requests -= 1;
        state.active = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_outlasts_the_api_servers_90_seconds() {
        let occupancy = Arc::new(Occupancy::new());
        occupancy.note_bytes();
        let request = occupancy.begin_request();
        occupancy.note_bytes();
        let long = IDLE_TIMEOUT * 2;
        assert!(timeout(long, occupancy.overstayed()).await.is_err());

        drop(request);
        let answered = Instant::now();
        occupancy.overstayed().await;
        assert_eq!(answered.elapsed(), Duration::from_mins(2));
    }

    #[tokio::test(start_paused = true)]
    async fn trickling_headers_buys_no_time() {
        let occupancy = Occupancy::new();
        let start = Instant::now();
        let trickle = async {
            sleep(Duration::from_secs(62)).await;
            for _ in 0..100 {
                occupancy.note_bytes();
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = occupancy.overstayed() => {}
            () = trickle => {}
        }
        assert_eq!(start.elapsed(), Duration::from_secs(67));
    }

    #[tokio::test(start_paused = true)]
    async fn idle_connections_go_first_then_stalled_ones_and_new_ones_never() {
        let [stalled, idle, answered] = [(); 3].map(|()| Arc::new(Occupancy::new()));
        let _request = stalled.begin_request();
        sleep(GRACE).await;
        drop(idle.begin_request());
        sleep(GRACE).await;
        drop(answered.begin_request());

        let now = Instant::now();
        assert!(idle.worth(now).unwrap() < stalled.worth(now).unwrap());
        assert!(stalled.worth(now).unwrap() < answered.worth(now).unwrap());
        assert_eq!(Occupancy::new().worth(now), None);
    }
}
