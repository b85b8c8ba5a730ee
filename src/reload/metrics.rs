//! Metrics of rules and their sources. A series goes when its rule or source does, which bounds the labels.

use std::{collections::HashSet, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family},
    registry::Registry,
};

use super::{Live, Source};
use crate::rules::{Rule, RuleSet};

type Labels = [(&'static str, Arc<str>); 2];

#[derive(Clone, Debug, Default)]
pub struct RuleMetrics {
    hits: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    skips: Family<Labels, Counter>,
}

impl RuleMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "rule_hits",
            "Admissions that a rule matched",
            metrics.hits.clone(),
        );
        registry.register(
            "rule_errors",
            "Admissions on which a rule failed",
            metrics.errors.clone(),
        );
        registry.register(
            "rule_skips",
            "Admissions that left a rule out because a fact that it needs was not known",
            metrics.skips.clone(),
        );
        metrics
    }

    pub fn hit(&self, rule: &Rule) {
        count(&self.hits, rule);
    }

    pub fn error(&self, rule: &Rule) {
        count(&self.errors, rule);
    }

    #[allow(dead_code)]
    pub fn skipped(&self, rule: &Rule) {
        count(&self.skips, rule);
    }

    pub(super) fn follow(&self, old: &RuleSet, new: &RuleSet) {
        let all = |rules: &RuleSet| rules.all().iter().map(labels).collect::<HashSet<_>>();
        let (old, new) = (all(old), all(new));
        for family in [&self.hits, &self.errors, &self.skips] {
            for gone in old.difference(&new) {
                family.remove(gone);
            }
            // An alert on `increase` misses the first count of a series that did not start at zero.
            for added in new.difference(&old) {
                drop(family.get_or_create(added));
            }
        }
    }
}

/// An admission may outlast its rule, and must not bring the series back.
fn count(family: &Family<Labels, Counter>, rule: &Rule) {
    if let Some(counter) = family.get(&labels(rule)) {
        counter.inc();
    }
}

fn labels(rule: &Rule) -> Labels {
    [("source", rule.source.clone()), ("rule", rule.name.clone())]
}

impl Collector for Live {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        type Reading = fn(&Source) -> Option<i64>;
        let gauges: [(_, _, Reading); 3] = [
            (
                "source_broken",
                "1 while a ConfigMap or file does not load.",
                |source| Some(source.problem.is_some().into()),
            ),
            (
                "source_rules",
                "Rules in force from a ConfigMap or file.",
                |source| source.rule_count().try_into().ok(),
            ),
            (
                "source_resource_version",
                "The version of a ConfigMap that was read last.",
                |source| source.resource_version?.try_into().ok(),
            ),
        ];
        let snapshot = self.snapshot();
        for (name, help, reading) in gauges {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (source, value) in snapshot
                .sources
                .iter()
                .filter_map(|source| Some((source, reading(source)?)))
            {
                family
                    .encode_family(&[("source", source.id.as_str())])?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
