//! Asking the API server which pod has an address.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use ipnet::IpNet;
use kube::Client;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::pod::Pod;
use crate::{
    cluster::store::{self, Source, Trim},
    text::json::Json,
};

/// The kubelet usually reports an address within two seconds of the container's start.
const PATIENCE: Duration = Duration::from_secs(6);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const UNFINISHED: Source = Pod::SOURCE.fields("status.phase!=Succeeded,status.phase!=Failed");
const UNREPORTED: Source = Pod::SOURCE.fields("status.phase=Pending,status.podIP=,spec.nodeName!=");

pub struct Inquiry<'a> {
    pub client: &'a Client,
    pub address: IpAddr,
    pub search: Search,
}

/// Which pods to list. No field selector finds the second address of a dual-stack pod.
#[derive(Debug, PartialEq)]
pub enum Search {
    ByAddress,
    OnNode(String),
    Everywhere,
}

pub enum Finding {
    Holder(Arc<Pod>),
    /// No pod shows the address. The suspects are jobs' pods that still show none, each with the
    /// range of its node that contains the address.
    Nobody {
        suspects: Vec<(Arc<Pod>, IpNet)>,
    },
}

impl Inquiry<'_> {
    /// A container can call before its address is reported. So where no pod shows the address, this
    /// waits for the pods that show none. A pod that is scheduled later cannot be the caller.
    pub async fn run(&self) -> kube::Result<Finding> {
        let deadline = Instant::now() + PATIENCE;
        if let Some(holder) = self.holder().await? {
            return Ok(Finding::Holder(holder));
        }
        let mut unreported = self.pods(&UNREPORTED).await?;
        unreported.retain(|pod| pod.is_unreported());
        loop {
            // This comes second, so that a pod which reports between the two lists is in one of them.
            if let Some(holder) = self.holder().await? {
                return Ok(Finding::Holder(holder));
            }
            if unreported.is_empty() || Instant::now() >= deadline {
                let suspects = self.suspects(unreported).await?;
                return Ok(Finding::Nobody { suspects });
            }
            sleep(POLL_INTERVAL).await;
            let still = self.pods(&UNREPORTED).await?;
            unreported.retain(|pod| still.iter().any(|other| other.uid == pod.uid));
        }
    }

    async fn holder(&self) -> kube::Result<Option<Arc<Pod>>> {
        let source = match &self.search {
            Search::ByAddress => UNFINISHED.with_fields(format!("status.podIP={}", self.address)),
            Search::OnNode(node) => UNFINISHED.with_fields(format!("spec.nodeName={node}")),
            Search::Everywhere => UNFINISHED,
        };
        Ok(holder_among(self.pods(&source).await?, self.address))
    }

    async fn pods(&self, source: &Source) -> kube::Result<Vec<Arc<Pod>>> {
        let pods = store::list(self.client, source, None).await?;
        Ok(pods.into_iter().map(|(_, pod)| pod).collect())
    }

    async fn suspects(&self, unreported: Vec<Arc<Pod>>) -> kube::Result<Vec<(Arc<Pod>, IpNet)>> {
        let by_node: BTreeMap<_, _> = (unreported.into_iter())
            .filter(|pod| pod.can_run_unreported)
            .map(|pod| (pod.node.clone(), pod))
            .collect();
        let mut suspects = Vec::new();
        for (node, pod) in by_node {
            let source = Source::NODES.named(&node);
            let nodes = store::list::<PodRanges>(self.client, &source, None).await?;
            let mut ranges = nodes.iter().flat_map(|(_, ranges)| &ranges.0);
            let range = ranges.find(|range| is_for_pods(range, self.address));
            suspects.extend(range.map(|range| (pod, *range)));
        }
        Ok(suspects)
    }
}

/// A pod on a node that was lost goes on showing its address, so the newest pod counts.
pub fn holder_among(pods: Vec<Arc<Pod>>, address: IpAddr) -> Option<Arc<Pod>> {
    let holders = pods.into_iter().filter(|pod| pod.has(address));
    holders.max_by_key(|pod| (pod.is_on_host_network, pod.created.clone(), !pod.is_job))
}

/// A node keeps the first two addresses of its range for its overlay and its bridge.
pub fn is_for_pods(range: &IpNet, address: IpAddr) -> bool {
    let bits = |address| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    range.contains(&address) && bits(address) - bits(range.network()) > 1
}

#[derive(PartialEq)]
struct PodRanges(Vec<IpNet>);

impl Trim for PodRanges {
    const WATCH: &'static str = "nodes";
    const SOURCE: Source = Source::NODES;

    fn trim(node: &Value) -> Option<Self> {
        let ranges = node["spec"]["podCIDRs"].items().iter();
        Some(Self(
            (ranges.filter_map(|range| range.text().parse().ok())).collect(),
        ))
    }
}
