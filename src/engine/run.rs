//! One run of the selected rules, each on the last one's result.
//!
//! One rule may mount a volume that a later one adds, so the pod is judged only at the end.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{
    Status, Subject,
    accounts::Accounts,
    actions::{Actions, Effect, placement},
    invalid_fields::{self, InvalidField},
    journal::{self, Journal},
    labels, repair,
};
use crate::{
    model::budget,
    patch::{diff, writes::Writes},
    rules::{Action, OnFailure, Rule, RuleId},
};

#[derive(Debug)]
pub struct RuleError<'r> {
    pub rule: &'r Rule,
    pub cause: String,
    /// Whether the pod is as if the rule had never run.
    pub is_undone: bool,
    /// Whether it might pass with another rule before it, or with another runner.
    pub depends_on_others: bool,
}

pub struct Run<'a, 'r> {
    subject: &'a Subject<'a>,
    /// The containers that `$services` selects.
    services: &'a HashSet<&'a str>,
    pub pod: Value,
    pub journal: Journal<'r>,
    pub failures: Vec<RuleError<'r>>,
    /// The steps of repairing and checking the result.
    pub overhead: usize,
    /// The last policy with `applyRules: One` of which a rule has applied.
    finished_policy: Option<&'r RuleId>,
    /// The pod as it would be with no tenant's rule, while the operator has policies to match against it.
    without_tenants: Option<Value>,
}

/// Whether a run stops at the first rule that would get the pod refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Refusal,
    TheEnd,
}

impl<'a, 'r> Run<'a, 'r> {
    pub fn new(
        subject: &'a Subject<'a>,
        services: &'a HashSet<&'a str>,
        journal: Journal<'r>,
    ) -> Self {
        Self {
            subject,
            services,
            pod: subject.pod.clone(),
            journal,
            failures: Vec::new(),
            overhead: 0,
            finished_policy: None,
            without_tenants: None,
        }
    }

