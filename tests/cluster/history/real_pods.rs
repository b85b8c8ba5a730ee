//! History and sizing from end to end: the chart, the image, a kubelet and a port-forward.

use std::{fs, net::TcpStream, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};

use super::{SECRET, expect_event, workflow_pod};
use crate::harness::{
    Cluster, NAMESPACE, RUNNER_NAMESPACE, Run, Runner, eventually, eventually_within, node, yaml,
};

const RULES: &str = "
rules:
- name: learnt
  match: {jobs: [small, large]}
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {memory: 512Mi}}}]}}}
  sizing: {max: {cpu: 1, memory: 1Gi}}
- {name: closed, match: {jobs: denied}, deny: no such jobs here}
- name: account
  match: {jobs: not-created}
  mutate: {patchStrategicMerge: {spec: {serviceAccountName: absent}}}
- name: pool
  match: {jobs: unschedulable}
  mutate: {patchStrategicMerge: {spec: {nodeSelector: {pool: absent}}}}
- name: huge
  match: {jobs: rejected}
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {requests: {cpu: 500}}}]}}}
- name: mirror
  match: {jobs: image-pull}
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, image: absent, imagePullPolicy: Never}]}}}
- name: ca
  match: {jobs: not-started}
  mutate:
    patchStrategicMerge:
      spec:
        volumes: [{name: ca, secret: {secretName: absent}}]
        containers: [{name: $job, volumeMounts: [{name: ca, mountPath: /ca}]}]
- name: tight
  match: {jobs: oom-killed}
  mutate: {patchStrategicMerge: {spec: {containers: [{name: $job, resources: {limits: {memory: 24Mi}}}]}}}
";
/// Each outcome, with its Event and what `why` must say of it.
const ENDINGS: [(&str, &str, &str); 9] = [
    ("finished", "", "started after"),
    ("denied", "PodDenied", "rule closed: no such jobs here"),
    (
        "not-created",
        "PodNotCreated",
        "the ServiceAccount absent exists",
    ),
    (
        "unschedulable",
        "PodUnschedulable",
        "didn't match Pod's node affinity/selector",
    ),
    ("rejected", "PodRejected", "OutOfcpu"),
    ("image-pull", "PodImagePullFailed", "ErrImageNeverPull"),
    (
        "not-started",
        "PodNotStarted",
        "secret \"absent\" not found",
    ),
    (
        "oom-killed",
        "PodOOMKilled",
        "the rule tight set spec.containers.job.resources.limits.memory to 24Mi",
    ),
    ("evicted", "PodEvicted", "Eviction API"),
];
/// Jobs of one scale set, with the MiB that each holds.
const SIZED: [(&str, u64); 2] = [("small", 12), ("large", 48)];

#[tokio::test]
async fn every_ending_is_explained_and_sizes_are_learnt_from_the_kubelet() {
    Cluster::running_image(async |cluster| {
        install(cluster).await;
        let endings = join_all(
            (1..)
                .zip(ENDINGS)
                .map(|(run, ending)| end_in(cluster, run, ending)),
        );
        let runs = SIZED
            .into_iter()
            .flat_map(|job| (0..3).map(move |run| run_sized(cluster, job, run)));
        tokio::join!(endings, join_all(runs));

        for (job, held) in SIZED {
            let runner = runner(cluster, &format!("{job}-next"), job, 100).await;
            let pod = eventually("the size is learnt", async || {
                let pod = runner.dry_run(&workflow_pod(&runner, "true")).await;
                let said = &pod["metadata"]["annotations"]["podtailor.dev/sizing"];
                if said.to_string().contains("from 3 runs") {
                    Ok(pod)
                } else {
                    Err(said.clone())
                }
            })
            .await;
            let request = pod["spec"]["containers"][0]["resources"]["requests"]["memory"]
                .as_str()
                .unwrap();
            assert_eq!(
                request, "410Mi",
                "the first step down from 512Mi, for {held}Mi"
            );
        }
        let sizes = ask(cluster, &["sizes"]).await.unwrap();
        assert!(
            sizes.contains("the limit of 24Mi is too low") && sizes.contains("would have saved"),
            "{sizes}"
        );

        let rules = cluster.dir().join("rules.yaml");
        fs::write(&rules, RULES).unwrap();
        let replayed = ask(cluster, &["replay", "--rules", rules.to_str().unwrap()])
            .await
            .unwrap();
        assert!(
            replayed.ends_with("15 the same, 0 changed, 0 denied, 0 unknown\n"),
            "{replayed}"
        );
        let log = cluster
            .kubectl(&["logs", "-n", NAMESPACE, "deployment/podtailor-observer"])
            .await;
        assert!(
            log.contains(r#""outcome":"evicted""#) && !log.contains(SECRET),
            "{log}"
        );
        println!(
            "{sizes}\n{}\n{}",
            ask(cluster, &["jobs"]).await.unwrap(),
            ask(cluster, &["usage", "--by=job"]).await.unwrap()
        );

        let copy = cluster.dir().join("copy.db").display().to_string();
        ask(cluster, &["backup", &copy]).await.unwrap();
        let listed = ask(cluster, &["jobs", "--failed", "--database", &copy])
            .await
            .unwrap();
        assert!(listed.contains("oom-killed"), "{listed}");

        let observer = &cluster
            .list("Pod", NAMESPACE, "app.kubernetes.io/component=observer")
            .await[0];
        let connect =
            |port| TcpStream::connect((observer["status"]["podIP"].as_str().unwrap(), port));
        assert!(
            connect(8080).is_ok() && connect(8081).is_err(),
            "only the admin port is on the pod's address"
        );
    })
    .await;
}

async fn install(cluster: &Cluster) {
    let disk = cluster.dir().join("disk");
    fs::create_dir(&disk).unwrap();
    cluster
        .apply_yaml(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: history}}, spec: {{
               capacity: {{storage: 5Gi}}, accessModes: [ReadWriteOnce], local: {{path: {}}},
               nodeAffinity: {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: Exists}}]}}]}}}}}}}}",
            disk.display()
        ))
        .await;
    // The runners' pods need not run, so they go to a node with no kubelet.
    let mut idle = node("node-b", &json!({}), &json!({}));
    idle["spec"]["unschedulable"] = true.into();
    cluster.create(&idle).await;
    let ca = fs::read_to_string(cluster.dir().join("kubelet-pki/kubelet.crt")).unwrap();
    let history = json!({"enabled": true, "usageSource": "kubelet", "kubeletCA": ca, "extraArgs": ["--usage-interval=2s"]});
    cluster
        .install_chart(&json!({"replicas": 1, "rules": yaml(RULES)["rules"], "history": history}))
        .await;
    eventually("the observer answers", async || {
        ask(cluster, &["jobs"]).await
    })
    .await;
}

