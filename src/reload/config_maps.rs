//! Rules from the labelled ConfigMaps of podtailor's namespace and of each tenant's.
//!
//! ```text
//! inputs ──▶ each namespace loads on its own ──▶ tracker ──▶ Snapshot
//!                         ▲                         │
//!                         └──── last good rules ◀───┘
//! ```

mod inputs;
mod namespace;
mod tracker;

use self::{inputs::Inputs, namespace::Bounds, tracker::Tracker};
use super::{Live, last_good::LastGood};
use crate::{
    cluster::{Cluster, client},
    rules::Privilege,
    runtime::Readiness,
};

/// Which namespaces, besides podtailor's own, hold rules, and within what bounds.
pub struct Tenants {
    pub named: Vec<String>,
    pub selector: Option<String>,
    pub may: Vec<Privilege>,
    /// The bytes that all their rules may hold together.
    pub memory: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("--rules-namespace-selector is not a label selector such as `team in (a,b)`: {0}")]
pub struct BadSelector(String);

/// The replica needs the operator's rules to become ready, and waits only briefly for the tenants'.
pub async fn start(
    cluster: &Cluster,
    tenants: Tenants,
    last_good: &str,
    live: Live,
    readiness: &Readiness,
) -> Result<(), BadSelector> {
    let mut waiting_for = format!("the rules in the namespace {}", cluster.namespace);
    if let Some(selector) = &tenants.selector {
        waiting_for += " and the list of namespaces for --rules-namespace-selector";
        // The API server is the judge of the syntax. The watch reports any other failure.
        if let Err(error) = inputs::try_selector(&cluster.client, selector).await
            && client::status_code(&error) == Some(400)
        {
            return Err(BadSelector(client::explain(&error)));
        }
    }
    let bounds = Bounds::new(&tenants);
    let tracker = Tracker::new(cluster, Inputs::watch(cluster, tenants), bounds, live);
    let task = tracker.run(
        LastGood::new(cluster, last_good),
        readiness.gate(&waiting_for),
    );
    cluster.tasks.spawn("rules", task);
    Ok(())
}
