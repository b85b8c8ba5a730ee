//! Watches that outlast every failure of the API server, and report how far behind they are.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::client::{SILENCE_TIMEOUT, explain};

/// The API server ends each watch request after this, and kube takes 5 s more of silence to mean
/// a dead connection. Renewing costs one request, and no list.
const WATCH_SECONDS: u32 = 20;
const _: () = assert!(WATCH_SECONDS as u64 + 5 < SILENCE_TIMEOUT.as_secs());

/// The first retry is quick, since most failures are one API server of several going away.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Bounds how long rules stay stale after the API server is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A watch that lasted this long worked, so its failure starts the pauses afresh.
const PROVEN_AFTER: Duration = Duration::from_secs(30);

/// Starts watches, and keeps the health of each by name.
#[derive(Clone, Debug)]
pub struct Watches(Arc<Mutex<BTreeMap<String, Health>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Current,
    Absent,
    Stale { since: Instant },
}

impl Watches {
    pub fn new(registry: &mut Registry) -> Self {
        let watches = Self(Arc::default());
        registry.register_collector(Box::new(watches.clone()));
        watches
    }

    /// The events of a watch that never ends and never fails.
    ///
    /// After any failure it lists again. What was deleted meanwhile gets no `Delete`: collect from
    /// `Init` and replace the view on `InitDone`. A list that fails halfway has no `InitDone`.
    /// A resource that the API server does not serve reads as an empty list until it arrives.
    pub fn events<K>(
        &self,
        name: &str,
        api: Api<K>,
        config: watcher::Config,
    ) -> impl Stream<Item = Event<K>> + Send + use<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let config = config.timeout(WATCH_SECONDS);
        self.supervise(name, move || watcher(api.clone(), config.clone()).boxed())
    }

    /// Whether the API server does not serve the named watch's resource, as with an absent CRD.
    pub fn is_absent(&self, name: &str) -> bool {
        self.health().get(name) == Some(&Health::Absent)
    }

    fn supervise<K: Send + 'static>(
        &self,
        name: &str,
        start: impl FnMut() -> Attempt<K> + Send + 'static,
    ) -> BoxStream<'static, Event<K>> {
        let since = Instant::now();
        self.health().insert(name.into(), Health::Stale { since });
        let supervisor = Supervisor {
            name: name.into(),
            watches: self.clone(),
            start: Box::new(start),
            attempt: None,
            started: since,
            pause: Duration::ZERO,
            owes_init: false,
            complaint: None,
        };
        stream::unfold(supervisor, |mut supervisor| async {
            let events = supervisor.step().await;
            Some((stream::iter(events.into_iter().flatten()), supervisor))
        })
        .flatten()
        .boxed()
    }

    fn health(&self) -> MutexGuard<'_, BTreeMap<String, Health>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Watches {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut metric = encoder.encode_descriptor(
            "watch_staleness_seconds",
            "How long a watch has been cut off from the API server; 0 while it is current.",
            None,
            MetricType::Gauge,
        )?;
        for (name, health) in self.health().iter() {
            let seconds = match health {
                Health::Stale { since } => since.elapsed().as_secs_f64(),
                Health::Current | Health::Absent => 0.0,
            };
            metric
                .encode_family(&[("watch", name.as_str())])?
                .encode_gauge(&seconds)?;
        }
        Ok(())
    }
}

type Attempt<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// Replaces kube's watcher whenever it fails. Left alone it would resume without a word, so that
/// nobody could tell a watch that has recovered from one that has not.
struct Supervisor<K> {
    name: String,
    watches: Watches,
    start: Box<dyn FnMut() -> Attempt<K> + Send>,
    attempt: Option<Attempt<K>>,
    started: Instant,
    pause: Duration,
    /// kube sends `Init` before it has asked anything. It is held back until there is an answer.
    owes_init: bool,
    /// The failure last logged, so that an outage is not one line for every retry.
    complaint: Option<String>,
}

impl<K> Supervisor<K> {
    async fn step(&mut self) -> [Option<Event<K>>; 2] {
        let Some(attempt) = &mut self.attempt else {
            sleep(self.pause).await;
            self.attempt = Some((self.start)());
            self.started = Instant::now();
            return [None, None];
        };
        let event = match attempt.next().await {
            Some(Ok(Event::Init)) => {
                self.owes_init = true;
                None
            }
            Some(Ok(Event::InitDone)) => {
                self.note_listed();
                Some(Event::InitDone)
            }
            Some(Ok(event)) => Some(event),
            Some(Err(error)) if is_not_served(&error) => {
                self.give_up_attempt();
                self.note_absent().then_some(Event::InitDone)
            }
            Some(Err(error)) => {
                self.give_up_attempt();
                self.note_failure(&error);
                None
            }
            None => {
                self.give_up_attempt();
                None
            }
        };
        let init = event.is_some() && std::mem::take(&mut self.owes_init);
        [init.then_some(Event::Init), event]
    }

    fn give_up_attempt(&mut self) {
        self.attempt = None;
        // A list that hung until its timeout proves nothing.
        let worked = !self.owes_init && self.started.elapsed() >= PROVEN_AFTER;
        self.pause = if worked {
            FIRST_PAUSE
        } else {
            (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE)
        };
    }

    fn note_listed(&mut self) {
        let before = self.set_health(Health::Current);
        if self.complaint.take().is_some() || before == Some(Health::Absent) {
            info!(watch = self.name, "the watch is current");
        }
    }

    /// Returns whether this is news.
    fn note_absent(&mut self) -> bool {
        self.complaint = None;
        let news = self.set_health(Health::Absent) != Some(Health::Absent);
        if news {
            info!(
                watch = self.name,
                "the cluster does not have this resource; reading it as empty until it does"
            );
        }
        news
    }

    fn note_failure(&mut self, error: &watcher::Error) {
        if let Some(health @ (Health::Current | Health::Absent)) =
            self.watches.health().get_mut(&self.name)
        {
            let since = Instant::now();
            *health = Health::Stale { since };
        }
        let complaint = explain(error);
        if matches!(error, watcher::Error::WatchError(status) if status.code == 410) {
            debug!(watch = self.name, "the watch has expired; listing again");
        } else if self.complaint.as_ref() != Some(&complaint) {
            warn!(
                watch = self.name,
                error = complaint,
                "the watch failed; keeping what it last saw, and retrying"
            );
            self.complaint = Some(complaint);
        }
    }

    fn set_health(&self, health: Health) -> Option<Health> {
        self.watches.health().insert(self.name.clone(), health)
    }
}

/// By the code alone: for an unknown API group the reply is plain text, with no reason in it.
fn is_not_served(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
}

#[cfg(test)]
mod tests;
