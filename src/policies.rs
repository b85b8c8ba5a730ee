//! Other projects' policy languages, each with its own semantics.

pub mod admission;
mod json_patch;
pub mod kyverno;
mod match_conditions;
mod pointer;
mod request;
mod source;

use serde_json::Value;

pub use self::{request::Request, source::Finding};
use crate::model::{context::Read, facts::Topic, history::reads};

#[derive(Debug)]
pub enum Rule {
    /// A rule of a ClusterPolicy or Policy.
    Kyverno(Box<kyverno::Rule>),
    /// A policy in CEL, with one of its bindings.
    Admission(Box<admission::Rule>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Applied,
    /// Why not, for a person.
    Skipped(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kyverno(#[from] kyverno::Error),
    #[error(transparent)]
    Admission(#[from] admission::Error),
}

impl Rule {
    pub fn name(&self) -> &str {
        match self {
            Self::Kyverno(rule) => rule.name(),
            Self::Admission(rule) => rule.name(),
        }
    }

    /// What must be watched while the rule is loaded.
    pub fn reads(&self) -> Vec<Read> {
        match self {
            Self::Kyverno(rule) => rule.reads(),
            Self::Admission(rule) => rule.reads(),
        }
    }

    /// What a policy in CEL does with the values that job history withholds.
    pub fn withheld_reads(&self) -> Vec<&reads::Read> {
        match self {
            Self::Kyverno(_) => Vec::new(),
            Self::Admission(rule) => rule.withheld_reads(),
        }
    }

    /// The facts that are worth waiting for. The rule runs without them too.
    pub fn awaits(&self) -> &[Topic] {
        match self {
            Self::Kyverno(rule) => rule.awaits(),
            Self::Admission(_) => &[],
        }
    }

    /// `applyRules: One`: once a rule has applied, the policy's later ones are to be skipped.
    pub fn first_match_only(&self) -> bool {
        matches!(self, Self::Kyverno(rule) if rule.first_match_only())
    }

    /// `failurePolicy: Ignore`.
    pub fn ignores_failure(&self) -> bool {
        match self {
            Self::Kyverno(rule) => rule.ignores_failure(),
            Self::Admission(rule) => rule.ignores_failure(),
        }
    }

    /// Matches against, and mutates, the result so far. Only `Applied` changes the pod.
    pub fn apply(&self, pod: &mut Value, request: &Request<'_>) -> Result<Verdict, Error> {
        match self {
            Self::Kyverno(rule) => Ok(rule.apply(pod, request)?),
            Self::Admission(rule) => Ok(rule.apply(pod, request)?),
        }
    }
}
