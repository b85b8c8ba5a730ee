//! `podtailor test`

mod cases;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use self::cases::{Case, Mismatch, Suite};
use crate::{
    reload::disk::{self, File},
    rules::{self, RuleSet},
    terminal::{
        render::{self, BAD, FAINT, GOOD},
        tenancy::Owners,
    },
    text::diagnostic::{self, Diagnostics, Problem, Text},
};

#[derive(clap::Args)]
pub struct Options {
    /// Files or folders of cases. Cases with no rulesFrom run against the rules among these
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    owners: Owners,
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let (mut suites, mut problems) = (Vec::new(), Vec::new());
    for file in disk::find_files(&options.paths) {
        match read(&file, &mut problems) {
            Ok(found) => suites.extend(found.into_iter().map(|suite| (file.origin(), suite))),
            Err(problem) => problems.push(*problem),
        }
    }
    if !problems.is_empty() {
        anstream::eprintln!("{}", render::severities(&diagnostic::reports(&problems)));
        return Ok(false);
    }
    anyhow::ensure!(
        suites.iter().any(|(_, suite)| !suite.cases.is_empty()),
        "found no cases: they go in a list under a top-level `cases:`"
    );

    let mut out = anstream::stdout();
    let (mut passed, mut failed) = (0, 0);
    for (origin, suite) in &suites {
        let paths = if suite.rules_from.is_empty() {
            &options.paths
        } else {
            &suite.rules_from
        };
        let Some(rules) = options.owners.rules(paths) else {
            return Ok(false);
        };
        anyhow::ensure!(
            !rules.all().is_empty(),
            "{origin} has no rules to test: name them in `rulesFrom`, or give their PATH too"
        );
        writeln!(out, "{origin}")?;
        for case in &suite.cases {
            if let Some(failure) = failure(case, &rules) {
                failed += 1;
                writeln!(out, "  {BAD}FAIL{BAD:#} {}\n", case.name)?;
                failure.lines().try_for_each(|line| {
                    writeln!(out, "{}", format!("       {line}").trim_end())
                })?;
                writeln!(out)?;
            } else {
                passed += 1;
                writeln!(out, "  {GOOD}ok{GOOD:#}   {}", case.name)?;
            }
        }
    }
    writeln!(out, "\n{passed} passed, {failed} failed")?;
    Ok(failed == 0)
}

fn read(file: &File, problems: &mut Vec<Problem>) -> Result<Vec<Suite>, Box<Problem>> {
    let text = Text::new(file.origin(), file.text()?);
    let folder = file.path.parent().unwrap_or(Path::new(""));
    let mut suites = Vec::new();
    for document in text
        .documents()?
        .iter()
        .filter(|document| rules::is_test_cases(document))
    {
        let mut diagnostics = Diagnostics::default();
        suites.extend(Suite::compile(document, folder, &mut diagnostics));
        problems.extend(text.problems(document, diagnostics));
    }
    Ok(suites)
}

fn failure(case: &Case, rules: &RuleSet) -> Option<String> {
    let outcome = case.scenario.decide(rules, false);
    let mismatch = match case.judge(&outcome).err()? {
        Mismatch::Said(text) => text,
        Mismatch::Differs { got, wanted } => format!(
            "{FAINT}- got, + expected{FAINT:#}\n{}",
            render::changes(&got, &wanted).trim_end()
        ),
    };
    Some(format!(
        "{mismatch}\n\n{}",
        render::explanation(&case.scenario, rules, &outcome)
    ))
}
