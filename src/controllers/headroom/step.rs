//! What to do next about one reservation. Pure, and decided from the pods alone, so any leader decides the same.
//!
//! ```text
//! waiting ──▶ held ──▶ claimed ──▶ handed-over
//!    │        ▲  │        ▲
//!    ▼        │  ▼        │
//! cancelled   lost ───────┘
//! ```

use std::time::Duration;

use super::seen::{Gates, Placeholder, Runner, Shrinking, Workflow};
use crate::model::reservation::State;

/// How long a runner that was let go may stay without a node.
const PLACING_TIME: Duration = Duration::from_mins(1);
/// A rule can reach the replica that gated a runner before it reaches the leader, and a new process
/// hears of rules one namespace at a time. So for this long, a rule that is absent may yet come.
const RULES_GRACE: Duration = Duration::from_secs(10);
/// A shorter wait is a busy moment, and not worth an Event.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// A pod, and for how long it has been as far as it is.
pub type Aged<'a, T> = (&'a T, Duration);

pub struct Situation<'a> {
    pub runner: Option<Aged<'a, Runner>>,
    pub placeholder: Option<Aged<'a, Placeholder>>,
    pub workflow: Option<&'a Workflow>,
    /// Whether a rule still asks for the reservation.
    pub is_wanted: bool,
    /// Of the first placeholder that would be made now.
    pub fingerprint: &'a str,
    /// Another runner on the placeholder's node has lost its room.
    pub node_owes_room: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Until a pod changes.
    Rest,
    /// Until a pod changes, or this long.
    Wait(Duration),
    Tell(Trouble, String),
    Act(Action),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    CreatePlaceholder,
    /// Mark the placeholder as settling, and give up the runner's share.
    Shrink,
    /// Let the runner go to this node.
    Release(String),
    /// The runner has its node, so other placeholders may come again.
    Settle,
    /// Mark the runner's room as lost, and ask for it again, unless the workflow pod has taken it.
    Replace,
    RemovePlaceholder,
    Mark(State),
    /// Delete a runner that has not started, for ARC to make again, with the reason.
    Retire(String),
}

/// The reasons of the Events on a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NotCreated,
    NotPlaced,
    NotResized,
    NotReleased,
    RunnerDeleted,
}

impl Trouble {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotCreated => "PlaceholderNotCreated",
            Self::NotPlaced => "PlaceholderNotPlaced",
            Self::NotResized => "PlaceholderNotResized",
            Self::NotReleased => "RunnerNotReleased",
            Self::RunnerDeleted => "RunnerDeleted",
        }
    }
}

pub fn next(now: &Situation<'_>) -> Step {
    let clear_up = || {
        now.placeholder
            .map_or(Step::Rest, |_| Step::Act(Action::RemovePlaceholder))
    };
    let Some((runner, age)) = now.runner.filter(|(runner, _)| !runner.pod.has_ended) else {
        return clear_up();
    };
    if now
        .placeholder
        .is_some_and(|(placeholder, _)| placeholder.runner_uid != runner.pod.uid)
    {
        return clear_up();
    }
    let workflow = now.workflow.filter(|workflow| workflow.belongs_to(runner));
    match (runner.state, workflow) {
        (State::HandedOver | State::Cancelled, _) => clear_up(),
        // Somebody took the gate off by hand.
        (State::Waiting, _) if runner.gates == Gates::None => {
            Step::Act(Action::Mark(State::Cancelled))
        }
        (State::Waiting, _) if !now.is_wanted => cancel(age),
        (State::Waiting, _) => reserve(runner, now),
        (_, Some(workflow)) => hand_over(runner, workflow, now),
        (State::Claimed, None) => Step::Act(Action::Mark(State::HandedOver)),
        (State::Held | State::Lost, None) if runner.pod.node.is_none() => {
            await_node(runner, age, now)
        }
        (State::Held | State::Lost, None) if !now.is_wanted => cancel(age),
        (State::Held | State::Lost, None) => hold(runner, now),
    }
}

fn cancel(age: Duration) -> Step {
    if age < RULES_GRACE {
        Step::Wait(RULES_GRACE.saturating_sub(age))
    } else {
        Step::Act(Action::Mark(State::Cancelled))
    }
}

