//! Usage from `metrics.k8s.io`.

use k8s_openapi::jiff::Timestamp;
use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;

use super::{Round, Sample};
use crate::{
    cluster::{client, store::Key},
    model::{history::Load, pod, sizing::Resource},
};

#[derive(Deserialize)]
struct List {
    items: Option<Vec<PodMetrics>>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Metadata,
    timestamp: Option<Timestamp>,
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Container {
    name: String,
    usage: Usage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    cpu: String,
    memory: String,
}

pub async fn sample(client: &Client) -> Round {
    let of_runners = format!("{}=True", pod::IS_RUNNER_LABEL);
    match tokio::try_join!(list(client, pod::RUNNER_LABEL), list(client, &of_runners)) {
        Ok(lists) => (
            <[_; 2]>::from(lists)
                .into_iter()
                .flat_map(samples)
                .collect(),
            None,
        ),
        Err(error) => {
            let problem = match client::status_code(&error) {
                Some(404) => "the cluster has no metrics.k8s.io API; install metrics-server, or set the chart's history.usageSource to kubelet".to_owned(),
                _ => format!("cannot list pods.metrics.k8s.io: {}", client::explain(&error)),
            };
            (Vec::new(), Some(problem))
        }
    }
}

/// metrics-server has no paging.
async fn list(client: &Client, labels: &str) -> kube::Result<List> {
    let request = Request::new("/apis/metrics.k8s.io/v1beta1/pods")
        .list(&ListParams::default().labels(labels));
    client
        .request(request.map_err(kube::Error::BuildRequest)?)
        .await
}

fn samples(list: List) -> Vec<(Key, Sample)> {
    let sample = |pod: PodMetrics| {
        let at = pod.timestamp.unwrap_or_else(Timestamp::now);
        let containers = pod
            .containers
            .iter()
            .flatten()
            .map(|Container { name, usage }| {
                let load = Load {
                    cpu_millis: Resource::Cpu.amount(usage.cpu.parse().unwrap_or_default()),
                    memory_bytes: Resource::Memory.amount(usage.memory.parse().unwrap_or_default()),
                };
                (name.as_str(), at, load)
            });
        Some((
            Key::new(&pod.metadata.namespace, &pod.metadata.name),
            Sample::of(containers)?,
        ))
    };
    list.items
        .into_iter()
        .flatten()
        .filter_map(sample)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_the_sum_of_its_containers() {
        let pod = |containers| json!({"metadata": {"namespace": "ci", "name": "a"}, "timestamp": "1970-01-01T00:00:00Z", "containers": containers});
        let list = json!({"items": [pod(json!(null)), pod(json!([
            {"name": "redis", "usage": {"cpu": "0", "memory": "1Ki"}},
            {"name": "job", "usage": {"cpu": "1500123456n", "memory": "2048Ki"}},
        ]))]});
        let job = Load {
            cpu_millis: 1500,
            memory_bytes: 2 << 20,
        };
        let pod = Load {
            memory_bytes: (2 << 20) + 1024,
            ..job
        };
        let sample = Sample {
            at: Timestamp::UNIX_EPOCH,
            pod,
            job,
        };
        assert_eq!(
            samples(serde_json::from_value(list).unwrap()),
            [(Key::new("ci", "a"), sample)]
        );
    }
}
