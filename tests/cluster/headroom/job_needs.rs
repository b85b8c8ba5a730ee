//! The reservation covers what the runner and its job will really need.

use serde_json::{Value, json};

use super::{
    ARRIVALS, PLACEHOLDERS, new_runner, node_of, placeholder_name,
    stage::{Stage, ordinary_pod},
    workflow_pod,
};
use crate::harness::{RUNNER_ACCOUNT, RUNNER_NAMESPACE, eventually, node, replace_claims, until};

async fn add_tainted_node(stage: &Stage, name: &str, labels: &Value, taint: &str) {
    let mut node = node(name, labels, &json!({"acme.io/gpu": "1"}));
    node["spec"]["taints"] = json!([{"key": taint, "effect": "NoSchedule"}]);
    stage.cluster.add_node(&node).await;
}

/// No rule names the taint. The API server lets any pod that asks for the device tolerate it.
#[tokio::test]
async fn a_runner_follows_its_placeholder_to_a_tainted_gpu_node() {
    let stage = &Stage::start().await;
    let ask_for_gpu = |rule: &mut Value| {
        rule["headroom"]["requests"]["acme.io/gpu"] = 1.into();
        let job = &mut rule["mutate"]["patchStrategicMerge"]["spec"]["containers"][0];
        job["resources"]["limits"]["acme.io/gpu"] = 1.into();
    };
    stage.save_rule("gpu", "1", ask_for_gpu).await;
    add_tainted_node(stage, "gpu", &json!({"pool": "gpu"}), "acme.io/gpu").await;
    let runner = stage.started(stage.runner("gpu", "gpu").await).await;
    let pod = workflow_pod(&runner, ARRIVALS[0]);
    stage.hand_over(&runner, &pod).await;
    stage.wait_until_held("gpu", 0).await;
}

#[tokio::test]
async fn the_rules_runtime_class_picks_the_node() {
    let stage = &Stage::start().await;
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": {"nodeSelector": {"sandbox": "true"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]},
    });
    stage.cluster.create(&class).await;
    let set_class = |rule: &mut Value| {
        rule["mutate"]["patchStrategicMerge"]["spec"]["runtimeClassName"] = "sandbox".into();
    };
    stage.large_pool("class", set_class).await;
    let labels = json!({"pool": "class", "sandbox": "true"});
    add_tainted_node(stage, "class-sandbox", &labels, "sandbox").await;
    let runner = stage.started(stage.runner("class", "class").await).await;
    assert_eq!(node_of(&runner.pod), Some("class-sandbox"));
    let placeholder = stage.placeholder(&runner).await.unwrap();
    assert_eq!(placeholder["spec"]["overhead"]["cpu"], "250m");
    let pod = workflow_pod(&runner, ARRIVALS[0]);
    stage.hand_over(&runner, &pod).await;
}

#[tokio::test]
async fn two_jobs_with_one_service_share_a_node() {
    let stage = &Stage::start().await;
    stage.large_pool("ports", |_| {}).await;
    for name in ["ports-1", "ports-2"] {
        let runner = stage.started(stage.runner(name, "ports").await).await;
        let mut pod = runner.recording(ARRIVALS[0]);
        replace_claims(&mut pod);
        let host_port = |pod: &Value| pod["spec"]["containers"][1]["ports"][0]["hostPort"].as_u64();
        let stored = stage.hand_over(&runner, &pod).await;
        assert_eq!(host_port(&stored), Some(host_port(&pod).unwrap()));
    }
}

/// The scheduler wakes a pod only when another goes that matched all of its terms, so podtailor may add none.
#[tokio::test]
async fn a_pods_own_anti_affinity_does_not_delay_it() {
    let stage = &Stage::start().await;
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "database"}}},
    ]}});
    let add_term = |rule: &mut Value| {
        rule["mutate"]["patchStrategicMerge"]["spec"]["affinity"] = affinity.clone();
    };
    stage.large_pool("apart", add_term).await;
    for name in ["apart-1", "apart-2"] {
        let runner = new_runner(&stage.cluster, name, "apart", "500m", |pod| {
            pod["spec"]["affinity"] = affinity.clone();
        });
        let runner = stage.started(runner.await).await;
        let pod = workflow_pod(&runner, ARRIVALS[1]);
        let stored = stage.hand_over(&runner, &pod).await;
        let terms = &stored["spec"]["affinity"]["podAntiAffinity"];
        assert_eq!(*terms, affinity["podAntiAffinity"]);
    }
}

#[tokio::test]
async fn a_workflow_pod_may_be_in_another_namespace() {
    let stage = &Stage::start().await;
    stage.pool("away").await;
    stage.cluster.add_runner_namespace("jobs").await;
    let account =
        json!({"kind": "ServiceAccount", "name": RUNNER_ACCOUNT, "namespace": RUNNER_NAMESPACE});
    let subjects = json!({"subjects": [account]});
    (stage
        .cluster
        .patch("RoleBinding", "jobs", "runner", &subjects))
    .await;
    let runner = stage.started(stage.runner("away", "away").await).await;
    let mut pod = workflow_pod(&runner, "hooks-0.8.1-workflow");
    pod["metadata"]["namespace"] = "jobs".into();
    eventually("the runner may create pods there", async || {
        runner.try_dry_run(&pod).await
    })
    .await;
    stage.hand_over(&runner, &pod).await;
    stage.wait_until_held("away", 0).await;
}

