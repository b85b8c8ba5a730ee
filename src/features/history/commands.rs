//! The commands that ask the observer about past jobs.

mod backup;
mod jobs;
mod port_forward;
mod replay;
pub mod sizes;
mod source;
mod usage;
mod why;

use std::time::Duration;

use k8s_openapi::jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::observer::query::Filter;
use crate::terminal::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the jobs that ran
    Jobs(jobs::Options),
    /// Show what a job got, from which rule, and what became of it
    Why(why::Options),
    /// Show what other rules would have done to past jobs
    Replay(replay::Options),
    /// Add up the CPU, memory and GPU hours that jobs requested and used
    Usage(usage::Options),
    /// Write a consistent copy of the job database
    Backup(backup::Options),
}

impl Command {
    /// Whether all was well.
    pub async fn run(self) -> anyhow::Result<bool> {
        match self {
            Self::Jobs(options) => jobs::run(options).await.map(|()| true),
            Self::Why(options) => why::run(options).await.map(|()| true),
            Self::Backup(options) => backup::run(options).await.map(|()| true),
            Self::Replay(options) => replay::run(options).await,
            Self::Usage(options) => usage::run(options).await.map(|()| true),
        }
    }
}

const DAY: Duration = Duration::from_hours(24);

/// Which jobs a command is about.
#[derive(clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Which jobs")]
struct Selection {
    /// Only jobs since then: a duration such as 2h or 7d, a date, or a time such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only jobs that began before then, as with --since 2026-01-01 --until 2026-02-01 for January
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only this repository's jobs
    #[arg(long, value_name = "OWNER/NAME")]
    repository: Option<String>,
    /// Only this scale set's jobs
    #[arg(long, value_name = "NAME")]
    scale_set: Option<String>,
    /// Only the jobs of this workflow file
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only jobs with this display name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

impl Selection {
    /// Without `--since` and `--until`, it reaches back by `default`, or else to the oldest record.
    fn filter(&self, default: Option<Duration>) -> Filter {
        Filter {
            since: self
                .since
                .or(default.filter(|_| self.until.is_none()).map(ago)),
            until: self.until,
            repository: self.repository.clone(),
            scale_set: self.scale_set.clone(),
            workflow: self.workflow.clone(),
            job: self.job.clone(),
        }
    }
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let midnight = || {
        TimeZone::UTC
            .to_timestamp(Date::strptime("%F", text).ok()?.into())
            .ok()
    };
    (humantime::parse_duration(text).ok().map(ago))
        .or_else(|| text.parse().ok())
        .or_else(midnight)
        .ok_or("give a duration such as 2h or 7d, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z")
}

fn ago(duration: Duration) -> Timestamp {
    Timestamp::now().checked_sub(duration).unwrap_or_default()
}

/// "since ...", for a message about `filter`.
fn period(filter: &Filter) -> String {
    match [filter.since, filter.until].map(|it| it.map(text::time)) {
        [Some(since), Some(until)] => format!("from {since} until {until} UTC"),
        [Some(since), None] => format!("since {since} UTC"),
        [None, Some(until)] => format!("before {until} UTC"),
        [None, None] => "in the history".to_owned(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
}
