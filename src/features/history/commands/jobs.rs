//! `podtailor jobs`

use std::io::{self, BufWriter, Write};

use k8s_openapi::jiff::Timestamp;

use super::{DAY, Format, Selection, period, source};
use crate::{
    features::history::observer::query::Search,
    model::history::Record,
    terminal::text::{self, Cell, cell},
};

const HEADINGS: [&str; 9] = [
    "CREATED (UTC)",
    "REPOSITORY",
    "WORKFLOW",
    "JOB",
    "RUN",
    "SCALE SET",
    "TOOK",
    "PEAK",
    "OUTCOME",
];
const ROWS_IN_A_TABLE: u32 = 50;
const PIPE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
#[command(
    after_help = "Without --since, it lists the jobs of the last 24 hours, the newest first."
)]
pub struct Options {
    /// Only jobs that the cluster failed, such as those that were OOM-killed or never got a node
    #[arg(long)]
    failed: bool,
    /// List at most this many [default: 50, or all with -o json]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Print the whole records
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let filter = options.selection.filter(Some(DAY));
    let (period, source) = (period(&filter), options.source.open().await?);
    let search = Search {
        filter,
        failed: options.failed,
        limit: options.limit,
        ..Search::default()
    };
    if options.output == Some(Format::Json) {
        // Record by record, since a month of them may not fit in memory.
        let (mut out, mut lead) = (BufWriter::with_capacity(PIPE_BYTES, io::stdout()), "[\n");
        let print = source.search(search, |entry| {
            Ok(write!(
                out,
                "{}{}",
                std::mem::replace(&mut lead, ",\n"),
                text::json(&entry.record)?
            )?)
        });
        print.await?;
        writeln!(out, "{}", if lead == "[\n" { "[]" } else { "\n]" })?;
        return Ok(out.flush()?);
    }
    let (limit, mut rows) = (options.limit.unwrap_or(ROWS_IN_A_TABLE), Vec::new());
    let found = source.search(
        Search {
            limit: Some(limit),
            ..search
        },
        |entry| {
            rows.push(row(&entry.record));
            Ok(())
        },
    );
    let total = found.await?.total;
    if rows.is_empty() {
        let failed = if options.failed { "failed " } else { "" };
        text::note(&format!(
            "there are no {failed}jobs {period}; --since reaches further back"
        ));
        return Ok(());
    }
    text::print(&text::table(&HEADINGS, rows))?;
    if total > limit {
        text::note(&format!(
            "these are the newest {limit} of {total} jobs {period}; --limit shows more"
        ));
    }
    Ok(())
}

fn row(record: &Record) -> Vec<Cell> {
    vec![
        cell(text::time(record.created_at)),
        cell(&record.repository),
        cell(&record.workflow),
        cell(&record.job),
        // `why` takes either.
        cell(
            record
                .run_id
                .map_or_else(|| record.runner.clone(), |id| id.to_string()),
        ),
        cell(&record.scale_set),
        cell(text::duration(
            record.created_at,
            record.ended_at.unwrap_or_else(Timestamp::now),
        )),
        cell(
            record
                .usage
                .map(|usage| text::memory(usage.peak.memory_bytes))
                .unwrap_or_default(),
        ),
        cell(record.outcome.name()).styled(text::style_of(record.outcome)),
    ]
}
