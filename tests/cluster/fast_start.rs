//! Fast start: `node` with pods that really run, and `image` on an API server.

use serde_json::{Value, json};

use crate::harness::{Cluster, Podtailor, RUNNER_NAMESPACE, Runner, replace_claims};

#[tokio::test]
async fn a_job_reads_the_nodes_store_and_cannot_write_to_it() {
    Cluster::running_pods(async |cluster| {
        let podtailor = Podtailor::start(cluster).await;
        podtailor
            .save_rules("fast", "rules: [{name: fast, fastStart: node}]")
            .await;
        let runner = Runner::named("fast")
            .edit(replace_claims)
            .edit(|pod| pod["spec"]["nodeSelector"] = json!({}));
        let runner = runner.create(cluster).await;
        cluster
            .wait_for_phase(RUNNER_NAMESPACE, "fast", "Running")
            .await;
        // The job follows its runner.
        podtailor.save_rules("fast", "rules: []").await;
        let mut pod = runner.recording("hooks-0.8.1-workflow");
        pod["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .truncate(1);
        runner.create(&pod).await;
        cluster
            .wait_for_phase(RUNNER_NAMESPACE, "fast-workflow", "Running")
            .await;
        for (pod, file) in [
            ("fast", "/home/runner/externals/node"),
            ("fast-workflow", "/__e/node"),
        ] {
            let check = format!("readlink {file} && test -f {file} && ! touch {file}");
            let said = cluster
                .kubectl(&[
                    "exec",
                    "-n",
                    RUNNER_NAMESPACE,
                    pod,
                    "--",
                    "sh",
                    "-c",
                    &check,
                ])
                .await;
            assert!(said.starts_with("/podtailor/externals/"), "{said}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_image_volume_passes_the_restricted_level() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor
        .save_rules(
            "fast",
            "rules: [{name: fast, fastStart: image, hostPorts: drop}]",
        )
        .await;
    let level =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster
        .patch("Namespace", "", RUNNER_NAMESPACE, &level)
        .await;
    let runner = Runner::named("fast").edit(restrict).create(&cluster).await;
    for recording in ["hooks-0.7.0-workflow", "hooks-0.8.1-workflow"] {
        let mut pod = runner.recording(recording);
        restrict(&mut pod);
        let stored = runner.dry_run(&pod).await;
        let image = &stored["spec"]["volumes"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["image"];
        assert_eq!(
            image["reference"],
            runner.pod["spec"]["containers"][0]["image"]
        );
    }
}

fn restrict(pod: &mut Value) {
    pod["spec"]["securityContext"] =
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    for list in ["initContainers", "containers"] {
        for container in pod["spec"][list].as_array_mut().into_iter().flatten() {
            container["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        }
    }
}
