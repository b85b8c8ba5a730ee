//! Everything that talks to the API server on behalf of more than one feature.

pub mod client;
pub mod events;
pub mod lease;
pub mod runners;
pub mod view;
pub mod watch;

use kube::Client;

use self::{events::Events, watch::Watches};

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// podtailor's own.
    pub namespace: String,
    pub watches: Watches,
    pub events: Events,
}
