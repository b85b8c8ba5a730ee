//! Which rules match the pod as it arrived.

use std::borrow::Cow;

use kube::core::SelectorExt;

use super::{
    Need, Status, Subject,
    journal::{self, Journal},
    placement,
};
use crate::{
    expression::{self, Expression},
    model::{
        facts::{Gap, Topic},
        pod::{self, Kind},
    },
    rules::{Condition, Key, Matcher, Native, OnFailure, Rule, RuleSet},
    text::json::Json,
};

enum Answer<'r> {
    Yes,
    No(Reason<'r>),
    /// All that can be checked matches, but the rule needs this too.
    Needs(Topic),
    Failed(expression::Error),
}

enum Reason<'r> {
    Condition(&'r Condition),
    Excluded(&'r Matcher),
    Precondition(&'r Expression),
}

/// The rules to run. Kyverno's are all among them, since they match against the result so far.
pub fn rules<'r>(
    rules: &'r RuleSet,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
) -> Result<Vec<&'r Rule>, Need> {
    let members = if subject.explain {
        rules.members().iter().collect()
    } else {
        rules.candidates(subject.namespace, subject.facts)
    };
    let mut selected = Vec::new();
    let mut skipped: Vec<(&str, Vec<&str>)> = Vec::new();
    for member in members {
        let rule = &*member.rule;
        if let Some(tenant) = member
            .confined_to
            .as_deref()
            .filter(|tenant| *tenant != subject.namespace)
        {
            journal.explain(rule, || {
                Status::Unmatched(format!("it reaches only the namespace {tenant}"))
            });
            continue;
        }
        match rule
            .native()
            .map_or(Answer::Yes, |native| answer(native, subject))
        {
            Answer::Yes => selected.push(rule),
            Answer::No(reason) => {
                journal.explain(rule, || Status::Unmatched(reason.describe(subject)));
            }
            Answer::Failed(error) => journal.fail(rule, error.to_string()),
            Answer::Needs(topic) => {
                let Some(Gap::Missing(reason)) = subject.facts.gap(topic) else {
                    return Err(Need::Fact(topic));
                };
                if rule
                    .native()
                    .is_some_and(|native| native.on_missing == OnFailure::Deny)
                    && !journal::is_audit(rule)
                {
                    journal.report(rule, Status::Missing(reason.to_owned()));
                    journal.deny(rule, reason.to_owned(), false);
                    continue;
                }
                journal.explain(rule, || Status::Missing(reason.to_owned()));
                match skipped.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, names)) => names.push(&rule.name),
                    None => skipped.push((reason, vec![&rule.name])),
                }
            }
        }
    }
    for (reason, names) in skipped {
        let (noun, verb) = if names.len() == 1 {
            ("rule", "was")
        } else {
            ("rules", "were")
        };
        journal.warn(format!(
            "{noun} {} {verb} skipped: {reason}",
            journal::some_of(&names)
        ));
    }
    Ok(selected)
}

fn answer<'r>(rule: &'r Native, subject: &Subject<'_>) -> Answer<'r> {
    let mut unknown = match test(&rule.matches, subject) {
        Ok(unknown) => unknown,
        Err(condition) => return Answer::No(Reason::Condition(condition)),
    };
    if let Some(exclude) = &rule.exclude {
        match test(exclude, subject) {
            Ok(None) => return Answer::No(Reason::Excluded(exclude)),
            Ok(topic) => unknown = unknown.or(topic),
            Err(_) => {}
        }
    }
    let is_unknown = |topic: &Topic| subject.facts.gap(*topic).is_some();
    for precondition in &rule.preconditions {
        if let Some(topic) = precondition
            .variables()
            .iter()
            .filter_map(|&variable| subject.topic(variable))
            .find(is_unknown)
        {
            unknown = unknown.or(Some(topic));
            continue;
        }
        match precondition.holds(subject) {
            Ok(false) => return Answer::No(Reason::Precondition(precondition)),
            // An error counts only on a pod that the rule is known to be for.
            Err(error) if unknown.is_none() => return Answer::Failed(error),
            _ => {}
        }
    }
    let read = rule
        .variables
        .iter()
        .filter_map(|&variable| subject.topic(variable));
    unknown
        .or_else(|| {
            read.chain(needs_runner(rule, subject).then_some(Topic::Runner))
                .find(is_unknown)
        })
        .map_or(Answer::Yes, Answer::Needs)
}

