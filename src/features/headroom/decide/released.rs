//! A runner that was released to a node, until its workflow pod is there too.

use std::time::Duration;

use super::{
    Action, Case, Decision, LONG_QUIET_TIME, LONG_TIMEOUT, QUIET_TIME, Reason, TIMEOUT, Wanted,
    scheduler_says,
};
use crate::{
    features::headroom::ledger::{Ledger, NO_POD_SLOT, SCHEDULING_TIME},
    jobs::Pod,
    model::reservation::State,
};

/// The scheduler's words for a claim that is still being created or provisioned.
const SLOW_VOLUME: [&str; 3] = ["unbound immediate", "ephemeral volume", "binding volumes"];
/// And for a node that was cordoned or tainted after its placeholder was bound.
const CLOSED_NODE: [&str; 2] = ["were unschedulable", "untolerated taint"];

pub fn decide(case: &Case<'_>) -> Decision {
    let runner = case.runner;
    let workflow = case.world.workflow_of(runner).map(|workflow| &workflow.pod);
    let first = match workflow {
        Some(pod) => hand_over(pod, case),
        None if runner.state == State::Claimed => Decision::act(Action::Mark(State::HandedOver)),
        None if runner.pod.node.is_none() => await_node(case),
        None if case.wanted.is_none() => case.cancel(),
        None if !runner.pod.status.has_started => await_start(case),
        None => Decision::default(),
    };
    let (None, Some(wanted), Some(node)) = (&first.action, case.wanted, &runner.destination) else {
        return first;
    };
    let then = keep_reserved(case, wanted, node);
    Decision {
        notice: first.notice.or(then.notice),
        again_in: first.again_in.or(then.again_in),
        ..then
    }
}

fn hand_over(workflow: &Pod, case: &Case<'_>) -> Decision {
    let age = workflow.age(case.now);
    if workflow.node.is_some() || workflow.has_ended {
        return Decision::act(Action::Mark(State::HandedOver));
    }
    if age >= SCHEDULING_TIME && case.runner.state != State::Claimed {
        return Decision::act(Action::Mark(State::Claimed));
    }
    let name = &workflow.key.name;
    let (quiet_time, why) = match workflow.standing_refusal() {
        Some(refusal) => (QUIET_TIME, scheduler_says(refusal)),
        None => (LONG_QUIET_TIME, "it waits for a volume or the scheduler"),
    };
    Decision::wait().tell_if(
        age >= quiet_time,
        Reason::WorkflowPodNotScheduled,
        format!("the workflow pod {name} is not scheduled: {why}"),
    )
}

/// A runner that cannot start must not keep its job's capacity from the others.
fn await_start(case: &Case<'_>) -> Decision {
    let pod = &case.runner.pod;
    let Some(failure) = &pod.status.failure else {
        return Decision::default();
    };
    match TIMEOUT
        .checked_sub(pod.age(case.now))
        .filter(|left| !left.is_zero())
    {
        Some(left) => Decision {
            again_in: Some(left),
            ..Decision::default()
        },
        None => Decision::act(Action::GiveBack(format!(
            "the runner cannot start: {}",
            failure.reason
        ))),
    }
}

/// A runner's node affinity cannot be taken back, so the only way out is a new runner pod.
fn await_node(case: &Case<'_>) -> Decision {
    let (runner, pod) = (case.runner, &case.runner.pod);
    let node = runner.destination.as_deref().unwrap_or("its node");
    let claims = runner.volume_claims.join(", ");
    let (limit, why) = match pod.standing_refusal().map(scheduler_says) {
        Some(refusal) if pod.is_refused_for(&SLOW_VOLUME) => (
            LONG_TIMEOUT,
            format!("it waits for the volume claim {claims}: {refusal}"),
        ),
        Some(refusal) if pod.is_refused_for(&CLOSED_NODE) => {
            (Duration::from_secs(10), refusal.to_owned())
        }
        Some(refusal) => (TIMEOUT, refusal.to_owned()),
        None if claims.is_empty() => (LONG_TIMEOUT, "it waits for the scheduler".to_owned()),
        None => (
            LONG_TIMEOUT,
            format!("it waits for the volume claim {claims} to be provisioned"),
        ),
    };
    let age = pod.age(case.now);
    if age >= limit {
        return Decision::act(Action::DeleteRunner(format!(
            "it was still not scheduled to {node} {} s after its scheduling gate was removed: {why}",
            limit.as_secs()
        )));
    }
    Decision::wait().tell_if(
        age >= LONG_QUIET_TIME,
        Reason::RunnerNotScheduled,
        format!("the runner is not yet scheduled to {node}: {why}"),
    )
}

/// Asks for whatever part of the job's size the node's placeholders no longer hold.
fn keep_reserved(case: &Case<'_>, wanted: &Wanted, node: &str) -> Decision {
    if let Some(decision) = case.annotate(wanted) {
        return decision;
    }
    let runner = case.runner;
    let mut ledger = Ledger::of(case.world, node, case.now);
    let missing = ledger.missing.remove(&runner.pod.uid);
    let mut replacement = None;
    for placeholder in case.placeholders().filter(|it| it.pod.node.is_none()) {
        let is_wanted =
            placeholder.fingerprint.is_none() && Some(&placeholder.created_for) == missing.as_ref();
        if !is_wanted || replacement.replace(&placeholder.pod).is_some() {
            return Decision::act(Action::Remove(placeholder.clone()));
        }
    }
    let (missing, replacement) = match (missing, replacement) {
        (Some(missing), Some(replacement)) => (missing, replacement),
        (Some(missing), None) => return Decision::act(Action::Replace(case.free_name(), missing)),
        (None, _) if ledger.is_provisional => return Decision::wait(),
        (None, _) if runner.state == State::Lost && case.world.workflow_of(runner).is_none() => {
            return Decision::act(Action::Mark(State::Held));
        }
        (None, _) => return Decision::default(),
    };
    // An early refusal may only mean that another placeholder took the capacity, which serves as well.
    let is_final =
        replacement.age(case.now) >= SCHEDULING_TIME || replacement.is_refused_for(&[NO_POD_SLOT]);
    let Some(refusal) = replacement.refusal.as_deref().filter(|_| is_final) else {
        return Decision::wait();
    };
    let message = format!(
        "{node} no longer has {missing} for the job: {}",
        scheduler_says(refusal)
    );
    match runner.state {
        _ if !runner.has_started => Decision::act(Action::DeleteRunner(format!(
            "it lost its reservation before it started. {message}"
        ))),
        State::Held => Decision::act(Action::Mark(State::Lost)),
        _ => Decision::wait().tell_if(true, Reason::PlaceholderNotPlaced, message),
    }
}