fn reserve(runner: &Runner, now: &Situation<'_>) -> Step {
    if runner.gates != Gates::OursAlone {
        return Step::Rest;
    }
    let Some((placeholder, age)) = now.placeholder else {
        return Step::Act(Action::CreatePlaceholder);
    };
    if placeholder.pod.has_ended {
        return discard(placeholder, age);
    }
    if placeholder.fingerprint != now.fingerprint || now.node_owes_room {
        return Step::Act(Action::RemovePlaceholder);
    }
    match (&placeholder.pod.node, placeholder.shrinking) {
        (None, _) => unplaced(placeholder, age),
        (Some(_), Shrinking::NotAsked) => Step::Act(Action::Shrink),
        (Some(node), Shrinking::Asked) => {
            let cause = placeholder
                .pod
                .refusal
                .as_deref()
                .unwrap_or("its kubelet has not answered");
            after_a_while(
                age,
                Trouble::NotResized,
                format!("the placeholder on {node} has not shrunk: {cause}"),
            )
        }
        (Some(node), Shrinking::Done) => Step::Act(Action::Release(node.clone())),
    }
}

fn await_node(runner: &Runner, age: Duration, now: &Situation<'_>) -> Step {
    if now.placeholder.is_none() {
        return Step::Act(Action::Retire(
            "its placeholder was lost before it had a node".to_owned(),
        ));
    }
    if age < PLACING_TIME {
        return Step::Wait(PLACING_TIME.saturating_sub(age));
    }
    let cause = runner.pod.refusal.as_deref().unwrap_or(NO_ANSWER);
    Step::Act(Action::Retire(format!(
        "it has no node a minute after it was let go: {cause}"
    )))
}

fn hold(runner: &Runner, now: &Situation<'_>) -> Step {
    let Some((placeholder, age)) = now.placeholder else {
        return Step::Act(Action::Replace);
    };
    match (&placeholder.pod.node, &placeholder.pod.refusal) {
        _ if placeholder.pod.has_ended => discard(placeholder, age),
        (Some(_), _) if runner.state == State::Lost => Step::Act(Action::Mark(State::Held)),
        (Some(_), _) if placeholder.is_settling => Step::Act(Action::Settle),
        (Some(_), _) => Step::Rest,
        // As when the runner took the node's last pod slot from its own placeholder.
        (None, Some(cause)) if !runner.has_started => Step::Act(Action::Retire(format!(
            "its room was lost before it started: {cause}"
        ))),
        (None, _) => unplaced(placeholder, age),
    }
}

fn hand_over(runner: &Runner, workflow: &Workflow, now: &Situation<'_>) -> Step {
    if workflow.pod.node.is_some() || workflow.pod.has_ended {
        return Step::Act(Action::Mark(State::HandedOver));
    }
    // First, since this keeps other placeholders off the room that is about to be freed.
    if runner.state != State::Claimed {
        return Step::Act(Action::Mark(State::Claimed));
    }
    match now.placeholder {
        Some((placeholder, _)) if !workflow.preempts || placeholder.pod.node.is_none() => {
            Step::Act(Action::RemovePlaceholder)
        }
        _ => Step::Rest,
    }
}

const NO_ANSWER: &str = "the scheduler has not answered";

fn unplaced(placeholder: &Placeholder, age: Duration) -> Step {
    let cause = placeholder.pod.refusal.as_deref().unwrap_or(NO_ANSWER);
    after_a_while(
        age,
        Trouble::NotPlaced,
        format!("no node has room for the job: {cause}"),
    )
}

/// A kubelet that turns one placeholder down may turn the next down too, so this does not hurry.
fn discard(placeholder: &Placeholder, age: Duration) -> Step {
    match &placeholder.pod.refusal {
        Some(cause) if placeholder.pod.node.is_some() && age < QUIET_TIME => Step::Tell(
            Trouble::NotPlaced,
            format!("the node turned the placeholder down: {cause}"),
        ),
        _ => Step::Act(Action::RemovePlaceholder),
    }
}

fn after_a_while(age: Duration, trouble: Trouble, message: String) -> Step {
    if age < QUIET_TIME {
        Step::Wait(QUIET_TIME.saturating_sub(age))
    } else {
        Step::Tell(trouble, message)
    }
}

#[cfg(test)]
mod tests;
