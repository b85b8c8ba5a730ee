//! A runner that still has podtailor's scheduling gate.

use std::sync::Arc;

use super::{
    Action, Case, Decision, LONG_QUIET_TIME, LONG_TIMEOUT, QUIET_TIME, Reason, TIMEOUT, Wanted,
    scheduler_says,
};
use crate::{
    features::headroom::{
        ledger::{Ledger, Offer},
        line,
        pods::Placeholder,
        quota::Shortage,
    },
    jobs::Gates,
    model::reservation::State,
};

/// A runner that was deleted this often has a constraint that no placeholder can stand in for.
const MOST_DELETIONS: u32 = 3;

pub fn decide(case: &Case<'_>) -> Decision {
    let wanted = match (case.runner.gates, case.wanted) {
        (Gates::None, _) => return Decision::act(Action::Mark(State::Cancelled)),
        (_, None) => return case.cancel(),
        (Gates::OursAndAnother, _) => {
            return patient(Decision::default()).tell_if(
                case.runner.pod.age(case.now) >= LONG_QUIET_TIME,
                Reason::PlaceholderNotCreated,
                "the runner has another controller's scheduling gate, and nothing is reserved until that is removed".to_owned(),
            );
        }
        (Gates::OursAlone, Some(wanted)) => wanted,
    };
    if let Some(shortage) = case.world.shortages.get(&case.runner.pod.uid) {
        return case
            .annotate(wanted)
            .unwrap_or_else(|| await_quota(shortage, case));
    }
    if case.history.deletions >= MOST_DELETIONS {
        return Decision::act(Action::GiveUp(format!(
            "the runner could not start on its reserved node {MOST_DELETIONS} times"
        )));
    }
    let decision = reserve(case, wanted);
    let failure = case.history.failure.as_ref();
    let is_exempt = match &decision.action {
        Some(Action::Release(_) | Action::ReleaseOther(..)) => failure.is_none(),
        Some(_) => false,
        None => decision.is_patient || awaits_scheduler(case),
    };
    if is_exempt || case.history.stalled_for(case.now) < TIMEOUT {
        return decision;
    }
    let why = failure.or(decision.notice.as_ref().map(|(_, message)| message));
    Decision::act(Action::GiveUp(format!(
        "nothing could be reserved for {} s: {}",
        TIMEOUT.as_secs(),
        why.map_or("its placeholders did not stay on a node", String::as_str)
    )))
}

/// Meanwhile the runner holds no capacity, so a namespace cannot reserve more than its quota.
fn await_quota(shortage: &Shortage, case: &Case<'_>) -> Decision {
    let age = case.runner.pod.age(case.now);
    patient(match case.placeholders().next() {
        Some(placeholder) => Decision::act(Action::Remove(placeholder.clone())),
        None if shortage.is_in_the_way && age >= QUIET_TIME => Decision::act(Action::MakeRoom),
        None => Decision::wait().tell_if(
            age >= QUIET_TIME,
            Reason::QuotaExceeded,
            shortage.message.clone(),
        ),
    })
}

fn patient(decision: Decision) -> Decision {
    Decision {
        is_patient: true,
        ..decision
    }
}

/// Without its gate, the runner would only wait for the same scheduler.
fn awaits_scheduler(case: &Case<'_>) -> bool {
    case.placeholders()
        .any(|it| it.pod.node.is_none() && it.pod.age(case.now) < LONG_TIMEOUT)
}

fn reserve(case: &Case<'_>, wanted: &Wanted) -> Decision {
    if let Some(decision) = case.annotate(wanted) {
        return decision;
    }
    let (mut pending, mut offers) = (None, Vec::new());
    for placeholder in case.placeholders().filter(|it| !it.pod.has_ended) {
        let is_outdated = placeholder.fingerprint.as_ref() != Some(&wanted.fingerprint);
        let is_unwanted = match &placeholder.pod.node {
            None => pending.replace(placeholder).is_some() || is_outdated,
            Some(node) => {
                let ledger = Ledger::of(case.world, node, case.now);
                let offer = ledger.offers.get(&placeholder.pod.key.name).copied();
                offers.extend(offer.map(|offer| (placeholder, node, offer)));
                offer.is_some() && is_outdated
            }
        };
        if is_unwanted {
            return Decision::act(Action::Remove(placeholder.clone()));
        }
    }
    if let Some(key) = &wanted.conflict {
        let message = format!(
            "the runner and its rule give the nodeSelector {key} different values, so no node suits both; change one of them"
        );
        return Decision::wait().tell_if(true, Reason::PlaceholderNotCreated, message);
    }

    // A placeholder on an avoided node stays there. If it took the last pod slot, the next one goes elsewhere.
    let usable = offers.iter().filter(|(.., offer)| *offer == Offer::Usable);
    let elsewhere = (usable.clone()).find(|(_, node, _)| !case.history.avoids(node, case.now));
    if let Some((placeholder, ..)) = elsewhere.or(usable.clone().nth(1)) {
        let placeholder = Arc::clone(placeholder);
        return match line::ahead_of(case.runner, &placeholder, case.world) {
            Some(other) => patient(Decision::act(Action::ReleaseOther(
                other.clone(),
                placeholder,
            ))),
            None => Decision::act(Action::Release(placeholder)),
        };
    }
    if let Some(placeholder) = pending {
        return unscheduled(placeholder, case);
    }
    match offers.iter().find(|(.., offer)| *offer != Offer::Usable) {
        Some((_, node, _)) => patient(Decision::wait()).tell_if(
            case.runner.pod.age(case.now) >= LONG_QUIET_TIME,
            Reason::PlaceholderNotPlaced,
            format!("the free capacity of {node} goes to an earlier job first"),
        ),
        None => Decision::act(Action::Reserve(case.free_name())),
    }
}

fn unscheduled(placeholder: &Placeholder, case: &Case<'_>) -> Decision {
    let age = placeholder.pod.age(case.now);
    match &placeholder.pod.refusal {
        Some(refusal) => patient(Decision::wait()).tell_if(
            age >= QUIET_TIME,
            Reason::PlaceholderNotPlaced,
            format!(
                "no node can take the runner and its job: {}",
                scheduler_says(refusal)
            ),
        ),
        None => Decision::wait().tell_if(
            age >= LONG_QUIET_TIME,
            Reason::PlaceholderNotPlaced,
            "the scheduler has not yet looked at the placeholder".to_owned(),
        ),
    }
}
