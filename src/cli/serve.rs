//! `podtailor serve`: starts each part, and hands the routes to the server.

pub mod logging;
mod options;

use std::sync::Arc;

use prometheus_client::registry::Registry;

pub use self::options::Options;
use crate::{
    cluster::{
        Cluster, callers::Callers, client, context::Watched, lease::Campaign, runners::Runners,
        sizes::SizeView,
    },
    controllers::{
        busy_runners::BusyRunners,
        caches, certificates, headroom,
        job_events::JobEvents,
        leftovers::{self, Turn},
    },
    reload::{
        self, Live,
        config_maps::{self, Tenants},
    },
    runtime::{Readiness, Tasks},
    server,
    webhook::{self, Admitter, Reporter, Settings, Views, Webhook},
};

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.logging.start();
    let tasks = Tasks::default();
    tasks.supervise(serve(options, &tasks)).await?
}

async fn serve(options: Options, tasks: &Tasks) -> anyhow::Result<()> {
    anyhow::ensure!(
        !needs_leader(&options) || !options.runner_namespace.is_empty(),
        "--busy-runners, --headroom and --caches work in each --runner-namespace: give at least one"
    );
    let mut registry = Registry::with_prefix("podtailor");
    let readiness = Readiness::default();
    let cluster = connect(&options, tasks, &mut registry).await?;

    let rules = Live::new(&mut registry);
    start_rules(&options, cluster.as_ref(), &rules, &readiness, tasks).await?;
    let (views, campaign) = match &cluster {
        Some(cluster) => start_in_cluster(&options, cluster, &rules, &readiness, &mut registry),
        None => (Views::default(), None),
    };

    // A client certificate says more than an address can.
    let callers = (cluster.as_ref())
        .filter(|_| options.server.tls_client_ca.is_none())
        .map(|cluster| Callers::start(cluster, &readiness));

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
    // Last, since it waits for every part that has joined `readiness` by now.
    if let Some(campaign) = campaign {
        campaign.start(readiness.clone(), tasks);
    }

    let events = cluster.as_ref().map(|cluster| cluster.events.clone());
    let job_events = (cluster.as_ref().zip(views.runners.clone()))
        .map(|(cluster, runners)| JobEvents::start(cluster, runners));
    let settings = Settings {
        headroom: headroom_namespaces(&options),
        require_match: options.require_match,
        fact_timeout: options.fact_timeout,
        keeps_history: options.history,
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

fn headroom_namespaces(options: &Options) -> Vec<String> {
    if options.headroom.enabled {
        options.runner_namespace.clone()
    } else {
        Vec::new()
    }
}

fn needs_leader(options: &Options) -> bool {
    options.caches || options.headroom.enabled || options.busy_runners
}

/// Starts the watches that admissions read, and the controllers, which wait for the campaign to be won.
fn start_in_cluster(
    options: &Options,
    cluster: &Cluster,
    rules: &Live,
    readiness: &Readiness,
    registry: &mut Registry,
) -> (Views, Option<Campaign>) {
    let namespaces = &options.runner_namespace;
    let runners = Arc::new(Runners::start(cluster, readiness));
    let context = Watched::new(cluster.watches.clone(), namespaces);
    (cluster.tasks).spawn("context", follow_reads(context.clone(), rules.clone()));
    let mut views = Views {
        runners: Some(runners.clone()),
        context: Some(context.clone()),
        lender: None,
        sizes: options.history.then(|| SizeView::start(cluster, readiness)),
    };
    if !needs_leader(options) {
        let turn = Turn::WhileNobodyLeads(options.lease.clone());
        leftovers::start(cluster, Vec::new(), turn);
        return (views, None);
    }

    let campaign = Campaign::new(cluster, &options.lease, registry);
    let turn = Turn::WhileLeading(campaign.leadership());
    leftovers::start(cluster, headroom_namespaces(options), turn);
    views.lender = options.caches.then(|| {
        caches::start(
            cluster,
            namespaces,
            rules.clone(),
            campaign.leadership(),
            readiness,
            registry,
        )
    });
    if options.busy_runners {
        let busy_runners = BusyRunners {
            cluster: cluster.clone(),
            namespaces: namespaces.clone(),
            runners: runners.clone(),
            rules: rules.clone(),
            context,
        };
        busy_runners.start(campaign.leadership());
    }
    if options.headroom.enabled {
        let inputs = headroom::Inputs {
            cluster,
            namespaces,
            runners,
            rules: rules.clone(),
        };
        headroom::start(&options.headroom, inputs, campaign.leadership(), registry);
    }
    (views, Some(campaign))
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
