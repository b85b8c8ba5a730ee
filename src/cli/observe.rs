//! `podtailor observe`

use std::net::SocketAddr;

use anyhow::Context;
use prometheus_client::registry::Registry;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use crate::{
    cli::serve::logging,
    cluster::Cluster,
    features::{
        history::observer::{self, server},
        sizing::publisher,
    },
    runtime::{Readiness, Tasks},
    server::admin,
};

#[derive(clap::Args)]
pub struct Options {
    /// podtailor's own namespace, where learnt sizes are published [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "PODTAILOR_NAMESPACE")]
    namespace: Option<String>,
    #[command(flatten)]
    observer: observer::Options,
    /// The port for queries. It is opened on 127.0.0.1 only, so that it takes a port-forward to reach it
    #[arg(long, env = "PODTAILOR_QUERY_PORT", value_name = "PORT", default_value_t = server::DEFAULT_PORT)]
    query_port: u16,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "PODTAILOR_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8080"
    )]
    admin_listen: SocketAddr,
    #[command(flatten)]
    logging: logging::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.logging.start();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let (tasks, readiness) = (Tasks::default(), Readiness::default());
    let mut registry = Registry::with_prefix("podtailor");
    let admin = TcpListener::bind(options.admin_listen).await;
    let admin = admin.with_context(|| {
        format!(
            "cannot listen on {}; choose another --admin-listen",
            options.admin_listen
        )
    })?;
    let queries = server::start(
        options.observer.database.clone(),
        options.query_port,
        &tasks,
    )
    .await;
    let queries = queries.with_context(|| {
        format!(
            "cannot listen on port {}; choose another --query-port",
            options.query_port
        )
    })?;

    let cluster = Cluster::connect(options.namespace, &tasks, &mut registry).await?;
    let learning = observer::start(&options.observer, &cluster, &readiness, &mut registry).await?;
    let (sizes, errors) = (learning.sizes.clone(), learning.publish_errors.clone());
    let for_reports = learning.routes();
    let adopt = |published| learning.adopt(published);
    tasks.spawn(
        "size publisher",
        publisher::run(cluster, sizes, adopt, errors),
    );
    info!(%queries, admin = %admin.local_addr()?, "listening");
    let (routes, shutdown) = (
        admin::router(readiness, registry, tasks.shutdown()).merge(for_reports),
        tasks.shutdown(),
    );
    tasks.spawn("admin server", async {
        drop(axum::serve(admin, routes).await);
    });
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = shutdown.cancelled() => {}
        }
    };
    Ok(tasks.supervise(stop).await?)
}
