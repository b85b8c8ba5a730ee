//! A real API server stores what each example makes. `examples/tests` checks what that is.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, eventually, project_path, until, yaml,
};

fn example(name: &str) -> Value {
    yaml(&fs::read_to_string(project_path(&format!("examples/{name}.yaml"))).unwrap())
}

#[tokio::test]
async fn each_example_gives_a_pod_that_the_api_server_stores() {
    let cluster = Cluster::start().await;
    for namespace in [
        "arc-deploy",
        "arc-mirrored",
        "arc-restricted",
        "arc-trainer",
    ] {
        cluster.add_runner_namespace(namespace).await;
    }
    cluster.add_service_account("arc-deploy", "deployer").await;
    cluster.add_service_account("arc-trainer", "trainer").await;
    let podtailor = Podtailor::start(&cluster).await;

    // The example, the pod's namespace and scale set, and the rules that must apply.
    for (name, namespace, scale_set, applied) in [
        ("arm", RUNNER_NAMESPACE, "a", "arm"),
        ("cloud-identity", "arc-deploy", "deploy", "cloud-identity"),
        ("cost-labels", RUNNER_NAMESPACE, "a", "cost-labels"),
        ("gpu", RUNNER_NAMESPACE, "gpu-a", "gpu"),
        ("inherit-proxy", RUNNER_NAMESPACE, "a", "inherit-proxy"),
        ("job-sizes", RUNNER_NAMESPACE, "a", "size-small,size-large"),
        ("registry-mirror", "arc-mirrored", "a", "registry-mirror"),
        (
            "repository-identity",
            "arc-trainer",
            "trainer",
            "trainer-identity",
        ),
        ("shm", RUNNER_NAMESPACE, "a", "shm"),
        (
            "small-runner-pool",
            RUNNER_NAMESPACE,
            "small",
            "small-runner-pool",
        ),
    ] {
        podtailor.save(&example(name)).await;
        let runner = Runner::named(name)
            .namespace(namespace)
            .scale_set(scale_set)
            .create(&cluster)
            .await;
        let mut pod = runner.recording("hooks-0.8.1-workflow");
        pod["spec"]["containers"][0]["env"] =
            yaml("[{name: JOB_ARCH, value: arm64}, {name: JOB_SIZE, value: large}]");
        assert_eq!(
            runner.create(&pod).await["metadata"]["annotations"]["podtailor.dev/rules"],
            applied
        );
        cluster.delete("ConfigMap", NAMESPACE, name).await;
    }

    let runner = Runner::named("confined")
        .namespace("arc-restricted")
        .create(&cluster)
        .await;
    cluster
        .patch(
            "Namespace",
            "",
            "arc-restricted",
            &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
        )
        .await;
    let pods = [
        "hooks-0.8.1-workflow",
        "hooks-0.8.1-step",
        "hooks-0.7.0-workflow",
    ]
    .map(|hooks| runner.recording(hooks));
    for pod in &pods {
        until("the level is enforced", async || {
            runner
                .try_dry_run(pod)
                .await
                .is_err_and(|refusal| refusal.contains("violates PodSecurity"))
        })
        .await;
    }
    podtailor.save(&example("restricted")).await;
    for pod in &pods {
        let stored = eventually("the pod passes the level", async || {
            runner.try_dry_run(pod).await
        })
        .await
        .object;
        assert_eq!(
            stored["metadata"]["annotations"]["podtailor.dev/rules"],
            "restricted"
        );
    }
}

#[tokio::test]
async fn a_labelled_hook_template_or_kyverno_policy_works_as_it_is() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .values(json!({"rulesNamespaces": [RUNNER_NAMESPACE]}))
        .start(&cluster)
        .await;
    let read = |name: &str| {
        fs::read_to_string(project_path(&format!("tests/hook-templates/{name}.yaml"))).unwrap()
    };
    let mut templates = yaml(&read("configmap"));
    let mut two = templates.clone();
    two["data"]["bare"] = read("bare").into();
    until("a second template is refused", async || {
        let saved = cluster.try_apply(&two).await;
        saved.is_err_and(|refusal| refusal.contains("apply to the same pods"))
    })
    .await;
    templates["metadata"]["annotations"]["podtailor.dev/scale-sets"] = json!("other, linux-*");
    podtailor.save(&templates).await;
    let policy = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: policy}
spec:
  rules:
  - name: sender
    match: {any: [{resources: {kinds: [Pod], names: ['*-workflow']}}]}
    mutate: {patchStrategicMerge: {metadata: {labels: {+(sender): '{{ serviceAccountName }}'}}}}
";
    podtailor.save_rules("policy", policy).await;

    let runner = Runner::named("r").create(&cluster).await;
    let once = runner
        .dry_run(&runner.recording("hooks-0.8.1-workflow"))
        .await;
    assert_eq!(
        once["metadata"]["annotations"]["podtailor.dev/rules"],
        "hook-extension/content,policy/sender"
    );
    assert_eq!(
        once["metadata"]["labels"],
        json!({"runner-pod": "r", "team": "ml", "sender": "linux-large-gha-rs-kube-mode"})
    );
    assert_eq!(
        once["spec"]["imagePullSecrets"],
        json!([{"name": "registry"}])
    );

    // As if the hooks had applied the templates already.
    let mut from_hooks = runner.recording("hooks-0.8.1-workflow");
    from_hooks["spec"] = once["spec"].clone();
    assert_eq!(runner.dry_run(&from_hooks).await["spec"], once["spec"]);
}
