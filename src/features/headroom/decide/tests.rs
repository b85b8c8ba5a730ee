//! Decisions that take minutes to show on a cluster, or that depend on an exact order of events.

use super::*;
use crate::{
    features::headroom::{
        memory::{LONGEST_PAUSE, Memory},
        simulation::pods::{self, size},
        world::{Subject, Update},
    },
    jobs::{Gates, HookPod, RunnerPod},
    model::history::{Failure, Outcome},
};

/// One node, `n`, and jobs of one CPU.
struct Scene {
    world: World,
    memory: Memory,
    wanted: Option<Wanted>,
    now: Instant,
}

impl Scene {
    fn new() -> Self {
        let wanted = Wanted {
            size: size("cpu=1"),
            ..Wanted::default()
        };
        Self {
            world: World::default(),
            memory: Memory::default(),
            wanted: Some(wanted),
            now: Instant::now(),
        }
    }

    fn gated(&mut self, name: &str) -> RunnerPod {
        self.show(pods::runner(name, name, size("cpu=1"), self.now))
    }

    fn released(&mut self, name: &str, edit: impl FnOnce(&mut RunnerPod)) -> RunnerPod {
        let mut runner = pods::runner(name, name, size("cpu=1"), self.now);
        (runner.state, runner.gates) = (State::Held, Gates::None);
        runner.destination = Some("n".to_owned());
        edit(&mut runner);
        self.show(runner)
    }

    fn running(&mut self, name: &str) -> RunnerPod {
        self.released(name, |runner| {
            (runner.pod.node, runner.has_started) = (Some("n".to_owned()), true);
        })
    }

    fn show(&mut self, runner: RunnerPod) -> RunnerPod {
        let key = runner.pod.key.clone();
        (self.world).apply(Update::Runner(key, Some(Arc::new(runner.clone()))));
        runner
    }

    /// The runner's first placeholder, bound unless `edit` says otherwise.
    fn placeholder(
        &mut self,
        runner: &RunnerPod,
        edit: impl FnOnce(&mut Placeholder),
    ) -> Arc<Placeholder> {
        let name = format!("ci.{}", runner.pod.key.name);
        let mut placeholder = pods::placeholder(&name, &name, runner, None, self.now);
        placeholder.pod.node = Some("n".to_owned());
        edit(&mut placeholder);
        let (key, placeholder) = (placeholder.pod.key.clone(), Arc::new(placeholder));
        (self.world).apply(Update::Placeholder(key, Some(placeholder.clone())));
        placeholder
    }

    fn workflow(&mut self, runner: &RunnerPod, edit: impl FnOnce(&mut HookPod)) {
        let mut workflow = pods::workflow("w", runner, self.now);
        edit(&mut workflow);
        let key = workflow.pod.key.clone();
        (self.world).apply(Update::Workflow(key, Some(Arc::new(workflow))));
    }

    fn after(&mut self, seconds: u64, subject: &Subject) -> Decision {
        self.now += Duration::from_secs(seconds);
        (self.memory).judge(&self.world, subject, self.wanted.as_ref(), self.now)
    }
}

fn of(runner: &RunnerPod) -> Subject {
    Subject::Runner(runner.pod.key.clone())
}

#[test]
fn a_wait_for_capacity_has_no_deadline_and_any_other_wait_has() {
    let mut scene = Scene::new();
    let (patient, refused) = (scene.gated("patient"), scene.gated("refused"));
    scene.placeholder(&patient, |it| {
        it.pod.node = None;
        it.pod.refusal = Some("1 Insufficient cpu. preemption: not eligible".to_owned());
    });
    assert_eq!(scene.after(0, &of(&patient)).notice, None);
    scene.after(0, &of(&refused));
    (scene.memory).note_result(&of(&refused), Some("exceeded quota".to_owned()));
    let retry = Action::Reserve("ci.refused".to_owned());
    assert_eq!(scene.after(59, &of(&refused)).action, Some(retry));
    let cause = "nothing could be reserved for 60 s: exceeded quota".to_owned();
    let decision = scene.after(1, &of(&refused));
    assert_eq!(decision.action, Some(Action::GiveUp(cause)));

    let decision = scene.after(86_400, &of(&patient));
    let words = "no node can take the runner and its job: 1 Insufficient cpu.".to_owned();
    let notice = Some((Reason::PlaceholderNotPlaced, words));
    assert_eq!((decision.action, decision.notice), (None, notice));
}

