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
pub mod command;
#[cfg(test)]
mod fixtures;
mod inventory;
mod keeper;
mod lender;
mod plan;
mod pools;
mod requests;
mod storage;

use std::sync::Arc;

pub use self::{
    claim::{Claim, Phase},
    lender::{Borrower, Lender},
};
use self::{inventory::Inventories, keeper::Keeper};
use crate::features::{Feature, Flag, Grant, Place, Start, Switch};

pub const FEATURE: Feature = Feature {
    name: "caches",
    switch: Switch::Flag(Flag {
        long: "caches",
        env: "PODTAILOR_CACHES",
        help: "Keep pools of claims for rules' caches, in each --runner-namespace",
    }),
    needs_leader: true,
    grants: &[
        Grant::watch("persistentvolumes", Place::Cluster),
        Grant::watch("persistentvolumeclaims", Place::Cluster),
        Grant::watch("storageclasses.storage.k8s.io", Place::Cluster),
        Grant::new(
            &["get", "list", "watch", "create", "patch", "delete"],
            "persistentvolumeclaims",
            Place::RunnerNamespaces,
        ),
    ],
    companion: None,
    is_used_by: |rule| !rule.caches.is_empty(),
    start,
};

fn start(start: &mut Start<'_>) {
    let (cluster, ready) = (start.cluster, start.readiness.gate("cache claims"));
    let inventories =
        Inventories::start(cluster, start.jobs, &start.options.runner_namespace, ready);
    let (client, rules) = (cluster.client.clone(), start.rules.clone());
    let lender = Lender::new(
        client.clone(),
        Arc::clone(&inventories),
        rules.clone(),
        start.registry,
    );
    start.admissions.lender = Some(lender);
    let keep = move || Keeper::run(client.clone(), inventories.clone(), rules.clone());
    cluster
        .tasks
        .spawn("caches", start.leadership.clone().while_leading(keep));
}
