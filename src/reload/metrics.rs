//! Metrics of rules and their sources. A series goes when its rule or source does, which bounds the labels.

use std::{collections::HashSet, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family},
    registry::Registry,
};

use super::{Live, RuleSource};
use crate::rules::Rule;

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

    pub fn skipped(&self, rule: &Rule) {
        count(&self.skips, rule);
    }

    /// Costs little for a source that has not changed.
    pub(super) fn follow(&self, old: &[Arc<RuleSource>], new: &[Arc<RuleSource>]) {
        let only_in = |these: &[Arc<RuleSource>], those: &[Arc<RuleSource>]| -> HashSet<_> {
            let shared: HashSet<_> = those.iter().map(Arc::as_ptr).collect();
            let changed = these
                .iter()
                .filter(|source| !shared.contains(&Arc::as_ptr(source)));
            let rules = changed
                .flat_map(|source| source.groups())
                .flat_map(|group| &group.rules);
            rules.map(|rule| labels(&rule.source, &rule.name)).collect()
        };
        let (old, new) = (only_in(old, new), only_in(new, old));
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
    if let Some(counter) = family.get(&labels(&rule.source, &rule.name)) {
        counter.inc();
    }
}

fn labels(source: &Arc<str>, rule: &Arc<str>) -> Labels {
    [("source", source.clone()), ("rule", rule.clone())]
}

impl Collector for Live {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        type Reading = fn(&RuleSource) -> Option<i64>;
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use prometheus_client::encoding::text::encode;

    use super::*;
    use crate::{reload::Snapshot, rules::load_text};

    #[test]
    fn a_rules_series_start_at_zero_and_do_not_come_back_after_it_has_gone() {
        let mut registry = Registry::default();
        let live = Live::new(&mut registry);
        let publish = |name: &str| {
            let mut source = RuleSource::default();
            source.take(load_text(&format!(
                "rules: [{{name: kept, deny: a}}, {{name: {name}, deny: b}}]"
            )));
            live.publish(Snapshot::new(vec![source.into()], &BTreeMap::new()));
            live.snapshot()
        };
        let before = publish("old");
        let [kept, old] = before.rules.all() else {
            panic!()
        };
        live.metrics.hit(kept);
        publish("new");
        live.metrics.hit(old);
        live.metrics.skipped(kept);

        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        let mut series: Vec<_> = (text.lines().filter(|line| line.starts_with("rule_")))
            .map(|line| {
                line.replace("_total{source=\"rules.yaml\",rule=", " ")
                    .replace(['"', '}'], "")
            })
            .collect();
        series.sort();
        let expected = [
            "rule_errors kept 0",
            "rule_errors new 0",
            "rule_hits kept 1",
            "rule_hits new 0",
            "rule_skips kept 1",
            "rule_skips new 0",
        ];
        assert_eq!(series, expected);
    }
}