#[test]
fn a_slow_scheduler_costs_no_reservation_but_a_dead_one_does_not_hold_the_runner() {
    let mut scene = Scene::new();
    let (slow, dead) = (scene.gated("slow"), scene.gated("dead"));
    for runner in [&slow, &dead] {
        scene.placeholder(runner, |it| it.pod.node = None);
        scene.after(0, &of(runner));
    }
    assert_eq!(scene.after(500, &of(&slow)).action, None);
    let release = Action::Release(scene.placeholder(&slow, |_| {}));
    assert_eq!(scene.after(0, &of(&slow)).action, Some(release));
    let decision = scene.after(100, &of(&dead));
    assert!(matches!(decision.action, Some(Action::GiveUp(why)) if why.contains("scheduler")));
}

#[test]
fn how_long_a_released_runner_may_stay_unscheduled_depends_on_the_cause() {
    for (refusal, limit, words) in [
        (None, 600, "claim r-work to be provisioned"),
        (Some("pod has unbound immediate claims"), 600, "r-work"),
        (Some("volume node affinity conflict"), 60, "conflict"),
        (Some("1 node(s) were unschedulable"), 10, "unschedulable"),
    ] {
        let mut scene = Scene::new();
        let runner = scene.released("r", |it| it.pod.refusal = refusal.map(str::to_owned));
        scene.placeholder(&runner, |_| {});
        assert_eq!(scene.after(limit - 1, &of(&runner)).action, None);
        let action = scene.after(1, &of(&runner)).action;
        assert!(
            matches!(&action, Some(Action::DeleteRunner(why)) if why.contains(words)),
            "{action:?}"
        );
    }
}

#[test]
fn a_node_is_avoided_for_a_while_and_the_third_deletion_ends_the_reservation() {
    let mut scene = Scene::new();
    let runner = scene.gated("r");
    (scene.memory).note_deletion(&of(&runner), Some("n"), scene.now);
    let release = Action::Release(scene.placeholder(&runner, |_| {}));
    let second = Action::Reserve("ci.r.2".to_owned());
    assert_eq!(scene.after(0, &of(&runner)).action, Some(second));
    assert_eq!(scene.after(120, &of(&runner)).action, Some(release));
    for _ in 0..2 {
        (scene.memory).note_deletion(&of(&runner), Some("n"), scene.now);
    }
    let action = scene.after(0, &of(&runner)).action;
    assert!(matches!(action, Some(Action::GiveUp(why)) if why.contains("3 times")));
}

#[test]
fn a_placeholder_that_takes_lost_capacity_stays_for_the_earlier_runner() {
    let mut scene = Scene::new();
    let (earlier, later) = (scene.running("earlier"), scene.gated("later"));
    let taker = scene.placeholder(&later, |_| {});
    assert_eq!(scene.after(0, &of(&earlier)), Decision::default());
    let another = Action::Reserve("ci.later.2".to_owned());
    assert_eq!(scene.after(0, &of(&later)).action, Some(another));
    let action = scene.after(0, &Subject::from(&taker)).action;
    assert_eq!(action, Some(Action::Shrink(taker, size("cpu=1"))));
}

#[test]
fn a_runner_that_has_ended_is_owed_nothing() {
    let mut scene = Scene::new();
    scene.released("ended", |runner| runner.pod.has_ended = true);
    let runner = scene.gated("next");
    let release = Action::Release(scene.placeholder(&runner, |_| {}));
    assert_eq!(scene.after(0, &of(&runner)).action, Some(release));
}

