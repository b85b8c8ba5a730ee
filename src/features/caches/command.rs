//! `podtailor caches`: the claims of the cache pools, as a table.

mod hits;

use std::sync::Arc;

use anyhow::{anyhow, bail};
use kube::Client;

use super::{Claim, Phase, requests::Requests};
use crate::{
    cluster::{
        client,
        store::{self, Trim},
    },
    terminal::text::{self, Cell},
};

const HEADINGS: [&str; 9] = [
    "NAMESPACE",
    "CACHE",
    "CLAIM",
    "STATE",
    "KEY",
    "NODE",
    "HOLDER",
    "LAST USED",
    "POOL HITS",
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
    /// Delete the claims whose key has this word, such as acme/app. A running job keeps its claim until it ends
    #[arg(long, value_name = "REPOSITORY")]
    discard: Option<String>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = client::connect().await?;
    let named = options
        .runner_namespace
        .iter()
        .map(|name| Some(name.as_str()));
    let whole_cluster = options.runner_namespace.is_empty().then_some(None);
    let mut claims = Vec::new();
    for namespace in named.chain(whole_cluster) {
        let listed = store::list::<Claim>(&client, &Claim::SOURCE, namespace).await;
        claims.extend(
            listed.map_err(|error| anyhow!("cannot list claims: {}", client::explain(&error)))?,
        );
    }
    claims.sort_by_key(|(key, claim)| (key.namespace.clone(), claim.name.clone()));
    claims.dedup();
    if let Some(repository) = &options.discard {
        return discard(&client, claims, repository).await;
    } else if claims.is_empty() {
        anstream::eprintln!("There are no cache claims.");
        return Ok(());
    }
    let hits = hits::read(&client).await.unwrap_or_else(|error| {
        text::note(&format!(
            "hit rates need `get` on pods/proxy in podtailor's namespace: {error}"
        ));
        hits::ByPool::new()
    });
    let cells = |(key, claim): (store::Key, Arc<Claim>)| {
        row(key.namespace, &claim, &hits)
            .iter()
            .map(|text| Cell::whole(text))
            .collect()
    };
    text::print(&text::table(&HEADINGS, claims.into_iter().map(cells)))
}

async fn discard(
    client: &Client,
    mut claims: Vec<(store::Key, Arc<Claim>)>,
    repository: &str,
) -> anyhow::Result<()> {
    claims.retain(|(_, claim)| {
        let mut words = claim.key.iter().flat_map(|key| key.shown.split(' '));
        words.any(|word| word.eq_ignore_ascii_case(repository))
    });
    if claims.is_empty() {
        bail!("no cache claim has {repository} in its key; `podtailor caches` lists the keys");
    }
    for (key, claim) in claims {
        let name = format!("{}/{}", key.namespace, claim.name);
        if !Requests::new(client.clone(), &key.namespace)
            .delete(&claim)
            .await?
        {
            bail!("the claim {name} changed meanwhile; run this again");
        }
        text::print(&format!("deleted {name}"))?;
    }
    Ok(())
}

fn row(namespace: String, claim: &Claim, hits: &hits::ByPool) -> [String; 9] {
    let hits = hits.get(&(namespace.clone(), claim.cache.clone()));
    let rate = hits.map(|it| format!("{}% of {}", it.warm * 100 / it.all.max(1), it.all));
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
        cell(rate.as_ref()),
    ]
}
