//! Rendering and installing the Helm chart.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Cluster, IMAGE, Run, eventually, project_path};

/// The namespace that podtailor is installed in.
pub const NAMESPACE: &str = "podtailor";

/// The chart's objects for `values`, in Helm's order and without its hooks; or Helm's complaint.
pub async fn render_chart(values: &Value) -> Result<Vec<Value>, String> {
    let values = values_file(values);
    let text = Command::new("helm")
        .args(["template", "podtailor"])
        .arg(project_path("manifests/chart"))
        .args(["--namespace", NAMESPACE, "--no-hooks", "--values"])
        .arg(values.path())
        .try_run()
        .await?;
    Ok(serde_saphyr::from_multiple(&text).unwrap())
}

fn values_file(values: &Value) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    file
}

impl Cluster {
    /// In [`Cluster::running_image`]: installs or upgrades the release `podtailor`, in a namespace
    /// that enforces the `restricted` level, and waits for its rollout.
    pub async fn install_chart(&self, values: &Value) {
        self.start_installing_chart(values).await;
        self.wait_for_rollout().await;
    }

    /// [`Self::install_chart`], without the wait.
    pub async fn start_installing_chart(&self, values: &Value) {
        self.apply(&json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
        }))
        .await;
        let (repository, tag) = IMAGE.split_once(':').unwrap();
        let mut all = json!({"image": {"repository": repository, "tag": tag}});
        json_patch::merge(&mut all, values);
        let file = values_file(&all);
        self.command("helm")
            .args(["upgrade", "--install", "podtailor", "manifests/chart"])
            .args(["--namespace", NAMESPACE, "--values"])
            .arg(file.path())
            .run()
            .await;
    }

    /// Waits until every replica of the Deployment is up to date and ready.
    pub async fn wait_for_rollout(&self) {
        eventually("podtailor is rolled out", async || {
            let deployment = self.get("Deployment", NAMESPACE, "podtailor").await;
            let status = &deployment["status"];
            let wanted = deployment["spec"]["replicas"].as_u64().unwrap();
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            if status["observedGeneration"] == deployment["metadata"]["generation"]
                && counts
                    .iter()
                    .all(|count| status[count].as_u64().unwrap_or(0) == wanted)
            {
                return Ok(());
            }
            let pods = self.list("Pod", NAMESPACE, "").await;
            let containers = pods.iter().map(|pod| &pod["status"]["containerStatuses"]);
            Err(json!([status, containers.collect::<Vec<_>>()]).to_string())
        })
        .await;
    }
}
