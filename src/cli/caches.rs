//! `podtailor caches`

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_options: Options) -> anyhow::Result<()> {
    anyhow::bail!("cache pools are not built yet")
}
