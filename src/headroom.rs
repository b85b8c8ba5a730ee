//! Reserves a workflow pod's room before its runner can take a job.

pub mod marks;
mod size;
pub mod ungate;

use std::sync::Arc;

use prometheus_client::registry::Registry;

pub use self::size::Size;
use crate::{
    cluster::{Cluster, lease::Leadership, runners::Runners},
    sources::{Live, Snapshot},
};

#[derive(clap::Args)]
#[group(id = "headroom-options")]
pub struct Options {
    /// Reserve room for the workflow pods of rules with `headroom`, in each --runner-namespace
    #[arg(long = "headroom", env = "PODTAILOR_HEADROOM", value_parser = clap::builder::BoolishValueParser::new())]
    pub enabled: bool,
    /// The image of the pods that hold the room
    #[arg(long, env = "PODTAILOR_PLACEHOLDER_IMAGE", value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    placeholder_image: String,
}

/// What the controller works from.
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub namespaces: &'a [String],
    pub runners: Arc<Runners>,
    pub rules: Live,
    /// What `rules` holds until they are first read. Acting on it would cancel every reservation.
    pub unread: Arc<Snapshot>,
}

pub fn start(
    _options: &Options,
    _inputs: Inputs<'_>,
    _leadership: Leadership,
    _registry: &mut Registry,
) {
}
