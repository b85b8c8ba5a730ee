//! Which namespaces a store covers, and how far it can be trusted in each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{Scope, Source};

/// Stands for every namespace.
const WHOLE_CLUSTER: &str = "";

/// Why a store cannot answer for a namespace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unlisted {
    #[error("podtailor does not watch {0} in this namespace")]
    OutOfScope(&'static str),
    #[error("podtailor has not listed {0} yet")]
    NotYet(&'static str),
    #[error("podtailor cannot list {0}: {1}")]
    Failed(&'static str, Arc<str>),
}

/// What a watch has to say about its latest request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Current,
    /// The API server does not serve the resource.
    Absent,
    Failed(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    is_listed: bool,
    stale_since: Option<Instant>,
    latest: Option<Report>,
}

impl Status {
    fn unlisted() -> Self {
        Self {
            is_listed: false,
            stale_since: Some(Instant::now()),
            latest: None,
        }
    }

    /// Returns whether that is news.
    fn take(&mut self, report: &Report) -> bool {
        if let Report::Failed(_) = report {
            self.stale_since.get_or_insert_with(Instant::now);
        } else {
            (self.is_listed, self.stale_since) = (true, None);
        }
        self.latest.replace(report.clone()).as_ref() != Some(report)
    }
}

pub struct Health {
    /// The `watch` label, to which a namespace is added unless the source is one object.
    label: &'static str,
    is_one_object: bool,
    plural: &'static str,
    is_cluster_wide: bool,
    by_namespace: watch::Sender<BTreeMap<String, Status>>,
}

impl Health {
    pub fn new(label: &'static str, source: &Source, scope: Scope) -> Self {
        let is_cluster_wide = scope == Scope::Cluster;
        let namespaces = match scope {
            Scope::Cluster => [WHOLE_CLUSTER.to_owned()].into(),
            Scope::Namespaces(namespaces) => namespaces,
        };
        let statuses = (namespaces.into_iter()).map(|name| (name, Status::unlisted()));
        Self {
            label,
            is_one_object: source.is_one_object(),
            plural: source.plural,
            is_cluster_wide,
            by_namespace: watch::Sender::new(statuses.collect()),
        }
    }

    pub fn scope(&self) -> Scope {
        if self.is_cluster_wide {
            Scope::Cluster
        } else {
            Scope::namespaces(self.by_namespace.borrow().keys())
        }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.is_cluster_wide || self.by_namespace.borrow().contains_key(namespace)
    }

    /// Returns whether that changed anything.
    pub fn set_namespaces(&self, namespaces: &BTreeSet<String>) -> bool {
        self.by_namespace.send_if_modified(|statuses| {
            if self.is_cluster_wide || statuses.keys().eq(namespaces) {
                return false;
            }
            statuses.retain(|name, _| namespaces.contains(name));
            for name in namespaces {
                (statuses.entry(name.clone())).or_insert_with(Status::unlisted);
            }
            true
        })
    }

    /// `scope` is what the request was for, which the store may have outgrown since.
    pub fn report(&self, scope: &Scope, report: &Report) {
        self.by_namespace.send_if_modified(|statuses| {
            let mut take = |name: &str| (statuses.get_mut(name)).is_some_and(|it| it.take(report));
            match scope {
                Scope::Cluster => take(WHOLE_CLUSTER),
                Scope::Namespaces(names) => {
                    names.iter().fold(false, |news, name| take(name) | news)
                }
            }
        });
    }

    pub fn check(&self, namespace: &str) -> Result<(), Unlisted> {
        let statuses = self.by_namespace.borrow();
        let status = (statuses.get(WHOLE_CLUSTER)).or_else(|| statuses.get(namespace));
        let status = status.ok_or(Unlisted::OutOfScope(self.plural))?;
        match &status.latest {
            _ if status.is_listed => Ok(()),
            Some(Report::Failed(cause)) => Err(Unlisted::Failed(self.plural, cause.clone())),
            _ => Err(Unlisted::NotYet(self.plural)),
        }
    }

    pub fn is_listed(&self) -> bool {
        self.is_everywhere(|status| status.is_listed)
    }

    pub fn is_current(&self) -> bool {
        self.is_everywhere(|status| status.stale_since.is_none())
    }

    pub fn is_absent(&self) -> bool {
        self.is_everywhere(|status| status.latest == Some(Report::Absent))
    }

    fn is_everywhere(&self, test: impl Fn(&Status) -> bool) -> bool {
        self.by_namespace.borrow().values().all(test)
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, Status>> {
        self.by_namespace.subscribe()
    }

    /// Each value of the `watch` label, and how long it has been cut off.
    pub fn staleness(&self) -> Vec<(String, Duration)> {
        let statuses = self.by_namespace.borrow();
        let series = statuses.iter().map(|(namespace, status)| {
            let label = if self.is_cluster_wide || self.is_one_object {
                self.label.to_owned()
            } else {
                format!("{}/{namespace}", self.label)
            };
            (
                label,
                status
                    .stale_since
                    .map(|since| since.elapsed())
                    .unwrap_or_default(),
            )
        });
        series.collect()
    }
}
