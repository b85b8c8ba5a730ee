//! Text in, a checked and compiled [`RuleSet`] out. Every format loads into the same [`Rule`].

mod action;
mod fingerprint;
mod index;
mod keys;
mod load;
mod matcher;
mod phrase;
mod references;
mod rule;
mod set;
mod tenancy;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::{
    action::Action,
    fingerprint::Fingerprint,
    keys::{
        caches::{Cache, Pool},
        equipment::Equipment,
        headroom::{CONSTRAINTS, Headroom, Metadata as PlaceholderMetadata},
        inherit::Inherit,
        sizing::Sizing,
        validation::{Validation, Validations},
    },
    load::{
        config_map::{ConfigMap, LABEL, SCALE_SETS, load_config_map},
        file as load_file, hook_template, is_test_cases,
        spec::{HostPorts, Mode, OnFailure, OneOrMany, Placement, RulesFile},
    },
    matcher::{Condition, Key, Matcher},
    phrase::Phrase,
    references::{Reference, ReferenceKind},
    rule::{Definition, Owner, Rule, RuleId},
    set::RuleSet,
    tenancy::Privilege,
};
use crate::text::diagnostic::Problem;

/// What came of reading a file or a ConfigMap. Its rules count only if it has no errors.
#[derive(Debug, Default)]
pub struct Loaded {
    pub groups: Vec<Group>,
    pub problems: Vec<Problem>,
    /// About how many bytes the rules hold.
    pub memory: usize,
}

impl Loaded {
    /// The problems that keep the rules from loading.
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.is_error())
    }

    /// The errors, and what loads but can never work: all that `check` and `/validate` refuse.
    pub fn refusals(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.is_refused())
    }

    pub fn is_broken(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<Definition>> {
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
    pub rules: Vec<Arc<Definition>>,
}

/// Rules from a string, for tests.
#[cfg(test)]
pub fn load_text(text: &str) -> Loaded {
    load::file("rules.yaml", text)
}
