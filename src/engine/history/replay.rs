//! What other rules would have done to a recorded job.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde::Serialize;
use serde_json::Value;

use super::{
    Wording, changes,
    doubt::{self, Doubts},
};
use crate::{
    engine::{Admission, Loan, Loans, Ruling, Status, Subject, Verdict, decide},
    model::{
        context::{Context, Unread},
        facts::{Fact, Facts, Node, Runner},
        history::{
            Admitted, Inputs, Outcome, Record, Request, Resources,
            place::{Place, WITHHELD, holds_withheld, is_withheld},
        },
        sizing::{Decision, Shard, Sizes},
    },
    rules::{Rule, RuleSet},
    text::json::{Json, pointer_key},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Replayed {
    Same,
    /// With the resources that the pod would have.
    Changed(Vec<Difference>, Resources),
    /// It was refused, and would be admitted.
    Admitted,
    /// It was admitted, and would be refused for this reason.
    Denied(String),
    /// The answer depends on something that was not stored.
    Unknown(String),
}

/// One field of the finished pod. Null stands for a field that is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub path: String,
    pub from: Value,
    pub to: Value,
}

pub fn replay(rules: &RuleSet, record: &Record, inputs: Option<&Inputs>) -> Replayed {
    let parsed = inputs.and_then(|inputs| {
        let request: Request = serde_json::from_str(inputs.request.get()).ok()?;
        let facts = facts(record, &request, inputs).ok()?;
        Some((request, facts, record.admission.as_deref()?))
    });
    let Some((mut request, facts, then)) = parsed else {
        return unknown(
            "the pod was not stored: it was admitted without `serve --history`, or was too large",
        );
    };
    doubt::stand_in_for_matches(rules, then, &mut request.pod);
    let context = Recorded {
        namespace: &request.namespace,
        lacked: AtomicBool::new(false),
    };
    let learnt =
        (record.sizing.iter()).filter_map(|decision| Some((decision.key, decision.learnt?)));
    let sizes = Sizes {
        bounds: record
            .sizing
            .as_ref()
            .map(|it| it.bounds)
            .unwrap_or_default(),
        ..Sizes::new([Arc::new(learnt.collect::<Shard>())])
    };
    // With no cache pools, an admission starts with an empty answer. With them, it has none until it asks.
    let lent: Option<Loans> = serde_json::from_value(request.loans.clone()).unwrap_or_default();
    let mut loans = lent.clone().filter(Loans::is_empty);
    loop {
        let admission = Admission {
            user_info: &request.user_info,
            loans: loans.as_ref(),
            require_match: request.require_match,
            is_node_reserved: request.is_node_reserved,
            context: &context,
            sizes: &sizes,
            now: record.admitted_at.unwrap_or(record.created_at).into(),
            ..Admission::new(&request.pod, &record.namespace, &facts)
        };
        let doubts = Doubts {
            subject: Subject::new(admission),
            request: &request,
            then,
        };
        let result = match decide(rules, admission) {
            Ok(outcome) if !outcome.effects.claims.is_empty() => {
                let loan = Loan {
                    claim: "<claim>".to_owned(),
                    is_warm: false,
                };
                let new = outcome
                    .effects
                    .claims
                    .iter()
                    .map(|want| (want.pool.name.clone(), Ok(loan.clone())));
                loans = Some(new.chain(lent.clone().unwrap_or_default()).collect());
                continue;
            }
            Ok(outcome) => judge(rules, record, &outcome, &doubts, &context),
            Err(_) => unknown("a rule needs the runner or the job, which was not recorded"),
        };
        if !matches!(result, Replayed::Unknown(_)) {
            return result;
        }
        return match certain_refusal(rules, &doubts) {
            Some(_) if record.outcome == Outcome::Denied => Replayed::Same,
            Some(reason) => Replayed::Denied(reason),
            // The same rules do the same with the same values, whatever those were.
            None if then.rules_version == rules.version() => Replayed::Same,
            None => result,
        };
    }
}

