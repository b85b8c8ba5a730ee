//! Sampling the CPU and memory that jobs use.

mod kubelet;
mod metrics_api;

use std::{path::PathBuf, time::Duration};

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::mpsc, time::sleep};
use tracing::{info, warn};

pub use self::kubelet::Error;
use self::kubelet::Kubelets;
use super::recorder::Observation;
use crate::{
    cluster::{Cluster, store::Key},
    jobs::Jobs,
    model::{history::Load, pod},
};

const OFF: &str = "the observer runs with --usage-source=none; set the chart's history.usageSource to metrics-api or kubelet";

#[derive(clap::Args)]
#[group(id = "usage")]
pub struct Options {
    /// Where to read the CPU and memory that jobs use
    #[arg(
        long,
        env = "PODTAILOR_USAGE_SOURCE",
        value_name = "SOURCE",
        default_value = "metrics-api"
    )]
    usage_source: UsageSource,
    /// How often to read it
    #[arg(long, env = "PODTAILOR_USAGE_INTERVAL", value_name = "DURATION", default_value = "10s", value_parser = interval)]
    usage_interval: Duration,
    /// The CA of the kubelets' serving certificates, in PEM [default: the cluster's CA]
    #[arg(long, env = "PODTAILOR_KUBELET_CA", value_name = "FILE")]
    kubelet_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum UsageSource {
    /// metrics.k8s.io, which metrics-server provides
    MetricsApi,
    /// Each kubelet's /metrics/resource
    Kubelet,
    None,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = humantime::parse_duration(text).ok();
    (interval.filter(|interval| interval.as_secs() >= 1))
        .ok_or("give a duration of at least 1s, such as 10s")
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// When the job container was measured.
    pub at: Timestamp,
    pub pod: Load,
    pub job: Load,
}

impl Sample {
    /// `None` without a job's or a runner's container.
    fn of<'a>(containers: impl Iterator<Item = (&'a str, Timestamp, Load)>) -> Option<Self> {
        let (mut whole, mut job) = (Load::default(), None);
        for (name, at, load) in containers {
            whole.cpu_millis = whole.cpu_millis.saturating_add(load.cpu_millis);
            whole.memory_bytes = whole.memory_bytes.saturating_add(load.memory_bytes);
            // A workflow pod may have a service called `runner`.
            let is_main =
                name == pod::JOB_CONTAINER || (name == pod::RUNNER_CONTAINER && job.is_none());
            job = (is_main && load.memory_bytes > 0)
                .then_some((at, load))
                .or(job);
        }
        job.map(|(at, job)| Self {
            at,
            pod: whole,
            job,
        })
    }
}

/// The samples that could be had, and why not all could.
type Round = (Vec<(Key, Sample)>, Option<String>);

pub async fn start(
    options: &Options,
    cluster: &Cluster,
    jobs: Jobs,
    recorder: mpsc::Sender<Observation>,
    errors: Counter,
) -> Result<(), Error> {
    let mut kubelets = match options.usage_source {
        UsageSource::MetricsApi => None,
        UsageSource::Kubelet => {
            Some(Kubelets::new(cluster, jobs, options.kubelet_ca.as_deref()).await?)
        }
        UsageSource::None => {
            let problem = Some(OFF.to_owned());
            drop(
                recorder
                    .send(Observation::Usage {
                        samples: Vec::new(),
                        problem,
                    })
                    .await,
            );
            return Ok(());
        }
    };
    let (client, interval) = (cluster.client.clone(), options.usage_interval);
    cluster.tasks.spawn("usage", async move {
        let mut was_failing = false;
        loop {
            let round = match &mut kubelets {
                Some(kubelets) => kubelets.sample().await,
                None => Some(metrics_api::sample(&client).await),
            };
            if let Some((samples, problem)) = round {
                errors.inc_by(problem.is_some().into());
                match (
                    &problem,
                    std::mem::replace(&mut was_failing, problem.is_some()),
                ) {
                    (Some(problem), false) => warn!(problem, "cannot read usage"),
                    (None, true) => info!("usage can be read again"),
                    _ => {}
                }
                drop(recorder.send(Observation::Usage { samples, problem }).await);
            }
            sleep(interval).await;
        }
    });
    Ok(())
}
