//! The flags that say whose rules are a tenant's, and what those may do. `serve` and the offline commands share them.

use std::{collections::HashSet, path::PathBuf};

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

/// For the commands that have no cluster to ask.
#[derive(clap::Args)]
pub struct Owners {
    /// podtailor's namespace. Without --rules-namespace, a ConfigMap of any other is a tenant's
    #[arg(
        long,
        env = "PODTAILOR_NAMESPACE",
        value_name = "NAMESPACE",
        default_value = "podtailor"
    )]
    operator_namespace: String,
    #[command(flatten)]
    tenancy: Tenancy,
}

impl Owners {
    /// Prints every problem, and returns the rules unless one of those was an error.
    pub fn rules(&self, paths: &[PathBuf]) -> Option<RuleSet> {
        let (mut loaded, rules) = self.load(paths);
        loaded.problems.retain(Problem::stands_alone);
        report(loaded).map(|_| rules)
    }

    /// Reads files of rules as the webhook would read their ConfigMaps.
    pub fn load(&self, paths: &[PathBuf]) -> (Loaded, RuleSet) {
        let mut loaded = disk::load_paths(paths);
        let mut tenants = self.tenancy.rules_namespace.clone();
        if tenants.is_empty() {
            tenants.extend(
                loaded
                    .groups
                    .iter()
                    .filter_map(|group| group.namespace.clone()),
            );
            tenants.retain(|namespace| *namespace != self.operator_namespace);
        }
        let names: HashSet<_> = tenants.iter().map(String::as_str).collect();
        loaded.confine(
            |namespace| names.contains(namespace),
            &self.tenancy.tenants_may,
        );
        let rules = RuleSet::new(&loaded.groups, &tenants);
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