fn judge(
    rules: &RuleSet,
    record: &Record,
    outcome: &Ruling<'_>,
    doubts: &Doubts<'_>,
    context: &Recorded<'_>,
) -> Replayed {
    let size_key = |decision: Option<&Decision>| decision.map(|decision| decision.key);
    let lacks_size =
        |now: &Decision| !now.audit && Some(now.key) != size_key(record.sizing.as_deref());
    if context.lacked.load(Ordering::Relaxed) {
        return unknown("a rule reads a Namespace or a ConfigMap that was not stored");
    } else if outcome.sizing.as_deref().is_some_and(lacks_size) {
        return unknown(
            "a rule needs a learnt size that was not stored; `podtailor sizes` shows today's",
        );
    }
    let mut candidates = rules
        .candidates(&record.namespace, doubts.subject.facts)
        .into_iter();
    match candidates.find_map(|rule| doubts.about(rule, Some(outcome))) {
        Some(doubt) => Replayed::Unknown(doubt),
        None => compare(record, doubts.then, doubts.subject.pod, outcome),
    }
}

/// A refusal that stands whatever the rules in doubt would do.
fn certain_refusal(rules: &RuleSet, doubts: &Doubts<'_>) -> Option<String> {
    let admission = Admission {
        require_match: false,
        ..*doubts.subject
    };
    let candidates = rules
        .candidates(admission.namespace, admission.facts)
        .into_iter();
    let (unsure, sure): (Vec<_>, Vec<_>) = candidates
        .partition(|rule| doubts.lacks_context(rule) || doubts.about(rule, None).is_some());
    let refusal_among = |some: &[&Rule]| {
        let some = rules.only(|rule| some.iter().any(|own| own.rank == rule.rank));
        let outcome = decide(&some, admission).ok()?;
        let is_meant = (outcome.reports.iter()).any(|(_, status)| *status == Status::Refused);
        match &outcome.verdict {
            Verdict::Denied(denial) if is_meant => Some(Wording::of(&outcome).denial(denial)),
            _ => None,
        }
    };
    // A validation judges the finished pod, which a rule in doubt may change.
    let is_pod_known = unsure
        .iter()
        .all(|rule| rule.denies() || rule.only_validates());
    let mut deniers = sure.iter().filter(|rule| rule.denies());
    (deniers.find_map(|rule| refusal_among(&[rule])))
        .or_else(|| is_pod_known.then(|| refusal_among(&sure)).flatten())
}

fn unknown(reason: &str) -> Replayed {
    Replayed::Unknown(reason.to_owned())
}

fn facts(record: &Record, request: &Request, inputs: &Inputs) -> serde_json::Result<Facts> {
    fn fact<T>(known: Option<T>, given_up: Option<&str>) -> Fact<T> {
        match (given_up, known) {
            (Some(reason), _) => Fact::Missing(reason.into()),
            (None, known) => known.map_or(Fact::Pending, |known| Fact::Known(known.into())),
        }
    }
    let runner: Option<Value> = serde_json::from_str(inputs.runner.get())?;
    let node: Option<Value> = serde_json::from_str(inputs.node.get())?;
    Ok(Facts {
        runner: fact(
            runner.as_ref().map(Runner::of),
            request.no_runner.as_deref(),
        ),
        // A rule that needs the job would have waited for ARC to report it.
        job: fact(record.facts(), request.no_job.as_deref()),
        node: node.map(|node| Node::of(&node).into()),
        ..Facts::missing("a workflow pod is no step")
    })
}

