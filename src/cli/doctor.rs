//! `podtailor doctor`: checks an installation from outside, and says how to fix what is wrong.
//!
//! It stores nothing: its only writes are access reviews and dry runs.

mod certificate;
mod companions;
mod controllers;
mod dry_run;
mod flags;
mod generations;
mod installation;
mod permissions;
mod reach;
mod references;
mod registration;
mod replicas;
mod report;
mod runners;
mod settings;
mod sources;
mod start_up;
mod stranded;
mod tenants;
mod trials;

use std::{io, path::PathBuf};

use kube::api::ListParams;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use self::installation::Installation;
use self::report::Report;
use self::settings::Settings;
use crate::{cluster, model::names, rules::RuleSet};

/// Quick over a slow link, and gentle on the API server.
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
#[group(id = "doctor")]
pub struct Options {
    /// The namespace that podtailor is installed in [default: the one that it is registered in]
    #[arg(short, long, env = "PODTAILOR_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = namespace_name)]
    namespace: Option<String>,

    /// A namespace whose workflow pods to check for (repeatable) [default: each that has runners]
    #[arg(long, env = "PODTAILOR_RUNNER_NAMESPACE", value_name = "NAME")]
    #[arg(value_delimiter = ',', value_parser = namespace_name)]
    runner_namespace: Vec<String>,

    /// The name of podtailor's mutating and validating webhook configurations
    #[arg(long, env = "PODTAILOR_WEBHOOK_CONFIGURATION", value_name = "NAME")]
    #[arg(default_value = "000-podtailor")]
    webhook_configuration: String,

    /// Rules to try as if they were saved: a file or folder (repeatable)
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    rules: Vec<PathBuf>,
}

fn namespace_name(text: &str) -> Result<String, &'static str> {
    let valid = names::is_dns_label(text).then(|| text.to_owned());
    valid.ok_or("a namespace's name has up to 63 lower-case letters, digits and hyphens")
}

/// A request that a check could not do without.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}")]
struct Error {
    action: String,
    source: Box<kube::Error>,
}

impl Error {
    fn during(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        |source| Self {
            action: action.into(),
            source: source.into(),
        }
    }
}

/// Prints what each check finds, and returns whether none failed.
pub async fn run(options: Options) -> anyhow::Result<bool> {
    let mut report = Report::new(anstream::stdout());
    let found = match Installation::find(cluster::client::connect().await?, options).await {
        Ok(found) => found,
        Err(error) => {
            report.section("Cluster", Err(error))?;
            return Ok(report.finish()?);
        }
    };
    report.section("Registration", Ok(registration::check(&found)))?;
    report.section("Replicas", replicas::check(&found).await)?;
    if let Some(settings) = &found.settings {
        check_deployment(&mut report, &found, settings).await?;
    }
    report.section("Leftovers", stranded::check(&found).await)?;
    if found.mutating.is_some() {
        report.section("Dry run", dry_run::check(&found).await)?;
    }
    Ok(report.finish()?)
}

/// The checks that compare the cluster with the Deployment's flags and with the rules.
async fn check_deployment(
    report: &mut Report<impl io::Write>,
    found: &Installation,
    settings: &Settings,
) -> io::Result<()> {
    let (rules, mut of_rules) = match sources::load(found, settings).await {
        Ok(loaded) => loaded,
        Err(error) => (RuleSet::default(), vec![error.into()]),
    };
    report.section("Flags", Ok(settings.findings.clone()))?;
    report.section("Certificate", certificate::check(found, settings).await)?;
    let permissions = permissions::check(found, settings, &rules).await;
    report.section("Permissions", permissions)?;
    if settings.switches.needs_leader() {
        report.section("Controllers", controllers::check(found, settings).await)?;
    }
    report.section("Observer", companions::check(found, settings).await)?;
    report.section("Tenants", Ok(found.tenants.check()))?;

    of_rules.extend(reach::check(found, settings, &rules));
    of_rules.extend(registration::open_restrictions(found, &rules));
    let references = references::check(found, &rules).await;
    of_rules.extend(references.unwrap_or_else(|error| vec![error.into()]));
    report.section("Rules", Ok(of_rules))?;
    report.section("Start-up", start_up::check(found, &rules).await)?;
    report.section("Sample pods", trials::check(found, &rules).await)
}

async fn get<K>(api: Api<K>, name: &str) -> Result<Option<K>, Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let action = format!("read the {} {name}", K::kind(&()));
    cluster::client::find(&api, name)
        .await
        .map_err(Error::during(action))
}

/// With no limit given, the API server sends the whole list.
async fn list<K>(api: Api<K>, labels: &str) -> Result<Vec<K>, Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let action = format!("list {}", K::plural(&()));
    let listed = api.list(&ListParams::default().labels(labels)).await;
    Ok(listed.map_err(Error::during(action))?.items)
}
