//! Who pays for the work of an admission.
//!
//! A tenant's rules cannot starve the operator's, and rules in audit mode cannot starve either,
//! because each has an account of its own.

use super::Need;
use crate::{
    model::budget::{self, Account, Limits},
    rules::Rule,
};

/// What each account may spend on an async worker: a few milliseconds.
const QUICK_STEPS: usize = 4_000_000;
/// What it costs to come to a rule at all.
const STEPS_PER_RULE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Give up early, with [`Need::Time`].
    Quick,
    Full,
}

#[derive(Clone, Copy)]
pub struct Accounts {
    limits: Limits,
    /// The operator's, a tenant's, and the same two for audit mode.
    each: [Account; 4],
    /// Whether any account was ever overdrawn.
    pub ran_out: bool,
}

impl Accounts {
    pub fn new(effort: Effort) -> Self {
        let limits = match effort {
            Effort::Full => Limits::ADMISSION,
            Effort::Quick => Limits {
                steps: QUICK_STEPS,
                ..Limits::ADMISSION
            },
        };
        Self {
            limits,
            each: [Account::new(limits); 4],
            ran_out: false,
        }
    }

    /// Returns [`Need::Time`] if the small budget ran out. Under the full budget, the rule fails instead.
    pub fn confirm(&self) -> Result<(), Need> {
        if self.ran_out && self.limits != Limits::ADMISSION {
            return Err(Need::Time);
        }
        Ok(())
    }

    fn of(&mut self, rule: &Rule) -> &mut Account {
        &mut self.each[usize::from(rule.is_tenants()) + 2 * usize::from(rule.is_audit())]
    }

    pub fn is_overdrawn(&mut self, rule: &Rule) -> bool {
        self.of(rule).check().is_err()
    }

    /// Does `work` for `rule`. An overdrawn account is the error, whatever `work` made of it.
    pub fn pay<T>(&mut self, rule: &Rule, work: impl FnOnce() -> T) -> Result<T, String> {
        let account = self.of(rule);
        let result = account.pay_for(|| budget::spend(STEPS_PER_RULE).map(|()| work()));
        account.check().and(result).map_err(|limit| {
            self.ran_out = true;
            let owner = rule.owner.tenant().map_or_else(
                || "the operator's rules".to_owned(),
                |namespace| format!("the rules of the namespace {namespace}"),
            );
            format!("{owner} pass {limit} for one pod")
        })
    }

    /// Does `work` that is no single rule's, and returns the steps that it took.
    pub fn pay_apart<T>(&mut self, work: impl FnOnce() -> T) -> (Result<T, String>, usize) {
        let mut account = Account::new(self.limits);
        let result = account.pay_for(work);
        let paid = account.check().map_err(|limit| {
            self.ran_out = true;
            format!("checking the result passes {limit}")
        });
        (paid.map(|()| result), account.steps)
    }

    /// Gets ready to run the rules again because of `culprit`. `before` is the state before the run
    /// that is thrown away, and `overhead` what that run cost besides its rules.
    pub fn start_over(&mut self, before: &Self, culprit: &Rule, overhead: usize) {
        let mut owed = overhead;
        if culprit.is_tenants() {
            owed += self.each[0].steps - before.each[0].steps;
            self.each[0] = before.each[0];
        }
        for (account, before) in self.each.iter_mut().zip(before.each) {
            account.bytes = before.bytes;
        }
        self.of(culprit).steps += owed;
    }
}
