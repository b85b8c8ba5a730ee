//! Which rules match the pod as it arrived.

use std::borrow::Cow;

use kube::core::SelectorExt;

use super::{
    Need, Status, Subject,
    accounts::Accounts,
    actions::placement,
    journal::{self, Journal},
};
use crate::{
    expression::{self, Expression},
    model::{
        budget,
        context::Unread,
        facts::{Gap, Topic},
        pod::{self, Kind},
    },
    rules::{Action, Condition, Key, Matcher, OnFailure, Rule, RuleSet},
    text::json::Json,
};

/// Ends the refusal of a pod that a rule could not be decided for. A workflow's author reads it.
pub const RUN_AGAIN: &str = "The job may be fine, but podtailor could not tell. Run the job again, and tell your cluster's administrator if it is refused again";

enum Answer<'r> {
    Yes,
    No(Reason<'r>),
    /// All that can be checked matches, but the rule needs this too.
    Needs(Lack),
    Failed(expression::Error),
}

/// What a rule needs and does not have.
pub enum Lack {
    Fact(Topic),
    Context(Unread),
}

impl From<Topic> for Lack {
    fn from(topic: Topic) -> Self {
        Self::Fact(topic)
    }
}

#[derive(Default)]
pub struct Selected<'r> {
    /// The rules to run. Every policy is among them, since it matches against the result so far.
    pub rules: Vec<&'r Rule>,
    /// Rules with validations that may or may not be for this pod, each with why that is not known.
    pub undecided: Vec<(&'r Rule, String)>,
}

enum Reason<'r> {
    Condition(&'r Condition),
    Excluded(&'r Matcher),
    Precondition(&'r Expression),
}

/// Selects among the rules that are `wanted`.
pub fn rules<'r>(
    rules: &'r RuleSet,
    wanted: impl Fn(&Rule) -> bool,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Result<Selected<'r>, Need> {
    let candidates = if subject.explain {
        rules.all().iter().collect()
    } else {
        rules.candidates(subject.namespace, subject.facts)
    };
    let mut selected = Selected::default();
    let mut skipped: Vec<(String, Vec<&str>)> = Vec::new();
    for rule in candidates.into_iter().filter(|rule| wanted(rule)) {
        if let Some(tenant) = rule.owner.tenant().filter(|own| *own != subject.namespace) {
            journal.explain(rule, || {
                Status::Unmatched(format!("it reaches only the namespace {tenant}"))
            });
            continue;
        }
        if rule.only_equips() {
            journal.explain(rule, || {
                Status::Unmatched("it acts only on the runner pod".to_owned())
            });
            continue;
        }
        if rule.spares_runners && subject.kind.is_some_and(Kind::is_runner) {
            journal.explain(rule, || {
                Status::Unmatched("--tenants-may does not list runners".to_owned())
            });
            continue;
        }
        let lack = match paid_answer(rule, subject, accounts) {
            Ok(Answer::Yes) if only_validates(rule, subject) => {
                journal.report(rule, Status::Validated);
                continue;
            }
            Ok(Answer::Yes) => {
                let mut awaited = rule.actions.iter().flat_map(Action::awaits);
                if let Some(topic) =
                    awaited.find(|topic| subject.facts.gap(**topic) == Some(Gap::Pending))
                {
                    return Err(Need::Fact(*topic));
                }
                selected.rules.push(rule);
                continue;
            }
            Ok(Answer::No(reason)) => {
                journal.explain(rule, || Status::Unmatched(reason.describe(subject)));
                continue;
            }
            Ok(Answer::Failed(error)) => Err(error.to_string()),
            Ok(Answer::Needs(lack)) => Ok(lack),
            Err(over_budget) => Err(over_budget),
        };
        // A runner pod has no job or node to wait for, so a rule that needs one is not for it.
        let is_in_doubt = subject.kind != Some(Kind::Runner) || !matches!(lack, Ok(Lack::Fact(_)));
        let reason = match lack {
            Err(cause) => {
                journal.fail(rule, cause);
                continue;
            }
            Ok(Lack::Context(unread)) => unread.0,
            Ok(Lack::Fact(topic)) => match subject.facts.gap(topic) {
                Some(Gap::Missing(reason)) => reason.to_owned(),
                _ => return Err(Need::Fact(topic)),
            },
        };
        journal.report(rule, Status::Missing(reason.clone()));
        let must_decide = rule.on_missing == OnFailure::Deny;
        if must_decide && rule.validations.is_some() {
            selected.undecided.push((rule, reason.clone()));
            if only_validates(rule, subject) {
                continue;
            }
        }
        if must_decide && is_in_doubt && !rule.is_audit() {
            journal.deny(rule, format!("{reason}. {RUN_AGAIN}"), false);
        } else if let Some((_, names)) = skipped.iter_mut().find(|(known, _)| *known == reason) {
            names.push(&rule.name);
        } else {
            skipped.push((reason, vec![&rule.name]));
        }
    }
    // A pod that is refused either way need not wait, and running it again would not help.
    let refuses = |rule: &&&Rule| rule.denies() && !rule.is_audit();
    if let Some(&rule) = (selected.rules.iter().find(refuses)).filter(|_| journal.denial.is_some())
    {
        (journal.denial, selected.rules) = (None, vec![rule]);
    }
    for (reason, names) in skipped {
        journal.warn(skip_warning(&names, &reason));
    }
    Ok(selected)
}

fn skip_warning(names: &[&str], reason: &str) -> String {
    let (noun, verb) = match names {
        [_] => ("rule", "was"),
        _ => ("rules", "were"),
    };
    format!(
        "{noun} {} {verb} skipped: {reason}",
        journal::some_of(names)
    )
}

fn only_validates(rule: &Rule, subject: &Subject<'_>) -> bool {
    rule.only_validates() || (rule.spares_steps && subject.kind == Some(Kind::Step))
}

/// A rule that is plainly for other pods costs nothing. So it does not fail when its owner's budget
/// is spent, and the cost is the same whether or not the index has left it out.
fn paid_answer<'r>(
    rule: &'r Rule,
    subject: &Subject<'_>,
    accounts: &mut Accounts,
) -> Result<Answer<'r>, String> {
    let rules_out = |condition: &&Condition| {
        matches!(
            condition,
            Condition::Pods(_)
                | Condition::Text(Key::Namespaces | Key::ScaleSets | Key::Repositories, _)
        ) && matches!(holds(condition, subject), Ok(false))
    };
    match rule.matches.conditions.iter().find(rules_out) {
        Some(condition) => Ok(Answer::No(Reason::Condition(condition))),
        None => accounts.pay(rule, || answer(rule, subject)),
    }
}

