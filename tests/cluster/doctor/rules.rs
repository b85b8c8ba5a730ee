//! The sections on rules, and on what they need of the cluster.

use serde_json::json;

use super::{doctor_says, fails, install, passes, report, rule_setting};
use crate::harness::{Cluster, NAMESPACE, RUNNER_NAMESPACE, arc_crd, rules_config_map};

#[tokio::test]
async fn it_finds_rules_that_are_unseen_broken_or_name_what_is_not_there() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaces": ["team"], "webhook": {"validateRules": false}});
    let podtailor = install(&cluster, values, &[]).await;
    passes(
        &cluster,
        &[
            "warn  there are no rules",
            "warn  rules are not checked",
            "admitted unchanged",
        ],
    )
    .await;

    podtailor
        .save_rules(
            "gpu",
            &rule_setting(
                "gpu",
                "{serviceAccountName: trainer, priorityClassName: urgent}",
            ),
        )
        .await;
    fails(&cluster, &[
        "FAIL  the rule gpu of podtailor/gpu names the ServiceAccount trainer, which is not in arc-runners",
        "FAIL  the rule gpu of podtailor/gpu names the PriorityClass urgent",
        "FAIL  a workflow pod in arc-runners was refused, not by podtailor",
    ])
    .await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "trainer")
        .await;
    cluster
        .kubectl(&["create", "priorityclass", "urgent", "--value=0"])
        .await;
    podtailor
        .save(&rules_config_map(
            "team",
            "own",
            &rule_setting("own", "{serviceAccountName: theirs}"),
        ))
        .await;
    passes(
        &cluster,
        &[
            "podtailor/gpu holds 1 rule",
            "theirs, but reaches no namespace with runners",
            "a workflow pod in arc-runners was patched by: gpu",
        ],
    )
    .await;
    doctor_says(&cluster, &["--runner-namespace=arc-runners,team,tema"], false, &[
        "warn  the rule gpu of podtailor/gpu names the ServiceAccount trainer, which is not in team",
        "FAIL  the rule own of team/own names the ServiceAccount theirs, which is not in team\n",
        "FAIL  the runner namespace tema does not exist",
    ])
    .await;

    podtailor
        .save_rules("deny", "rules: [{name: closed, deny: closed today}]")
        .await;
    passes(
        &cluster,
        &["warn  podtailor was reached, and refused", "closed today"],
    )
    .await;

    let mut mislabelled = rules_config_map(NAMESPACE, "mislabelled", "rules: []");
    mislabelled["metadata"]["labels"]["podtailor.dev/rules"] = "True".into();
    cluster.apply(&mislabelled).await;
    for name in ["identity-7b2f9tkm4g", "identity-hc5d86fg2t"] {
        cluster
            .apply(&rules_config_map(NAMESPACE, name, "rules: []"))
            .await;
    }
    cluster
        .apply(&rules_config_map("default", "astray", "rules: []"))
        .await;
    cluster
        .apply(&rules_config_map(
            NAMESPACE,
            "typo",
            &rule_setting("typo", "{nodeSelecter: {}}"),
        ))
        .await;
    fails(
        &cluster,
        &[
            "kubectl label --overwrite -n podtailor configmap mislabelled podtailor.dev/rules=true",
            "FAIL  default/astray is not read, because podtailor does not watch",
            "add default to rulesNamespaces",
            "FAIL  2 generations of the ConfigMap podtailor/identity are in force together",
            "FAIL  podtailor/typo is broken",
            "did you mean `nodeSelector`",
        ],
    )
    .await;
}

const LACKING: &str = "
rules:
- name: mounts
  mutate:
    patchStrategicMerge:
      spec:
        runtimeClassName: gvisor
        volumes:
        - {name: a, secret: {secretName: token}}
        - {name: b, configMap: {name: settings}}
        - {name: c, persistentVolumeClaim: {claimName: models}}
        - {name: d, secret: {secretName: extra, optional: true}}
- name: cache
  match: {scaleSets: linux-larg}
  caches: [{name: cargo, mountPath: /cargo, storageClassName: fast, size: 1Gi}]
- name: room
  match: {scaleSets: [gpu]}
  headroom: {requests: {cpu: 1}}
";

const PRESENT: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: token, namespace: arc-runners}}
---
{apiVersion: v1, kind: Secret, metadata: {name: token, namespace: other}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: arc-runners}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}
";

/// A scale set that has no runner now, with the hooks that add `fs-init`.
const SCALE_SET: &str = "
apiVersion: actions.github.com/v1alpha1
kind: AutoscalingRunnerSet
metadata: {name: gpu, namespace: other}
spec:
  template:
    spec:
      containers:
      - name: runner
        image: runner
        env: [{name: ACTIONS_RUNNER_CONTAINER_HOOKS, value: /home/runner/k8s-novolume/index.js}]
";

const SIZES: &str = "
rules:
- name: sizes
  mutate:
    patchStrategicMerge:
      spec:
        containers:
        - {name: $job, resources: {requests: {cpu: 2}}}
        - {name: $services, resources: {requests: {cpu: 100m}}}
- name: runners
  match: {pods: runner, namespaces: arc-runners}
  mutate: {patchStrategicMerge: {metadata: {labels: {cost: ci}}}}
