//! Decides what becomes of a pod. Synchronous, with no I/O: `serve`, `apply` and `test` all call [`decide`].
//!
//! ```text
//! select ──▶ each rule's actions ──▶ placement ──▶ repair ──▶ caches, headroom ──▶ validations ──▶ verdict, effects
//!                     ▲                               │
//!                     └── without a rule that failed ◀┘
//! ```

mod accounts;
pub mod actions;
mod advice;
mod apply_rules;
pub mod history;
mod invalid_fields;
mod journal;
mod labels;
pub mod offline;
#[cfg(test)]
mod properties;
mod repair;
mod run;
mod select;
pub mod step_job;
mod subject;
#[cfg(test)]
pub mod tests;
mod validate;

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use serde_json::Value;

use self::{
    accounts::Accounts,
    actions::{caches, equipment, fast_start, headroom, ownership, sizing},
    journal::Journal,
    subject::Subject,
};
pub use self::{
    accounts::Effort,
    actions::caches::{Loan, Loans, Want},
    journal::{Denial, Status},
    select::RUN_AGAIN,
};
use crate::{
    model::{
        context::{Context, Given},
        facts::{Facts, Gap, Identity, Topic},
        pod::Kind,
        report::Endpoint,
        sizing::{Decision, Sizes},
    },
    patch::writes::Writes,
    rules::{Rule, RuleSet},
    text::json::Json,
};

/// On a changed pod: the names of the rules that were applied, with commas between them.
pub const ANNOTATION: &str = "podtailor.dev/rules";

#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "each is an input of its own")]
pub struct Admission<'a> {
    pub pod: &'a Value,
    pub namespace: &'a str,
    pub user_info: &'a Value,
    pub facts: &'a Facts,
    /// What came of [`Effects::claims`], once the caller has asked for them.
    pub loans: Option<&'a Loans>,
    /// Refuse a workflow pod that no rule matched.
    pub require_match: bool,
    /// Whether a controller would let a gated runner of this namespace go.
    pub headroom: bool,
    /// Where a runner of this namespace can report, if it can.
    pub reports: Option<&'a Endpoint>,
    /// For a runner: the stores of externals that its namespace's runners use, if that is known.
    pub stores_in_use: Option<&'a [String]>,
    /// Whether placeholders may hold capacity on the node that the pod arrived pinned to.
    pub is_node_reserved: bool,
    /// Also report the rules that did not match, and why not.
    pub explain: bool,
    pub context: &'a dyn Context,
    pub sizes: &'a Sizes,
    pub effort: Effort,
    /// When the request came.
    pub now: SystemTime,
    /// For its facts.
    pub waited: Duration,
    pub target: Target,
}

/// What the rules are asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    NewPod,
    /// The pod that a step's Job will make, which lacks what its own admission will add.
    StepTemplate,
    /// A running runner whose job is known. A denial means only that it stays as it is.
    BusyRunner,
}

impl<'a> Admission<'a> {
    /// With no requester, no context, no clock and no options.
    pub fn new(pod: &'a Value, namespace: &'a str, facts: &'a Facts) -> Self {
        static NO_SIZES: LazyLock<Sizes> = LazyLock::new(Sizes::default);
        static NO_CONTEXT: LazyLock<Given> = LazyLock::new(Given::default);
        Self {
            pod,
            namespace,
            user_info: &Value::Null,
            facts,
            loans: None,
            require_match: false,
            headroom: false,
            reports: None,
            stores_in_use: None,
            is_node_reserved: false,
            explain: false,
            context: &*NO_CONTEXT,
            sizes: &NO_SIZES,
            effort: Effort::Full,
            now: SystemTime::UNIX_EPOCH,
            waited: Duration::ZERO,
            target: Target::NewPod,
        }
    }
}

/// What the caller must fetch, or give up on, before it asks again.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    Fact(Topic),
    /// [`Effort::Full`], on a thread that may be kept busy.
    Time,
}

#[derive(Debug)]
pub struct Ruling<'r> {
    pub verdict: Verdict<'r>,
    pub effects: Effects,
    pub reports: Vec<(&'r Rule, Status)>,
    /// None of them holds a pod's variables.
    pub warnings: Vec<String>,
    /// Of the last rule with `sizing`; of one in audit mode only if there is no other.
    pub sizing: Option<Box<Decision>>,
    rules: &'r [Rule],
    writes: Writes,
}

/// What the caller must do in the cluster. A pod that is refused has no effects.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// The verdict has made-up names for these. Take them, and ask again with [`Admission::loans`].
    pub claims: Vec<Want>,
}

#[derive(Debug)]
pub enum Verdict<'r> {
    Unchanged,
    Changed(Value),
    Denied(Denial<'r>),
}

impl<'r> Ruling<'r> {
    pub fn unchanged() -> Self {
        Journal::new(&[], false).close(None)
    }

    /// A refusal that is no rule's.
    pub fn refused(reason: &str) -> Self {
        Self {
            verdict: Verdict::Denied(Denial::of_no_rule(reason)),
            ..Self::unchanged()
        }
    }

    /// Each path that a rule wrote, in order. A list's entry goes by its name or key.
    #[cfg(test)]
    pub fn writes(&self) -> impl Iterator<Item = (String, &'r Rule)> {
        let writes = self.writes.all().into_iter();
        writes.filter_map(|(path, rank)| Some((path, self.rules.get(rank)?)))
    }