    pub fn all(mut self, rules: &[&'r Rule], until: Until, accounts: &mut Accounts) -> Self {
        // Placement comes after every merge, so that no rule undoes it by accident.
        // A tenant's still comes before the operator's rules, which have the last word.
        let (tenants, operators) = rules.split_at(rules.partition_point(|rule| rule.is_tenants()));
        let operator_places = operators
            .iter()
            .any(|rule| rule.placement.is_some() && !rule.is_audit());
        for (rules, places) in [(tenants, !operator_places), (operators, operator_places)] {
            if self.journal.applied().any(Rule::is_tenants) && rules.iter().any(|it| it.is_policy())
            {
                self.without_tenants = Some(self.subject.pod.clone());
            }
            for rule in rules {
                self.rule(rule, accounts);
                if until == Until::Refusal && self.is_refused() {
                    return self;
                }
            }
            if places {
                self.place();
            }
        }
        let last = self.journal.applied().next_back();
        let (checked, steps) = accounts.pay_apart(|| self.finish());
        self.overhead = steps;
        if let (Err(cause), Some(rule)) = (checked, last) {
            self.fail(rule, cause, true);
        }
        self
    }

    fn is_refused(&self) -> bool {
        let refuses = |failure: &RuleError<'_>| failure.rule.refuses_on_error();
        self.journal.denial.is_some() || self.failures.last().is_some_and(refuses)
    }

    fn fail(&mut self, rule: &'r Rule, cause: String, depends_on_others: bool) {
        self.failures.push(RuleError {
            rule,
            cause,
            is_undone: false,
            depends_on_others,
        });
    }

    fn rule(&mut self, rule: &'r Rule, accounts: &mut Accounts) {
        let mark = self.journal.writes.begin(rule.rank);
        let mut checkpoint = None;
        let result = accounts.pay(rule, || {
            if rule.is_audit() {
                return self.audit(rule);
            }
            if rule.on_error == OnFailure::Skip {
                budget::spend(budget::weight(&self.pod)).map_err(|limit| limit.to_string())?;
                checkpoint = Some(self.pod.clone());
            }
            self.enforce(rule, mark)
        });
        match result.and_then(|status| status) {
            Ok(Status::Unmatched(reason)) => {
                self.journal.explain(rule, || Status::Unmatched(reason));
            }
            Ok(status) => self.journal.report(rule, status),
            Err(cause) => {
                self.journal.writes.undo(mark);
                if let Some(checkpoint) = checkpoint {
                    self.pod = checkpoint;
                }
                self.failures.push(RuleError {
                    rule,
                    cause,
                    // Who places the pod was settled with this rule among them.
                    is_undone: rule.is_audit() || rule.placement.is_none(),
                    depends_on_others: rule.is_audit(),
                });
            }
        }
    }

    fn enforce(&mut self, rule: &'r Rule, mark: usize) -> Result<Status, String> {
        let is_finished =
            |id: &RuleId| (&id.source, id.document) == (&rule.id.source, rule.id.document);
        if self.finished_policy.is_some_and(is_finished) {
            return Ok(Status::Unmatched(
                "an earlier rule of its policy applied".to_owned(),
            ));
        }
        let actions = Actions {
            without_tenants: self.without_tenants.as_ref(),
            ..Actions::new(self.subject, self.services, &self.journal.writes)
        };
        let effect = actions.apply(rule, &mut self.pod)?;
        labels::check(self.subject.pod, &self.pod)?;
        if let Some(decision) = actions.sizing.take() {
            self.journal.sizing = Some(decision.into());
        }
        for warning in actions.warnings.into_inner() {
            self.journal.warn(warning);
        }
        if let Some(pod) = &mut self.without_tenants {
            // Only the real pod's result is reported, and the rule has passed on that.
            drop(Actions::new(self.subject, self.services, &Writes::default()).apply(rule, pod));
        }
        if self.subject.kind.is_some() {
            repair::after_rule(&mut self.pod, &self.journal.writes, mark);
        }
        Ok(match effect {
            Effect::Unmatched(reason) => Status::Unmatched(reason),
            Effect::Refused(reason, is_private) => {
                self.journal.deny(rule, reason, is_private);
                Status::Refused
            }
            Effect::Done if rule.only_validates() => Status::Validated,
            Effect::Done => {
                let ends_policy = |action: &Action| matches!(action, Action::Policy(policy) if policy.first_match_only());
                self.finished_policy = rule.actions.iter().any(ends_policy).then_some(&rule.id);
                Status::Applied
            }
        })
    }

    /// Runs the rule on a copy, and warns of what it would do.
    fn audit(&mut self, rule: &'r Rule) -> Result<Status, String> {
        let finding = if rule.denies() {
            Some("would refuse the pod".to_owned())
        } else {
            budget::spend(8 * budget::weight(&self.pod)).map_err(|limit| limit.to_string())?;
            let mut trial = Self {
                pod: self.pod.clone(),
                journal: self.journal.scratch(),
                failures: Vec::new(),
                without_tenants: self.without_tenants.clone(),
                ..*self
            };
            trial.enforce(rule, trial.journal.writes.begin(rule.rank))?;
            if let Some(placement) = rule.placement {
                placement::place(placement, &mut trial.pod, self.subject, &mut trial.journal)
                    .map_err(|error| error.to_string())?;
            }
            let changes = diff::between(&self.pod, &trial.pod);
            let paths: Vec<_> = changes
                .into_iter()
                .map(|operation| operation.path)
                .collect();
            repair::pod(&mut trial.pod, self.subject, &mut trial.journal);
            if let Some(field) = trial
                .invalid_fields()
                .difference(&self.invalid_fields())
                .next()
            {
                return Err(field.message.clone());
            }
            if let Some(mut decision) = trial.journal.sizing {
                decision.audit = true;
                self.journal.sizing = self.journal.sizing.take().or(Some(decision));
            }
            (!paths.is_empty()).then(|| format!("would change {}", journal::some_of(&paths)))
        };
        if let Some(finding) = &finding {
            self.journal
                .warn(format!("rule {} (audit) {finding}", rule.name));
        }
        Ok(Status::Audited(
            finding.unwrap_or_else(|| "would change nothing".to_owned()),
        ))
    }

    /// The last rule to have a `placement` decides.
    fn place(&mut self) {
        let last_word =
            (self.journal.applied().rev()).find_map(|rule| Some((rule, rule.placement?)));
        let Some((rule, placement)) = last_word else {
            return;
        };
        self.journal.writes.begin(rule.rank);
        match placement::place(placement, &mut self.pod, self.subject, &mut self.journal) {
            Ok(()) => self
                .journal
                .writes
                .note(&["spec", "affinity", "nodeAffinity"]),
            Err(error) => self.fail(rule, error.to_string(), true),
        }
    }

    /// Repairs the result, and fails the rule that brought in each defect that is left.
    fn finish(&mut self) {
        repair::pod(&mut self.pod, self.subject, &mut self.journal);
        let mut blamed: Vec<_> = (self.invalid_fields().iter())
            .filter_map(|field| Some((field.blame(&self.journal)?, field.is_a_lack)))
            .collect();
        blamed.sort_by_key(|((rule, _), is_a_lack)| (rule.rank, *is_a_lack));
        blamed.dedup_by_key(|((rule, _), _)| rule.rank);
        for ((rule, cause), is_a_lack) in blamed {
            self.fail(rule, cause, is_a_lack);
        }
    }

    /// What the API server would reject, less what the pod arrived with.
    fn invalid_fields(&self) -> BTreeSet<InvalidField> {
        if self.subject.kind.is_none() {
            return BTreeSet::new();
        }
        let found = invalid_fields::of(&self.pod, self.subject);
        if found.is_empty() {
            return found;
        }
        &found - &invalid_fields::of(self.subject.pod, self.subject)
    }
}