- name: rare
  preconditions: [\"job.name == 'release'\"]
  mutate: {patchStrategicMerge: {spec: {hostname: release}}}
";

/// The Pod's schema allows it, and only the API server's validation does not.
const FOR_ONE_REPOSITORY: &str = "
rules:
- name: deadline
  match: {repositories: acme/web*, env: {SLOW: 'yes'}, images: 'rust:*', runnerSelector: {matchLabels: {a: b}}}
  mutate: {patchStrategicMerge: {spec: {activeDeadlineSeconds: -1}}}
";

#[tokio::test]
async fn it_finds_what_the_cluster_lacks_and_tries_each_rule() {
    let cluster = Cluster::start().await;
    cluster.apply_yaml(&arc_crd("AutoscalingRunnerSet")).await;
    let values = json!({"runnerNamespaces": [RUNNER_NAMESPACE], "headroom": {"enabled": true}});
    let podtailor = install(&cluster, values, &[]).await;
    cluster.add_namespace("other").await;
    cluster.apply_yaml(SCALE_SET).await;

    podtailor.save_rules("mine", LACKING).await;
    fails(&cluster, &[
        "FAIL  the rule mounts of podtailor/mine names the Secret token, which is not in arc-runners, other",
        "names the ConfigMap settings, which is not in",
        "names the PersistentVolumeClaim models, which is not in",
        "names the RuntimeClass gvisor, which is not in the cluster",
        "names the StorageClass fast, which is not in the cluster",
        "\"linux-larg\" in match.scaleSets, which matches no scale set that the rule can reach: did you mean `linux-large`",
        "FAIL  the rule cache of podtailor/mine uses caches, but that feature is off",
        "FAIL  the rule room of podtailor/mine uses headroom, which has no effect outside runnerNamespaces: in other",
    ])
    .await;
    cluster.apply_yaml(PRESENT).await;
    let said = report(&cluster, &[]).await.unwrap_err();
    assert!(said.contains("warn  the rule mounts of podtailor/mine names the ConfigMap settings, which is not in other"), "{said}");
    assert!(
        !said.contains("the Secret token") && !said.contains("the Secret extra"),
        "{said}"
    );
    assert!(!said.contains("RuntimeClass"), "{said}");

    podtailor.save_rules("mine", FOR_ONE_REPOSITORY).await;
    fails(&cluster, &[
        "FAIL  the API server would refuse a workflow pod (hooks 0.7) in arc-runners (rules applied: deadline)",
        "invalid: spec.activeDeadlineSeconds",
    ])
    .await;

    podtailor.save_rules("mine", SIZES).await;
    for namespace in [RUNNER_NAMESPACE, "other"] {
        add_quota(&cluster, namespace).await;
    }
    fails(&cluster, &[
        "FAIL  the API server would refuse a workflow pod (hooks 0.8) in other (rules applied: sizes)",
        "warn  the API server would refuse a workflow pod (hooks 0.8) in arc-runners",
        "must specify requests.cpu for: fs-init",
    ])
    .await;
    for namespace in [RUNNER_NAMESPACE, "other"] {
        // Its limit is below the rule's request, and podtailor raises it.
        let limits = json!([{"type": "Container", "default": {"cpu": "1"}}]);
        let metadata = json!({"name": "defaults", "namespace": namespace});
        let spec = json!({"limits": limits});
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}))
            .await;
    }
    passes(
        &cluster,
        &[
            "2 of 3 rules were tried on a made-up job. No such job matched: rare",
            "0 warned",
        ],
    )
    .await;
}

/// With the status that the controller manager would write.
async fn add_quota(cluster: &Cluster, namespace: &str) {
    let hard = json!({"requests.cpu": "100"});
    let metadata = json!({"name": "ci", "namespace": namespace});
    let spec = json!({"hard": hard});
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}))
        .await;
    let status = json!({"status": {"hard": hard, "used": {"requests.cpu": "0"}}});
    cluster
        .patch("ResourceQuota", namespace, "ci/status", &status)
        .await;
}

#[tokio::test]
async fn it_tries_unsaved_rules_finds_dropped_fields_and_counts_as_no_job() {
    let cluster = Cluster::start().await;
    let label = json!({"podtailor.dev/tenant": "true"});
    let podtailor = install(
        &cluster,
        json!({"rulesNamespaceSelector": {"matchLabels": label}}),
        &[],
    )
    .await;
    cluster
        .patch(
            "Namespace",
            "",
            RUNNER_NAMESPACE,
            &json!({"metadata": {"labels": label}}),
        )
        .await;
    podtailor
        .save(&rules_config_map(
            RUNNER_NAMESPACE,
            "own",
            "rules: [{name: own}]",
        ))
        .await;
    let closed = "rules: [{name: closed, deny: closed today}]";
    podtailor.save_rules("site", closed).await;
    passes(&cluster, &["closed today", "arc-runners/own holds 1 rule"]).await;
    let denied = r#"podtailor_admissions_total{result="denied"}"#;
    assert!(podtailor.metric(denied).await < 1.0);

    // This field is behind a feature gate that is off.
    let edit = rules_config_map(
        NAMESPACE,
        "site",
        &rule_setting("named", "{hostnameOverride: build}"),
    );
    let file = cluster.dir().join("edit.json");
    std::fs::write(&file, edit.to_string()).unwrap();
    let phrases = [
        "--rules holds 1 rule",
        "it leaves out spec.hostnameOverride",
        "2 of 2 rules were tried",
    ];
    doctor_says(
        &cluster,
        &["--rules", file.to_str().unwrap()],
        true,
        &phrases,
    )
    .await;
}