#[test]
fn only_its_own_workflow_pod_ends_a_runners_reservation() {
    let handed_over = |edit: fn(&mut HookPod)| {
        let mut scene = Scene::new();
        let runner = scene.running("r");
        scene.placeholder(&runner, |_| {});
        scene.workflow(&runner, |workflow| {
            workflow.pod.node = Some("n".to_owned());
            edit(workflow);
        });
        scene.after(0, &of(&runner)).action == Some(Action::Mark(State::HandedOver))
    };
    assert!(handed_over(|it| it.pod.key.namespace = "jobs".to_owned()));
    assert!(handed_over(|it| it.runner_uid = None));
    assert!(!handed_over(|it| it.runner_uid = Some("older".to_owned())));
    assert!(!handed_over(|it| {
        it.runner_uid = None;
        it.pod.created -= Duration::from_secs(1);
    }));
}

#[test]
fn a_size_that_no_rule_gave_is_corrected_before_anything_is_reserved() {
    let mut scene = Scene::new();
    let runner = scene.released("forged", |runner| runner.reserved = size("cpu=64"));
    assert_eq!(scene.after(0, &of(&runner)).action, Some(Action::Annotate));
}

#[test]
fn a_rule_that_is_absent_may_still_be_on_its_way() {
    let mut scene = Scene::new();
    let runner = scene.gated("r");
    scene.wanted = None;
    assert_eq!(scene.after(9, &of(&runner)).action, None);
    let cancel = Action::Mark(State::Cancelled);
    assert_eq!(scene.after(1, &of(&runner)).action, Some(cancel));
}

#[test]
fn a_write_that_never_takes_effect_is_repeated_ever_more_slowly() {
    let mut scene = Scene::new();
    let runner = scene.running("r");
    let writes = (0..600).filter(|_| scene.after(1, &of(&runner)).action.is_some());
    let at_longest_pause = usize::try_from(600 / LONGEST_PAUSE.as_secs()).unwrap();
    assert!((at_longest_pause..at_longest_pause + 8).contains(&writes.count()));
}

#[test]
fn a_runner_that_cannot_start_gives_its_reservation_back() {
    let mut scene = Scene::new();
    let runner = scene.released("r", |it| {
        it.pod.node = Some("n".to_owned());
        it.pod.status.failure = Some(Failure::new(Outcome::ImagePull, "no such image".to_owned()));
    });
    scene.placeholder(&runner, |_| {});
    assert_eq!(scene.after(59, &of(&runner)).action, None);
    let give_back = Action::GiveBack("the runner cannot start: no such image".to_owned());
    assert_eq!(scene.after(1, &of(&runner)).action, Some(give_back));
}

#[test]
fn capacity_goes_to_the_highest_priority_and_then_to_the_oldest() {
    for (priorities, first) in [([0, 0, 0], "0"), ([0, 5, 0], "1"), ([0, 5, 9], "2")] {
        let mut scene = Scene::new();
        let runners = [0, 1, 2].map(|number: u8| {
            let name = number.to_string();
            let mut runner = pods::runner(&name, &name, size("cpu=1"), scene.now);
            runner.pod.created += Duration::from_secs(number.into());
            runner.pod.priority = priorities[usize::from(number)];
            scene.show(runner)
        });
        for refused in &runners[..2] {
            scene.placeholder(refused, |it| {
                (it.pod.node, it.pod.refusal) = (None, Some("Insufficient cpu".into()));
            });
        }
        scene.placeholder(&runners[2], |_| {});
        let released = match scene.after(0, &of(&runners[2])).action {
            Some(Action::ReleaseOther(other, _)) => other.pod.uid.clone(),
            Some(Action::Release(_)) => "2".to_owned(),
            other => panic!("{other:?}"),
        };
        assert_eq!(released, first, "{priorities:?}");
    }
}

#[test]
fn a_placeholder_is_removed_for_a_pod_that_waits_for_its_dra_device() {
    let mut scene = Scene::new();
    let runner = scene.running("r");
    let placeholder = scene.placeholder(&runner, |_| {});
    scene.workflow(&runner, |it| {
        it.pod.refusal = Some("1 cannot allocate all claims".into());
    });
    scene.after(5, &of(&runner));
    let action = scene.after(0, &Subject::from(&placeholder)).action;
    assert_eq!(action, Some(Action::Remove(placeholder)));
}
