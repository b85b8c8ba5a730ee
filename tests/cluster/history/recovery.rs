//! The observer through `kill -9`, a restart of the API server, and a full disk.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use super::{SECRET, job_state, observer::Observer, workflow_pod, write_status};
use crate::harness::{Cluster, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_podtailor");
const RULES: &str = "
rules:
- name: size
  match: {repositories: acme/*}
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 64Mi}}}]}}}
- name: closed
  match: {scaleSets: closed}
  deny: closed to ${{ object.spec.containers[0].args[0] }}
";

/// Waits until these are all the records, as `runner=outcome`.
async fn expect_records(observer: &Observer, expected: &str) {
    eventually(&format!("the records are {expected}"), async || {
        let name =
            |record: &Value| format!("{}={}", record["runner"], record["outcome"]).replace('"', "");
        let mut found: Vec<_> = observer.records().await.iter().map(name).collect();
        found.sort();
        (found.join(" ") == expected).then_some(()).ok_or(found)
    })
    .await;
}

#[tokio::test]
async fn no_record_is_lost_or_doubled_and_none_holds_a_secret() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .values(json!({"history": {"enabled": true}}))
        .start(&cluster)
        .await;
    podtailor.save_rules("rules", RULES).await;
    let database = cluster.dir().join("history.db");
    let observer = Observer::start(&cluster, &[PROGRAM], &database).await;

    let closed = Runner::named("a")
        .scale_set("closed")
        .create(&cluster)
        .await;
    closed
        .try_create(&workflow_pod(&closed, "true"))
        .await
        .unwrap_err();
    let (ends_unseen, outlives, killed) = (
        start(&cluster, "b").await,
        start(&cluster, "c").await,
        start(&cluster, "d").await,
    );
    write_status(
        &cluster,
        &killed,
        job_state(
            "Failed",
            &json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
        ),
    )
    .await;
    expect_records(&observer, "a=denied b=running c=running d=oom-killed").await;

    observer.kill().await;
    end(&cluster, &ends_unseen).await;
    let starts_unseen = start(&cluster, "e").await;
    let observer = Observer::start(&cluster, &[PROGRAM], &database).await;
    expect_records(
        &observer,
        "a=denied b=unknown c=running d=oom-killed e=running",
    )
    .await;

    cluster.stop_api_server().await;
    cluster.start_api_server().await;
    end(&cluster, &outlives).await;
    end(&cluster, &killed).await;
    expect_records(
        &observer,
        "a=denied b=unknown c=finished d=oom-killed e=running",
    )
    .await;
    end(&cluster, &starts_unseen).await;
    expect_records(
        &observer,
        "a=denied b=unknown c=finished d=oom-killed e=finished",
    )
    .await;
    for runner in [&closed, &ends_unseen, &outlives, &killed, &starts_unseen] {
        runner.finish().await;
    }
    until("each job is logged once", async || {
        let mut lines = BTreeMap::new();
        for record in observer
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        {
            *lines.entry(record["runner"].to_string()).or_insert(0) += 1;
        }
        lines.into_values().eq([1; 5])
    })
    .await;

    ask_about(&cluster).await;
    for file in ["history.db", "history.db-wal", "history.log"] {
        assert!(
            !String::from_utf8_lossy(&fs::read(cluster.dir().join(file)).unwrap()).contains(SECRET),
            "{file}"
        );
    }
    assert!(!podtailor.replica(0).log().contains(SECRET));

    a_full_disk_loses_nothing(&cluster, &podtailor).await;
}

async fn start(cluster: &Cluster, name: &str) -> Runner {
    let runner = Runner::named(name).create(cluster).await;
    let stored = runner.create(&workflow_pod(&runner, "sleep 999")).await;
    let note = &stored["metadata"]["annotations"]["podtailor.dev/history"];
    assert!(!note.as_str().unwrap().contains(SECRET));
    write_status(cluster, &runner, json!({"phase": "Running"})).await;
    runner
}

async fn end(cluster: &Cluster, runner: &Runner) {
    let name = runner.workflow_pod_name();
    cluster.delete("Pod", RUNNER_NAMESPACE, &name).await;
}

async fn a_full_disk_loses_nothing(cluster: &Cluster, podtailor: &Podtailor) {
    // A small file system that only this observer sees. It lists the Event about the denied job again.
    let disk = tempfile::tempdir().unwrap();
    let mount = format!(
        "mount -t tmpfs -o size=2m tmpfs {} && exec \"$0\" \"$@\"",
        disk.path().display()
    );
    let launcher = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        &mount,
        PROGRAM,
    ];
    let observer = Observer::start(cluster, &launcher, &disk.path().join("small.db")).await;
    expect_records(&observer, "a=denied").await;
    let filler = format!(
        "/proc/{}/root{}/filler",
        observer.pid(),
        disk.path().display()
    );
    fs::write(&filler, vec![1; 3 << 20]).unwrap_err();
    podtailor.wait_until_called().await;
    end(cluster, &start(cluster, "f").await).await;
    // The reserve makes the room.
    expect_records(&observer, "a=denied f=finished").await;
    assert!(observer.log().contains("the disk is full"));
}

/// The commands, on the file of a running observer in a cluster that has no source of usage.
async fn ask_about(cluster: &Cluster) {
    let ask = async |args: &[&str]| {
        let mut command = cluster.command(PROGRAM);
        command
            .args(args)
            .arg("--database")
            .arg(cluster.dir().join("history.db"))
            .try_run()
            .await
    };
    let json =
        |text: Result<String, String>| serde_json::from_str::<Value>(&text.unwrap()).unwrap();
    let failed = json(ask(&["jobs", "--failed", "--scale-set=linux-large", "-o", "json"]).await);
    let expected = json!({
        "namespace": RUNNER_NAMESPACE, "runner": "d", "pod": "d-workflow", "scaleSet": "linux-large", "repository": "acme/trainer",
        "workflow": "ci.yml", "job": "test (gpu)", "runId": 18_273_645_501_u64, "rules": ["size"], "outcome": "oom-killed",
    });
    assert_eq!(failed.as_array().unwrap().len(), 1);
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(failed[0][field], *value, "{field}");
    }
    let why = ask(&["why", "d"]).await.unwrap();
    for words in [
        "the rule size set spec.containers.job.resources.limits.memory to 64Mi",
        "install metrics-server",
    ] {
        assert!(why.contains(words), "{why}");
    }
    assert!(
        ask(&["why", "1"])
            .await
            .unwrap_err()
            .contains("no job of the run 1")
    );
    assert_eq!(json(ask(&["usage", "-o", "json"]).await)[0]["jobs"], 5);

    let rules = cluster.dir().join("rules.yaml");
    let replay = async |text: &str, flags: &str| {
        fs::write(&rules, text).unwrap();
        let mut words = vec![
            "replay",
            "--rules",
            rules.to_str().unwrap(),
            "-o",
            "json",
            "--fail-on",
        ];
        words.extend(flags.split(' '));
        ask(&words).await
    };
    let counts = |report: Value| {
        ["jobs", "changed", "denied", "unknown"].map(|count| report[count].as_u64().unwrap())
    };
    assert_eq!(counts(json(replay(RULES, "changed").await)), [5, 0, 0, 0]);
    let larger = RULES.replace("64Mi", "1Gi");
    assert_eq!(counts(json(replay(&larger, "denied").await)), [5, 4, 0, 0]);
    for flags in ["changed", "denied --repository acme/typo"] {
        assert!(replay(&larger, flags).await.is_err(), "{flags}");
    }
    let unsure = "rules: [{name: new, match: {env: {DATABASE_URL: other}}, deny: closed}]";
    assert!(replay(unsure, "denied").await.is_err());
    let allowed = replay(unsure, "denied --allow-unknown").await;
    assert_eq!(counts(json(allowed)), [5, 0, 0, 5]);
    assert!(
        replay("rules: [{name: all, deny: closed}]", "denied")
            .await
            .unwrap_err()
            .contains("\"denied\": 4")
    );

    let without = cluster
        .command(PROGRAM)
        .arg("jobs")
        .try_run()
        .await
        .unwrap_err();
    assert!(without.contains("history.enabled"), "{without}");
}
