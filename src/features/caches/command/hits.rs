//! How often each pool gave a warm cache, as the replicas have counted.

use std::collections::BTreeMap;

use axum::http::Request;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use regex::Regex;

const REPLICAS: &str = "app.kubernetes.io/name=podtailor,app.kubernetes.io/component=webhook";
const SERIES: &str = r#"(?m)^podtailor_cache_pool_admissions_total\{namespace="(.+)",cache="(.+)",result="(\w+)"\} (\d+)$"#;

#[derive(Debug, Default, PartialEq)]
pub struct Hits {
    pub warm: u64,
    pub all: u64,
}

/// By namespace and cache.
pub type ByPool = BTreeMap<(String, String), Hits>;

pub async fn read(client: &Client) -> anyhow::Result<ByPool> {
    let running = ListParams::default()
        .labels(REPLICAS)
        .fields("status.phase=Running");
    let mut metrics = String::new();
    for replica in Api::<Pod>::all(client.clone()).list(&running).await? {
        let containers = replica.spec.iter().flat_map(|spec| &spec.containers);
        let ports = containers.flat_map(|container| container.ports.iter().flatten());
        for port in ports.filter(|port| port.name.as_deref() == Some("admin")) {
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}:{}/proxy/metrics",
                replica.namespace().unwrap_or_default(),
                replica.name_any(),
                port.container_port
            );
            metrics += &client
                .request_text(Request::get(path).body(Vec::new())?)
                .await?;
        }
    }
    add_up(&metrics)
}

fn add_up(metrics: &str) -> anyhow::Result<ByPool> {
    let mut pools = ByPool::new();
    for series in Regex::new(SERIES)?.captures_iter(metrics) {
        let (_, [namespace, cache, result, count]) = series.extract();
        let (hits, count) = (
            pools.entry((namespace.into(), cache.into())).or_default(),
            count.parse::<u64>()?,
        );
        hits.all += count;
        hits.warm += if result == "warm" { count } else { 0 };
    }
    Ok(pools)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replicas_counts_add_up_and_a_fallback_is_a_miss() {
        let lines = [("warm", 3), ("fallback", 2), ("warm", 4), ("cold", 1)].map(|(result, count)| {
            format!("podtailor_cache_pool_admissions_total{{namespace=\"ci\",cache=\"go\",result=\"{result}\"}} {count}\n")
        });
        let pools = add_up(&lines.concat()).unwrap();
        assert_eq!(
            pools,
            ByPool::from([(("ci".into(), "go".into()), Hits { warm: 7, all: 10 })])
        );
    }
}
