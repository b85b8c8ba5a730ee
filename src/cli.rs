//! The commands. Each exits with 0 if all is well, 1 if the input is wrong or a check failed, 2 on bad usage,
//! and 141 if its output was closed before it finished.

mod apply;
mod check;
mod doctor;
mod import;
mod input;
mod observe;
mod schema;
mod serve;
mod sizes;
mod status;
mod test;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    features::{self, caches, headroom::ungate, history},
    terminal::render,
};
use anstream::eprintln;
use clap::{CommandFactory, Parser, Subcommand};

/// The status that a shell reports for other programs whose reader has gone, as in `| head`.
const KILLED_BY_SIGPIPE: u8 = 141;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook
    Serve(Box<serve::Options>),
    /// Show what rules do to a pod, and why, with no cluster
    Apply(Box<apply::Options>),
    /// Load rules and report every problem
    Check(check::Options),
    /// Turn hook templates into rules that give the same pod
    Import(import::Options),
    /// Run test cases against rules, with no cluster
    Test(test::Options),
    /// Check an installation from outside, ending with a dry-run pod
    Doctor(doctor::Options),
    /// Show what each runner and its job are doing now
    Status(status::Options),
    /// Run the observer, which keeps a record of each job
    Observe(Box<observe::Options>),
    #[command(flatten)]
    History(Box<history::commands::Command>),
    /// Show each job's request beside its peaks and its learnt size
    Sizes(Box<sizes::Options>),
    /// List the claims of the cache pools
    Caches(caches::command::Options),
    /// Remove headroom's scheduling gate from every waiting runner
    Ungate(ungate::Options),
    /// Print the JSON Schema of a rules file, for editors
    Schema,
    /// Print what each feature needs, as JSON, for the chart's tests
    #[command(hide = true)]
    Features,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn run() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if error.chain().any(is_broken_pipe) => ExitCode::from(KILLED_BY_SIGPIPE),
        Err(error) => {
            eprintln!("{}", render::severities(&format!("error: {error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

impl Command {
    /// Whether all was well.
    fn run(self) -> anyhow::Result<bool> {
        match self {
            Self::Serve(options) => block_on(serve::run(*options)).map(|()| true),
            Self::Apply(options) => apply::run(&options),
            Self::Check(options) => check::run(&options),
            Self::Import(options) => import::run(&options),
            Self::Test(options) => test::run(&options),
            Self::Caches(options) => block_on(caches::command::run(options)).map(|()| true),
            Self::Status(options) => block_on(status::run(options)).map(|()| true),
            Self::Doctor(options) => block_on(doctor::run(options)),
            Self::Observe(options) => block_on(observe::run(*options)).map(|()| true),
            Self::Sizes(options) => block_on(sizes::run(*options)).map(|()| true),
            Self::Features => print(&serde_json::to_vec_pretty(&features::ALL)?),
            Self::History(command) => block_on(command.run()),
            Self::Ungate(options) => block_on(ungate::run(options)),
            Self::Schema => print(format!("{:#}\n", schema::rules_file()).as_bytes()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "podtailor", &mut script);
                print(&script)
            }
        }
    }
}

fn print(bytes: &[u8]) -> anyhow::Result<bool> {
    io::stdout().write_all(bytes)?;
    Ok(true)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    /// Enough for tens of thousands of admissions a second. A thread for each core of a large node only costs memory.
    const MAX_WORKERS: usize = 4;
    let workers = std::thread::available_parallelism()?
        .get()
        .clamp(2, MAX_WORKERS);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()?
        .block_on(work)
}
