//! Pools of claims that stay warm from one job to the next.
//!
//! ```text
//!                            ┌──▶ choice ──▶ lender (every replica): takes a claim for a runner
//! watches ──▶ inventory ─────┤
//! rules ──▶ pools ───────────┴──▶ plan ──▶ keeper (the leader): frees, creates and deletes claims
//! ```
//!
//! `choice` and `plan` are pure. The inventory may be stale, so every write to a claim is
//! conditional on the version that was judged.

mod choice;
mod claim;
#[cfg(test)]
mod fixtures;
mod inventory;
mod keeper;
mod lender;
mod plan;
mod pods;
mod pools;
mod requests;
mod storage;

use std::sync::Arc;

use prometheus_client::registry::Registry;

pub use self::{
    claim::{Claim, Phase},
    lender::{Borrower, Lender},
};
use self::{inventory::Inventories, keeper::Keeper};
use crate::{
    cluster::{Cluster, lease::Leadership},
    reload::Live,
    runtime::Readiness,
};

pub fn start(
    cluster: &Cluster,
    namespaces: &[String],
    rules: Live,
    leadership: Leadership,
    readiness: &Readiness,
    registry: &mut Registry,
) -> Lender {
    let inventories = Inventories::start(cluster, namespaces, readiness.gate("cache claims"));
    let client = cluster.client.clone();
    let lender = Lender::new(
        client.clone(),
        Arc::clone(&inventories),
        rules.clone(),
        registry,
    );
    cluster.tasks.spawn(
        "caches",
        leadership
            .while_leading(move || Keeper::run(client.clone(), inventories.clone(), rules.clone())),
    );
    lender
}
