//! Real jobs, on static local volumes.

use std::fs;

use serde_json::json;

use super::{create_with_claim, runner, start_podtailor, volume, wait_until_free, waiting_class};
use crate::harness::{Cluster, RUNNER_NAMESPACE};

const RULES: &str = "
rules:
- name: cached
  caches:
  - {name: files, mountPath: /cache, size: 1Gi, storageClassName: local, coolDown: 1s}
";

/// Runs a job that is not root, and returns what it found in its cache.
async fn run_job(cluster: &Cluster, name: &str, repository: &str, recording: &str) -> String {
    let runner = runner(cluster, name, repository, "node-a").await;
    let mut pod = runner.recording(recording);
    crate::harness::replace_claims(&mut pod);
    pod["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .truncate(1);
    let script = format!("ls /cache && touch /cache/from-{name}");
    let changes = json!({"command": ["sh", "-c", script], "args": null, "securityContext": {"runAsUser": 1234}});
    json_patch::merge(&mut pod["spec"]["containers"][0], &changes);

    let claim = create_with_claim(&runner, &pod, "files").await;
    let pod = runner.workflow_pod_name();
    cluster
        .wait_for_phase(RUNNER_NAMESPACE, &pod, "Succeeded")
        .await;
    let found = cluster
        .kubectl(&["logs", "-n", RUNNER_NAMESPACE, &pod, "-c", "job"])
        .await;
    runner.finish().await;
    wait_until_free(cluster, &claim).await;
    found
}

#[tokio::test]
async fn the_next_job_of_a_repository_finds_its_files_and_another_repository_does_not() {
    Cluster::running_pods(async |cluster| {
        cluster
            .create(&waiting_class("local", "kubernetes.io/no-provisioner"))
            .await;
        for name in ["disk-1", "disk-2", "disk-3"] {
            let path = cluster.dir().join(name);
            fs::create_dir(&path).unwrap();
            cluster
                .create(&volume(name, "local", "node-a", path.to_str().unwrap()))
                .await;
        }
        let podtailor = start_podtailor(cluster, 1).await;
        podtailor.save_rules("caches", RULES).await;

        let (pinned, scheduled) = ("hooks-0.7.0-workflow", "hooks-0.8.1-workflow");
        assert_eq!(run_job(cluster, "first", "acme/web", pinned).await, "");
        assert_eq!(run_job(cluster, "other", "acme/api", pinned).await, "");
        assert_eq!(
            run_job(cluster, "next", "acme/web", scheduled).await,
            "from-first\n"
        );
    })
    .await;
}
