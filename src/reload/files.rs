//! Rules from files, read again when they change.
//!
//! Polling the contents sees every way of saving a file, symlink swaps and network mounts included.

use std::{path::PathBuf, time::Duration};

use tokio::{task::block_in_place, time::sleep};
use tracing::info;

use super::{Live, Source};
use crate::{
    reload::disk::{self, File},
    rules,
    runtime::Tasks,
    text::diagnostic,
};

const POLL: Duration = Duration::from_millis(150);
/// An editor that truncates and then writes must not be caught in between: an empty file is valid.
const SETTLE: Duration = Duration::from_millis(30);

#[derive(Debug, thiserror::Error)]
#[error("the rules do not load\n\n{0}")]
pub struct Error(String);

/// At the start there are no last good rules to fall back on, so broken ones are an error.
pub fn start(paths: Vec<PathBuf>, live: Live, tasks: &Tasks) -> Result<(), Error> {
    let files = disk::find_files(&paths);
    let loaded: Vec<_> = files.iter().map(disk::load_file).collect();
    if loaded.iter().any(rules::Loaded::is_broken) {
        return Err(Error(diagnostic::reports(
            loaded.iter().flat_map(rules::Loaded::errors),
        )));
    }
    let mut known: Vec<_> = files
        .into_iter()
        .zip(loaded)
        .map(|(file, loaded)| with(file, None, loaded))
        .collect();
    publish(&known, &live);
    tasks.spawn("rule files", async move {
        loop {
            sleep(POLL).await;
            let files = block_in_place(|| disk::find_files(&paths));
            if files.iter().eq(known.iter().map(|(file, _)| file)) {
                continue;
            }
            sleep(SETTLE).await;
            if files == block_in_place(|| disk::find_files(&paths)) {
                known = block_in_place(|| refresh(known, files));
                publish(&known, &live);
            }
        }
    });
    Ok(())
}

fn refresh(mut known: Vec<(File, Source)>, files: Vec<File>) -> Vec<(File, Source)> {
    let refreshed = files.into_iter().map(|file| {
        match known
            .iter()
            .position(|(old, _)| old.path == file.path)
            .map(|at| known.swap_remove(at))
        {
            Some((old, source)) if old == file => (file, source),
            old => {
                let loaded = disk::load_file(&file);
                with(file, old.map(|(_, source)| source), loaded)
            }
        }
    });
    let refreshed = refreshed.collect();
    for (_, removed) in known {
        info!(source = removed.id, "rules removed");
    }
    refreshed
}

fn with(file: File, source: Option<Source>, loaded: rules::Loaded) -> (File, Source) {
    let mut source = source.unwrap_or_else(|| Source {
        id: file.origin(),
        ..Source::default()
    });
    source.take(loaded);
    (file, source)
}

fn publish(known: &[(File, Source)], live: &Live) {
    live.publish(known.iter().map(|(_, source)| source.clone()).collect());
}
