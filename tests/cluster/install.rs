//! The chart, the plain YAML, the image and `certs/install`.

mod chart;
mod example;
mod features;
mod keeping;
mod platforms;
mod reference;
mod release;
mod ungating;

use serde_json::{Value, json};

use crate::harness::{
    BUSYBOX, Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually,
    project_path, recording, replace_claims, rules_config_map, until, yaml,
};

const RULES: &str = "
rules:
- name: greeting
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - name: $job
          env: [{name: GREETING, value: '${{ container.name }} was tailored'}]
";

fn pod(namespace: &str, name: &str, labels: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"containers": [{"name": "job", "image": BUSYBOX}]},
    })
}

/// Installs or upgrades the release, with no wait for pods. It gives Helm's notes, or its complaint.
async fn helm_upgrade(cluster: &Cluster, flags: &[&str]) -> Result<String, String> {
    let mut helm = cluster.command("helm");
    helm.args(["upgrade", "--install", "podtailor", "manifests/chart"])
        .args([
            "--namespace",
            NAMESPACE,
            "--create-namespace",
            "--reset-values",
        ]);
    helm.args(flags).try_run().await
}

/// Waits until [`RULES`] patch a workflow pod.
async fn wait_until_patched(cluster: &Cluster) {
    eventually("workflow pods are patched", async || {
        let pod = cluster
            .try_dry_run(&recording("hooks-0.8.1-workflow"))
            .await?
            .object;
        let rules = &pod["metadata"]["annotations"]["podtailor.dev/rules"];
        rules
            .is_string()
            .then_some(())
            .ok_or("unchanged".to_owned())
    })
    .await;
}

/// Waits until nothing is called for a workflow pod, and nothing cluster-wide is left.
async fn wait_until_gone(cluster: &Cluster) {
    eventually("workflow pods are admitted unchanged", async || {
        let pod = cluster
            .try_dry_run(&recording("hooks-0.8.1-workflow"))
            .await?
            .object;
        let annotations = &pod["metadata"]["annotations"];
        annotations
            .is_null()
            .then_some(())
            .ok_or(annotations.to_string())
    })
    .await;
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
        "ClusterRole",
        "ClusterRoleBinding",
    ] {
        let left = cluster
            .list(kind, "", "app.kubernetes.io/name=podtailor")
            .await;
        assert!(left.is_empty(), "{left:?}");
    }
}

/// What podtailor has written: its last good rules, its certificates, and each `caBundle`.
async fn state(cluster: &Cluster) -> Vec<Value> {
    let last_good = eventually("the last good rules are kept", async || {
        let config_map = cluster
            .get("ConfigMap", NAMESPACE, "podtailor-last-good")
            .await;
        config_map.get("data").cloned().ok_or("empty")
    })
    .await;
    let secret = cluster.get("Secret", NAMESPACE, "podtailor-tls").await;
    assert!(secret["data"]["tls.crt"].is_string());
    let webhooks = cluster
        .get("MutatingWebhookConfiguration", "", "000-podtailor")
        .await;
    vec![
        last_good,
        secret["data"].clone(),
        webhooks["webhooks"].clone(),
    ]
}

/// With no replica left, nothing can repair what is wiped next.
async fn stop_and_read_state(cluster: &Cluster) -> Vec<Value> {
    let delete = [
        "delete",
        "deployment/podtailor",
        "--cascade=foreground",
        "-n",
        NAMESPACE,
    ];
    cluster.kubectl(&delete).await;
    state(cluster).await
}

async fn doctor(cluster: &Cluster) -> String {
    let report = crate::doctor::report(cluster, &[]).await;
    report.unwrap_or_else(|report| panic!("{report}"))
}

#[tokio::test]
async fn the_chart_installs_an_image_that_patches_pods_and_leaves_nothing_behind() {
    Cluster::running_image(async |cluster| {
        let mut values = json!({
            "rules": yaml(RULES)["rules"],
            // The port that private GKE clusters leave open.
            "port": 10250,
            // As some platforms add it. Nothing listens there, in the pod's own network.
            "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://127.0.0.1:3128"}],
        });
        cluster.install_chart(&values).await;
        wait_until_patched(cluster).await;

        let runner = Runner::named("small-1")
            .edit(replace_claims)
            .create(cluster)
            .await;
        runner
            .create(&runner.recording("hooks-0.8.1-workflow"))
            .await;
        let name = runner.workflow_pod_name();
        cluster
            .wait_for_phase(RUNNER_NAMESPACE, &name, "Running")
            .await;
        let exec = [
            "exec",
            "-n",
            RUNNER_NAMESPACE,
            &name,
            "-c",
            "job",
            "--",
            "env",
        ];
        let variables = cluster.kubectl(&exec).await;
        assert!(
            variables.contains("GREETING=job was tailored\n"),
            "{variables}"
        );
        runner.finish().await;

        let report = doctor(cluster).await;
        assert!(report.contains("0 warned, 0 failed"), "{report}");

        let before = stop_and_read_state(cluster).await;
        values["replicas"] = 0.into();
        cluster.install_chart(&values).await;
        assert_eq!(state(cluster).await, before);

        let workflow = recording("hooks-0.8.1-workflow");
        cluster.try_dry_run(&workflow).await.unwrap_err();
        values["replicas"] = 1.into();
        cluster.install_chart(&values).await;
        wait_until_patched(cluster).await;

        cluster
            .helm(&["uninstall", "podtailor", "-n", NAMESPACE])
            .await;
        wait_until_gone(cluster).await;
    })
    .await;
}

