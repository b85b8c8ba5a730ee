//! Reserves a workflow pod's capacity before its runner can take a job.
//!
//! ```text
//! admission gates the runner ──▶ a placeholder for runner and job is bound ──▶ the runner is released to that node
//!     ──▶ the runner, and later its workflow pod, use free capacity or preempt a placeholder
//!     ──▶ the node's placeholders are cut back, or added to, until they hold what is still promised
//! ```
//!
//! Admission's part is in `engine::actions::headroom`. Here `world` indexes the pods, `ledger` keeps a node's account,
//! `quota` a namespace's, `line` says who goes first,
//! `decide` picks the next step, `memory` paces it, and `actions` sends it to the API server.

mod actions;
mod controller;
mod decide;
mod ledger;
pub mod leftovers;
mod line;
mod memory;
mod metrics;
mod placeholder;
mod pod_affinity;
mod pods;
mod quota;
#[cfg(test)]
mod simulation;
pub mod ungate;
mod view;
mod world;

use clap::builder::NonEmptyStringValueParser;

pub use self::view::Reservations;
use self::{actions::Actor, controller::Controller, metrics::Metrics, placeholder::Template};
use crate::{
    features::{Feature, Flag, Grant, Place, Start, Switch},
    model::reservation::HOME,
};

pub const FEATURE: Feature = Feature {
    name: "headroom",
    switch: Switch::Flag(Flag {
        long: "headroom",
        env: "PODTAILOR_HEADROOM",
        help: "Reserve capacity for the workflow pods of rules with `headroom`, in each --runner-namespace",
    }),
    needs_leader: true,
    grants: &[
        Grant::new(
            &["create", "patch", "delete"],
            "pods",
            Place::Namespace(HOME),
        ),
        Grant::new(&["patch"], "pods/resize", Place::Namespace(HOME)),
        Grant::new(&["get", "patch", "delete"], "pods", Place::RunnerNamespaces),
        Grant::watch("resourcequotas", Place::Cluster),
    ],
    companion: None,
    is_used_by: |rule| rule.headroom.is_some(),
    start,
};

#[derive(clap::Args)]
#[group(id = "headroom-options")]
#[expect(clippy::struct_field_names, reason = "they name the flags")]
pub struct Options {
    /// The image of placeholders, the pods that hold reserved capacity
    #[arg(long, env = "PODTAILOR_PLACEHOLDER_IMAGE", value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10", value_parser = NonEmptyStringValueParser::new())]
    placeholder_image: String,
    /// A Secret in podtailor-headroom with which to pull that image
    #[arg(long, env = "PODTAILOR_PLACEHOLDER_PULL_SECRET", value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    placeholder_pull_secret: Vec<String>,
    /// The user id of placeholders, or `none` where the platform assigns one
    #[arg(long, env = "PODTAILOR_PLACEHOLDER_USER", value_name = "UID", default_value = "65535", value_parser = parse_user)]
    placeholder_user: User,
}

#[derive(Clone, Copy)]
struct User(Option<u32>);

fn parse_user(text: &str) -> Result<User, String> {
    match text.parse::<i32>() {
        _ if text == "none" => Ok(User(None)),
        Ok(id @ 1..) => Ok(User(Some(id.unsigned_abs()))),
        _ => Err(
            "give a user id from 1 to 2147483647, or `none`; placeholders cannot run as root"
                .to_owned(),
        ),
    }
}

/// Every replica watches, so that any can take over at once. The leader acts.
fn start(start: &mut Start<'_>) {
    let (cluster, options) = (start.cluster, &start.options.headroom);
    let reservations = Reservations::watch(cluster, start.jobs, &start.options.runner_namespace);
    start.admissions.headroom = Some(reservations.clone());
    let leadership = start.leadership.clone();
    let controller = Controller {
        namespaces: start.options.runner_namespace.iter().cloned().collect(),
        jobs: start.jobs.clone(),
        reservations,
        rules: start.rules.clone(),
        slow_work: start.slow_work.clone(),
        actor: Actor {
            client: cluster.client.clone(),
            template: Template {
                image: options.placeholder_image.clone(),
                pull_secrets: options.placeholder_pull_secret.clone(),
                user: options.placeholder_user.0,
            },
        },
        events: cluster.events.clone(),
        metrics: Metrics::new(start.registry),
    };
    let lead = async move { leadership.while_leading(|| controller.lead()).await };
    cluster.tasks.spawn("headroom", lead);
}
