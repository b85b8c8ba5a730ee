//! `podtailor check`

use std::{io::Write, path::PathBuf};

use crate::{
    engine::offline::dry_run,
    terminal::{
        render,
        tenancy::{self, Owners},
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// Files or folders of rules, ConfigMaps of rules, hook templates or Kyverno policies; - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    owners: Owners,
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let (mut loaded, rules) = options.owners.load(&options.paths);
    dry_run::review(&mut loaded, &rules, |_| true);
    let Some(loaded) = tenancy::report(loaded) else {
        return Ok(false);
    };
    if loaded.refusals().next().is_some() {
        let errors = render::count(loaded.refusals().count(), "error");
        anstream::eprintln!("the rules load, but can never work as written: {errors}");
        return Ok(false);
    }
    let warnings = if loaded.problems.is_empty() {
        String::new()
    } else {
        format!(", with {}", render::count(loaded.problems.len(), "warning"))
    };
    writeln!(
        anstream::stdout(),
        "ok: {}{warnings}",
        render::count(loaded.rules().count(), "rule")
    )?;
    Ok(true)
}
