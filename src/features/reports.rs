//! Reports in a job's own log, the facts that a runner reports, and giving up on pods that cannot start.
//!
//! ```text
//! hook.js ──▶ routes ──▶ tokens ──┬─ started ──▶ an annotation of the runner ──▶ every replica's view
//!                                 └─ completed ◀── wording ◀── the job's course, Events, the observer
//! ```

mod give_up;
mod routes;
mod sources;
mod tokens;
mod wording;

use std::{net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;

use self::sources::Address;
use crate::{
    features::{Feature, Flag, Grant, Place, Start, Switch},
    model::report::Endpoint,
};

pub const FEATURE: Feature = Feature {
    name: "reports",
    switch: Switch::Flag(Flag {
        long: "reports",
        env: "PODTAILOR_REPORTS",
        help: "Serve `report` and `giveUpAfter` to the runners of each --runner-namespace",
    }),
    needs_leader: true,
    grants: &[
        Grant::new(&["patch", "delete"], "pods", Place::RunnerNamespaces),
        Grant::new(
            &["create"],
            "tokenreviews.authentication.k8s.io",
            Place::Cluster,
        ),
        Grant::watch("services", Place::OwnNamespace),
    ],
    companion: None,
    is_used_by: |rule| {
        rule.equipment.report == Some(true) || rule.equipment.give_up_after.is_some()
    },
    start,
};

#[derive(clap::Args)]
#[group(id = "reports-options")]
pub struct Options {
    /// Where to answer jobs with --reports, over HTTPS
    #[arg(
        long,
        env = "PODTAILOR_REPORTS_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8444"
    )]
    pub reports_listen: SocketAddr,
}

/// What admissions need of it.
pub struct Reports {
    namespaces: Vec<String>,
    address: Address,
    name: String,
    authorities: Arc<ArcSwap<String>>,
}

impl Reports {
    pub fn endpoint(&self, namespace: &str) -> Option<Endpoint> {
        let address = self
            .address
            .get()
            .filter(|_| self.namespaces.iter().any(|it| it == namespace))?;
        Some(Endpoint {
            address: address.to_string(),
            name: self.name.clone(),
            authorities: self.authorities.load().to_string(),
        })
    }
}

fn start(start: &mut Start<'_>) {
    let (cluster, namespaces) = (start.cluster, &start.options.runner_namespace);
    let address = Address::of_service(cluster, start.service, "reports");
    let (listed, gate) = (address.clone(), start.readiness.gate("its own Service"));
    cluster.tasks.spawn_finite("reports' address", async move {
        listed.listed().await;
        gate.open();
    });
    *start.routes_for_jobs = Some(routes::router(start));
    give_up::start(start);
    start.admissions.reports = Some(Reports {
        namespaces: namespaces.clone(),
        address,
        name: format!("{}.{}.svc", start.service, cluster.namespace),
        authorities: start.authorities.clone(),
    });
}
