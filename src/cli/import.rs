//! `podtailor import`: turns hook templates into rules that give the pod that the hooks gave.
//!
//! ```text
//! files or cluster ──▶ find ──▶ Inventory ──▶ assign ──▶ print
//!                       └─ rules::hook_template, for each template
//! ```

mod assign;
mod cluster;
mod document;
mod find;
mod print;
mod scale_set;
mod secret;
mod template;

use std::{io::Write, path::PathBuf};

use anyhow::bail;

use self::find::Inventory;
use crate::{
    reload::disk,
    rules,
    terminal::render,
    text::diagnostic::{self, Problem},
};

#[derive(clap::Args)]
pub struct Options {
    /// A hook template, or what holds one: a ConfigMap, a Secret, Helm values, a Flux or Argo CD
    /// release, or a chart's output; - for standard input [default: the scale sets of the cluster]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The scale sets that the template is for, or * for all. With no FILE, import only these
    #[arg(long = "scale-set", value_name = "GLOB", value_delimiter = ',')]
    scale_sets: Vec<String>,

    /// The key that holds the template, in a ConfigMap or Secret that has several
    #[arg(long, value_name = "KEY")]
    key: Option<String>,

    /// With no FILE, read only this namespace of runners [default: all]
    #[arg(
        long,
        value_name = "NAMESPACE",
        value_delimiter = ',',
        conflicts_with = "files"
    )]
    runner_namespace: Vec<String>,

    /// The namespace of the printed ConfigMaps: podtailor's own, or one that it reads rules from
    #[arg(
        long,
        short = 'n',
        value_name = "NAMESPACE",
        default_value = "podtailor"
    )]
    namespace: String,
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let mut inventory = Inventory::default();
    if options.files.is_empty() {
        super::block_on(cluster::read(options, &mut inventory))?;
    }
    for file in disk::find_files(&options.files) {
        inventory.add_file(&file);
    }
    let (imports, problems) = assign::templates(inventory, options);
    if !problems.is_empty() {
        anstream::eprintln!("{}\n", render::severities(&diagnostic::reports(&problems)));
    }
    let errors = problems
        .iter()
        .filter(|problem| problem.is_refused())
        .count();
    if errors > 0 {
        anstream::eprintln!("nothing was imported: {}", render::count(errors, "error"));
        return Ok(false);
    }
    if imports.is_empty() && options.files.is_empty() {
        bail!("no scale set in the cluster mounts a hook template");
    } else if imports.is_empty() {
        bail!("found no hook template; a template has `metadata` or `spec` at its top");
    }

    let printed = print::config_maps(&imports, &options.namespace)?;
    let loaded = rules::load_file("the imported rules", &printed);
    if loaded.is_broken() {
        let errors: Vec<_> = loaded.errors().map(Problem::report).collect();
        bail!(
            "the template gives rules that do not load; correct it, and import it again\n\n{}",
            errors.join("\n\n")
        );
    }
    std::io::stdout().write_all(printed.as_bytes())?;
    // They are printed all the same, since the cause may be a placeholder that another tool fills in.
    let refusals = loaded.refusals().filter(|problem| problem.stands_alone());
    let refusals = diagnostic::reports(refusals);
    if !refusals.is_empty() {
        let advice =
            "warning: these rules can never work as printed; correct them before you apply them";
        anstream::eprintln!("{}", render::severities(&format!("{refusals}\n\n{advice}")));
    }
    Ok(true)
}