async fn ask(cluster: &Cluster, args: &[&str]) -> Result<String, String> {
    cluster
        .command(env!("CARGO_BIN_EXE_podtailor"))
        .args(args)
        .try_run()
        .await
}

async fn runner(cluster: &Cluster, name: &str, job: &str, run: u64) -> Runner {
    let job = json!({"jobDisplayName": job, "workflowRunId": run});
    Runner::named(name)
        .node("node-b")
        .job(&job)
        .create(cluster)
        .await
}

async fn end_in(cluster: &Cluster, run: u64, (outcome, event, cause): (&str, &str, &str)) {
    let runner = runner(cluster, outcome, outcome, run).await;
    // Under cgroup v1, only the death of a container's first process shows in its status.
    let mut pod = workflow_pod(
        &runner,
        if outcome == "oom-killed" {
            "exec tail /dev/zero"
        } else {
            "exec sleep 999"
        },
    );
    if outcome == "rejected" {
        pod["spec"]["nodeName"] = "node-a".into();
    }
    let (name, created) = (runner.workflow_pod_name(), runner.try_create(&pod).await);
    assert_eq!(
        created.is_err(),
        matches!(outcome, "denied" | "not-created"),
        "{created:?}"
    );
    if matches!(outcome, "finished" | "evicted") {
        cluster
            .wait_for_phase(RUNNER_NAMESPACE, &name, "Running")
            .await;
    }
    if outcome == "evicted" {
        let eviction = cluster.dir().join("eviction.json");
        fs::write(
            &eviction,
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
                .to_string(),
        )
        .unwrap();
        let path = format!("/api/v1/namespaces/{RUNNER_NAMESPACE}/pods/{name}/eviction");
        cluster
            .kubectl(&["create", "--raw", &path, "-f", eviction.to_str().unwrap()])
            .await;
    }
    if !event.is_empty() {
        expect_event(cluster, &runner, event, &[]).await;
    }
    cluster.delete("Pod", RUNNER_NAMESPACE, &name).await;
    let url = format!("https://github.com/acme/trainer/actions/runs/{run}");
    let what = format!("`why` explains {outcome}");
    let why = eventually(&what, async || {
        let why = ask(cluster, &["why", &url]).await?;
        if why.starts_with(&format!("{outcome}: {outcome}\n")) && why.contains(cause) {
            Ok(why)
        } else {
            Err(why)
        }
    });
    println!("{}", why.await);
}

async fn run_sized(cluster: &Cluster, (job, held): (&str, u64), run: u64) {
    let runner = runner(cluster, &format!("{job}-{run}"), job, 50 + run).await;
    runner
        .create(&workflow_pod(
            &runner,
            &format!("dd if=/dev/zero of=/dev/shm/held bs=1M count={held}; exec sleep 999"),
        ))
        .await;
    eventually_within(Duration::from_mins(4), "the peak is sampled", async || {
        // The kubelet measures only every 10 to 15 s.
        tokio::time::sleep(Duration::from_secs(4)).await;
        let records: Value =
            serde_json::from_str(&ask(cluster, &["why", &runner.name, "-o", "json"]).await?)
                .unwrap();
        let usage = &records[0]["usage"];
        (usage["peak"]["memoryBytes"].as_u64() >= Some(held << 20)
            && usage["samples"].as_u64() >= Some(3))
        .then_some(())
        .ok_or(usage.to_string())
    })
    .await;
    cluster
        .delete("Pod", RUNNER_NAMESPACE, &runner.workflow_pod_name())
        .await;
}
