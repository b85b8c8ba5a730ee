//! `podtailor serve`: starts each part, and hands the routes to the server.

pub mod logging;
mod options;

use std::sync::Arc;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

pub use self::options::Options;
use crate::{
    certificates::{self, Serving},
    cluster::{
        Cluster, client,
        context::Watched,
        lease::{Campaign, Leadership},
    },
    features::{
        Admissions, Start,
        headroom::leftovers::{self, Turn},
    },
    jobs::Jobs,
    reload::{
        self, Live,
        config_maps::{self, Tenants},
    },
    runtime::{Readiness, SlowWork, Tasks},
    server,
    webhook::{self, Admitter, Reporter, Settings, Views, Webhook, callers::Callers},
};

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.logging.start();
    let tasks = Tasks::default();
    tasks.supervise(serve(options, &tasks)).await?
}

async fn serve(options: Options, tasks: &Tasks) -> anyhow::Result<()> {
    let leading = (options.features.switches.features()).find(|feature| feature.needs_leader);
    if let Some((_, flag)) = leading.and_then(|feature| feature.switched_by()) {
        anyhow::ensure!(
            !options.features.runner_namespace.is_empty(),
            "--{} works in each --runner-namespace: give at least one",
            flag.long
        );
    }
    let mut registry = Registry::with_prefix("podtailor");
    let readiness = Readiness::default();
    let cluster = connect(&options, tasks, &mut registry).await?;

    let rules = Live::new(&mut registry);
    start_rules(&options, cluster.as_ref(), &rules, &readiness, tasks).await?;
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
    let (views, campaign) = match &cluster {
        Some(cluster) => start_in_cluster(
            &options,
            cluster,
            &rules,
            &certificate,
            &readiness,
            &mut registry,
        )?,
        None => (Views::default(), None),
    };

    // A client certificate says more than an address can.
    let callers = (cluster.as_ref())
        .filter(|_| options.server.tls_client_ca.is_none())
        .map(|cluster| Callers::start(cluster, &readiness));

    // Last, since it waits for every part that has joined `readiness` by now.
    if let Some(campaign) = campaign {
        campaign.start(readiness.clone(), tasks);
    }

    let events = cluster.as_ref().map(|cluster| cluster.events.clone());
    let job_events = views.features.job_events.clone();
    let settings = Settings {
        require_match: options.require_match,
        fact_timeout: options.fact_timeout,
    };
    let routes = webhook::router(Webhook {
        reporter: Reporter::new(rules.metrics.clone(), events, job_events, &mut registry),
        admitter: Admitter::new(views, settings, &mut registry),
        tenants_may: options.tenancy.tenants_may,
        rules,
    });
    Ok(server::run(
        &options.server,
        certificate,
        routes,
        callers,
        readiness,
        registry,
        tasks.shutdown(),
    )
    .await?)
}

/// Starts the watches that admissions read, and the controllers, which wait for the campaign to be won.
fn start_in_cluster(
    options: &Options,
    cluster: &Cluster,
    rules: &Live,
    certificate: &Arc<Serving>,
    readiness: &Readiness,
    registry: &mut Registry,
) -> anyhow::Result<(Views, Option<Campaign>)> {
    let switches = &options.features.switches;
    let jobs = Jobs::start(cluster, readiness).for_replica(cluster, readiness);
    let context = Watched::new(cluster.watches.clone(), &options.features.runner_namespace);
    (cluster.tasks).spawn("context", follow_reads(context.clone(), rules.clone()));
    let campaign =
        (switches.needs_leader()).then(|| Campaign::new(cluster, &options.lease, registry));
    let leadership = campaign.as_ref().map(Campaign::leadership);
    let (mut features, slow_work) = (Admissions::default(), SlowWork::default());
    let mut routes_for_jobs = None;
    let mut start = Start {
        options: &options.features,
        cluster,
        jobs: &jobs,
        rules,
        context: &context,
        slow_work: &slow_work,
        leadership: &leadership.clone().unwrap_or_else(Leadership::never),
        readiness,
        registry,
        service: &options.certificates.service,
        authorities: &certificate.authorities,
        routes_for_jobs: &mut routes_for_jobs,
        admissions: &mut features,
    };
    let enabled = Family::<[(&str, &str); 1], Gauge>::default();
    for feature in switches.features() {
        (feature.start)(&mut start);
        enabled.get_or_create(&[("feature", feature.name)]).set(1);
    }
    registry.register("feature_enabled", "1 for each feature that is on", enabled);
    if let Some(routes) = routes_for_jobs {
        let address = options.features.reports.reports_listen;
        server::serve_jobs(address, certificate.clone(), routes, &cluster.tasks)?;
    }
    let turn = leadership.map_or_else(
        || Turn::WhileNobodyLeads(options.lease.clone()),
        Turn::WhileLeading,
    );
    let served = features.headroom.as_ref().map(|it| it.namespaces.clone());
    leftovers::start(cluster, &jobs, served.unwrap_or_default(), turn);
    let views = Views {
        jobs: Some(jobs),
        context: Some(context),
        features,
        slow_work,
    };
    Ok((views, campaign))
}

async fn start_rules(
    options: &Options,
    cluster: Option<&Cluster>,
    rules: &Live,
    readiness: &Readiness,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let mut named = options.tenancy.rules_namespace.clone();
    named.retain(|name| cluster.is_none_or(|cluster| cluster.namespace != *name));
    let may = options.tenancy.tenants_may.clone();
    match cluster {
        Some(cluster) if options.rules.is_empty() => {
            let tenants = Tenants {
                named,
                selector: options.rules_namespace_selector.clone(),
                may,
                memory: options.tenants_memory,
            };
            let last_good = &options.last_good_config_map;
            config_maps::start(cluster, tenants, last_good, rules.clone(), readiness).await?;
        }
        _ => reload::files::start(options.rules.clone(), named, may, rules.clone(), tasks)?,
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
        && options.features.runner_namespace.is_empty()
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
