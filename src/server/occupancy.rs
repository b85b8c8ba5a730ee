//! What a connection is doing, and so when it has had its time.
//!
//! hyper has one timeout for both slow headers and idle connections, and these need very different
//! ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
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
    is_asked_to_leave: AtomicBool,
}

#[derive(Clone, Copy)]
struct State {
    requests: usize,
    /// Those of the requests that have arrived whole, and wait for us.
    received: usize,
    /// When a request last began or ended.
    active: Instant,
    headers_began: Option<Instant>,
}

/// Orders idle and stalled connections by how much they would be missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    is_stalled: bool,
    active: Instant,
}

/// Counts as a request in flight until it is dropped.
pub struct InFlight {
    occupancy: Arc<Occupancy>,
    is_received: AtomicBool,
}

impl Occupancy {
    pub fn new() -> Self {
        let opened = Instant::now();
        let state = Mutex::new(State {
            requests: 0,
            received: 0,
            active: opened,
            headers_began: None,
        });
        Self {
            opened,
            state,
            is_asked_to_leave: AtomicBool::new(false),
        }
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
        InFlight {
            occupancy: self.clone(),
            is_received: AtomicBool::new(false),
        }
    }

    /// `None` for a connection that is new or busy, since closing it could fail an admission.
    pub fn worth(&self, now: Instant) -> Option<Worth> {
        let state = self.state();
        (state.received == 0 && now >= state.active + GRACE).then(|| Worth {
            is_stalled: state.requests > 0,
            active: state.active,
        })
    }

    /// When it was opened, unless it is new or has been asked to leave already.
    pub fn seniority(&self, now: Instant) -> Option<Instant> {
        (now >= self.opened + GRACE && !self.is_asked_to_leave()).then_some(self.opened)
    }

    /// Its next answer will tell the client to close it.
    pub fn ask_to_leave(&self) {
        self.is_asked_to_leave.store(true, Ordering::Relaxed);
    }

    pub fn is_asked_to_leave(&self) -> bool {
        self.is_asked_to_leave.load(Ordering::Relaxed)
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
        self.state.lock()
    }
}

impl InFlight {
    /// The client has sent all of it.
    pub fn note_received(&self) {
        if !self.is_received.swap(true, Ordering::Relaxed) {
            self.occupancy.state().received += 1;
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = self.occupancy.state();
        state.requests -= 1;
        state.received -= usize::from(*self.is_received.get_mut());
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
    async fn idle_connections_go_first_then_stalled_ones_and_new_or_busy_ones_never() {
        let [stalled, idle, answered, waiting] = [(); 4].map(|()| Arc::new(Occupancy::new()));
        let _request = stalled.begin_request();
        let received = waiting.begin_request();
        received.note_received();
        sleep(GRACE).await;
        drop(idle.begin_request());
        sleep(GRACE).await;
        drop(answered.begin_request());

        let now = Instant::now();
        assert!(idle.worth(now).unwrap() < stalled.worth(now).unwrap());
        assert_eq!((answered.worth(now), waiting.worth(now)), (None, None));
        assert_eq!(Occupancy::new().worth(now), None);
    }
}
