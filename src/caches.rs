//! Pools of claims that stay warm from one job to the next.

use std::time::Duration;

use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::{
    cluster::{Cluster, lease::Leadership},
    engine::{Loans, Want},
    facts::Facts,
    server::Readiness,
    sources::Live,
};

/// A pod that is about to be admitted.
pub struct Borrower<'a> {
    pub namespace: &'a str,
    /// As the rules left it.
    pub pod: &'a Value,
    pub facts: &'a Facts,
    pub is_dry_run: bool,
    /// What is left of the request's deadline.
    pub time_left: Duration,
}

pub struct Lender;

impl Lender {
    pub async fn lend(&self, _wants: Vec<Want>, _borrower: Borrower<'_>) -> Loans {
        Loans::new()
    }
}

pub fn start(
    _cluster: &Cluster,
    _namespaces: &[String],
    _rules: Live,
    _leadership: Leadership,
    _readiness: &Readiness,
    _registry: &mut Registry,
) -> Lender {
    Lender
}
