//! One ConfigMap or file, and the rules that are in force from it.

use std::sync::Arc;

use tracing::{error, info, warn};

use crate::rules::{Group, Loaded};

/// Unless this annotation is `false`, a ConfigMap that has never loaded refuses the jobs in its reach.
pub const FAIL_CLOSED: &str = "podtailor.dev/fail-closed";

#[derive(Clone, Debug, Default)]
pub struct RuleSource {
    /// The file, or `namespace/name`.
    pub id: String,
    /// A ConfigMap's.
    pub namespace: Option<String>,
    pub resource_version: Option<u64>,
    /// `None` if no version of it has ever loaded.
    pub groups: Option<Arc<[Group]>>,
    /// The first error in its present text.
    pub problem: Option<String>,
    pub fails_closed: bool,
}

impl RuleSource {
    /// Takes the rules unless they are broken, and logs which it was.
    pub fn take(&mut self, loaded: Loaded) {
        self.problem = loaded.errors().next().map(ToString::to_string);
        for problem in loaded
            .problems
            .iter()
            .filter(|problem| problem.stands_alone())
        {
            let (source, is_error, problem) = (&self.id, problem.is_error(), problem.to_string());
            if is_error {
                error!(
                    source,
                    problem, "rules are broken; the last good ones stay in force"
                );
            } else {
                warn!(source, problem, "rules load with a warning");
            }
        }
        if self.problem.is_none() {
            self.groups = Some(loaded.groups.into());
            info!(source = self.id, rules = self.rule_count(), "rules loaded");
        }
    }

    pub fn groups(&self) -> &[Group] {
        self.groups.as_deref().unwrap_or_default()
    }

    pub fn rule_count(&self) -> usize {
        self.groups().iter().map(|group| group.rules.len()).sum()
    }

    /// Why the jobs in its reach are refused, if they are.
    pub fn refusal(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        (self.fails_closed && self.groups.is_none()).then(|| {
            format!(
                "the ConfigMap {} has never loaded, so podtailor cannot tell what this job may have. Tell your cluster's administrator, and then run the job again: {problem}",
                self.id
            )
        })
    }

    pub fn warning(&self) -> Option<String> {
        let problem = self.problem.as_ref()?;
        let in_force = match self.groups {
            None => "none of its rules apply",
            Some(_) => "its last good rules apply",
        };
        Some(format!("{} is broken, so {in_force}: {problem}", self.id))
    }
}
