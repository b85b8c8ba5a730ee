//! The time added to a dry-run pod creation. A label on the pod picks what mutates it.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Bench,
    harness::{NAMESPACE, eventually},
    percentile, row, work,
};

const ROUNDS: usize = 3000;
const WARM_UP: usize = 200;

/// How a policy is meant to be written. It cannot apply tolerations or a nodeSelector, which are atomic.
const APPLYING: &str = r#"
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{spec: Object.spec{
          serviceAccountName: "builder",
          volumes: [Object.spec.volumes{name: "scratch-0", emptyDir: Object.spec.volumes.emptyDir{medium: "Memory"}}],
          containers: [Object.spec.containers{name: "job",
            resources: Object.spec.containers.resources{requests: {"cpu": "2", "memory": "4Gi"}, limits: {"memory": "4Gi"}},
            volumeMounts: [Object.spec.containers.volumeMounts{name: "scratch-0", mountPath: "/scratch/0"}]}]}}
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: "add", path: "/spec/nodeSelector", value: {"pool-0": "builders"}},
         JSONPatch{op: "add", path: "/spec/tolerations/-", value: {"key": "pool-0", "operator": "Exists", "effect": "NoSchedule"}}]
"#;

/// The cheapest policy: it merges nothing, and trusts the job to be the first container.
const PATCHING: &str = r#"
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: "add", path: "/spec/serviceAccountName", value: "builder"},
         JSONPatch{op: "add", path: "/spec/nodeSelector", value: {"pool-0": "builders"}},
         JSONPatch{op: "add", path: "/spec/tolerations/-", value: {"key": "pool-0", "operator": "Exists", "effect": "NoSchedule"}},
         JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{name: "scratch-0", emptyDir: Object.spec.volumes.emptyDir{medium: "Memory"}}},
         JSONPatch{op: "add", path: "/spec/containers/0/resources", value: {"requests": {"cpu": "2", "memory": "4Gi"}, "limits": {"memory": "4Gi"}}},
         JSONPatch{op: "add", path: "/spec/containers/0/volumeMounts/-", value: {"name": "scratch-0", "mountPath": "/scratch/0"}}]
"#;

const ARMS: [(&str, &str); 5] = [
    ("nothing", "nothing"),
    ("floor", "the floor"),
    ("runner-pod", "podtailor"),
    ("applying", "a policy, with ApplyConfiguration"),
    ("patching", "a policy, with a bare JSONPatch"),
];

pub async fn measure(bench: &Bench) {
    bench.podtailor.save_rules("work", &work::rules(1, 0)).await;
    register(bench).await;
    let pods = ARMS.map(|(label, _)| {
        let mut pod = bench.runner.recording("hooks-0.8.1-workflow");
        pod["metadata"]["labels"] = json!({label: work::RUNNER});
        pod
    });
    for (pod, (_, name)) in pods.iter().zip(ARMS).skip(1) {
        eventually(&format!("{name} mutates"), async || {
            let admitted = bench.runner.try_dry_run(pod).await?.object;
            is_mutated(&admitted)
                .then_some(())
                .ok_or(admitted.to_string())
        })
        .await;
    }

    let mut times = ARMS.map(|_| Vec::new());
    for round in 0..WARM_UP + ROUNDS {
        // No arm always follows the same other, whose garbage it would collect.
        for arm in (0..ARMS.len()).map(|step| (round / 4 + step * (1 + round % 4)) % ARMS.len()) {
            let started = Instant::now();
            let pod = bench.runner.dry_run(&pods[arm]).await;
            times[arm].extend((round >= WARM_UP).then(|| started.elapsed().as_secs_f64() * 1e3));
            assert_eq!(is_mutated(&pod), arm > 0);
        }
    }
    let added =
        |arm: usize, percent| percentile(&times[arm], percent) - percentile(&times[0], percent);
    println!("\nA dry-run pod creation (p50 and p99 of {ROUNDS}), and the time added by");
    row(
        "with no mutation",
        format!(
            "{:.2} ms, {:.2} ms",
            percentile(&times[0], 50),
            percentile(&times[0], 99)
        ),
        "",
    );
    for (arm, (_, name)) in ARMS.iter().enumerate().skip(1) {
        let ratios = format!(
            "podtailor is {:.2} and {:.2} of this; at most 0.65 and 1",
            added(2, 50) / added(arm, 50),
            added(2, 99) / added(arm, 99)
        );
        row(
            name,
            format!("{:+.2} ms, {:+.2} ms", added(arm, 50), added(arm, 99)),
            if arm > 2 { &ratios } else { "" },
        );
    }
}

fn is_mutated(pod: &Value) -> bool {
    let (spec, job) = (&pod["spec"], &pod["spec"]["containers"][0]);
    [
        (&spec["serviceAccountName"], work::ACCOUNT),
        (&spec["nodeSelector"], "pool-0"),
        (&spec["tolerations"], "pool-0"),
        (&spec["volumes"], "scratch-0"),
        (&job["volumeMounts"], "scratch-0"),
        (&job["resources"], "4Gi"),
    ]
    .iter()
    .all(|(field, part)| field.to_string().contains(part))
}

/// Both webhooks are called as Services, and so over HTTP/1.1, with no proxy on the way.
async fn register(
    Bench {
        cluster,
        podtailor,
        floor,
        ..
    }: &Bench,
) {
    cluster.delete("Service", NAMESPACE, "podtailor").await;
    for name in ["podtailor", "floor"] {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})).await;
    }
    let mut webhooks = cluster
        .get("MutatingWebhookConfiguration", "", "000-podtailor")
        .await["webhooks"]
        .take();
    for webhook in webhooks.as_array_mut().unwrap() {
        webhook["clientConfig"]["service"]["port"] = podtailor.replica(0).address.port().into();
    }
    cluster
        .patch(
            "MutatingWebhookConfiguration",
            "",
            "000-podtailor",
            &json!({"webhooks": webhooks}),
        )
        .await;
    let mut webhook = webhooks[0].take();
    let client = json!({"service": {"name": "floor", "port": floor.address.port()}, "caBundle": BASE64_STANDARD.encode(&floor.certificate)});
    json_patch::merge(
        &mut webhook,
        &json!({"clientConfig": client, "objectSelector": {"matchExpressions": [{"key": "floor", "operator": "Exists"}]}}),
    );
    cluster.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "floor"}, "webhooks": [webhook]})).await;

    for (name, mutations) in [("applying", APPLYING), ("patching", PATCHING)] {
        let policy = format!(
            "apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {{name: {name}}}
spec: {{policyName: {name}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {{name: {name}}}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector: {{matchExpressions: [{{key: {name}, operator: Exists}}]}}
    resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}}]
  mutations:{mutations}"
        );
        let file = cluster.dir().join("policy.yaml");
        std::fs::write(&file, policy).unwrap();
        cluster
            .kubectl(&["apply", "-f", file.to_str().unwrap()])
            .await;
    }
}
