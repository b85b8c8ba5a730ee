use serde_json::{Value, json};

use super::*;
use crate::cluster::store::Trim;

/// Each word is a pod and what it shows next. A `!` marks a version that comes late, by its own watch.
fn outcome(story: &str) -> Outcome {
    let mut course = Course {
        has_work: true,
        ..Course::default()
    };
    for (number, word) in (10..).zip(story.split(' ')) {
        let (who, what) = word.trim_end_matches('!').split_once(':').unwrap();
        let version = if word.ends_with('!') { 1 } else { number };
        let (name, container) = match who {
            "runner" => ("r", "runner"),
            "pod" => ("r-workflow", "job"),
            _ => ("r-step-0123abcd", "job"),
        };
        let state = |phase, state: Value| json!({"phase": phase, "containerStatuses": [{"name": container, "state": state}]});
        let status = match what {
            "exits" => state("Succeeded", json!({"terminated": {"exitCode": 0}})),
            "fails" => state(
                "Failed",
                json!({"terminated": {"exitCode": 1, "startedAt": "2026-01-01T00:00:00Z"}}),
            ),
            "pulls" | "pulls-unseen" => {
                state("Pending", json!({"waiting": {"reason": "ErrImagePull"}}))
            }
            "evicted" => json!({"phase": "Failed", "reason": "Evicted"}),
            _ => json!({"phase": "Running"}),
        };
        let labels = if who == "runner" {
            json!({"actions-ephemeral-runner": "True"})
        } else {
            json!({"runner-pod": "r"})
        };
        let deleted = (what == "deleted").then_some("2026-01-01T00:00:00Z");
        let metadata = json!({"name": name, "uid": name, "labels": labels, "resourceVersion": version.to_string(), "deletionTimestamp": deleted});
        let (pod, is_gone) = (
            json!({"metadata": metadata, "spec": {"nodeName": "a"}, "status": status}),
            what.ends_with("unseen"),
        );
        course.see(&if who == "runner" {
            Sighting::Runner {
                pod: RunnerPod::trim(&pod).unwrap().into(),
                is_gone,
            }
        } else {
            let pod = Arc::new(HookPod::trim(&pod).unwrap());
            Sighting::Pod {
                failure: pod.status.failure.clone(),
                pod,
                is_gone,
            }
        });
    }
    course.outcome().outcome
}

#[test]
fn each_course_has_its_outcome() {
    for (story, expected) in [
        ("runner:runs pod:runs", Outcome::Running),
        (
            "runner:runs pod:runs pod:deleted runner:exits",
            Outcome::Finished,
        ),
        (
            "runner:runs pod:runs runner:deleted pod:deleted!",
            Outcome::Finished,
        ),
        (
            "runner:runs pod:pulls pod:runs pod:deleted",
            Outcome::Finished,
        ),
        (
            "runner:runs pod:runs step:fails pod:deleted",
            Outcome::Finished,
        ),
        ("runner:runs runner:exits runner:deleted", Outcome::Finished),
        (
            "runner:runs pod:runs step:pulls pod:deleted",
            Outcome::ImagePull,
        ),
        (
            "runner:runs pod:runs pod:fails pod:deleted",
            Outcome::Crashed,
        ),
        ("runner:runs pod:runs runner:evicted", Outcome::RunnerLost),
        (
            "runner:runs pod:runs runner:deleted pod:deleted",
            Outcome::RunnerLost,
        ),
        (
            "runner:runs pod:runs pod:deleted runner:deleted!",
            Outcome::RunnerLost,
        ),
        ("runner:runs pod:runs runner:unseen", Outcome::RunnerLost),
        ("runner:runs runner:deleted", Outcome::RunnerLost),
        ("runner:runs runner:fails", Outcome::RunnerLost),
        ("runner:runs runner:unseen", Outcome::Unknown),
        (
            "runner:runs pod:runs pod:unseen runner:unseen",
            Outcome::Unknown,
        ),
        ("runner:runs pod:pulls pod:pulls-unseen", Outcome::Unknown),
    ] {
        assert_eq!(outcome(story), expected, "{story}");
    }
}
