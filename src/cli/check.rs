//! `podtailor check`

use std::{io::Write, path::PathBuf};

use super::render;
use crate::{
    engine::rehearsal,
    reload::disk,
    rules::{Loaded, RuleSet},
    text::diagnostic::{self, Problem},
};

#[derive(clap::Args)]
pub struct Options {
    /// Files or folders of rules, ConfigMaps of rules, hook templates or Kyverno policies; - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// ConfigMaps of this namespace reach only its own pods, as in serve
    #[arg(long, value_name = "NAMESPACE")]
    rules_namespace: Vec<String>,
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let mut loaded = disk::load_paths(&options.paths);
    let rules = RuleSet::new(&loaded.groups, &options.rules_namespace);
    rehearsal::review(&mut loaded, &rules, |_| true);
    let Some(loaded) = report(loaded) else {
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

/// Prints every problem, and returns the rules unless one of those was an error.
pub fn load(paths: &[PathBuf]) -> Option<Loaded> {
    let mut loaded = disk::load_paths(paths);
    loaded.problems.retain(Problem::stands_alone);
    report(loaded)
}

fn report(loaded: Loaded) -> Option<Loaded> {
    if !loaded.problems.is_empty() {
        anstream::eprintln!(
            "{}\n",
            render::severities(&diagnostic::reports(&loaded.problems))
        );
    }
    if loaded.is_broken() {
        anstream::eprintln!(
            "the rules do not load: {}",
            render::count(loaded.errors().count(), "error")
        );
        return None;
    }
    Some(loaded)
}
