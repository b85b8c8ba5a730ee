//! The pod and the rules that are measured.

use std::fmt::Write;

use serde_json::Value;

use crate::harness::Runner;

pub const RUNNER: &str = "linux-large-8kx2p-runner-m2v9c";
pub const ACCOUNT: &str = "builder";
const RECORDING: &str = include_str!("../../tests/recordings/hooks-0.8.1-workflow.json");
const RECORDED_UID: &str = "1d1d1328-a6ae-4dd5-883d-c5f3f3f6fd23";

/// The recording, from `runner`. At `scale` 10 it has ten times the containers, volumes and managed fields.
pub fn review(runner: &Runner, scale: usize) -> String {
    let text = RECORDING.replace(
        RECORDED_UID,
        runner.pod["metadata"]["uid"].as_str().unwrap(),
    );
    if scale == 1 {
        return text;
    }
    let mut review: Value = serde_json::from_str(&text).unwrap();
    for list in [
        "metadata/managedFields",
        "spec/containers",
        "spec/initContainers",
        "spec/volumes",
    ] {
        let items = review
            .pointer_mut(&format!("/request/object/{list}"))
            .unwrap()
            .as_array_mut()
            .unwrap();
        for (copy, mut item) in items
            .clone()
            .into_iter()
            .cycle()
            .take(items.len() * (scale - 1))
            .enumerate()
        {
            item["name"] = format!("copy-{copy}").into();
            items.push(item);
        }
    }
    format!("{review:#}")
}

/// `matching` rules for the recorded pod, and `others` for other namespaces, scale sets and repositories.
pub fn rules(matching: usize, others: usize) -> String {
    let mut text = "rules:\n".to_owned();
    for n in 0..matching + others {
        let matches = match n % 3 {
            _ if n < matching => "namespaces: arc-runners".to_owned(),
            0 => format!("namespaces: team-{n}"),
            1 => format!("namespaces: arc-runners, scaleSets: set-{n}-*"),
            _ => format!("repositories: acme/repository-{n}"),
        };
        write!(
            text,
            "- name: rule-{n}
  match: {{{matches}}}
  mutate:
    patchStrategicMerge:
      spec:
        serviceAccountName: {ACCOUNT}
        nodeSelector: {{pool-{n}: builders}}
        tolerations: [{{key: pool-{n}, operator: Exists, effect: NoSchedule}}]
        volumes: [{{name: scratch-{n}, emptyDir: {{medium: Memory}}}}]
        containers:
        - name: $job
          resources: {{requests: {{cpu: 2, memory: 4Gi}}, limits: {{memory: 4Gi}}}}
          volumeMounts: [{{name: scratch-{n}, mountPath: /scratch/{n}}}]
"
        )
        .unwrap();
    }
    text
}
