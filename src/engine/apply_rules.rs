//! Running the rules until a result stands, and deciding whose fault a failure is.
//!
//! The operator has the last word. So if one of the operator's rules fails only because a tenant's
//! rule ran before it, the tenant's rule fails in its place.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    ANNOTATION, Subject,
    accounts::Accounts,
    journal::Journal,
    run::{RuleError, Run, Until},
};
use crate::{
    model::budget,
    patch::merge::Patch,
    rules::{Action, Rule},
    text::json::Json,
};

/// The resulting pod, unless a rule refused it.
pub fn all<'r>(
    mut selected: Vec<&'r Rule>,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Option<Value> {
    let services = services(&selected, subject);
    let mut finder = BlameFinder {
        subject,
        services: &services,
        journal: journal.scratch(),
        failing_alone: None,
    };
    loop {
        let before = *accounts;
        let mut run =
            Run::new(subject, &services, journal.clone()).all(&selected, Until::Refusal, accounts);
        let failures = std::mem::take(&mut run.failures);
        let overhead = || run.overhead + 4 * budget::weight(&run.pod);
        let tenants: Vec<_> = run
            .journal
            .applied()
            .filter(|rule| rule.is_tenants())
            .collect();

        let dropped = if let Some(broken_operator_rule) =
            finder.broken_operator_rule(&failures, &tenants, &selected, before, accounts)
        {
            accounts.start_over(&before, tenants[0], overhead());
            Vec::from_iter(finder.culprit(broken_operator_rule, &tenants, &selected, accounts))
        } else if let Some(first) = failures.iter().find(|failure| !failure.is_undone) {
            accounts.start_over(&before, first.rule, overhead());
            failures
        } else {
            *journal = run.journal;
            for failure in failures {
                journal.fail(failure.rule, failure.cause);
            }
            return journal.denial.is_none().then_some(run.pod);
        };
        if dropped
            .iter()
            .any(|failure| failure.rule.refuses_on_error())
        {
            *journal = run.journal;
        }
        let ranks: HashSet<_> = dropped.iter().map(|failure| failure.rule.rank).collect();
        selected.retain(|rule| !ranks.contains(&rule.rank));
        for failure in dropped {
            journal.fail(failure.rule, failure.cause);
        }
        if journal.denial.is_some() {
            return None;
        }
    }
}

struct BlameFinder<'a, 'r> {
    subject: &'a Subject<'a>,
    services: &'a HashSet<&'a str>,
    /// An empty one.
    journal: Journal<'r>,
    /// The ranks of the operator's rules that fail with no tenant's rule before them.
    failing_alone: Option<HashSet<usize>>,
}

impl<'r> BlameFinder<'_, 'r> {
    /// The first failure of an operator's rule that would pass without the tenant's rules.
    fn broken_operator_rule<'f>(
        &mut self,
        failures: &'f [RuleError<'r>],
        tenants: &[&'r Rule],
        selected: &[&'r Rule],
        mut unspent: Accounts,
        accounts: &mut Accounts,
    ) -> Option<&'f RuleError<'r>> {
        let mut operators = failures
            .iter()
            .filter(|failure| is_enforced_operator_rule(failure.rule))
            .peekable();
        operators.peek().filter(|_| !tenants.is_empty())?;
        if self.failing_alone.is_none() {
            let alone = self.trial(&[], selected, &mut unspent);
            self.failing_alone = Some(
                alone
                    .failures
                    .iter()
                    .map(|failure| failure.rule.rank)
                    .collect(),
            );
            accounts.ran_out |= unspent.ran_out;
        }
        let failing_alone = self.failing_alone.as_ref()?;
        operators.find(|failure| !failing_alone.contains(&failure.rule.rank))
    }

    /// The tenant's rule without which, and without those after it, `broken_operator_rule` passes. The tenant pays
    /// for the search. If it cannot, there is no culprit, and its rules all fail in the next run.
    fn culprit(
        &self,
        broken_operator_rule: &RuleError<'r>,
        tenants: &[&'r Rule],
        selected: &[&'r Rule],
        accounts: &mut Accounts,
    ) -> Option<RuleError<'r>> {
        let (mut passing, mut failing) = (0, tenants.len());
        while failing - passing > 1 {
            let (middle, before) = (usize::midpoint(passing, failing), *accounts);
            let run = self.trial(&tenants[..middle], selected, accounts);
            accounts.start_over(
                &before,
                tenants[0],
                run.overhead + 4 * budget::weight(&run.pod),
            );
            if accounts.is_overdrawn(tenants[0]) {
                return None;
            } else if run
                .failures
                .iter()
                .any(|failure| failure.rule.rank == broken_operator_rule.rule.rank)
            {
                failing = middle;
            } else {
                passing = middle;
            }
        }
        Some(RuleError {
            rule: tenants[passing],
            cause: format!(
                "it makes the operator's rule {} fail: {}",
                broken_operator_rule.rule.name, broken_operator_rule.cause
            ),
            is_undone: false,
            depends_on_others: true,
        })
    }

    /// Runs `tenants` and then the operator's rules among `selected`, to see which of them fail.
    fn trial(
        &self,
        tenants: &[&'r Rule],
        selected: &[&'r Rule],
        accounts: &mut Accounts,
    ) -> Run<'_, 'r> {
        let operators = selected
            .iter()
            .filter(|rule| is_enforced_operator_rule(rule));
        let rules: Vec<_> = tenants.iter().chain(operators).copied().collect();
        Run::new(self.subject, self.services, self.journal.clone()).all(
            &rules,
            Until::TheEnd,
            accounts,
        )
    }
}

fn is_enforced_operator_rule(rule: &Rule) -> bool {
    !rule.is_tenants() && !rule.is_audit()
}

/// The containers that the pod arrived with, other than the job's.
fn services<'a>(selected: &[&Rule], subject: &Subject<'a>) -> HashSet<&'a str> {
    let containers = subject.pod["spec"]["containers"].items().iter();
    let main = subject.main_container()["name"].text();
    let mut services: HashSet<_> = containers
        .map(|container| container["name"].text())
        .filter(|name| *name != main)
        .collect();
    // On a second call, our own sidecars are among those that arrive.
    if subject.pod["metadata"]["annotations"]
        .get(ANNOTATION)
        .is_some()
    {
        let enforced = selected.iter().filter(|rule| !rule.is_audit());
        let merges = enforced
            .flat_map(|rule| &rule.actions)
            .filter_map(Action::merge);
        for sidecar in merges.flat_map(Patch::named_containers) {
            services.remove(sidecar);
        }
    }
    services
}
