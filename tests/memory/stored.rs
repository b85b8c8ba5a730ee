//! An upgrade: this build opens the history, sizes and reservation that release 0.1 stored.
//!
//! `tests/stored/0.1-history` is that release's work on a real API server with a scheduler: its
//! database, the cluster's objects less `managedFields`, and what its `jobs -o json` printed.
//! Never edit it: add another beside it.
//!
//! `acme/app` ran `build` three times, and `test` once, which was OOM-killed. `live` was running
//! when the observer stopped, `unseen` began after that, and `held` is idle with a reservation.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::harness::{
    Api, NAMESPACE, Observer, RUNNER_NAMESPACE, Replica, Runner, WORKFLOW_POD, eventually, until,
};

const ENDED: &str = "done-1=finished done-2=finished done-3=finished";
const PLACEHOLDERS: &str = "podtailor-headroom";
const PLACEHOLDER: &str = "arc-runners.held";

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/stored/0.1-history", name]
        .iter()
        .collect()
}

fn read(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

async fn restore() -> Api {
    let api = Api::start().await;
    for object in read("objects.json") {
        api.put(&object);
    }
    fs::copy(fixture("history.db"), api.file(Observer::DATABASE)).unwrap();
    api
}

async fn observe(api: &Api) -> Observer {
    // The records must outlast this test.
    Observer::start(api, &["--retention=50y"]).await
}

/// A later release may add fields to a record, but must lose none.
fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match old.as_object() {
        Some(fields) => {
            for (key, old) in fields {
                assert_keeps(&new[key], old, &format!("{path}.{key}"));
            }
        }
        None => assert_eq!(new, old, "{path}"),
    }
}

async fn assert_learnt_sizes_apply(api: &Api) {
    let replica = Replica::start(api, &["--history"]).await;
    let job = json!({"jobRepositoryName": "acme/app", "jobDisplayName": "build"});
    let runner = Runner::named("next").scale_set("plain").job(job).put(api);
    eventually(
        "a job gets the size that the old release gave",
        async || {
            let pod = replica.admit(&runner.review(WORKFLOW_POD)).await.unwrap();
            let requests = pod["spec"]["containers"][0]["resources"]["requests"].clone();
            (requests == json!({"cpu": "580m", "memory": "1251Mi"}))
                .then_some(())
                .ok_or(requests)
        },
    )
    .await;
}

#[tokio::test]
async fn the_database_opens_whole_and_its_pods_replay() {
    let api = restore().await;
    let observer = observe(&api).await;
    let records = observer.records().await;
    let old = read("jobs.json");
    assert_eq!(old.len(), 5);
    for old in old {
        let new = records.iter().find(|new| new["id"] == old["id"]).unwrap();
        assert_keeps(new, &old, old["runner"].as_str().unwrap());
    }
    fs::write(
        api.file("closed.yaml"),
        "rules: [{name: closed, deny: closed}]",
    )
    .unwrap();
    observer
        .wait_for_outcomes(&format!(
            "{ENDED} live=running oom=oom-killed unseen=running"
        ))
        .await;
    let replayed = observer
        .run(&["replay", "--rules=closed.yaml", "--since=2000-01-01"])
        .await;
    assert!(replayed.contains("6 denied, 0 unknown"), "{replayed}");
}

#[tokio::test]
async fn jobs_that_run_through_the_upgrade_get_one_record_each() {
    let api = restore().await;
    let observer = observe(&api).await;
    observer
        .wait_for_outcomes(&format!(
            "{ENDED} live=running oom=oom-killed unseen=running"
        ))
        .await;
    for name in ["live", "unseen"] {
        Runner::named(name).finish(&api);
    }
    observer
        .wait_for_outcomes(&format!(
            "{ENDED} live=finished oom=oom-killed unseen=finished"
        ))
        .await;
    // Only the pod's annotation can have told it this.
    let expected = json!({"runner": "unseen", "repository": "acme/app", "job": "build", "runId": 6, "rules": ["size", "learnt"]});
    assert_keeps(&observer.records().await[0], &expected, "unseen");
}

#[tokio::test]
async fn published_sizes_still_apply() {
    assert_learnt_sizes_apply(&restore().await).await;
}

#[tokio::test]
async fn the_database_alone_gives_the_same_sizes() {
    let api = restore().await;
    for config_map in api.list("configmaps") {
        let name = config_map["metadata"]["name"].as_str().unwrap();
        if name.starts_with("podtailor-sizes") {
            api.delete("configmaps", NAMESPACE, name);
        }
    }
    let _observer = observe(&api).await;
    assert_learnt_sizes_apply(&api).await;
}

#[tokio::test]
async fn a_held_reservation_is_kept_and_handed_over() {
    let api = restore().await;
    let replica = Replica::start(&api, &["--headroom", "--runner-namespace=arc-runners"]).await;
    let held = r#"podtailor_headroom_reservations{state="held"}"#;
    until("the leader counts the reservation", async || {
        replica.process.metric(held).await > 0.0
    })
    .await;
    let recorded = read("objects.json").pop().unwrap();
    let placeholder = api.get("pods", PLACEHOLDERS, PLACEHOLDER);
    assert_eq!(placeholder["metadata"]["uid"], recorded["metadata"]["uid"]);
    assert_eq!(
        placeholder["spec"]["nodeName"],
        recorded["spec"]["nodeName"]
    );

    let runner = || api.get("pods", RUNNER_NAMESPACE, "held")["metadata"].take();
    let mut review = Runner::named("held").review(WORKFLOW_POD);
    review["request"]["userInfo"]["extra"]["authentication.kubernetes.io/pod-uid"][0] =
        runner()["uid"].take();
    let mut pod = replica.create(&review).await;
    // The reservation unpins the pod, so that the scheduler can preempt for it. The test does that here.
    assert!(pod["spec"]["nodeName"].is_null(), "{pod}");
    pod["spec"]["nodeName"] = "node-a".into();
    api.put(&pod);
    until("the reservation is handed over", async || {
        runner()["labels"]["podtailor.dev/headroom"] == "handed-over"
            && api.find("pods", PLACEHOLDERS, PLACEHOLDER).is_none()
    })
    .await;
}
