//! The flags that say whose rules are a tenant's, and what those may do. `serve` and the offline commands share them.

use std::path::PathBuf;

use super::render;
use crate::{
    reload::disk,
    rules::{Loaded, Privilege, RuleSet},
    text::diagnostic::{self, Problem},
};

#[derive(clap::Args)]
pub struct Tenancy {
    /// A tenant's namespace: the rules of its ConfigMaps reach only its own pods
    #[arg(long, env = "PODTAILOR_RULES_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_delimiter = ',')]
    pub rules_namespace: Vec<String>,
    /// What tenants' rules may also use: runners, headroom, caches
    #[arg(long, env = "PODTAILOR_TENANTS_MAY", value_name = "LIST")]
    #[arg(value_delimiter = ',')]
    pub tenants_may: Vec<Privilege>,
}

impl Tenancy {
    /// Prints every problem, and returns the rules unless one of those was an error.
    pub fn rules(&self, paths: &[PathBuf]) -> Option<RuleSet> {
        let (mut loaded, rules) = self.load(paths);
        loaded.problems.retain(Problem::stands_alone);
        report(loaded).map(|_| rules)
    }

    /// Reads files of rules as the webhook would read their ConfigMaps.
    pub fn load(&self, paths: &[PathBuf]) -> (Loaded, RuleSet) {
        let mut loaded = disk::load_paths(paths);
        let is_tenant = |namespace: &str| self.rules_namespace.iter().any(|it| it == namespace);
        loaded.confine(is_tenant, &self.tenants_may);
        let rules = RuleSet::new(&loaded.groups, &self.rules_namespace);
        (loaded, rules)
    }
}

/// Prints the problems, and returns `loaded` unless one is an error.
pub fn report(loaded: Loaded) -> Option<Loaded> {
    if !loaded.problems.is_empty() {
        anstream::eprintln!(
            "{}\n",
            render::severities(&diagnostic::reports(&loaded.problems))
        );
    }
    if loaded.is_broken() {
        anstream::eprintln!(
            "the rules do not load: {}",
            render::count(loaded.errors().count(), "error")
        );
        return None;
    }
    Some(loaded)
}
