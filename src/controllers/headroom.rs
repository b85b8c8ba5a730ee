//! Reserves a workflow pod's room before its runner can take a job.
//!
//! ```text
//! admission gates the runner ──▶ a placeholder is bound ──▶ it shrinks by the runner's share
//!     ──▶ the runner is let go to that node ──▶ its workflow pod preempts the placeholder
//! ```
//!
//! Admission's part is in `engine::reservation`. Here `world` watches, `step` decides and `actions` asks the API server.

mod actions;
mod controller;
mod metrics;
mod notes;
mod placeholder;
mod seen;
mod step;
mod world;

use std::sync::Arc;

use prometheus_client::registry::Registry;

use self::{
    actions::Actor, controller::Controller, metrics::Metrics, placeholder::Template, world::Shared,
};
use crate::{
    cluster::{Cluster, lease::Leadership, runners::Runners},
    reload::{Live, Snapshot},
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

/// Every replica watches, and the leader acts.
pub fn start(
    options: &Options,
    inputs: Inputs<'_>,
    leadership: Leadership,
    registry: &mut Registry,
) {
    let Inputs {
        cluster,
        namespaces,
        runners,
        rules,
        unread,
    } = inputs;
    let controller = Controller {
        world: Shared::start(cluster, namespaces),
        runners,
        rules,
        unread,
        template: Template {
            image: options.placeholder_image.clone(),
            runner_namespaces: namespaces.to_vec(),
        },
        actor: Actor {
            client: cluster.client.clone(),
            metrics: Metrics::new(registry),
        },
        events: cluster.events.clone(),
    };
    tokio::spawn(async move { leadership.while_leading(|| controller.lead()).await });
}