#[tokio::test]
async fn a_placeholder_shrinks_where_limits_are_set_to_requests() {
    let stage = &Stage::start().await;
    let policy = r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: guaranteed}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector: {matchLabels: {guaranteed: "true"}}
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >
        [JSONPatch{op: "copy", from: "/spec/containers/0/resources/requests", path: "/spec/containers/0/resources/limits"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: guaranteed}
spec: {policyName: guaranteed}
"#;
    stage.cluster.apply_yaml(policy).await;
    let labels = json!({"guaranteed": "true"});
    let mut probe = ordinary_pod("probe", "default", "none", "1");
    probe["metadata"]["labels"] = labels.clone();
    until("the policy holds", async || {
        let pod = stage.cluster.dry_run(&probe).await;
        pod["spec"]["containers"][0]["resources"]["limits"].is_object()
    })
    .await;
    let label = |rule: &mut Value| rule["headroom"]["metadata"]["labels"] = labels;
    stage.large_pool("limits", label).await;
    let runner = stage.started(stage.runner("limits", "limits").await).await;
    stage.wait_until_held("limits", 1000).await;
    let placeholder = stage.placeholder(&runner).await.unwrap();
    assert_eq!(placeholder["status"]["qosClass"], "Guaranteed");
    assert_eq!(
        placeholder["spec"]["securityContext"]["runAsUser"],
        Value::Null
    );
    assert_eq!(
        placeholder["spec"]["imagePullSecrets"],
        json!([{"name": "registry"}])
    );

    // As the kubelet of a node with swap answers. It holds up neither this job nor the next runner.
    let condition = json!({"type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": "the node has swap"});
    let status = format!("{}/status", placeholder_name(&runner));
    let refusal = json!({"status": {"conditions": [condition]}});
    stage
        .cluster
        .patch("Pod", PLACEHOLDERS, &status, &refusal)
        .await;
    stage
        .wait_for_event(&runner, "PlaceholderNotResized", "has swap")
        .await;
    stage
        .started(stage.runner("limits-2", "limits").await)
        .await;
    stage
        .hand_over(&runner, &workflow_pod(&runner, ARRIVALS[0]))
        .await;
}

/// Its node affinity, its wish to be alone, and another party's gate. The rule brings metadata.
#[tokio::test]
async fn a_runner_keeps_its_own_constraints() {
    let stage = &Stage::start().await;
    let metadata = json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}});
    stage
        .save_rule("own", "1", |rule| rule["headroom"]["metadata"] = metadata)
        .await;
    for (name, cpu) in [("own-1", "4"), ("own-2", "4"), ("own-3", "64")] {
        stage.add_node(name, "own", &json!({"cpu": cpu})).await;
    }
    let on = |node| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let affinity = json!({
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on("own-1"), on("own-2")]}},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {},
            "matchLabelKeys": ["actions.github.com/scale-set-name"],
        }]},
    });
    let mut nodes = Vec::new();
    for name in ["own-a", "own-b"] {
        let runner = new_runner(&stage.cluster, name, "own", "500m", |pod| {
            pod["spec"]["affinity"] = affinity.clone();
            pod["spec"]["schedulingGates"] = json!([{"name": "example.com/queue"}]);
        });
        let runner = runner.await;
        let admit =
            json!({"spec": {"schedulingGates": [runner.pod["spec"]["schedulingGates"][1]]}});
        stage
            .cluster
            .patch("Pod", RUNNER_NAMESPACE, name, &admit)
            .await;
        let runner = stage.started(runner).await;
        let placeholder = stage.placeholder(&runner).await.unwrap();
        assert_eq!(
            placeholder["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"],
            "true"
        );
        stage
            .wait_until_held(node_of(&runner.pod).unwrap(), 1000)
            .await;
        assert!(placeholder["spec"]["volumes"].is_null(), "it has a token");
        nodes.push(node_of(&runner.pod).unwrap().to_owned());
    }
    nodes.sort();
    assert_eq!(nodes, ["own-1", "own-2"]);
}

#[tokio::test]
async fn a_job_that_outgrows_its_room_is_warned() {
    let stage = &Stage::start().await;
    stage.pool("greedy").await;
    stage
        .save_rule("greedy", "1", |rule| {
            rule["headroom"]["requests"]["cpu"] = "750m".into();
        })
        .await;
    let runner = stage.started(stage.runner("greedy", "greedy").await).await;
    runner.create(&workflow_pod(&runner, ARRIVALS[1])).await;
    stage
        .wait_for_event(
            &runner,
            "PodWarning",
            "asks for 1 of cpu, and headroom reserved 750m",
        )
        .await;
    stage.wait_for_state(&runner, "handed-over").await;
}
