//! What happened to each rule, and what to tell the user.

use std::fmt;

use serde_json::Value;

use super::{Outcome, Verdict};
use crate::rules::{Mode, OnFailure, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Applied,
    /// What a rule in audit mode would have done.
    Audited(String),
    /// It matched, and its `deny` refused the pod.
    Refused,
    /// Why not. Only reported when asked to explain.
    Unmatched(String),
    /// It needed this fact. Only reported when asked to explain, or when it refused the pod.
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

    /// The denial as it may be logged.
    pub fn public(&self) -> String {
        match self.rule {
            Some(rule) if self.is_private => format!("rule {}: its deny message", rule.name),
            _ => self.to_string(),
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
    explain: bool,
    reports: Vec<(&'r Rule, Status)>,
    warnings: Vec<String>,
    /// The first one.
    pub denial: Option<Denial<'r>>,
}

impl<'r> Journal<'r> {
    pub fn new(explain: bool) -> Self {
        Self {
            explain,
            reports: Vec::new(),
            warnings: Vec::new(),
            denial: None,
        }
    }

    pub fn report(&mut self, rule: &'r Rule, status: Status) {
        self.reports.push((rule, status));
    }

    /// A report that takes the place of the rule's earlier one.
    pub fn revise(&mut self, rule: &'r Rule, status: Status) {
        self.reports
            .retain(|(other, _)| !std::ptr::eq(*other, rule));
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
        if is_audit(rule) {
            self.warn(format!("rule {} (audit) would fail: {cause}", rule.name));
        } else if rule.on_error() == OnFailure::Skip {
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

    pub fn has_match(&self) -> bool {
        self.reports
            .iter()
            .any(|(_, status)| matches!(status, Status::Applied | Status::Audited(_)))
    }

    pub fn close(self, changed: Option<Value>) -> Outcome<'r> {
        let verdict = match (self.denial, changed) {
            (Some(denial), _) => Verdict::Denied(denial),
            (None, Some(pod)) => Verdict::Changed(pod),
            (None, None) => Verdict::Unchanged,
        };
        Outcome {
            verdict,
            reports: self.reports,
            warnings: self.warnings,
        }
    }
}

pub fn is_audit(rule: &Rule) -> bool {
    rule.native()
        .is_some_and(|native| native.mode == Mode::Audit)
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