#[tokio::test]
async fn the_plain_yaml_is_the_whole_set_up_and_can_be_applied_again() {
    Cluster::running_image(async |cluster| {
        cluster.kubectl(&["create", "namespace", NAMESPACE]).await;
        cluster
            .kubectl(&["apply", "-f", "manifests/podtailor.yaml"])
            .await;
        cluster.wait_for_rollout().await;
        cluster
            .apply(&rules_config_map(NAMESPACE, "mine", RULES))
            .await;
        wait_until_patched(cluster).await;

        let before = stop_and_read_state(cluster).await;
        cluster.kubectl(&["apply", "-k", "manifests"]).await;
        assert_eq!(state(cluster).await, before);
        wait_until_patched(cluster).await;

        cluster
            .kubectl(&["delete", "-k", "manifests", "--wait=false"])
            .await;
        wait_until_gone(cluster).await;
    })
    .await;
}

#[tokio::test]
async fn the_script_installs_a_certificate_and_a_new_ca_joins_the_old() {
    Cluster::running_image(async |cluster| {
        let install = async |dir: &str| {
            let mut script = cluster.command(project_path("certs/install"));
            script
                .arg("--dir")
                .arg(cluster.dir().join(dir))
                .try_run()
                .await
        };
        let authorities = async || {
            let template =
                "go-template={{(index .webhooks 0).clientConfig.caBundle | base64decode}}";
            let get = [
                "get",
                "mutatingwebhookconfiguration/000-podtailor",
                "-o",
                template,
            ];
            cluster
                .kubectl(&get)
                .await
                .matches("BEGIN CERTIFICATE")
                .count()
        };
        assert!(
            install("first")
                .await
                .unwrap_err()
                .contains("install the chart first")
        );

        let values = json!({"rules": RULES, "replicas": 1, "tls": {"source": "secret"}});
        cluster.start_installing_chart(&values).await;
        install("first").await.unwrap();
        wait_until_patched(cluster).await;

        install("first").await.unwrap();
        assert_eq!(authorities().await, 1);
        install("second").await.unwrap();
        cluster.install_chart(&values).await;
        assert_eq!(authorities().await, 2);
        wait_until_patched(cluster).await;
        assert!(doctor(cluster).await.contains("is trusted by"));
    })
    .await;
}

#[tokio::test]
async fn with_no_replica_only_runners_and_what_the_hooks_create_are_refused() {
    let cluster = Cluster::start().await;
    let runner = Runner::named("small-1").create(&cluster).await;
    let mut next_runner = runner.pod.clone();
    next_runner["metadata"] = pod(
        RUNNER_NAMESPACE,
        "small-2",
        &runner.pod["metadata"]["labels"],
    )["metadata"]
        .take();
    let _registered = Podtailor::setup().replicas(0).start(&cluster).await;
    for object in [
        &runner.recording("hooks-0.7.0-workflow"),
        &runner.recording("hooks-0.7.0-step-job"),
        &next_runner,
    ] {
        // ARC tries again after an internal error, and gives a runner up that is forbidden.
        until("it is refused", async || {
            let answer = cluster.try_dry_run(object).await;
            answer.is_err_and(|why| {
                why.starts_with("Internal error occurred: failed calling webhook")
            })
        })
        .await;
    }

    cluster
        .create(&pod(RUNNER_NAMESPACE, "other", &json!({})))
        .await;
    cluster
        .apply(&rules_config_map(NAMESPACE, "mended", RULES))
        .await;
    // Not even the label holds up a pod there.
    for namespace in [NAMESPACE, "kube-system"] {
        cluster.add_namespace(namespace).await;
        cluster
            .create(&pod(namespace, "own", &json!({"runner-pod": "x"})))
            .await;
    }
}

#[tokio::test]
async fn doctor_names_the_restrictions_that_an_outage_would_switch_off() {
    let cluster = Cluster::start().await;
    let flags = [
        "--set=webhook.runnerFailurePolicy=Ignore,webhook.timeoutSeconds=10",
        "--set=rules[0].name=closed,rules[0].match.pods={workflow,runner},rules[0].deny=closed",
    ];
    helm_upgrade(&cluster, &flags).await.unwrap();
    let said = crate::doctor::report(&cluster, &[]).await.unwrap_err();
    for phrase in [
        "ok    000-podtailor sends podtailor the Jobs of container steps (failurePolicy: Fail)",
        "warn  while podtailor is down, runner pods are created with no rule applied",
        "FAIL  while podtailor is down, runner pods escape:\n        the rule closed of",
        "Fix: Set webhook.runnerFailurePolicy=Fail.",
        "Fix: Set webhook.timeoutSeconds=30.",
    ] {
        assert!(said.contains(phrase), "{phrase}: {said}");
    }
    assert!(!said.contains("workflow pods escape"), "{said}");
}
