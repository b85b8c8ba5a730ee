//! What happened to each rule, and what to tell the user.

use std::fmt;

use serde_json::Value;

use super::{Effects, Ruling, Verdict};
use crate::{
    model::sizing::Decision,
    patch::writes::Writes,
    rules::{OnFailure, Rule},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Applied,
    /// It has only `validations`, and they hold.
    Validated,
    /// What a rule in audit mode would have done.
    Audited(String),
    /// It matched, and its `deny` or a validation refused the pod.
    Refused,
    /// Why not. Only reported when asked to explain.
    Unmatched(String),
    /// It needed a fact that is not known, for this reason.
    Missing(String),
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Denial<'r> {
    pub rule: Option<&'r Rule>,
    pub reason: String,
    /// The reason came from an expression, and so may hold a pod's variables.
    pub is_private: bool,
}

impl Denial<'_> {
    pub fn of_no_rule(reason: &str) -> Self {
        Self {
            rule: None,
            reason: reason.to_owned(),
            is_private: false,
        }
    }
}

impl fmt::Display for Denial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(rule) => write!(f, "rule {}: {}", rule.name, self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

#[derive(Clone)]
pub struct Journal<'r> {
    rules: &'r [Rule],
    explain: bool,
    reports: Vec<(&'r Rule, Status)>,
    pub warnings: Vec<String>,
    pub writes: Writes,
    pub sizing: Option<Box<Decision>>,
    pub effects: Effects,
    /// The first one.
    pub denial: Option<Denial<'r>>,
}

impl<'r> Journal<'r> {
    pub fn new(rules: &'r [Rule], explain: bool) -> Self {
        Self {
            rules,
            explain,
            reports: Vec::new(),
            warnings: Vec::new(),
            writes: Writes::default(),
            sizing: None,
            effects: Effects::default(),
            denial: None,
        }
    }

    /// A journal to throw away, which knows who wrote what so far.
    pub fn scratch(&self) -> Self {
        Self {
            writes: self.writes.clone(),
            ..Self::new(self.rules, false)
        }
    }

    pub fn rule(&self, rank: usize) -> Option<&'r Rule> {
        self.rules.get(rank)
    }

    /// Whether `rule` is a tenant's, and the operator's rules wrote `path` after it.
    pub fn is_overruled(&self, rule: &Rule, path: &str) -> bool {
        let last_writer = || self.rule(self.writes.last_writer(path)?);
        rule.is_tenants() && last_writer().is_some_and(|writer| !writer.is_tenants())
    }

    pub fn report(&mut self, rule: &'r Rule, status: Status) {
        self.reports.push((rule, status));
    }

    /// A report that takes the place of the rule's earlier one.
    pub fn revise(&mut self, rule: &'r Rule, status: Status) {
        self.reports.retain(|(other, _)| other.rank != rule.rank);
        self.report(rule, status);
    }

    /// A report that only a person would read.
    pub fn explain(&mut self, rule: &'r Rule, status: impl FnOnce() -> Status) {
        if self.explain {
            self.report(rule, status());
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn deny(&mut self, rule: &'r Rule, reason: String, is_private: bool) {
        self.denial.get_or_insert(Denial {
            rule: Some(rule),
            reason,
            is_private,
        });
    }

    /// Refuses the pod or warns, as the rule's `onError` says.
    pub fn fail(&mut self, rule: &'r Rule, cause: String) {
        self.revise(rule, Status::Failed(cause.clone()));
        if rule.is_audit() {
            self.warn(format!("rule {} (audit) would fail: {cause}", rule.name));
        } else if rule.on_error == OnFailure::Skip {
            self.warn(format!("rule {} was skipped: {cause}", rule.name));
        } else {
            self.deny(rule, cause, false);
        }
    }

    pub fn applied(&self) -> impl DoubleEndedIterator<Item = &'r Rule> {
        self.reports
            .iter()
            .filter(|(_, status)| *status == Status::Applied)
            .map(|(rule, _)| *rule)
    }

    /// The rules that matched the pod and have run without a fault.
    pub fn matched(&self) -> impl Iterator<Item = &'r Rule> {
        let reports = self.reports.iter();
        reports
            .filter(|(_, status)| {
                matches!(
                    status,
                    Status::Applied | Status::Validated | Status::Audited(_)
                )
            })
            .map(|(rule, _)| *rule)
    }

    pub fn close(self, mut changed: Option<Value>) -> Ruling<'r> {
        if let Some(pod) = &mut changed {
            super::history::mark(pod, self.applied());
        }
        let verdict = match (self.denial, changed) {
            (Some(denial), _) => Verdict::Denied(denial),
            (None, Some(pod)) => Verdict::Changed(pod),
            (None, None) => Verdict::Unchanged,
        };
        Ruling {
            effects: match verdict {
                Verdict::Denied(_) => Effects::default(),
                _ => self.effects,
            },
            verdict,
            reports: self.reports,
            warnings: self.warnings,
            sizing: self.sizing,
            rules: self.rules,
            writes: self.writes,
        }
    }
}

/// "a, b, c and 4 more": the API server cuts a warning at 256 characters.
pub fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "the rule a", or "the rules a, b".
pub fn rule_names(rules: &[&Rule]) -> String {
    let names: Vec<_> = rules.iter().map(|rule| &*rule.name).collect();
    let noun = if names.len() == 1 { "rule" } else { "rules" };
    format!("the {noun} {}", some_of(&names))
}
