//! No runner stays gated once headroom is off in its namespace.

use std::fs;

use serde_json::{Value, json};

use super::{helm_upgrade, pod};
use crate::doctor::report;
use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, eventually, render_chart, until, yaml,
};

const HEADROOM: &str = "--set=headroom.enabled=true";

fn runner(namespace: &str, name: &str) -> Value {
    let labels = json!({"actions-ephemeral-runner": "True"});
    let mut runner = pod(namespace, name, &labels);
    runner["spec"]["containers"][0]["name"] = "runner".into();
    runner
}

/// A runner as an admission leaves it, for a cluster in which no replica runs.
async fn add_gated_runner(cluster: &Cluster, namespace: &str, name: &str) {
    let mut runner = runner(namespace, name);
    runner["metadata"]["labels"]["podtailor.dev/headroom"] = "waiting".into();
    runner["spec"]["schedulingGates"] = json!([{"name": "podtailor.dev/headroom"}]);
    eventually("the runner is created", async || {
        cluster.try_create(&runner).await
    })
    .await;
}

async fn is_gated(cluster: &Cluster, namespace: &str, name: &str) -> bool {
    cluster.get("Pod", namespace, name).await["spec"]["schedulingGates"].is_array()
}

/// Stands in for the Job controller and a kubelet: runs a hook's Job under its own account.
async fn run_job(cluster: &Cluster, name: &str) {
    let job = eventually("Helm creates the Job", async || {
        cluster.find("Job", NAMESPACE, name).await.ok_or(name)
    })
    .await;
    let spec = &job["spec"]["template"]["spec"];
    let account = spec["serviceAccountName"].as_str().unwrap();
    let mut config = yaml(&fs::read_to_string(cluster.dir().join("kubeconfig")).unwrap());
    config["users"][0]["user"]["token"] = cluster.token(NAMESPACE, account, None).await.into();
    let kubeconfig = cluster.dir().join(name);
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let args: Vec<String> = serde_json::from_value(spec["containers"][0]["args"].clone()).unwrap();
    eventually("the Job succeeds", async || {
        let mut ungate = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
        ungate.env("KUBECONFIG", &kubeconfig).args(&args);
        ungate.try_run().await
    })
    .await;

    let now = "2026-01-01T00:00:00Z";
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let status =
        json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
    let (name, patch) = (format!("{name}/status"), json!({"status": status}));
    cluster.patch("Job", NAMESPACE, &name, &patch).await;
}

#[tokio::test]
async fn helm_removes_the_gates_where_an_upgrade_or_an_uninstall_ends_headroom() {
    let cluster = Cluster::start().await;
    for namespace in ["dropped", "ending", NAMESPACE] {
        cluster.add_namespace(namespace).await;
    }
    let upgrade = async |flags: &[&str]| {
        let open = ["--set=webhook.runnerFailurePolicy=Ignore"];
        (helm_upgrade(&cluster, &[&open, flags].concat()).await).unwrap();
    };
    let all = [
        HEADROOM,
        "--set=runnerNamespaces={arc-runners,ending,dropped}",
    ];
    let fewer = [HEADROOM, "--set=runnerNamespaces={arc-runners,ending}"];
    // Helm would wait in vain if either had a Job.
    upgrade(&fewer).await;
    upgrade(&all).await;
    add_gated_runner(&cluster, RUNNER_NAMESPACE, "a").await;
    add_gated_runner(&cluster, "dropped", "a").await;

    let deployment = cluster.get("Deployment", NAMESPACE, "podtailor").await;
    let template = &deployment["spec"]["template"];
    let mut old_replica = pod(NAMESPACE, "old", &template["metadata"]["labels"]);
    old_replica["spec"] = template["spec"].clone();
    cluster.create(&old_replica).await;
    let old_replica_gates_one_more = async {
        until("the dropped namespace's gate goes", async || {
            !is_gated(&cluster, "dropped", "a").await
        })
        .await;
        add_gated_runner(&cluster, "dropped", "late").await;
        cluster.delete("Pod", NAMESPACE, "old").await;
    };
    tokio::join!(
        upgrade(&fewer),
        run_job(&cluster, "podtailor-ungate-upgrade"),
        old_replica_gates_one_more,
    );
    assert!(!is_gated(&cluster, "dropped", "late").await);
    assert!(is_gated(&cluster, RUNNER_NAMESPACE, "a").await);

    tokio::join!(upgrade(&[]), run_job(&cluster, "podtailor-ungate-upgrade"));
    assert!(!is_gated(&cluster, RUNNER_NAMESPACE, "a").await);

    // With no controller manager, a deleted namespace stays Terminating and has to be finalized.
    let finalize = cluster.dir().join("finalize.json");
    let mut home = cluster.get("Namespace", "", "podtailor-headroom").await;
    home["spec"]["finalizers"] = json!([]);
    fs::write(&finalize, home.to_string()).unwrap();
    let path = "--raw=/api/v1/namespaces/podtailor-headroom/finalize";
    (cluster.kubectl(&["replace", path, "-f", finalize.to_str().unwrap()])).await;

    upgrade(&fewer).await;
    add_gated_runner(&cluster, RUNNER_NAMESPACE, "b").await;
    cluster.delete("Namespace", "", "ending").await;
    tokio::join!(
        cluster.helm(&["uninstall", "podtailor", "-n", NAMESPACE]),
        run_job(&cluster, "podtailor-ungate"),
    );
    assert!(!is_gated(&cluster, RUNNER_NAMESPACE, "b").await);
    let own = "app.kubernetes.io/name=podtailor";
    assert!(cluster.list("ClusterRoleBinding", "", own).await.is_empty());
}

