//! The rules in force, kept up to date from ConfigMaps or files. A broken source keeps its last good rules.

pub mod config_maps;
pub mod disk;
pub mod files;
mod last_good;
mod metrics;

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::{Stream, StreamExt, stream};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tracing::{error, info, warn};

pub use self::metrics::RuleMetrics;
use crate::rules::{Group, Loaded, RuleSet};

/// One ConfigMap or file.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The file, or `namespace/name`.
    pub id: String,
    /// A ConfigMap's.
    pub namespace: Option<String>,
    pub resource_version: Option<u64>,
    pub groups: Vec<Group>,
    /// The first error in its present text.
    pub problem: Option<String>,
}

impl Source {
    /// Takes the rules unless they are broken, and logs which it was.
    fn take(&mut self, loaded: Loaded) {
        let problem = loaded.errors().next().map(ToString::to_string);
        self.problem = problem;
        for problem in &loaded.problems {
            if problem.is_error() {
                error!(
                    source = self.id,
                    problem = problem.to_string(),
                    "rules are broken; the last good ones stay in force"
                );
            } else {
                warn!(
                    source = self.id,
                    problem = problem.to_string(),
                    "rules load with a warning"
                );
            }
        }
        if self.problem.is_none() {
            self.groups = loaded.groups;
            info!(source = self.id, rules = self.rule_count(), "rules loaded");
        }
    }

    fn rule_count(&self) -> usize {
        self.groups.iter().map(|group| group.rules.len()).sum()
    }
}

/// One version of all the rules. An admission holds one from start to end, so it never sees half an edit.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub rules: RuleSet,
    pub sources: Vec<Source>,
    is_loaded: bool,
    /// For each broken source: the one namespace that it concerns, if so, and a warning.
    broken: Vec<(Option<String>, String)>,
}

impl Snapshot {
    /// `None` until the operator's sources and this namespace's are loaded. A controller must then
    /// do nothing, since a rule that is only late would look as if it had been deleted.
    pub fn rules_for(&self, _namespace: &str) -> Option<&RuleSet> {
        self.is_loaded.then_some(&self.rules)
    }

    pub fn warnings(&self, namespace: &str) -> impl Iterator<Item = &str> {
        let concerning = self
            .broken
            .iter()
            .filter(move |(tenant, _)| tenant.as_deref().is_none_or(|tenant| tenant == namespace));
        concerning.map(|(_, warning)| warning.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Live {
    current: Arc<ArcSwap<Snapshot>>,
    /// The namespaces whose rules reach only their own pods.
    tenants: Arc<[String]>,
    published: watch::Sender<()>,
    pub metrics: RuleMetrics,
}

impl Live {
    pub fn new(tenants: &[String], registry: &mut Registry) -> Self {
        let live = Self {
            current: Arc::default(),
            tenants: tenants.into(),
            published: watch::Sender::new(()),
            metrics: RuleMetrics::new(registry),
        };
        registry.register_collector(Box::new(live.clone()));
        live
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Yields after each new snapshot.
    #[allow(dead_code)]
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<> {
        stream::unfold(self.published.subscribe(), |mut receiver| async {
            receiver.changed().await.ok().map(|()| ((), receiver))
        })
        .boxed()
    }

    fn publish(&self, sources: Vec<Source>) {
        let broken = sources.iter().filter_map(|source| {
            let in_force = if source.groups.is_empty() {
                "none of its rules apply"
            } else {
                "its last good rules apply"
            };
            let warning = format!(
                "{} is broken, so {in_force}: {}",
                source.id,
                source.problem.as_ref()?
            );
            Some((
                source
                    .namespace
                    .clone()
                    .filter(|namespace| self.tenants.contains(namespace)),
                warning,
            ))
        });
        let rules = RuleSet::new(
            sources.iter().flat_map(|source| &source.groups),
            &self.tenants,
        );
        let new = Arc::new(Snapshot {
            rules,
            is_loaded: true,
            broken: broken.collect(),
            sources,
        });
        self.metrics.follow(&self.snapshot().rules, &new.rules);
        self.current.store(new);
        self.published.send_replace(());
    }
}
