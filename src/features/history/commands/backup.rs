//! `podtailor backup`

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};

use super::source;
use crate::terminal::text;

#[derive(clap::Args)]
#[group(id = "backup")]
pub struct Options {
    /// The file to write. It must not exist
    file: PathBuf,
    #[command(flatten)]
    source: source::Options,
}

pub async fn run(Options { file, source }: Options) -> anyhow::Result<()> {
    ensure!(
        !file.exists(),
        "{} exists; choose another name",
        file.display()
    );
    // Only a whole copy gets the name.
    let partial = file.with_added_extension(format!("partial-{}", std::process::id()));
    let copied = source.open().await?.copy_to(partial.clone()).await;
    if let Err(error) = copied.and_then(|()| Ok(fs::rename(&partial, &file)?)) {
        drop(fs::remove_file(&partial));
        return Err(error).with_context(|| format!("cannot write {}", file.display()));
    }
    text::print(&format!("wrote {}", file.display()))
}