#[tokio::test]
async fn a_replica_with_other_flags_clears_up_once_no_other_runs_headroom() {
    let cluster = Cluster::start().await;
    let install = async |has_headroom: bool, namespaces: &[&str]| {
        let values = json!({"headroom": {"enabled": has_headroom}, "runnerNamespaces": namespaces});
        let setup = Podtailor::setup().by_url().args(&["--shutdown-delay=0s"]);
        // As with kubectl apply, the Roles of the earlier values stay.
        setup.values(values).start(&cluster).await
    };
    let stop = async |podtailor: Podtailor| {
        podtailor.replica(0).terminate();
        podtailor.replica(0).wait_for_exit().await;
    };
    let placeholders = async || cluster.list("Pod", "podtailor-headroom", "").await.len();

    let first = install(true, &[RUNNER_NAMESPACE, "dropped", "revoked"]).await;
    let rules = "rules: [{name: large, headroom: {requests: {cpu: 24}}}]";
    first.save_rules("large", rules).await;
    for namespace in [RUNNER_NAMESPACE, "dropped", "revoked"] {
        cluster.create(&runner(namespace, "a")).await;
        assert!(is_gated(&cluster, namespace, "a").await);
    }
    until("each has a placeholder", async || placeholders().await == 3).await;
    stop(first).await;

    (cluster.delete("RoleBinding", "revoked", "podtailor-headroom")).await;
    let second = install(true, &[RUNNER_NAMESPACE]).await;
    until("the dropped namespace's gate goes", async || {
        !is_gated(&cluster, "dropped", "a").await
    })
    .await;
    until("a gate that cannot be removed has an Event", async || {
        let events = cluster.list("Event", "revoked", "").await;
        events.iter().any(|it| it["reason"] == "GateNotRemoved")
    })
    .await;
    assert!(is_gated(&cluster, RUNNER_NAMESPACE, "a").await);
    stop(second).await;

    // The Lease stays, and nobody renews it.
    let _third = install(false, &[]).await;
    until("the last gate and placeholder go", async || {
        !is_gated(&cluster, RUNNER_NAMESPACE, "a").await && placeholders().await == 0
    })
    .await;

    let objects = render_chart(&json!({})).await.unwrap();
    let deployment = objects.iter().find(|it| it["kind"] == "Deployment");
    cluster.apply(deployment.unwrap()).await;
    let said = report(&cluster, &[]).await.unwrap_err();
    let fix = "Fix: podtailor ungate --runner-namespace revoked";
    assert!(said.contains(fix), "{said}");
}
