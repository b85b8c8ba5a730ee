//! Rules from files, read again when they change.
//!
//! Polling the contents sees every way of saving a file, symlink swaps and network mounts included.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use tokio::{task::block_in_place, time::sleep};
use tracing::info;

use super::{Live, RuleSource, Snapshot, snapshot::Availability};
use crate::{
    reload::disk::{self, File},
    rules::{self, Privilege},
    runtime::Tasks,
    text::diagnostic,
};

const POLL: Duration = Duration::from_millis(150);
/// An editor that truncates and then writes must not be caught in between: an empty file is valid.
const SETTLE: Duration = Duration::from_millis(30);

#[derive(Debug, thiserror::Error)]
#[error("the rules do not load\n\n{0}")]
pub struct Error(String);

type Known = Vec<(File, Arc<RuleSource>)>;

/// At the start there are no last good rules to fall back on, so broken ones are an error.
/// `tenants` are the namespaces of those ConfigMaps in the files that reach only their own pods.
pub fn start(
    paths: Vec<PathBuf>,
    tenants: Vec<String>,
    tenants_may: Vec<Privilege>,
    live: Live,
    tasks: &Tasks,
) -> Result<(), Error> {
    let files = disk::find_files(&paths);
    let names = tenants.clone();
    let load = move |file: &File| {
        let mut loaded = disk::load_file(file);
        loaded.confine(
            |namespace| names.iter().any(|it| it == namespace),
            &tenants_may,
        );
        loaded
    };
    let loaded: Vec<_> = files.iter().map(&load).collect();
    if loaded.iter().any(rules::Loaded::is_broken) {
        return Err(Error(diagnostic::reports(
            loaded.iter().flat_map(rules::Loaded::errors),
        )));
    }
    let tenants = tenants
        .into_iter()
        .map(|name| (name, Availability::Loaded))
        .collect();
    let publish = move |known: &Known| {
        let sources = known.iter().map(|(_, source)| source.clone());
        live.publish(Snapshot::new(sources.collect(), &tenants));
    };
    let loaded = files.into_iter().zip(loaded);
    let mut known = loaded
        .map(|(file, loaded)| with(file, None, loaded))
        .collect();
    publish(&known);
    tasks.spawn("rule files", async move {
        loop {
            sleep(POLL).await;
            let files = block_in_place(|| disk::find_files(&paths));
            if files.iter().eq(known.iter().map(|(file, _)| file)) {
                continue;
            }
            sleep(SETTLE).await;
            block_in_place(|| {
                if files == disk::find_files(&paths) {
                    known = refresh(std::mem::take(&mut known), files, &load);
                    publish(&known);
                }
            });
        }
    });
    Ok(())
}

fn refresh(known: Known, files: Vec<File>, load: impl Fn(&File) -> rules::Loaded) -> Known {
    let by_path = known
        .into_iter()
        .map(|(file, source)| (file.path.clone(), (file, source)));
    let mut known: BTreeMap<_, _> = by_path.collect();
    let refreshed = files
        .into_iter()
        .map(|file| match known.remove(&file.path) {
            Some((old, source)) if old == file => (file, source),
            old => {
                let loaded = load(&file);
                with(
                    file,
                    old.map(|(_, source)| Arc::unwrap_or_clone(source)),
                    loaded,
                )
            }
        });
    let refreshed = refreshed.collect();
    for (_, removed) in known.into_values() {
        info!(source = removed.id, "rules removed");
    }
    refreshed
}

fn with(file: File, source: Option<RuleSource>, loaded: rules::Loaded) -> (File, Arc<RuleSource>) {
    let mut source = source.unwrap_or_else(|| RuleSource {
        id: file.origin(),
        ..RuleSource::default()
    });
    source.take(loaded);
    (file, source.into())
}