    /// The rules that wrote `path`, or anything above or below it.
    pub fn writers(&self, path: &str) -> Vec<&'r Rule> {
        let ranks = self.writes.writers(path).into_iter();
        ranks.filter_map(|rank| self.rules.get(rank)).collect()
    }

    /// The rule that refused the pod, and what it made of it.
    pub fn refusal(&self) -> Option<(&'r Rule, &Status)> {
        let Verdict::Denied(denial) = &self.verdict else {
            return None;
        };
        let rank = denial.rule?.rank;
        let (rule, status) = self.reports.iter().find(|(rule, _)| rule.rank == rank)?;
        Some((rule, status))
    }

    /// Whether the pod was refused for want of a fact, which may yet come.
    pub fn is_refused_in_doubt(&self) -> bool {
        self.refusal().is_some_and(|(rule, status)| match status {
            Status::Missing(_) => true,
            Status::Failed(_) => {
                rule.is_policy() && rule.actions.iter().any(|it| !it.awaits().is_empty())
            }
            _ => false,
        })
    }

    pub fn applied(&self) -> impl Iterator<Item = &'r Rule> {
        self.reports
            .iter()
            .filter(|(_, status)| *status == Status::Applied)
            .map(|(rule, _)| *rule)
    }
}

pub fn decide<'r>(rules: &'r RuleSet, admission: Admission<'_>) -> Result<Ruling<'r>, Need> {
    let is_busy_runner = admission.target == Target::BusyRunner;
    let wanted = |rule: &Rule| !is_busy_runner || rule.matches.takes(Kind::BusyRunner);
    pipeline(rules, wanted, &Subject::new(admission))
}

/// Takes `subject` through every stage, under the rules that are `wanted`.
fn pipeline<'r>(
    rules: &'r RuleSet,
    wanted: impl Fn(&Rule) -> bool,
    subject: &Subject<'_>,
) -> Result<Ruling<'r>, Need> {
    let attempt = |subject: &Subject<'_>| {
        let mut accounts = Accounts::new(subject.effort);
        let outcome = stages(rules, &wanted, subject, &mut accounts);
        accounts.confirm().and(outcome)
    };
    let outcome = attempt(subject)?;
    // A learnt size must never be why a job fails.
    let Some(left_out) = sizing::left_out(&outcome) else {
        return Ok(outcome);
    };
    let sizes = &Sizes::default();
    Ok(Ruling {
        sizing: Some(left_out),
        ..attempt(&Subject::new(Admission { sizes, ..**subject }))?
    })
}

fn stages<'r>(
    rules: &'r RuleSet,
    wanted: impl Fn(&Rule) -> bool,
    subject: &Subject<'_>,
    accounts: &mut Accounts,
) -> Result<Ruling<'r>, Need> {
    let admission = **subject;
    let mut journal = Journal::new(rules.all(), admission.explain);
    if let Identity::Disputed(warning) =
        Identity::of(admission.pod, admission.namespace, admission.user_info)
    {
        journal.warn(warning);
    }
    let selected = select::rules(rules, wanted, subject, &mut journal, accounts)?;
    if journal.denial.is_some() {
        return Ok(journal.close(None));
    }
    // Without its runner's store, a job could be left with links that lead nowhere.
    let lacks_runner = subject.kind == Some(Kind::Workflow)
        && subject.facts.gap(Topic::Runner) == Some(Gap::Pending);
    if lacks_runner
        && rules
            .all()
            .iter()
            .any(|rule| rule.equipment.fast_start.is_some())
    {
        return Err(Need::Fact(Topic::Runner));
    }
    let Some(mut pod) = apply_rules::all(selected.rules, subject, &mut journal, accounts) else {
        return Ok(journal.close(None));
    };
    if admission.require_match
        && subject.kind == Some(Kind::Workflow)
        && journal.applied().next().is_none()
    {
        journal.denial = Some(Denial::of_no_rule(
            "no rule matches this workflow pod, and --require-match is on",
        ));
        return Ok(journal.close(None));
    }
    caches::attach_claims(&mut pod, subject, &mut journal, accounts)?;
    let mut wanted_start = None;
    match subject.kind {
        Some(Kind::Runner) => {
            wanted_start = equipment::give(rules, &mut pod, subject, &mut journal, accounts);
            headroom::gate(rules, &mut pod, subject, &mut journal, accounts);
        }
        Some(Kind::Workflow) => headroom::hand_over(&mut pod, subject, &mut journal),
        _ => {}
    }
    headroom::unpin(&mut pod, subject, &mut journal);
    ownership::tie_to_runner(&mut pod, subject);
    validate::pod(&pod, &selected.undecided, subject, &mut journal, accounts)?;
    // After the validations, which would refuse a job for a hostPath or an image that its author never chose.
    let started_fast = match (subject.kind, wanted_start) {
        (_, Some(mode)) => fast_start::equip(mode, &mut pod, subject),
        (Some(Kind::Workflow), _) => fast_start::follow(&mut pod, subject),
        _ => Ok(()),
    };
    if let Err(reason) = started_fast {
        journal.warn(format!(
            "the job is left to copy the runner's externals: {reason}"
        ));
    }
    if pod == *admission.pod {
        return Ok(journal.close(None));
    }
    // A Kyverno policy may take any pod, and such a pod gets just what the policy says.
    if subject.kind.is_some_and(|kind| kind != Kind::BusyRunner) {
        advice::give(&pod, subject, &mut journal);
        let names: Vec<_> = journal.applied().map(|rule| &*rule.name).collect();
        if !names.is_empty() {
            *pod.make(&["metadata", "annotations", ANNOTATION]) = names.join(",").into();
        }
    }
    Ok(journal.close(Some(pod)))
}
