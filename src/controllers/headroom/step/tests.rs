use super::*;

use crate::controllers::headroom::seen::{Basics, Key};

const NODE: &str = "node-a";
const REMOVE: Step = Step::Act(Action::RemovePlaceholder);

/// A reservation that needs nothing: its runner is running, beside its placeholder.
struct Pods {
    runner: Option<Runner>,
    placeholder: Option<Placeholder>,
    workflow: Option<Workflow>,
    age: Duration,
    is_wanted: bool,
    node_owes_room: bool,
}

fn on_node(uid: &str) -> Basics {
    Basics {
        uid: uid.to_owned(),
        node: Some(NODE.to_owned()),
        ..Basics::default()
    }
}

impl Pods {
    fn held() -> Self {
        let key = Key::new("ci", "runner");
        Self {
            runner: Some(Runner {
                key: key.clone(),
                pod: on_node("runner"),
                state: State::Held,
                gates: Gates::None,
                destination: Some(NODE.to_owned()),
                has_started: true,
            }),
            placeholder: Some(Placeholder {
                key,
                pod: on_node("placeholder"),
                runner_uid: "runner".to_owned(),
                fingerprint: "current".to_owned(),
                shrinking: Shrinking::Done,
                is_settling: false,
            }),
            workflow: None,
            age: Duration::ZERO,
            is_wanted: true,
            node_owes_room: false,
        }
    }

    fn waiting() -> Self {
        let mut pods = Self::held();
        let runner = pods.runner();
        (runner.state, runner.gates) = (State::Waiting, Gates::OursAlone);
        (runner.pod.node, runner.has_started) = (None, false);
        pods
    }

    fn with_workflow_pod(preempts: bool) -> Self {
        let workflow = Workflow {
            key: Key::new("ci", "runner"),
            pod: Basics::default(),
            preempts,
        };
        Self {
            workflow: Some(workflow),
            ..Self::held()
        }
    }

    fn runner(&mut self) -> &mut Runner {
        self.runner.as_mut().unwrap()
    }

    fn placeholder(&mut self) -> &mut Placeholder {
        self.placeholder.as_mut().unwrap()
    }

    fn next(&self) -> Step {
        next(&Situation {
            runner: self.runner.as_ref().map(|pod| (pod, self.age)),
            placeholder: self.placeholder.as_ref().map(|pod| (pod, self.age)),
            workflow: self.workflow.as_ref(),
            is_wanted: self.is_wanted,
            fingerprint: "current",
            node_owes_room: self.node_owes_room,
        })
    }
}

#[test]
fn a_runner_is_let_go_only_once_the_kubelet_has_shrunk_its_placeholder() {
    let mut pods = Pods::waiting();
    pods.placeholder().shrinking = Shrinking::NotAsked;
    assert_eq!(pods.next(), Step::Act(Action::Shrink));
    pods.placeholder().shrinking = Shrinking::Asked;
    assert_eq!(pods.next(), Step::Wait(QUIET_TIME));
    pods.age = QUIET_TIME;
    assert!(matches!(pods.next(), Step::Tell(Trouble::NotResized, _)));
    pods.placeholder().shrinking = Shrinking::Done;
    assert_eq!(pods.next(), Step::Act(Action::Release(NODE.to_owned())));
}

#[test]
fn no_room_is_reserved_behind_another_partys_gate() {
    let mut pods = Pods::waiting();
    pods.placeholder = None;
    assert_eq!(pods.next(), Step::Act(Action::CreatePlaceholder));
    pods.runner().gates = Gates::OursAndAnother;
    assert_eq!(pods.next(), Step::Rest);
}

#[test]
fn a_reservation_is_not_cancelled_for_a_rule_that_the_leader_may_yet_hear_of() {
    for mut pods in [Pods::waiting(), Pods::held()] {
        pods.is_wanted = false;
        assert_eq!(pods.next(), Step::Wait(RULES_GRACE));
        pods.age = RULES_GRACE;
        assert_eq!(pods.next(), Step::Act(Action::Mark(State::Cancelled)));
    }
}

#[test]
fn only_a_placeholder_that_had_a_node_was_turned_down_by_one() {
    let mut pods = Pods::waiting();
    let placeholder = &mut pods.placeholder().pod;
    (placeholder.has_ended, placeholder.refusal) = (true, Some("no room".to_owned()));
    assert!(matches!(pods.next(), Step::Tell(Trouble::NotPlaced, _)));
    pods.placeholder().pod.node = None;
    assert_eq!(pods.next(), REMOVE);
}

#[test]
fn a_newcomer_gives_way_to_a_runner_that_lost_its_room() {
    let mut pods = Pods::waiting();
    pods.node_owes_room = true;
    assert_eq!(pods.next(), REMOVE);
}

#[test]
fn a_placeholder_of_an_older_rule_goes_only_while_its_runner_waits() {
    for (mut pods, step) in [(Pods::waiting(), REMOVE), (Pods::held(), Step::Rest)] {
        pods.placeholder().fingerprint = "older".to_owned();
        assert_eq!(pods.next(), step);
    }
}

#[test]
fn a_placeholder_goes_with_its_runner_and_never_serves_a_namesake() {
    let edits: [fn(&mut Pods); 3] = [
        |pods| pods.runner = None,
        |pods| pods.runner().pod.has_ended = true,
        |pods| pods.runner().pod.uid = "made again".to_owned(),
    ];
    for edit in edits {
        let mut pods = Pods::held();
        edit(&mut pods);
        assert_eq!(pods.next(), REMOVE);
    }
}

#[test]
fn a_runner_with_no_node_gets_a_minute() {
    let mut pods = Pods::held();
    pods.runner().pod.node = None;
    pods.age = Duration::from_secs(59);
    assert_eq!(pods.next(), Step::Wait(Duration::from_secs(1)));
    pods.age = Duration::from_mins(1);
    assert!(matches!(pods.next(), Step::Act(Action::Retire(_))));
}

#[test]
fn a_runner_that_may_have_a_job_is_never_deleted() {
    let mut pods = Pods::held();
    pods.age = Duration::from_hours(1);
    pods.runner().state = State::Lost;
    let placeholder = &mut pods.placeholder().pod;
    (placeholder.node, placeholder.refusal) = (None, Some("Too many pods".to_owned()));
    assert!(matches!(pods.next(), Step::Tell(Trouble::NotPlaced, _)));
    pods.runner().has_started = false;
    assert!(matches!(pods.next(), Step::Act(Action::Retire(_))));
}

#[test]
fn a_lost_placeholder_is_replaced_before_the_hand_over_and_not_after() {
    let mut pods = Pods::held();
    pods.placeholder = None;
    assert_eq!(pods.next(), Step::Act(Action::Replace));
    pods.runner().state = State::Claimed;
    assert_eq!(pods.next(), Step::Act(Action::Mark(State::HandedOver)));
    pods.runner().state = State::HandedOver;
    assert_eq!(pods.next(), Step::Rest);
}

#[test]
fn the_room_is_claimed_before_it_is_freed_for_a_pod_that_cannot_preempt() {
    for (preempts, then) in [(true, Step::Rest), (false, REMOVE)] {
        let mut pods = Pods::with_workflow_pod(preempts);
        assert_eq!(pods.next(), Step::Act(Action::Mark(State::Claimed)));
        pods.runner().state = State::Claimed;
        assert_eq!(pods.next(), then);
    }
}

#[test]
fn a_predecessors_workflow_pod_takes_no_room() {
    let mut pods = Pods::with_workflow_pod(true);
    pods.runner().pod.created = "2026-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(pods.next(), Step::Rest);
}
