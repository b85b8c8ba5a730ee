//! What other rules would have done to a recorded job.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde::Serialize;
use serde_json::Value;

use super::changes;
use crate::{
    engine::{Admission, Loan, Loans, Need, Outcome, Subject, Verdict, decide, select},
    model::{
        context::{Context, Unread},
        facts::{Fact, Facts, Node, Runner},
        history::{
            Admitted, Inputs, Outcome as Ending, Record, Request,
            secrets::{WITHHELD, holds_withheld},
        },
        sizing::{Decision, Shard, Sizes},
    },
    rules::{Condition, Rule, RuleSet},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Replayed {
    Same,
    Changed(Vec<Difference>),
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
    let Some((request, facts, then)) = parsed else {
        return unknown(
            "the pod was not stored: it was admitted without `serve --history`, or was too large",
        );
    };
    let context = Recorded {
        namespace: &request.namespace,
        lacked: AtomicBool::new(false),
    };
    let learnt =
        (record.sizing.iter()).filter_map(|decision| Some((decision.key, decision.learnt?)));
    let sizes = Sizes::new([Arc::new(learnt.collect::<Shard>())]);
    // With no cache pools, an admission starts with an empty answer. With them, it has none until it asks.
    let lent: Option<Loans> = serde_json::from_value(request.loans.clone()).unwrap_or_default();
    let mut loans = lent.clone().filter(Loans::is_empty);
    loop {
        let admission = Admission {
            user_info: &request.user_info,
            loans: loans.as_ref(),
            require_match: request.require_match,
            context: &context,
            sizes: &sizes,
            now: record.admitted_at.unwrap_or(record.created_at).into(),
            ..Admission::new(&request.pod, &record.namespace, &facts)
        };
        let outcome = match decide(rules, admission) {
            Ok(outcome) => outcome,
            Err(Need::Claims { wants, .. }) if loans.is_none() => {
                let loan = Loan {
                    claim: "<claim>".to_owned(),
                    is_warm: false,
                };
                let new = wants
                    .iter()
                    .map(|want| (want.pool.name.clone(), Ok(loan.clone())));
                loans = Some(new.chain(lent.clone().unwrap_or_default()).collect());
                continue;
            }
            Err(_) => return unknown("a rule needs the runner or the job, which was not recorded"),
        };
        let result = compare(record, then, admission.pod, &outcome);
        if result == Replayed::Same && then.rules_version == rules.version() {
            return result;
        }
        let size_key = |decision: Option<&Decision>| decision.map(|decision| decision.key);
        if context.lacked.load(Ordering::Relaxed) {
            return unknown("a rule reads a Namespace or a ConfigMap that was not stored");
        } else if outcome
            .sizing
            .as_ref()
            .is_some_and(|now| !now.audit && Some(now.key) != size_key(record.sizing.as_deref()))
        {
            return unknown(
                "a rule needs a learnt size that was not stored; `podtailor sizes` shows today's",
            );
        }
        let subject = Subject::new(admission);
        let doubt = rules
            .candidates(&record.namespace, &facts)
            .into_iter()
            .find_map(|rule| doubt(rule, &subject));
        return doubt.map_or(result, Replayed::Unknown);
    }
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

/// Why `rule` cannot be judged, if it may be for this pod and reads a value that was withheld.
fn doubt(rule: &Rule, subject: &Subject<'_>) -> Option<String> {
    let is_withheld = |name: &str| subject.env().is_some_and(|env| env[name] == WITHHELD);
    let what = match rule
        .fingerprint
        .variables
        .iter()
        .find(|name| is_withheld(name))
    {
        Some(name) => format!("the variable {name}"),
        None if rule.fingerprint.reads_anything => "variables, commands or arguments".to_owned(),
        None => return None,
    };
    let rules_out = |condition: &Condition| {
        !matches!(condition, Condition::Env(name, _) if is_withheld(name))
            && matches!(select::holds(condition, subject), Ok(false))
    };
    let may_match = rule.reaches(subject.namespace)
        && !rule.is_audit()
        && !rule.matches.conditions.iter().any(rules_out);
    may_match.then(|| {
        format!(
            "the rule {} reads {what}, whose value was not stored",
            rule.name
        )
    })
}

fn compare(record: &Record, then: &Admitted, arrived: &Value, outcome: &Outcome<'_>) -> Replayed {
    let result = match (&outcome.verdict, record.outcome == Ending::Denied) {
        (Verdict::Denied(_), true) => return Replayed::Same,
        (Verdict::Denied(denial), false) => return Replayed::Denied(denial.to_string()),
        (_, true) => return Replayed::Admitted,
        (Verdict::Changed(pod), _) => pod,
        (Verdict::Unchanged, _) => arrived,
    };
    let (mut unmatched, mut now) = (Vec::from_iter(&then.changes), Vec::new());
    changes::walk(arrived, result, &mut |path, old, new| match unmatched
        .iter()
        .position(|change| change.path == path && change.value == *new)
    {
        Some(at) => drop(unmatched.remove(at)),
        None => now.push(Difference {
            path: path.to_owned(),
            from: old.clone(),
            to: new.clone(),
        }),
    });
    for difference in &mut now {
        let is_its_own = |path: &str| path == difference.path || path.contains(WITHHELD);
        if let Some(at) = unmatched.iter().position(|change| is_its_own(&change.path)) {
            let change = unmatched.remove(at);
            difference.from = if change.path == difference.path {
                change.value.clone()
            } else {
                WITHHELD.into()
            };
        }
    }
    now.extend(unmatched.into_iter().map(|change| Difference {
        path: change.path.clone(),
        from: change.value.clone(),
        to: at_path(arrived, &change.path).clone(),
    }));

    // Values that were withheld cannot be compared. But a rule that has not changed writes what it wrote.
    let ran_then = |rule: &&Rule| {
        (then.matched.iter())
            .any(|old| old.version == rule.fingerprint.version && old.instead.is_none())
    };
    let is_vague = |one: &Difference| {
        !one.from.is_null()
            && !one.to.is_null()
            && (holds_withheld(&one.from) || holds_withheld(&one.to))
    };
    now.retain(|one| {
        let writers = outcome.writers(&one.path);
        !(is_vague(one) && !writers.is_empty() && writers.iter().all(ran_then))
    });
    match now.first() {
        None => Replayed::Same,
        Some(first) if now.iter().all(is_vague) => {
            Replayed::Unknown(format!("the value of {} was not stored", first.path))
        }
        Some(_) => Replayed::Changed(now),
    }
}

fn at_path<'a>(pod: &'a Value, path: &str) -> &'a Value {
    path.split('/').skip(1).fold(pod, |value, step| {
        let step = step.replace("~1", "/").replace("~0", "~");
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
