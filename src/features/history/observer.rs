//! The observer: a process of its own that keeps one record for each job, and learns sizes from them.
//!
//! ```text
//! pods, Events ──▶ feed ──┐                            ┌──▶ server ──▶ commands
//!                         ├──▶ recorder ──▶ database ──┘
//! metrics ──────▶ usage ──┘        └──▶ catalogue ──▶ publisher ──▶ ConfigMaps
//! ```
//!
//! No admission depends on it.

mod database;
mod feed;
mod metrics;
mod objects;
pub mod query;
mod recorder;
pub mod server;
mod usage;

use std::{path::PathBuf, sync::Arc, time::Duration};

use axum::{Router, extract::Path, routing::get};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::database::{Database, backup};
use self::{
    database::{MIN_DATABASE_BYTES, Retention},
    feed::Feed,
    metrics::Metrics,
    recorder::{Observation, Recorder},
};
use crate::{
    cluster::Cluster,
    jobs::Jobs,
    model::{
        history::{MEASURED_ROUTE, Measured, Prices},
        quantity::Quantity,
        sizing::{Resource, Shard, catalogue::Shards},
    },
    runtime::{RateLimit, Readiness},
};

/// Observations that wait for the recorder.
const QUEUE: usize = 256;

#[derive(clap::Args)]
#[group(id = "observer")]
pub struct Options {
    /// The database file, which is created if it does not exist
    #[arg(long, env = "PODTAILOR_DATABASE", value_name = "FILE")]
    pub database: PathBuf,
    /// How long to keep a job's record
    #[arg(long, env = "PODTAILOR_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = humantime::parse_duration)]
    retention: Duration,
    /// Delete the oldest records to keep the database within this size
    #[arg(long, env = "PODTAILOR_MAX_SIZE", value_name = "QUANTITY", default_value = "4Gi", value_parser = database_size)]
    max_size: u64,
    /// What a core, a GiB and a GPU cost for an hour, as in cpu=0.04,memory=0.005,gpu=1.2
    #[arg(long, env = "PODTAILOR_PRICES", value_name = "PRICES")]
    prices: Option<Prices>,
    #[command(flatten)]
    usage: usage::Options,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] database::Error),
    #[error(transparent)]
    Usage(#[from] usage::Error),
}

fn database_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text
        .parse::<Quantity>()
        .map(|size| Resource::Memory.amount(size));
    (bytes.ok().filter(|bytes| *bytes >= MIN_DATABASE_BYTES))
        .ok_or("give a quantity of at least 1Mi, such as 4Gi")
}

/// Opens the database, and starts recording.
pub async fn start(
    options: &Options,
    cluster: &Cluster,
    readiness: &Readiness,
    registry: &mut Registry,
) -> Result<Learning, Error> {
    let metrics = Metrics::new(registry);
    let retention = Retention {
        max_age: options.retention,
        max_bytes: options.max_size,
    };
    let (wanted_sizes, sizes_to_publish) = watch::channel(None);
    let database = Database::open_to_record(&options.database)?;
    // On a full disk this fails, and the old prices serve until the next start.
    drop(database.set_prices(options.prices));
    let recorder = Recorder::new(database, retention, metrics.clone(), wanted_sizes)?;

    let (observations, observed) = mpsc::channel(QUEUE);
    let (tasks, jobs) = (&cluster.tasks, Jobs::start(cluster, readiness));
    let feed = Feed::new(cluster, jobs.clone());
    usage::start(
        &options.usage,
        cluster,
        jobs,
        observations.clone(),
        metrics.usage_errors,
    )
    .await?;
    tasks.spawn("job watch", feed.run(observations.clone()));
    tasks.spawn_with_cleanup("recorder", recorder.run(observed, tasks.shutdown()));
    Ok(Learning {
        sizes: sizes_to_publish,
        publish_errors: metrics.publish_errors,
        recorder: observations,
        prices: options.prices,
    })
}

/// What the observer learns, for whoever publishes it.
#[derive(Clone)]
pub struct Learning {
    pub sizes: watch::Receiver<Option<Shards>>,
    pub publish_errors: Counter,
    recorder: mpsc::Sender<Observation>,
    prices: Option<Prices>,
}

impl Learning {
    /// For the replicas' reports. A runner's uid is known only to those who can read that pod.
    pub fn routes(&self) -> Router {
        let (recorder, prices, turn) = (
            self.recorder.clone(),
            self.prices,
            Arc::new(RateLimit::new(200, 200)),
        );
        let measured = move |Path(uid)| async move {
            let (question, answer) = oneshot::channel();
            turn.acquire().await;
            drop(recorder.send(Observation::Asked(uid, question)).await);
            let measured = answer.await.ok().flatten().map(|record| Measured {
                peak: record.usage.map(|it| it.peak),
                is_partial: record.is_usage_partial,
                prices,
            });
            serde_json::json!(measured).to_string()
        };
        Router::new().route(&format!("{MEASURED_ROUTE}/{{uid}}"), get(measured))
    }

    /// Tells the observer which sizes are published already. Until then it offers none.
    pub async fn adopt(self, published: Vec<Arc<Shard>>) {
        drop(self.recorder.send(Observation::Published(published)).await);
    }
}
