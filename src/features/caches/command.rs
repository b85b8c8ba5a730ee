//! `podtailor caches`: the claims of the cache pools, as a table.

use super::{Claim, Phase};
use crate::{
    cluster::{
        client,
        store::{self, Trim},
    },
    terminal::text::{self, Cell},
};

const HEADINGS: [&str; 8] = [
    "NAMESPACE",
    "CACHE",
    "CLAIM",
    "STATE",
    "KEY",
    "NODE",
    "HOLDER",
    "LAST USED",
];

#[derive(clap::Args)]
pub struct Options {
    /// List only this namespace of runners [default: all]
    #[arg(
        long,
        short = 'n',
        env = "PODTAILOR_RUNNER_NAMESPACE",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    runner_namespace: Vec<String>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = client::connect().await?;
    let named = options
        .runner_namespace
        .iter()
        .map(|name| Some(name.as_str()));
    let whole_cluster = options.runner_namespace.is_empty().then_some(None);
    let mut rows = Vec::new();
    for namespace in named.chain(whole_cluster) {
        let claims = store::list::<Claim>(&client, &Claim::SOURCE, namespace).await;
        let claims = claims
            .map_err(|error| anyhow::anyhow!("cannot list claims: {}", client::explain(&error)))?;
        rows.extend(
            claims
                .into_iter()
                .map(|(key, claim)| row(key.namespace, &claim)),
        );
    }
    rows.sort();
    rows.dedup();
    if rows.is_empty() {
        anstream::eprintln!("There are no cache claims.");
        return Ok(());
    }
    let cells = |row: &[String; 8]| row.iter().map(|text| Cell::whole(text)).collect();
    text::print(&text::table(&HEADINGS, rows.iter().map(cells)))
}

fn row(namespace: String, claim: &Claim) -> [String; 8] {
    let state = match claim.phase {
        Phase::Terminating => "terminating",
        Phase::Lost => "lost",
        Phase::Pending => "pending",
        Phase::Bound if claim.holder.is_some() => "held",
        Phase::Bound if claim.key.is_some() => "free",
        Phase::Bound => "spare",
    };
    let last_used = claim.last_used.map(|time| time.to_string());
    let cell = |text: Option<&String>| text.map_or("-", String::as_str).to_owned();
    [
        namespace,
        claim.cache.clone(),
        claim.name.clone(),
        state.to_owned(),
        cell(claim.key.as_ref().map(|key| &key.shown)),
        cell(claim.node.as_ref()),
        cell(claim.holder.as_ref().map(|holder| &holder.name)),
        cell(last_used.as_ref()),
    ]
}