/// For a rule with headroom, in which only `mutate` can read the job.
pub fn matches_before_job(rule: &Native, subject: &Subject<'_>) -> Result<bool, expression::Error> {
    match answer(rule, subject) {
        Answer::Yes | Answer::Needs(Topic::Job) => Ok(true),
        Answer::No(_) | Answer::Needs(_) => Ok(false),
        Answer::Failed(error) => Err(error),
    }
}

fn needs_runner(rule: &Native, subject: &Subject<'_>) -> bool {
    rule.inherit.is_some()
        || rule.owned_by_runner
        || rule
            .placement
            .is_some_and(|placement| placement::needs_runner(placement, subject.pod))
}

/// The condition that fails, or else a fact that one of them lacks.
fn test<'r>(matcher: &'r Matcher, subject: &Subject<'_>) -> Result<Option<Topic>, &'r Condition> {
    let mut unknown = None;
    for condition in &matcher.conditions {
        match holds(condition, subject) {
            Ok(true) => {}
            Ok(false) => return Err(condition),
            Err(topic) => unknown = unknown.or(Some(topic)),
        }
    }
    Ok(unknown)
}

fn holds(condition: &Condition, subject: &Subject<'_>) -> Result<bool, Topic> {
    Ok(match condition {
        Condition::Pods(kinds) => subject.kind.is_some_and(|kind| kinds.contains(&kind)),
        Condition::Text(key, globs) => globs.matches(&text(*key, subject)?),
        Condition::Env(name, globs) => match subject.env().ok_or(Topic::WorkflowPod)?.get(name) {
            Some(value) => globs.matches(value.text()),
            None => globs.has_empty(),
        },
        Condition::Selector(selector) => selector.matches(subject.labels()),
        Condition::RunnerSelector(selector) => {
            selector.matches(subject.runner_labels().ok_or(Topic::Runner)?)
        }
    })
}

fn text<'s>(key: Key, subject: &Subject<'s>) -> Result<Cow<'s, str>, Topic> {
    let facts = subject.facts;
    let job = || facts.job.known().ok_or(Topic::Job);
    Ok(match key {
        Key::Namespaces => subject.namespace.into(),
        Key::Names => pod::name(subject.pod).into(),
        Key::Images => subject.main_container()["image"].text().into(),
        Key::ScaleSets => facts.scale_set().ok_or(Topic::ScaleSet)?.into(),
        Key::Repositories => job()?.repository.to_ascii_lowercase().into(),
        Key::Workflows => job()?.workflow.as_str().into(),
        Key::WorkflowRefs => job()?.workflow_ref.as_str().into(),
        Key::Jobs => job()?.name.as_str().into(),
    })
}

impl Reason<'_> {
    fn describe(&self, subject: &Subject<'_>) -> String {
        match self {
            Self::Condition(condition) => format!(
                "match.{}: {}",
                condition.key(),
                mismatch(condition, subject)
            ),
            Self::Excluded(exclude) => {
                let keys: Vec<_> = exclude
                    .conditions
                    .iter()
                    .map(|condition| format!("exclude.{}", condition.key()))
                    .collect();
                format!("it is left out by {}", keys.join(" and "))
            }
            Self::Precondition(precondition) => {
                format!("preconditions: `{}` is false", precondition.source())
            }
        }
    }
}

fn mismatch(condition: &Condition, subject: &Subject<'_>) -> String {
    match condition {
        Condition::Pods(kinds) => {
            let wanted = kinds
                .iter()
                .map(Kind::to_string)
                .collect::<Vec<_>>()
                .join(" or ");
            match subject.kind {
                Some(kind) => format!("this is a {kind} pod, not a {wanted} pod"),
                None if subject.labels().contains_key(pod::RUNNER_LABEL) => format!(
                    "not a {wanted} pod: its name ends in neither -workflow nor -step-<8 hex>"
                ),
                None => format!(
                    "not a {wanted} pod: it has neither the label {} nor {}",
                    pod::RUNNER_LABEL,
                    pod::IS_RUNNER_LABEL
                ),
            }
        }
        Condition::Text(key, globs) => format!(
            "{:?} is not {globs}",
            text(*key, subject).unwrap_or_default()
        ),
        Condition::Env(name, globs) => match subject.env().and_then(|env| env.get(name)) {
            Some(value) => format!("{name} is {value}, not {globs}"),
            None => format!("{name} is not set"),
        },
        Condition::Selector(selector) => format!("the pod's labels do not satisfy {selector}"),
        Condition::RunnerSelector(selector) => {
            format!("the runner's labels do not satisfy {selector}")
        }
    }
}
