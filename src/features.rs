//! What podtailor does besides applying rules. No feature imports another.
//!
//! Each declares one [`Feature`]. `serve` and `doctor` loop over [`ALL`], and a test holds it against the chart.

pub mod busy_runners;
pub mod caches;
mod declaration;
mod evaluations;
pub mod headroom;
pub mod history;
pub mod job_events;
pub mod reports;
pub mod sizing;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Router;
use prometheus_client::registry::Registry;

pub use self::{
    declaration::{Companion, Feature, Flag, Grant, Place, Switch, Switches},
    evaluations::Evaluations,
};
use crate::{
    cluster::{Cluster, context::Watched, lease::Leadership},
    jobs::Jobs,
    reload::Live,
    runtime::{Readiness, SlowWork},
};

pub const ALL: [&Feature; 7] = [
    &job_events::FEATURE,
    &headroom::FEATURE,
    &caches::FEATURE,
    &busy_runners::FEATURE,
    &history::FEATURE,
    &sizing::FEATURE,
    &reports::FEATURE,
];

/// The flags of `serve` that belong to features.
#[derive(clap::Args)]
#[group(id = "features")]
pub struct Options {
    /// A namespace of runners, in which --headroom, --caches, --busy-runners and --reports work
    #[arg(long, env = "PODTAILOR_RUNNER_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_delimiter = ',')]
    pub runner_namespace: Vec<String>,
    #[command(flatten)]
    pub switches: Switches,
    #[command(flatten)]
    pub headroom: headroom::Options,
    #[command(flatten)]
    pub reports: reports::Options,
}

/// What a feature starts with.
pub struct Start<'a> {
    pub options: &'a Options,
    pub cluster: &'a Cluster,
    pub jobs: &'a Jobs,
    pub rules: &'a Live,
    pub context: &'a Watched,
    pub slow_work: &'a SlowWork,
    /// It never comes unless a feature that is on needs a leader.
    pub leadership: &'a Leadership,
    pub readiness: &'a Readiness,
    pub registry: &'a mut Registry,
    /// The name of podtailor's Service, and in PEM the authorities that its certificate comes from.
    pub service: &'a str,
    pub authorities: &'a Arc<ArcSwap<String>>,
    /// What to serve on the port that jobs may call.
    pub routes_for_jobs: &'a mut Option<Router>,
    pub admissions: &'a mut Admissions,
}

/// What the features that are on add to admissions.
#[derive(Default)]
pub struct Admissions {
    pub headroom: Option<headroom::Reservations>,
    pub lender: Option<caches::Lender>,
    pub reports: Option<reports::Reports>,
    pub keeps_history: bool,
    pub sizes: Option<sizing::published::SizeView>,
    pub job_events: Option<job_events::JobEvents>,
}
