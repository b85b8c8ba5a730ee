//! Text in, a checked and compiled [`RuleSet`] out, whether the text was rules, a hook template or a Kyverno policy.

mod caches;
mod headroom;
mod index;
mod inherit;
mod load;
mod matcher;
mod phrase;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::index::Index;
pub use self::{
    caches::{Cache, Pool},
    headroom::{Headroom, Metadata as PlaceholderMetadata},
    inherit::Inherit,
    load::{
        config_map::{ConfigMap, LABEL, load_config_map},
        file as load_file, is_test_cases,
        native::Native,
        spec::{HostPorts, Mode, OnFailure, OneOrMany, Placement, RulesFile},
    },
    matcher::{Condition, Key, Matcher},
    phrase::Phrase,
};
use crate::{model::facts::Facts, policies::kyverno, text::diagnostic::Problem};

#[derive(Debug)]
pub struct Rule {
    pub name: Arc<str>,
    /// The file, or the ConfigMap as `namespace/name`.
    pub source: Arc<str>,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Native(Box<Native>),
    Kyverno(Box<kyverno::Rule>),
}

/// An object that a rule names, and that must exist for its pods to be admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference<'a> {
    ServiceAccount(&'a str),
    PriorityClass(&'a str),
}

impl Rule {
    pub fn native(&self) -> Option<&Native> {
        match &self.body {
            Body::Native(native) => Some(native),
            Body::Kyverno(_) => None,
        }
    }

    pub fn headroom(&self) -> Option<&Headroom> {
        self.native()?.headroom.as_deref()
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        let literal = |field| {
            self.native()?
                .merge
                .as_ref()?
                .literal(&["spec", field])
                .filter(|name| !name.is_empty())
        };
        let account = literal("serviceAccountName").or_else(|| literal("serviceAccount"));
        account
            .map(Reference::ServiceAccount)
            .into_iter()
            .chain(literal("priorityClassName").map(Reference::PriorityClass))
    }

    /// Whether the rule can match pods in `namespace`.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.native()
            .and_then(|native| native.matches.globs(Key::Namespaces))
            .is_none_or(|globs| globs.matches(namespace))
    }

    pub fn on_error(&self) -> OnFailure {
        match &self.body {
            Body::Native(native) => native.on_error,
            Body::Kyverno(rule) if rule.ignores_failure() => OnFailure::Skip,
            Body::Kyverno(_) => OnFailure::Deny,
        }
    }
}

/// What came of reading a file or a ConfigMap. Its rules count only if it has no errors.
#[derive(Debug, Default)]
pub struct Loaded {
    pub groups: Vec<Group>,
    pub problems: Vec<Problem>,
}

impl Loaded {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.is_error())
    }

    pub fn is_broken(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.groups.iter().flat_map(|group| &group.rules)
    }
}

/// The rules of one ConfigMap, or those that stand bare in one file.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The ConfigMap's name.
    pub name: Option<String>,
    /// The ConfigMap's namespace.
    pub namespace: Option<String>,
    pub rules: Vec<Arc<Rule>>,
}

/// Every rule in force, in the order in which they apply.
#[derive(Debug, Default)]
pub struct RuleSet {
    members: Vec<Member>,
    index: Index,
    with_headroom: Vec<usize>,
}

#[derive(Debug)]
pub struct Member {
    pub rule: Arc<Rule>,
    /// The one namespace that a tenant's rule may reach.
    pub confined_to: Option<Arc<str>>,
}

impl RuleSet {
    /// The rules of ConfigMaps in `tenants` reach only their own namespace, and run first.
    pub fn new<'a>(groups: impl IntoIterator<Item = &'a Group>, tenants: &[String]) -> Self {
        let tenant = |group: &'a Group| {
            group
                .namespace
                .as_deref()
                .filter(|namespace| tenants.iter().any(|tenant| tenant == namespace))
        };
        let mut groups: Vec<_> = groups.into_iter().collect();
        // ConfigMaps go by name, as in a cluster; bare rules stay where their file came.
        let mut config_maps: Vec<_> = groups
            .iter()
            .copied()
            .filter(|group| group.name.is_some())
            .collect();
        config_maps.sort_by_key(|group| &group.name);
        for (place, config_map) in groups
            .iter_mut()
            .filter(|group| group.name.is_some())
            .zip(config_maps)
        {
            *place = config_map;
        }
        groups.sort_by_key(|group| tenant(group).is_none());
        let members: Vec<_> = (groups.into_iter())
            .flat_map(|group| {
                let confined_to = tenant(group).map(Arc::from);
                group.rules.iter().map(move |rule| Member {
                    rule: rule.clone(),
                    confined_to: confined_to.clone(),
                })
            })
            .collect();
        Self {
            index: Index::new(&members),
            with_headroom: (0..members.len())
                .filter(|&at| members[at].rule.headroom().is_some())
                .collect(),
            members,
        }
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn with_headroom(&self) -> impl Iterator<Item = &Member> {
        self.with_headroom.iter().map(|&at| &self.members[at])
    }

    /// The members, in order, less those that are sure not to match.
    pub fn candidates(&self, namespace: &str, facts: &Facts) -> Vec<&Member> {
        self.index
            .candidates(namespace, facts)
            .into_iter()
            .map(|at| &self.members[at])
            .collect()
    }
}

/// Rules from a string, for tests.
#[cfg(test)]
pub fn load_text(text: &str) -> Loaded {
    load::file("rules.yaml", text)
}
