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
    run::{Failure, Run, Until},
};
use crate::{
    model::budget,
    patch::merge::Patch,
    rules::{Action, Rule},
    text::json::Json,
};

/// The resulting pod, unless a rule refused it.
pub fn rules<'r>(
    mut selected: Vec<&'r Rule>,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Option<Value> {
    let services = services(&selected, subject);
    let mut inquiry = Inquiry {
        subject,
        services: &services,
        journal: journal.scratch(),
        own_faults: None,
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

        let dropped = if let Some(victim) =
            inquiry.victim(&failures, &tenants, &selected, before, accounts)
        {
            accounts.start_over(&before, tenants[0], overhead());
            Vec::from_iter(inquiry.culprit(victim, &tenants, &selected, accounts))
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

struct Inquiry<'a, 'r> {
    subject: &'a Subject<'a>,
    services: &'a HashSet<&'a str>,
    /// An empty one.
    journal: Journal<'r>,
    /// The ranks of the operator's rules that fail with no tenant's rule before them.
    own_faults: Option<HashSet<usize>>,
}

impl<'r> Inquiry<'_, 'r> {
    /// The first failure of an operator's rule that would pass without the tenant's rules.
    fn victim<'f>(
        &mut self,
        failures: &'f [Failure<'r>],
        tenants: &[&'r Rule],
        selected: &[&'r Rule],
        mut unspent: Accounts,
        accounts: &mut Accounts,
    ) -> Option<&'f Failure<'r>> {
        let mut operators = failures
            .iter()
            .filter(|failure| is_operators_word(failure.rule))
            .peekable();
        operators.peek().filter(|_| !tenants.is_empty())?;
        if self.own_faults.is_none() {
            let alone = self.trial(&[], selected, &mut unspent);
            self.own_faults = Some(
                alone
                    .failures
                    .iter()
                    .map(|failure| failure.rule.rank)
                    .collect(),
            );
            accounts.ran_out |= unspent.ran_out;
        }
        let own_faults = self.own_faults.as_ref()?;
        operators.find(|failure| !own_faults.contains(&failure.rule.rank))
    }

    /// The tenant's rule without which, and without those after it, `victim` passes. The tenant pays
    /// for the search. If it cannot, there is no culprit, and its rules all fail in the next run.
    fn culprit(
        &self,
        victim: &Failure<'r>,
        tenants: &[&'r Rule],
        selected: &[&'r Rule],
        accounts: &mut Accounts,
    ) -> Option<Failure<'r>> {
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
                .any(|failure| failure.rule.rank == victim.rule.rank)
            {
                failing = middle;
            } else {
                passing = middle;
            }
        }
        Some(Failure {
            rule: tenants[passing],
            cause: format!(
                "it makes the operator's rule {} fail: {}",
                victim.rule.name, victim.cause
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
        let operators = selected.iter().filter(|rule| is_operators_word(rule));
        let rules: Vec<_> = tenants.iter().chain(operators).copied().collect();
        Run::new(self.subject, self.services, self.journal.clone()).all(
            &rules,
            Until::TheEnd,
            accounts,
        )
    }
}

fn is_operators_word(rule: &Rule) -> bool {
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
