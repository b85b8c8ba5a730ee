//! The pools that the rules define for a namespace.

use std::{collections::BTreeMap, sync::Arc};

use crate::rules::{Pool, RuleSet};

#[derive(Default)]
pub struct Pools {
    by_name: BTreeMap<String, (Arc<Pool>, Arc<str>)>,
    /// A warning for each definition that a different one overrides.
    pub conflicts: Vec<String>,
}

impl Pools {
    /// A name is one pool, and the last rule to define it has the last word, as it has on a pod.
    pub fn of(rules: &RuleSet, namespace: &str) -> Self {
        let mut pools = Self::default();
        let with_caches = rules.all().iter().filter(|rule| !rule.caches.is_empty());
        for rule in with_caches.filter(|rule| !rule.is_audit() && rule.reaches(namespace)) {
            for cache in &rule.caches {
                pools.define(&cache.pool, &rule.name);
            }
        }
        pools
    }

    pub fn define(&mut self, pool: &Arc<Pool>, rule: &Arc<str>) {
        let definition = (pool.clone(), rule.clone());
        if let Some((other, other_rule)) = self.by_name.insert(pool.name.clone(), definition)
            && other != *pool
        {
            self.conflicts.push(format!(
                "the rule {rule} overrides how the rule {other_rule} defines the cache {}; give them different names, or the same settings",
                pool.name
            ));
        }
    }

    /// Just this one of them, or none if no rule names it.
    pub fn only(&self, name: &str) -> Self {
        let entry = self.by_name.get_key_value(name);
        Self {
            by_name: entry
                .map(|(name, definition)| (name.clone(), definition.clone()))
                .into_iter()
                .collect(),
            conflicts: Vec::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Pool>> {
        self.by_name.get(name).map(|(pool, _)| pool)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.by_name.values().map(|(pool, _)| pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{Group, load_text};

    fn group(namespace: &str, rule: &str, cache: &str) -> Group {
        let text = format!("rules: [{{{rule}, caches: [{{mountPath: /c, size: 1Gi, {cache}}}]}}]");
        let mut loaded = load_text(&text);
        assert!(!loaded.is_broken(), "{:?}", loaded.problems);
        Group {
            namespace: Some(namespace.to_owned()),
            ..loaded.groups.remove(0)
        }
    }

    fn names(pools: &Pools) -> Vec<&str> {
        pools.all().map(|pool| pool.name.as_str()).collect()
    }

    #[test]
    fn a_namespace_has_the_pools_of_the_enforced_rules_that_reach_it() {
        let groups = [
            group("podtailor", "name: a", "name: all"),
            group("podtailor", "name: b, match: {namespaces: ci}", "name: ci"),
            group("podtailor", "name: c, mode: audit", "name: audited"),
            group("team", "name: d", "name: team"),
        ];
        let rules = RuleSet::new(&groups, &["team".to_owned()]);
        assert_eq!(names(&Pools::of(&rules, "ci")), ["all", "ci"]);
        assert_eq!(names(&Pools::of(&rules, "team")), ["all", "team"]);
    }

    #[test]
    fn the_operators_definition_overrides_a_tenants_with_a_warning() {
        let groups = [
            group("podtailor", "name: one", "name: cargo, maxVolumes: 3"),
            group("podtailor", "name: same", "name: cargo, maxVolumes: 3"),
            group("team", "name: greedy", "name: cargo, maxVolumes: 900"),
        ];
        let pools = Pools::of(&RuleSet::new(&groups, &["team".to_owned()]), "team");
        assert_eq!(pools.get("cargo").unwrap().max_volumes, 3);
        assert_eq!(pools.conflicts.len(), 1);
        assert!(pools.conflicts[0].contains("rule one overrides how the rule greedy"));
    }
}
