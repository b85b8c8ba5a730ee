//! A stand-in for the CSI provisioner of local disks, behind the class `dynamic`.

use std::time::Duration;

use serde_json::json;

use super::{CLAIM, volume, waiting_class};
use crate::harness::{Api, RUNNER_NAMESPACE};

const NAME: &str = "disks.example.com";

/// Runs `test` beside it. Like a real one, it acts only once the volume controller has handed it
/// a claim, and only on the node that the claim selects.
pub async fn with_provisioner(api: &Api, test: impl Future<Output = ()>) {
    api.create(&waiting_class("dynamic", NAME)).await;
    tokio::select! {
        () = Box::pin(test) => {}
        () = provision(api) => {}
    }
}

async fn provision(api: &Api) {
    let mut done = Vec::new();
    loop {
        for claim in api.list(CLAIM, RUNNER_NAMESPACE, "").await {
            let (metadata, uid) = (&claim["metadata"], &claim["metadata"]["uid"]);
            let annotations = &metadata["annotations"];
            if let Some(node) = annotations["volume.kubernetes.io/selected-node"].as_str()
                && annotations["volume.kubernetes.io/storage-provisioner"] == NAME
                && !done.contains(uid)
            {
                let name = format!("pvc-{}", uid.as_str().unwrap());
                let mut volume = volume(&name, "dynamic", node, "/unused");
                volume["spec"]["claimRef"] =
                    json!({"namespace": RUNNER_NAMESPACE, "name": metadata["name"], "uid": uid});
                api.create(&volume).await;
                done.push(uid.clone());
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
