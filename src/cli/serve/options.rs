//! The flags of `podtailor serve`.

use std::{path::PathBuf, time::Duration};

use super::logging;
use crate::{
    certificates, features,
    model::{quantity::Quantity, sizing::Resource},
    server,
    terminal::tenancy::Tenancy,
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
    pub rules: Vec<PathBuf>,
    /// podtailor's own namespace, whose rules reach every pod. With --rules, giving it connects to the cluster [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "PODTAILOR_NAMESPACE")]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub tenancy: Tenancy,
    /// Treat every namespace with these labels as a --rules-namespace, for example `podtailor.dev/tenant=true`
    #[arg(
        long,
        env = "PODTAILOR_RULES_NAMESPACE_SELECTOR",
        value_name = "SELECTOR",
        conflicts_with = "rules"
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub rules_namespace_selector: Option<String>,
    /// The memory that all tenants' rules may take together
    #[arg(long, env = "PODTAILOR_TENANTS_MEMORY", value_name = "QUANTITY", default_value = "96Mi", value_parser = bytes)]
    pub tenants_memory: usize,
    #[command(flatten)]
    pub features: features::Options,
    /// Refuse a workflow pod that no rule matches
    #[arg(long, env = "PODTAILOR_REQUIRE_MATCH", value_parser = clap::builder::BoolishValueParser::new())]
    pub require_match: bool,
    /// How long an admission waits for a runner or job that it can do without
    #[arg(long, env = "PODTAILOR_FACT_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    pub fact_timeout: Duration,
    /// The ConfigMap in which last good rules outlive the process
    #[arg(
        long,
        env = "PODTAILOR_LAST_GOOD_CONFIG_MAP",
        value_name = "NAME",
        default_value = "podtailor-last-good"
    )]
    pub last_good_config_map: String,
    /// The Lease by which replicas elect the one that runs the controllers
    #[arg(
        long,
        env = "PODTAILOR_LEASE",
        value_name = "NAME",
        default_value = "podtailor"
    )]
    pub lease: String,
    #[command(flatten)]
    pub logging: logging::Options,
    #[command(flatten)]
    pub server: server::Options,
    #[command(flatten)]
    pub certificates: certificates::Options,
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<Quantity>().ok();
    let bytes = bytes.and_then(|size| usize::try_from(Resource::Memory.amount(size)).ok());
    bytes.ok_or("give a quantity, such as 96Mi")
}