fn compare(record: &Record, then: &Admitted, arrived: &Value, outcome: &Ruling<'_>) -> Replayed {
    let result = match (&outcome.verdict, record.outcome == Outcome::Denied) {
        (Verdict::Denied(_), true) => return Replayed::Same,
        (Verdict::Denied(denial), false) => {
            return Replayed::Denied(Wording::of(outcome).denial(denial));
        }
        (_, true) => return Replayed::Admitted,
        (Verdict::Changed(pod), _) => pod,
        (Verdict::Unchanged, _) => arrived,
    };
    // Values that were withheld cannot be compared. But a rule that has not changed writes what it wrote.
    let ran_then = |name: &str| {
        let mut rules = outcome.applied().filter(|rule| *rule.name == *name);
        rules.all(|rule| {
            (then.matched.iter())
                .any(|old| old.version == rule.fingerprint.version && old.instead.is_none())
        })
    };
    let mut shown = arrived.clone();
    Place::Pod.withhold(&mut shown);
    let (mut old_changes, mut differences, mut vague) =
        (Vec::from_iter(&then.changes), Vec::new(), None);
    let mut weigh = |path: &str, from: &Value, to: &Value, is_as_then: bool| {
        if !may_equal(from, to) {
            differences.push(Difference {
                path: path.to_owned(),
                from: from.clone(),
                to: to.clone(),
            });
        } else if !is_as_then && (holds_withheld(from) || holds_withheld(to)) {
            vague.get_or_insert_with(|| path.to_owned());
        }
    };
    for change in changes::between(arrived, result, outcome) {
        let mut olds = old_changes.iter();
        let old = (olds
            .clone()
            .position(|old| old.path == change.path && may_equal(&old.value, &change.value)))
        .or_else(|| olds.position(|old| may_be_same_path(&old.path, &change.path)))
        .map(|at| old_changes.remove(at));
        let from = old.map_or_else(|| at_path(&shown, &change.path), |old| &old.value);
        let is_as_then = old.is_none_or(|old| old.rules == change.rules)
            && change.rules.iter().all(|name| ran_then(name));
        weigh(&change.path, from, &change.value, is_as_then);
    }
    for old in old_changes {
        let writers = outcome.writers(&old.path);
        let is_as_then = !writers.is_empty() && writers.iter().all(|rule| ran_then(&rule.name));
        weigh(
            &old.path,
            &old.value,
            at_path(&shown, &old.path),
            is_as_then,
        );
    }
    match vague {
        _ if !differences.is_empty() => Replayed::Changed(differences, Resources::of(result)),
        Some(path) => Replayed::Unknown(format!("the value of {path} was not stored")),
        None => Replayed::Same,
    }
}

/// Whether they are equal, or could be with what was withheld put back.
fn may_equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .zip(other)
                    .all(|(one, other)| may_equal(one, other))
        }
        (Value::Object(map), Value::Object(others)) => {
            map.len() == others.len()
                && one
                    .entries()
                    .all(|(key, value)| may_equal(value, &other[key]))
        }
        (Value::Null, _) | (_, Value::Null) => one == other,
        _ => one == other || is_withheld(one) || is_withheld(other),
    }
}

fn may_be_same_path(one: &str, other: &str) -> bool {
    let (one, other) = (one.split('/'), other.split('/'));
    one.clone().count() == other.clone().count()
        && one
            .zip(other)
            .all(|(one, other)| one == other || one == WITHHELD || other == WITHHELD)
}

fn at_path<'a>(pod: &'a Value, path: &str) -> &'a Value {
    path.split('/').skip(1).fold(pod, |value, step| {
        let step = pointer_key(step);
        match value {
            Value::Array(items) => items
                .iter()
                .find(|item| changes::name_of(item) == step)
                .unwrap_or(&Value::Null),
            _ => &value[step],
        }
    })
}

/// The context of a record: its Namespace at most.
struct Recorded<'a> {
    namespace: &'a Value,
    lacked: AtomicBool,
}

impl Recorded<'_> {
    fn lack(&self) -> Unread {
        self.lacked.store(true, Ordering::Relaxed);
        Unread("it was not stored".to_owned())
    }
}

impl Context for Recorded<'_> {
    fn namespace(&self, name: &str) -> Result<Arc<Value>, Unread> {
        let is_stored = self.namespace["metadata"]["name"] == name;
        is_stored
            .then(|| self.namespace.clone().into())
            .ok_or_else(|| self.lack())
    }

    fn config_maps(&self, _: &str, _: Option<&str>) -> Result<Vec<Arc<Value>>, Unread> {
        Err(self.lack())
    }
}
