//! Cache pools. Kubernetes' own volume controller binds every claim.

mod life_cycle;
mod load;
mod local_volumes;
mod provisioner;
mod troubles;

use serde_json::{Value, json};

use crate::harness::{Api, Cluster, Podtailor, RUNNER_NAMESPACE, Runner, eventually};

const CLAIM: &str = "PersistentVolumeClaim";

async fn start_podtailor(cluster: &Cluster, replicas: usize) -> Podtailor {
    // No ARC is here to create a runner again after a killed replica has cut its call off.
    let webhook = json!({"runnerFailurePolicy": "Ignore"});
    let values = json!({"caches": {"enabled": true}, "runnerNamespaces": [RUNNER_NAMESPACE], "webhook": webhook});
    let setup = Podtailor::setup().values(values).replicas(replicas);
    setup.start(cluster).await
}

async fn runner(api: &Api, name: &str, repository: &str, node: &str) -> Runner {
    let job = json!({"jobRepositoryName": repository});
    let runner = Runner::named(name).node(node).job(&job);
    runner
        .edit(crate::harness::replace_claims)
        .create(api)
        .await
}

async fn claims(api: &Api, cache: &str) -> Vec<Value> {
    let selector = format!("podtailor.dev/cache={cache},app.kubernetes.io/managed-by=podtailor");
    api.list(CLAIM, RUNNER_NAMESPACE, &selector).await
}

fn note<'a>(claim: &'a Value, name: &str) -> Option<&'a str> {
    claim["metadata"]["annotations"][format!("podtailor.dev/{name}")].as_str()
}

/// The claim behind one of a pod's caches, or `None` for an emptyDir.
fn lent(pod: &Value, cache: &str) -> Option<String> {
    let mut volumes = pod["spec"]["volumes"].as_array().unwrap().iter();
    let volume = volumes.find(|volume| volume["name"] == format!("cache-{cache}"));
    let claim = volume.unwrap()["persistentVolumeClaim"]["claimName"].as_str();
    claim.map(str::to_owned)
}

/// Waits until the replica that is called would lend the pod a claim, and then creates the pod.
async fn create_with_claim(runner: &Runner, pod: &Value, cache: &str) -> String {
    eventually(&format!("{} can have {cache}", runner.name), async || {
        let answer = runner.try_dry_run(pod).await.unwrap();
        lent(&answer.object, cache).ok_or(answer.warnings)
    })
    .await;
    let answer = runner.try_create(pod).await.unwrap();
    lent(&answer.object, cache).unwrap_or_else(|| panic!("{:?}", answer.warnings))
}

async fn wait_until_free(api: &Api, claim: &str) {
    eventually(&format!("{claim} is free"), async || {
        let claim = api.get(CLAIM, RUNNER_NAMESPACE, claim).await;
        note(&claim, "holder").map_or(Ok(()), |holder| Err(holder.to_owned()))
    })
    .await;
}

/// A local volume on `node`.
fn volume(name: &str, class: &str, node: &str, path: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": class,
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    })
}

fn waiting_class(name: &str, provisioner: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    })
}
