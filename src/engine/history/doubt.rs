//! Which rules cannot be judged on a record, since they read a value that was withheld.

use serde_json::Value;

use crate::{
    engine::{Ruling, Status, Subject, Verdict, select},
    model::{
        context::Read as Watched,
        history::{
            Admitted, Request,
            place::{WITHHELD, is_withheld},
            reads::{Read, ReadObject},
        },
        pod,
    },
    rules::{Condition, Rule, RuleSet},
    text::json::Json,
};

pub struct Doubts<'a> {
    pub subject: Subject<'a>,
    pub request: &'a Request,
    pub then: &'a Admitted,
}

impl Doubts<'_> {
    /// Why `rule` cannot be judged, if it may be for this pod and reads a value that was withheld.
    pub fn about(&self, rule: &Rule, outcome: Option<&Ruling<'_>>) -> Option<String> {
        let finished = outcome.and_then(|outcome| match &outcome.verdict {
            Verdict::Changed(pod) if rule.validations.is_some() => Some(pod),
            _ => None,
        });
        let lacks = |read: &&Read| match read.source {
            ReadObject::Pod => {
                read.is_in_doubt(self.subject.pod)
                    || finished.is_some_and(|pod| read.is_in_doubt(pod))
            }
            ReadObject::Runner => self
                .subject
                .runner_pod()
                .is_some_and(|runner| read.is_in_doubt(runner)),
            ReadObject::Namespace => read.is_in_doubt(&self.request.namespace),
        };
        let lacked = rule.reading().reads.iter().find(lacks)?;
        if !self.may_match(rule) || outcome.is_some_and(|outcome| self.does_as_then(rule, outcome))
        {
            return None;
        }
        let what = match lacked.variable() {
            Some(name) => format!("the value of the variable {name}"),
            None => "a variable, command, argument or annotation".to_owned(),
        };
        Some(format!(
            "the rule {} reads {what}, which was not stored",
            rule.name
        ))
    }

    /// Whether `rule` reads a Namespace or a ConfigMap that was not stored.
    pub fn lacks_context(&self, rule: &Rule) -> bool {
        rule.reads()
            .any(|read| read != Watched::Namespaces || self.request.namespace.is_null())
    }

    fn may_match(&self, rule: &Rule) -> bool {
        let subject = &self.subject;
        let is_unknown = |name: &str| subject.env().is_some_and(|env| is_withheld(&env[name]));
        let rules_out = |condition: &Condition| {
            !matches!(condition, Condition::Env(name, _) if is_unknown(name))
                && matches!(select::holds(condition, subject), Ok(false))
        };
        rule.reaches(subject.namespace)
            && !rule.is_audit()
            && !rule.matches.conditions.iter().any(rules_out)
    }

    /// A rule that has not changed, and that now does what it did with the true values, needs no value.
    fn does_as_then(&self, rule: &Rule, outcome: &Ruling<'_>) -> bool {
        let version = rule.fingerprint.version;
        let old = (self.then.matched.iter())
            .find(|old| old.version == version && *old.name == *rule.name);
        let status = outcome
            .reports
            .iter()
            .find(|(own, _)| own.rank == rule.rank);
        match (old, status.map(|(_, status)| status)) {
            (None, None) => self.request.judged.contains(&version),
            (Some(old), Some(Status::Applied)) => old.instead.is_none(),
            (Some(old), Some(status @ (Status::Validated | Status::Refused))) => {
                old.instead.as_deref() == super::fixed_remark(status)
            }
            _ => false,
        }
    }
}

/// Where a rule that has not changed matched a withheld variable by a pattern, makes up a value that matches too.
pub fn stand_in_for_matches(rules: &RuleSet, then: &Admitted, arrived: &mut Value) {
    let matched_then = |rule: &&Rule| {
        (then.matched.iter())
            .any(|old| old.version == rule.fingerprint.version && old.instead.is_none())
    };
    let Some(job) = pod::job_container_mut(arrived) else {
        return;
    };
    for condition in rules
        .all()
        .iter()
        .filter(matched_then)
        .flat_map(|rule| &rule.matches.conditions)
    {
        let Condition::Env(name, globs) = condition else {
            continue;
        };
        let Some(pattern) = globs
            .patterns()
            .find(|glob| glob.contains('*') && !globs.matches(WITHHELD))
        else {
            continue;
        };
        for variable in job.items_mut("env") {
            if variable["name"] == *name && variable["value"] == WITHHELD {
                variable["value"] = pattern.replace('*', WITHHELD).into();
            }
        }
    }
}
