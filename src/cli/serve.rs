//! `podtailor serve`: starts each part, and hands the routes to the server.

pub mod logging;

use std::{path::PathBuf, sync::Arc, time::Duration};

use prometheus_client::registry::Registry;

use crate::cluster::context::Watched;
use crate::{
    cluster::{Cluster, client, lease::Campaign, runners::Runners},
    controllers::{caches, certificates, headroom},
    reload::{
        self, Live,
        config_maps::{self, Tenants},
    },
    runtime::{Readiness, Tasks},
    server,
    webhook::{self, Admitter, Reporter, Webhook},
};

#[derive(clap::Args)]
pub struct Options {
    /// Read and watch rules in this file or folder instead of ConfigMaps; then no cluster is needed
    #[arg(
        long,
        env = "PODTAILOR_RULES",
        value_name = "PATH",
        value_delimiter = ','
    )]
    rules: Vec<PathBuf>,
    /// podtailor's own namespace, whose rules reach every pod. With --rules, giving it connects to the cluster [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "PODTAILOR_NAMESPACE")]
    namespace: Option<String>,
    /// Also take rules from this namespace, for its own pods alone
    #[arg(
        long,
        env = "PODTAILOR_RULES_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    rules_namespace: Vec<String>,
    /// Treat every namespace with these labels as a --rules-namespace, for example `podtailor.dev/tenant=true`
    #[arg(
        long,
        env = "PODTAILOR_RULES_NAMESPACE_SELECTOR",
        value_name = "SELECTOR",
        conflicts_with = "rules"
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    rules_namespace_selector: Option<String>,
    /// A namespace of runners, in which --headroom and --caches work
    #[arg(
        long,
        env = "PODTAILOR_RUNNER_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    runner_namespace: Vec<String>,
    #[command(flatten)]
    headroom: headroom::Options,
    /// Keep pools of claims for rules' caches, in each --runner-namespace
    #[arg(long, env = "PODTAILOR_CACHES", value_parser = clap::builder::BoolishValueParser::new())]
    caches: bool,
    /// Refuse a workflow pod that no rule matches
    #[arg(long, env = "PODTAILOR_REQUIRE_MATCH", value_parser = clap::builder::BoolishValueParser::new())]
    require_match: bool,
    /// How long an admission may wait for a runner or job that a rule needs
    #[arg(long, env = "PODTAILOR_FACT_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    fact_timeout: Duration,
    /// The ConfigMap in which last good rules outlive the process
    #[arg(
        long,
        env = "PODTAILOR_LAST_GOOD_CONFIG_MAP",
        value_name = "NAME",
        default_value = "podtailor-last-good"
    )]
    last_good_config_map: String,
    /// The Lease by which replicas elect the one that runs the controllers
    #[arg(
        long,
        env = "PODTAILOR_LEASE",
        value_name = "NAME",
        default_value = "podtailor"
    )]
    lease: String,
    #[command(flatten)]
    logging: logging::Options,
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    certificates: certificates::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.logging.start();
    let tasks = Tasks::default();
    tasks.supervise(serve(options, &tasks)).await?
}

async fn serve(options: Options, tasks: &Tasks) -> anyhow::Result<()> {
    let mut registry = Registry::with_prefix("podtailor");
    let readiness = Readiness::default();
    let cluster = connect(&options, tasks, &mut registry).await?;

    let rules = Live::new(&mut registry);
    start_rules(&options, cluster.as_ref(), &rules, &readiness, tasks).await?;
    let runners = cluster
        .as_ref()
        .map(|cluster| Arc::new(Runners::start(cluster, &readiness)));

    let leads = options.caches || options.headroom.enabled;
    anyhow::ensure!(
        !leads || !options.runner_namespace.is_empty(),
        "--headroom and --caches work in each --runner-namespace: give at least one"
    );
    let campaign = (cluster.as_ref().filter(|_| leads))
        .map(|cluster| Campaign::new(cluster, &options.lease, &mut registry));
    let controllers = cluster
        .as_ref()
        .zip(campaign.as_ref().map(Campaign::leadership));
    let lender = controllers
        .as_ref()
        .filter(|_| options.caches)
        .map(|(cluster, leadership)| {
            caches::start(
                cluster,
                &options.runner_namespace,
                rules.clone(),
                leadership.clone(),
                &readiness,
                &mut registry,
            )
        });
    let mut gated_namespaces = Vec::new();
    if let (true, Some((cluster, leadership)), Some(runners)) =
        (options.headroom.enabled, controllers, runners.clone())
    {
        gated_namespaces.clone_from(&options.runner_namespace);
        let inputs = headroom::Inputs {
            cluster,
            namespaces: &gated_namespaces,
            runners,
            rules: rules.clone(),
        };
        headroom::start(&options.headroom, inputs, leadership, &mut registry);
    }

    // With rules from files, nothing is installed in the cluster to keep a certificate in.
    let home = cluster.as_ref().filter(|_| options.rules.is_empty());
    let certificate = certificates::start(
        &options.certificates,
        home,
        &readiness,
        tasks,
        &mut registry,
    )
    .await?;

    if let Some(campaign) = campaign {
        campaign.start(readiness.clone(), tasks);
    }

    let events = cluster.as_ref().map(|cluster| cluster.events.clone());
    let reporter = Reporter::new(rules.metrics.clone(), events, &mut registry);
    let context = cluster.as_ref().map(|cluster| {
        let watched = Watched::new(cluster.watches.clone(), &options.runner_namespace);
        tasks.spawn("context", follow_reads(watched.clone(), rules.clone()));
        watched
    });
    let admitter = Admitter::new(
        runners,
        lender,
        gated_namespaces,
        options.require_match,
        options.fact_timeout,
    )
    .with_context(context);
    let routes = webhook::router(Webhook {
        rules,
        admitter,
        reporter,
    });
    Ok(server::run(
        &options.server,
        certificate,
        routes,
        readiness,
        registry,
        tasks.shutdown(),
    )
    .await?)
}

async fn start_rules(
    options: &Options,
    cluster: Option<&Cluster>,
    rules: &Live,
    readiness: &Readiness,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let mut named = options.rules_namespace.clone();
    named.retain(|name| cluster.is_none_or(|cluster| cluster.namespace != *name));
    match cluster {
        Some(cluster) if options.rules.is_empty() => {
            let selector = options.rules_namespace_selector.clone();
            let (tenants, last_good) = (Tenants { named, selector }, &options.last_good_config_map);
            config_maps::start(cluster, tenants, last_good, rules.clone(), readiness).await?;
        }
        _ => reload::files::start(options.rules.clone(), named, rules.clone(), tasks)?,
    }
    Ok(())
}

/// Trying rules from files must not reach into whichever cluster the kubeconfig happens to name.
async fn connect(
    options: &Options,
    tasks: &Tasks,
    registry: &mut Registry,
) -> Result<Option<Cluster>, client::Error> {
    if !options.rules.is_empty()
        && options.namespace.is_none()
        && options.runner_namespace.is_empty()
    {
        return Ok(None);
    }
    Cluster::connect(options.namespace.clone(), tasks, registry)
        .await
        .map(Some)
}

/// Keeps watched what the rules in force read.
async fn follow_reads(watched: Watched, rules: Live) {
    let mut changes = rules.changes();
    loop {
        watched.follow(rules.snapshot().rules.reads());
        futures::StreamExt::next(&mut changes).await;
    }
}
