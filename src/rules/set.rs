//! Every rule in force, in the order in which they apply.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{Group, Owner, Rule, fingerprint, index::Index};
use crate::model::{context::Read, facts::Facts};

#[derive(Debug, Default)]
pub struct RuleSet {
    rules: Vec<Rule>,
    index: Index,
    with_headroom: Vec<usize>,
    reads: BTreeSet<Read>,
    version: String,
}

impl RuleSet {
    /// The rules of ConfigMaps in `tenants` reach only their own namespace, and run first.
    pub fn new<'a>(groups: impl IntoIterator<Item = &'a Group>, tenants: &[String]) -> Self {
        let tenants: HashSet<_> = tenants.iter().collect();
        let mut rules = Vec::new();
        for group in by_name(groups.into_iter().collect()) {
            let tenant = group.namespace.as_ref().filter(|own| tenants.contains(own));
            let owner = tenant.map_or(Owner::Operator, |own| Owner::Tenant(own.as_str().into()));
            rules.extend(group.rules.iter().map(|definition| Rule {
                rank: 0,
                owner: owner.clone(),
                definition: Arc::clone(definition),
            }));
        }
        rules.sort_by_key(|rule| (!rule.is_tenants(), rule.priority));
        Self::of_sorted(rules)
    }

    /// The rules that are `wanted`, as a set of their own.
    #[must_use]
    pub fn only(&self, wanted: impl Fn(&Rule) -> bool) -> Self {
        let rules = self.rules.iter().filter(|rule| wanted(rule));
        let copies = rules.map(|rule| Rule {
            rank: 0,
            owner: rule.owner.clone(),
            definition: Arc::clone(&rule.definition),
        });
        Self::of_sorted(copies.collect())
    }

    fn of_sorted(mut rules: Vec<Rule>) -> Self {
        for (rank, rule) in rules.iter_mut().enumerate() {
            rule.rank = rank;
        }
        let with_headroom = rules.iter().filter(|rule| rule.headroom.is_some());
        Self {
            version: fingerprint::version_of(rules.iter().map(|rule| &rule.fingerprint)),
            index: Index::new(&rules),
            with_headroom: with_headroom.map(|rule| rule.rank).collect(),
            reads: rules.iter().flat_map(Rule::reads).collect(),
            rules,
        }
    }

    /// Changes with any rule, and with their order.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn all(&self) -> &[Rule] {
        &self.rules
    }

    pub fn with_headroom(&self) -> impl Iterator<Item = &Rule> {
        self.with_headroom.iter().map(|&rank| &self.rules[rank])
    }

    /// What must be watched for these rules.
    pub fn reads(&self) -> &BTreeSet<Read> {
        &self.reads
    }

    /// The rules, in order, less those that are sure not to match.
    pub fn candidates(&self, namespace: &str, facts: &Facts) -> Vec<&Rule> {
        let ranks = self.index.candidates(namespace, facts);
        ranks.into_iter().map(|rank| &self.rules[rank]).collect()
    }
}

/// ConfigMaps go by name, as in a cluster. Bare rules stay where their file came.
fn by_name(mut groups: Vec<&Group>) -> Vec<&Group> {
    let mut config_maps = groups.clone();
    config_maps.retain(|group| group.name.is_some());
    config_maps.sort_by_key(|group| &group.name);
    let places = groups.iter_mut().filter(|group| group.name.is_some());
    for (place, config_map) in places.zip(config_maps) {
        *place = config_map;
    }
    groups
}
