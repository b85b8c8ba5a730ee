//! Everything that talks to the API server on behalf of more than one feature.
//!
//! ```text
//! API server ──▶ one watch for each `Source` ──▶ a `Store` for each reader ──▶ changed keys ──▶ `work_queue`
//! ```

pub mod client;
pub mod context;
pub mod events;
pub mod lease;
mod source;
pub mod store;
pub mod watch;
pub mod work_queue;

use kube::Client;
use prometheus_client::registry::Registry;

use self::{events::Events, watch::Watches};
use crate::runtime::Tasks;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// podtailor's own.
    pub namespace: String,
    pub watches: Watches,
    pub events: Events,
    pub tasks: Tasks,
}

impl Cluster {
    /// Sends no request. With no `namespace`, it is the pod's or the kubeconfig's.
    pub async fn connect(
        namespace: Option<String>,
        tasks: &Tasks,
        registry: &mut Registry,
    ) -> Result<Self, client::Error> {
        let client = client::connect().await?;
        Ok(Self {
            namespace: namespace.unwrap_or_else(|| client.default_namespace().to_owned()),
            watches: Watches::new(client.clone(), tasks, registry),
            events: Events::start(client.clone(), tasks),
            tasks: tasks.clone(),
            client,
        })
    }
}
