//! `podtailor usage`

use anyhow::bail;

use super::{DAY, Format, Selection, period, source};
use crate::{
    features::history::observer::query::{Answer, Grouping, Hours, Query, UsageRow},
    terminal::text::{self, Cell, STRONG, cell},
};

const FIGURES: [&str; 6] = [
    "JOBS",
    "CPU HOURS",
    "USED",
    "MEMORY GiB HOURS",
    "USED",
    "GPU HOURS",
];
const IDLE_FIGURES: [&str; 3] = ["IDLE CPU HOURS", "IDLE GiB HOURS", "IDLE GPU HOURS"];

#[derive(clap::Args)]
#[command(after_help = "Without --since, it counts the jobs of the last 24 hours.")]
pub struct Options {
    /// What to add up by; scale-set shows idle headroom too
    #[arg(long, value_name = "WHAT", default_value = "repository")]
    by: Grouping,
    /// Print the rows as a list
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let filter = options.selection.filter(Some(DAY));
    let (period, query) = (
        period(&filter),
        Query::Usage {
            filter,
            by: options.by,
        },
    );
    let answer = options.source.open().await?.ask(&query).await?;
    let Answer::Usage(report) = answer else {
        bail!(source::WRONG_ANSWER);
    };
    let total = total(&report.rows);
    if options.output == Some(Format::Json) {
        text::print_json(&report.rows)?;
    } else if report.rows.is_empty() {
        text::note(&format!(
            "there are no jobs {period}; --since reaches further back"
        ));
    } else {
        text::print(&table(&report.rows, &total, options.by))?;
    }
    match report.usage_problem {
        Some(problem) => text::note(&format!("usage is not being measured: {problem}")),
        None if total.measured_jobs < total.jobs => text::note(&format!(
            "what was used counts only the {} of {} jobs that ran long enough to be measured",
            total.measured_jobs, total.jobs
        )),
        None => {}
    }
    Ok(())
}

fn total(rows: &[UsageRow]) -> UsageRow {
    let mut total = UsageRow::default();
    for row in rows {
        total.jobs += row.jobs;
        total.measured_jobs += row.measured_jobs;
        total.requested += row.requested;
        for (sum, hours) in [
            (&mut total.used, row.used),
            (&mut total.idle_headroom, row.idle_headroom),
        ] {
            if let Some(hours) = hours {
                *sum.get_or_insert_default() += hours;
            }
        }
    }
    total
}

fn table(rows: &[UsageRow], total: &UsageRow, by: Grouping) -> String {
    let names: &[&str] = match by {
        Grouping::Repository => &["REPOSITORY"],
        Grouping::Workflow => &["REPOSITORY", "WORKFLOW"],
        Grouping::Job => &["REPOSITORY", "WORKFLOW", "JOB"],
        Grouping::ScaleSet => &["SCALE SET"],
    };
    let idle: &[&str] = if by == Grouping::ScaleSet {
        &IDLE_FIGURES
    } else {
        &[]
    };
    let figures = |row: &UsageRow| -> Vec<Cell> {
        let hours = |hours: Option<Hours>, pick: fn(Hours) -> f64| {
            cell(
                hours
                    .map(|hours| format!("{:.2}", pick(hours)))
                    .unwrap_or_default(),
            )
        };
        let [cpu, memory, gpu]: [fn(Hours) -> f64; 3] =
            [|h| h.cpu_hours, |h| h.memory_gib_hours, |h| h.gpu_hours];
        let requested = Some(row.requested);
        let own = [
            cell(row.jobs.to_string()),
            hours(requested, cpu),
            hours(row.used, cpu),
            hours(requested, memory),
            hours(row.used, memory),
            hours(requested, gpu),
        ];
        own.into_iter()
            .chain(
                [cpu, memory, gpu]
                    .map(|pick| hours(row.idle_headroom, pick))
                    .into_iter()
                    .take(idle.len()),
            )
            .collect()
    };
    let lines = rows.iter().map(|row| {
        let names = [&row.repository, &row.workflow, &row.job, &row.scale_set]
            .into_iter()
            .flatten();
        names.map(cell).chain(figures(row)).collect()
    });
    let label = ["total", " ", " "].into_iter().take(names.len()).map(cell);
    let last = label
        .chain(figures(total))
        .map(|cell| cell.styled(STRONG))
        .collect();
    text::table(&[names, &FIGURES, idle].concat(), lines.chain([last]))
}
