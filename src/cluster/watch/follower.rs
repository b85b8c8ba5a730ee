//! Lists and then watches, through every failure of the API server.
//!
//! kube's watcher starts a list again when one page fails, so a long list never ends while the API
//! server sheds load. It also recovers without a word, so nobody could tell how stale a store is.

use std::{collections::HashSet, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::api::WatchEvent;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

use crate::{
    cluster::{
        client::{SILENCE_TIMEOUT, explain, is_transient, status_code},
        source::{Object, Query},
        store::{Key, Report, Scope, Sink},
    },
    runtime::{Pauses, pauses},
    text::json::Json,
};

/// The API server ends each watch request after this. Renewing it costs one request, and no list.
const WATCH_SECONDS: u32 = 20;
/// So a connection that has been silent for longer is dead.
const DEAD_AFTER: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const _: () = assert!(DEAD_AFTER.as_secs() < SILENCE_TIMEOUT.as_secs());

/// The first retry is quick, since most failures are one API server of several going away.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Bounds how long a store stays stale after the API server is back.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// A store, and its scope when the requests began.
pub struct Reader {
    pub store: Arc<dyn Sink>,
    pub scope: Scope,
}

impl Reader {
    pub fn of(store: &Arc<dyn Sink>) -> Self {
        Self {
            scope: store.health().scope(),
            store: store.clone(),
        }
    }
}

pub struct Follower<'a> {
    query: Query<'a>,
    readers: &'a [Reader],
    pauses: Pauses,
    /// So that an outage is not one line in the log for every retry.
    reported: Option<Report>,
}

impl<'a> Follower<'a> {
    pub fn new(query: Query<'a>, readers: &'a [Reader]) -> Self {
        Self {
            query,
            readers,
            pauses: pauses(FIRST_PAUSE, LONGEST_PAUSE),
            reported: None,
        }
    }

    /// Never returns.
    pub async fn run(self) {
        self.run_until(|_| false).await;
    }

    pub async fn run_until_forbidden(self) {
        self.run_until(|code| code == Some(403)).await;
    }

    async fn run_until(mut self, ends_it: fn(Option<u16>) -> bool) {
        loop {
            let Err(error) = self.list_and_watch().await;
            match status_code(&error) {
                code if ends_it(code) => return,
                // By the code alone: for an unknown API group the reply is plain text.
                // The objects of a deleted CRD go first, so while some are stored a 404 is a proxy's.
                Some(404) if self.query.source.is_optional && self.stored_keys().is_empty() => {
                    self.report(Report::Absent);
                }
                _ => self.report_failure(&error),
            }
            sleep(self.pauses.next_pause()).await;
        }
    }

    async fn list_and_watch(&mut self) -> kube::Result<Infallible> {
        let mut version = self.list().await?;
        self.report(Report::Current);
        loop {
            let started = Instant::now();
            match self.watch(&mut version).await {
                // An API server that sheds load is not helped by a new list.
                Err(error) if status_code(&error) == Some(429) => {
                    self.report_failure(&error);
                    sleep(self.pauses.next_pause()).await;
                }
                // After anything else etcd may have been restored, so that `version` means nothing.
                Err(error) => return Err(error),
                Ok(()) => {
                    self.pauses.reset();
                    sleep_until(started + FIRST_PAUSE).await;
                }
            }
        }
    }

    /// Overwrites in place and then removes what was not listed, so that there are never two
    /// copies. Returns the list's version.
    async fn list(&mut self) -> kube::Result<String> {
        let mut unlisted = self.stored_keys();
        let (mut token, mut pauses) = (None, pauses(FIRST_PAUSE, LONGEST_PAUSE));
        loop {
            let page = self.query.page(token.as_deref(), |object| {
                let key = Key::of(object);
                self.update(|store| store.put(&key, object));
                unlisted.remove(&key);
            });
            match page.await {
                Ok(page) if page.continue_.is_some() => {
                    token = page.continue_;
                    pauses.reset();
                }
                Ok(page) => {
                    self.remove_all(unlisted);
                    return Ok(page.resource_version.unwrap_or_default());
                }
                Err(error) if token.is_some() && is_transient(&error) => {
                    self.report_failure(&error);
                    sleep(pauses.next_pause()).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// One watch request, until it ends or goes silent.
    async fn watch(&mut self, version: &mut String) -> kube::Result<()> {
        let mut events = pin!(self.query.watch(version, WATCH_SECONDS).await?);
        self.report(Report::Current);
        let version_of = |object: &Value| object["metadata"]["resourceVersion"].text().to_owned();
        while let Ok(Some(event)) = timeout(DEAD_AFTER, events.next()).await {
            *version = match event? {
                WatchEvent::Added(Object(object)) | WatchEvent::Modified(Object(object)) => {
                    let key = Key::of(&object);
                    self.update(|store| store.put(&key, &object));
                    version_of(&object)
                }
                WatchEvent::Deleted(Object(object)) => {
                    let key = Key::of(&object);
                    self.update(|store| store.remove(&key, Some(&object)));
                    version_of(&object)
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
        }
        Ok(())
    }

    fn stores(&self) -> impl Iterator<Item = &dyn Sink> {
        self.readers.iter().map(|reader| &*reader.store)
    }

    fn update(&self, change: impl Fn(&dyn Sink)) {
        self.stores().for_each(change);
        self.stores().for_each(Sink::announce);
    }

    fn stored_keys(&self) -> HashSet<Key> {
        let keys = |store: &dyn Sink| store.keys(self.query.namespace);
        self.stores().flat_map(keys).collect()
    }

    fn remove_all(&self, keys: HashSet<Key>) {
        for key in keys {
            self.update(|store| store.remove(&key, None));
        }
    }

    fn report_failure(&mut self, error: &kube::Error) {
        if status_code(error) == Some(410) {
            debug!(
                watch = self.query.source.name,
                "the watch has expired; listing again"
            );
            self.tell_stores(&Report::Failed(explain(error).into()));
        } else {
            self.report(Report::Failed(explain(error).into()));
        }
    }

    fn report(&mut self, report: Report) {
        self.tell_stores(&report);
        let (watch, namespace) = (self.query.source.name, self.query.namespace);
        match (&self.reported, &report) {
            (Some(before), _) if *before == report => {}
            (None, Report::Current) => {}
            (Some(_), Report::Current) => info!(watch, namespace, "the watch is current"),
            (_, Report::Absent) => info!(
                watch,
                "the cluster does not have this resource; reading it as empty until it does"
            ),
            (_, Report::Failed(cause)) => warn!(
                watch,
                namespace,
                error = &**cause,
                "the watch failed; keeping what it last saw, and retrying"
            ),
        }
        self.reported = Some(report);
    }

    fn tell_stores(&self, report: &Report) {
        let own = self.query.namespace.map(|name| Scope::namespaces([name]));
        for Reader { store, scope } in self.readers {
            store.health().report(own.as_ref().unwrap_or(scope), report);
        }
    }
}
