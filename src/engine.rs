//! Decides what becomes of a pod. Synchronous, with no I/O: `serve`, `apply` and `test` all call [`decide`].
//!
//! ```text
//! select ──▶ each rule in turn ──▶ placement ──▶ repair ──▶ defects ──▶ advice
//! ```

mod advice;
mod caches;
mod defects;
mod inherit;
mod journal;
mod placement;
#[cfg(test)]
mod properties;
mod repair;
pub mod reservation;
mod run;
pub mod scenario;
mod select;
pub mod step_job;
mod subject;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::{
    caches::{Loans, Want},
    journal::{Denial, Status},
};
use self::{journal::Journal, subject::Subject};
use crate::{
    model::{
        facts::{Facts, Identity, Topic},
        pod::Kind,
    },
    rules::{Rule, RuleSet},
    text::json::Json,
};

/// On a changed pod: the names of the rules that were applied, with commas between them.
pub const ANNOTATION: &str = "podtailor.dev/rules";

#[derive(Clone, Copy)]
pub struct Admission<'a> {
    pub pod: &'a Value,
    pub namespace: &'a str,
    pub user_info: &'a Value,
    pub facts: &'a Facts,
    /// The answer to [`Need::Claims`], once there is one.
    pub loans: Option<&'a Loans>,
    /// Refuse a workflow pod that no rule matched.
    pub require_match: bool,
    /// Whether a controller would let a gated runner of this namespace go.
    pub headroom: bool,
    /// Also report the rules that did not match, and why not.
    pub explain: bool,
}

/// What the caller must fetch, or give up on, before it asks again.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    Fact(Topic),
    /// Claims for `pod`, which is the result so far.
    Claims {
        wants: Vec<Want>,
        pod: Value,
    },
}

#[derive(Debug)]
pub struct Outcome<'r> {
    pub verdict: Verdict<'r>,
    pub reports: Vec<(&'r Rule, Status)>,
    /// None of them holds a pod's variables or a patch's values.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub enum Verdict<'r> {
    Unchanged,
    Changed(Value),
    Denied(Denial<'r>),
}

impl<'r> Outcome<'r> {
    pub fn unchanged() -> Self {
        Self {
            verdict: Verdict::Unchanged,
            reports: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn applied(&self) -> impl Iterator<Item = &'r Rule> {
        self.reports
            .iter()
            .filter(|(_, status)| *status == Status::Applied)
            .map(|(rule, _)| *rule)
    }
}

pub fn decide<'r>(rules: &'r RuleSet, admission: Admission<'_>) -> Result<Outcome<'r>, Need> {
    let subject = Subject::new(admission);
    let mut journal = Journal::new(admission.explain);
    if let Identity::Disputed(warning) =
        Identity::of(admission.pod, admission.namespace, admission.user_info)
    {
        journal.warn(warning);
    }
    let selected = select::rules(rules, &subject, &mut journal)?;
    if journal.denial.is_some() {
        return Ok(journal.close(None));
    }
    let Some(mut pod) = run::rules(selected, &subject, &mut journal) else {
        return Ok(journal.close(None));
    };

    if admission.require_match && subject.kind == Some(Kind::Workflow) && !journal.has_match() {
        journal.denial = Some(Denial::of_no_rule(
            "no rule matches this workflow pod, and --require-match is on",
        ));
    }
    caches::attach_claims(&mut pod, &subject, &mut journal)?;
    match subject.kind {
        _ if journal.denial.is_some() => {}
        Some(Kind::Runner) => reservation::gate(rules, &mut pod, &subject, &mut journal),
        Some(Kind::Workflow) => reservation::hand_over(&mut pod, &subject, &mut journal),
        _ => {}
    }
    if pod == *admission.pod {
        return Ok(journal.close(None));
    }
    // A Kyverno policy may take any pod, and such a pod gets just what the policy says.
    if subject.kind.is_some() {
        advice::give(&pod, &subject, &mut journal);
        let names: Vec<_> = journal.applied().map(|rule| &*rule.name).collect();
        *pod.make(&["metadata", "annotations", ANNOTATION]) = names.join(",").into();
    }
    Ok(journal.close(Some(pod)))
}
