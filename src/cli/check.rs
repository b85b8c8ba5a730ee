//! `podtailor check`

use std::{io::Write, path::PathBuf};

use super::{render, tenancy::Tenancy};
use crate::{
    engine::rehearsal,
    rules::{Loaded, RuleSet},
    text::diagnostic::{self, Problem},
};

#[derive(clap::Args)]
pub struct Options {
    /// Files or folders of rules, ConfigMaps of rules, hook templates or Kyverno policies; - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    tenancy: Tenancy,
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let (mut loaded, rules) = options.tenancy.load(&options.paths);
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
pub fn load(paths: &[PathBuf], tenancy: &Tenancy) -> Option<RuleSet> {
    let (mut loaded, rules) = tenancy.load(paths);
    loaded.problems.retain(Problem::stands_alone);
    report(loaded).map(|_| rules)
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
