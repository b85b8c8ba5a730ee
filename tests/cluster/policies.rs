//! Policies of other projects, on a real API server.

mod context;
mod generate;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, eventually, recording, rules_config_map,
};

const SEED: u64 = 15;
const POLICIES: usize = 240;
/// So that no ConfigMap comes near the limit on loading.
const POLICIES_PER_CONFIG_MAP: usize = 60;
const RECORDINGS: [&str; 4] = [
    "hooks-0.7.0-workflow",
    "hooks-0.7.0-scheduler-workflow",
    "hooks-0.8.1-workflow",
    "hooks-0.8.1-step",
];

/// Each policy takes only the pod with its own label.
fn pod(case: usize) -> Value {
    let mut pod = recording(RECORDINGS[case % RECORDINGS.len()]);
    pod["metadata"]["labels"]["case"] = case.to_string().into();
    pod
}

/// The pod as it would be stored, less what differs for any two pods, or why it is refused.
async fn stored(cluster: &Cluster, pod: &Value) -> Result<String, String> {
    let object = cluster.try_dry_run(pod).await?.object;
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.retain(|key, _| !key.starts_with("podtailor.dev/"));
    let metadata = &object["metadata"];
    let text = format!(
        "{:#}\n",
        json!([
            metadata["labels"],
            annotations,
            metadata["finalizers"],
            object["spec"]
        ])
    );
    let mut parts = text.split("kube-api-access-");
    let first = parts.next().unwrap();
    Ok(std::iter::once(first)
        .chain(parts.map(|part| &part[5..]))
        .collect())
}

async fn all_stored(cluster: &Cluster) -> Vec<Result<String, String>> {
    let mut all = Vec::new();
    for case in 0..POLICIES {
        all.push(stored(cluster, &pod(case)).await);
    }
    all
}

/// Waits until the last policy, which reads params, is in force or no longer is.
async fn wait_for_sentinel(cluster: &Cluster, is_in_force: bool) {
    eventually("the last policy", async || {
        match stored(cluster, &pod(POLICIES)).await {
            Ok(pod) if pod.contains("sentinel") == is_in_force => Ok(()),
            other => Err(other),
        }
    })
    .await;
}

#[tokio::test]
async fn generated_admission_policies_give_the_pods_that_the_api_server_gives() {
    let cluster = Cluster::start().await;
    let values = json!({"context": {"configMapNamespaces": [RUNNER_NAMESPACE]}, "runnerNamespaces": [RUNNER_NAMESPACE]});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    let label = json!({"metadata": {"labels": {"purpose": "ci"}}});
    cluster
        .patch("Namespace", "", RUNNER_NAMESPACE, &label)
        .await;
    for (name, labels) in [("site", json!({"params": "one"})), ("other", json!({}))] {
        let metadata = json!({"name": name, "namespace": RUNNER_NAMESPACE, "labels": labels});
        cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"zone": name}})).await;
    }
    let mut untouched = Vec::new();
    for case in 0..RECORDINGS.len() {
        untouched.push(stored(&cluster, &pod(case)).await.unwrap());
    }

    let mut random = fastrand::Rng::with_seed(SEED);
    let mut cases: Vec<_> = (0..POLICIES)
        .map(|case| generate::policy(case, &mut random))
        .collect();
    cases.push(generate::sentinel(POLICIES));
    for (number, chunk) in cases.chunks(POLICIES_PER_CONFIG_MAP).enumerate() {
        let documents: Vec<_> = chunk.iter().flatten().map(Value::to_string).collect();
        podtailor
            .save(&rules_config_map(
                NAMESPACE,
                &format!("cases-{number}"),
                &documents.join("\n---\n"),
            ))
            .await;
    }
    wait_for_sentinel(&cluster, true).await;
    let ours = all_stored(&cluster).await;

    for number in 0..cases.len().div_ceil(POLICIES_PER_CONFIG_MAP) {
        cluster
            .delete("ConfigMap", NAMESPACE, &format!("cases-{number}"))
            .await;
    }
    wait_for_sentinel(&cluster, false).await;
    let file = cluster.dir().join("policies.json");
    std::fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": cases.concat()}).to_string(),
    )
    .unwrap();
    cluster
        .kubectl(&["create", "--validate=false", "-f", file.to_str().unwrap()])
        .await;
    wait_for_sentinel(&cluster, true).await;
    let theirs = all_stored(&cluster).await;

    let (mut differences, mut changed, mut refused) = (Vec::new(), 0, 0);
    for (case, pair) in theirs.iter().zip(&ours).enumerate() {
        let difference = match pair {
            (Err(_), Err(_)) => {
                refused += 1;
                continue;
            }
            (Ok(theirs), Ok(ours)) if theirs == ours => {
                let as_sent = untouched[case % RECORDINGS.len()].replace(
                    &format!("\"case\": \"{}\"", case % RECORDINGS.len()),
                    &format!("\"case\": \"{case}\""),
                );
                changed += usize::from(*ours != as_sent);
                continue;
            }
            (Ok(theirs), Ok(ours)) => similar::TextDiff::from_lines(theirs, ours)
                .unified_diff()
                .to_string(),
            (theirs, ours) => format!(
                "the API server: {:?}\npodtailor: {:?}",
                theirs.as_ref().err(),
                ours.as_ref().err()
            ),
        };
        differences.push(format!(
            "case {case}: {}\n{}\n{difference}",
            cases[case][0]["spec"], cases[case][1]["spec"]
        ));
    }
    assert!(
        differences.is_empty(),
        "{} of {POLICIES} differ:\n\n{}",
        differences.len(),
        differences.join("\n\n")
    );
    println!("of {POLICIES} policies, {changed} change the pod and {refused} refuse it");
    assert!(
        changed > POLICIES / 2 && refused > 0,
        "{changed} changed, {refused} refused"
    );
}