fn answer<'r>(rule: &'r Rule, subject: &Subject<'_>) -> Answer<'r> {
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
            unknown = unknown.or(Some(topic.into()));
            continue;
        }
        match precondition.holds(subject) {
            Ok(false) => return Answer::No(Reason::Precondition(precondition)),
            // An error counts only on a pod that the rule is known to be for.
            Err(error) if unknown.is_none() => return Answer::Failed(error),
            _ => {}
        }
    }
    if only_validates(rule, subject) {
        return unknown.map_or(Answer::Yes, Answer::Needs);
    }
    let read = rule
        .required
        .iter()
        .filter_map(|&variable| subject.topic(variable));
    unknown
        .or_else(|| {
            read.chain(needs_runner(rule, subject).then_some(Topic::Runner))
                .chain(needs_runners_node(rule, subject).then_some(Topic::RunnersNode))
                .find(is_unknown)
                .map(Lack::Fact)
        })
        .map_or(Answer::Yes, Answer::Needs)
}

/// For a rule that acts before the job, in which only `mutate` can read the job. A gated runner has no node yet.
pub fn matches_before_job(rule: &Rule, subject: &Subject<'_>) -> Result<bool, expression::Error> {
    match answer(rule, subject) {
        Answer::Yes
        | Answer::Needs(Lack::Fact(
            Topic::Job | Topic::JobName | Topic::JobReport | Topic::RunnersNode,
        )) => Ok(true),
        Answer::No(_) | Answer::Needs(_) => Ok(false),
        Answer::Failed(error) => Err(error),
    }
}

fn needs_runner(rule: &Rule, subject: &Subject<'_>) -> bool {
    rule.actions.iter().any(Action::needs_runner) || needs_runners_node(rule, subject)
}

fn needs_runners_node(rule: &Rule, subject: &Subject<'_>) -> bool {
    rule.placement
        .is_some_and(|placement| placement::needs_runner(placement, subject.pod))
}

/// The condition that fails, or else a fact that one of them lacks.
fn test<'r>(matcher: &'r Matcher, subject: &Subject<'_>) -> Result<Option<Lack>, &'r Condition> {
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

pub fn holds(condition: &Condition, subject: &Subject<'_>) -> Result<bool, Lack> {
    Ok(match condition {
        Condition::Pods(kinds) => subject.kind.is_some_and(|kind| kinds.contains(&kind)),
        Condition::Text(key, globs) => budget::matches(globs, &text(*key, subject)?),
        Condition::Env(name, globs) => match subject.env().ok_or(Topic::WorkflowPod)?.get(name) {
            Some(value) => budget::matches(globs, value.text()),
            None => globs.has_empty(),
        },
        Condition::Selector(selector) => selector.matches(subject.labels()),
        Condition::RunnerSelector(selector) => {
            selector.matches(subject.runner_labels().ok_or(Topic::Runner)?)
        }
        Condition::NamespaceSelector(selector) => {
            let namespace = subject.context.namespace(subject.namespace);
            selector.matches(&pod::labels(&*namespace.map_err(Lack::Context)?))
        }
    })
}

fn text<'s>(key: Key, subject: &Subject<'s>) -> Result<Cow<'s, str>, Topic> {
    let facts = subject.facts;
    let job = |topic| {
        (facts.job.known())
            .filter(|_| facts.gap(topic).is_none())
            .ok_or(topic)
    };
    Ok(match key {
        Key::Namespaces => subject.namespace.into(),
        Key::Names => pod::name(subject.pod).into(),
        Key::Images => subject.main_container()["image"].text().into(),
        Key::ScaleSets => facts.scale_set().ok_or(Topic::ScaleSet)?.into(),
        Key::Repositories => job(Topic::Job)?.repository.to_ascii_lowercase().into(),
        Key::Workflows => job(Topic::JobName)?.workflow.as_str().into(),
        Key::WorkflowRefs => job(Topic::JobName)?.workflow_ref.as_str().into(),
        Key::Jobs => job(Topic::JobName)?.name.as_str().into(),
        Key::Refs => job(Topic::JobReport)?
            .git_ref
            .as_deref()
            .unwrap_or_default()
            .into(),
        Key::Events => job(Topic::JobReport)?
            .event
            .as_deref()
            .unwrap_or_default()
            .into(),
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
        Condition::NamespaceSelector(selector) => {
            format!("the namespace's labels do not satisfy {selector}")
        }
    }
}
