//! `podtailor sizes`

use anyhow::bail;

use super::{DAY, Selection, period, source};
use crate::{
    features::history::observer::query::{Answer, Query, SizeRow},
    model::history::Hours,
    terminal::{
        render::{BAD, count},
        text::{self, Cell, cell},
    },
};

const HEADINGS: [&str; 11] = [
    "REPOSITORY",
    "WORKFLOW",
    "JOB",
    "RUNS",
    "RECENT PEAKS",
    "HIGHEST",
    "MEMORY",
    "LEARNT",
    "CPU",
    "LEARNT",
    "NOTE",
];
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(clap::Args)]
#[group(id = "learnt")]
#[command(after_help = "Without --since, it shows the jobs of the last 7 days.")]
pub struct Options {
    /// Forget the learnt sizes of the jobs that the filters select, so that they start again from their static size
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

pub async fn run(options: Options, as_json: bool) -> anyhow::Result<()> {
    if options.forget {
        let query = Query::Forget {
            filter: options.selection.filter(None),
        };
        let Answer::Forgotten(sizes) = options.source.open().await?.ask(&query).await? else {
            bail!(source::WRONG_ANSWER);
        };
        anyhow::ensure!(
            sizes > 0,
            "none of the jobs that the filters select has a learnt size"
        );
        return text::print(&format!("forgot {}", count(sizes, "learnt size")));
    }
    let filter = options.selection.filter(Some(7 * DAY));
    let period = period(&filter);
    let answer = options
        .source
        .open()
        .await?
        .ask(&Query::Sizes { filter })
        .await?;
    let Answer::Sizes(report) = answer else {
        bail!(source::WRONG_ANSWER);
    };
    if as_json {
        text::print_json(&report)?;
    } else if report.rows.is_empty() {
        text::note(&format!(
            "there are no jobs {period}; --since reaches further back"
        ));
    } else {
        let savings = [
            ("saved", report.saved),
            ("would save a further", report.would_save),
        ];
        let [saved, further] = savings.map(|(verb, hours)| format!("{verb} {}", saving(hours)));
        let summary = match (
            report.saved == Hours::default(),
            report.would_save == Hours::default(),
        ) {
            (true, _) => format!("would have saved {}", saving(report.would_save)),
            (false, true) => saved,
            (false, false) => format!("{saved}; on the other jobs they {further}"),
        };
        let table = text::table(&HEADINGS, report.rows.iter().map(row));
        text::print(&format!(
            "{table}\nOn the jobs {period}, learnt sizes {summary}."
        ))?;
    }
    if let Some(problem) = &report.usage_problem {
        text::note(&format!(
            "nothing is learnt while usage is not measured: {problem}"
        ));
    }
    Ok(())
}

fn saving(hours: Hours) -> String {
    // Adding zero turns -0.00 into 0.00.
    let [cpu, memory] = [hours.cpu_hours, hours.memory_gib_hours]
        .map(|hours| (hours * 100.0).round() / 100.0 + 0.0);
    let remark = if cpu.min(memory) < 0.0 {
        " (a negative figure means higher requests)"
    } else {
        ""
    };
    format!("{cpu:.2} CPU hours and {memory:.2} GiB hours of memory{remark}")
}

fn row(row: &SizeRow) -> Vec<Cell> {
    let memory = |bytes: Option<u64>| cell(bytes.map(text::memory).unwrap_or_default());
    let cpu = |millis: Option<u64>| cell(millis.map(text::cpu).unwrap_or_default());
    let highest = row.recent_peak_memory_bytes.iter().copied().max();
    let note = match (
        row.limits.memory_bytes.filter(|_| row.memory_limit_too_low),
        row.out_of_memory,
    ) {
        _ if row.is_paused => {
            "static, since a sized pod was refused; --forget starts again".to_owned()
        }
        (Some(limit), 0) => format!("the memory limit of {} is too low", text::memory(limit)),
        (Some(limit), runs) => format!(
            "{runs} out of memory; the limit of {} is too low",
            text::memory(limit)
        ),
        (None, 0) => String::new(),
        (None, runs) => format!("{runs} out of memory"),
    };
    vec![
        cell(&row.repository),
        cell(&row.workflow),
        cell(
            row.job.clone()
                + if row.is_pull_request {
                    " (pull requests)"
                } else {
                    ""
                },
        ),
        cell(row.runs.to_string()),
        cell(plot(
            &row.recent_peak_memory_bytes,
            highest.max(row.requests.memory_bytes).unwrap_or_default(),
        )),
        memory(highest),
        memory(row.requests.memory_bytes),
        memory(row.learnt.memory_bytes),
        cpu(row.requests.cpu_millis),
        cpu(row.learnt.cpu_millis),
        if note.is_empty() {
            cell("")
        } else {
            cell(note).styled(BAD)
        },
    ]
}

/// A full bar is `top`, so low bars show a request that goes unused.
fn plot(peaks: &[u64], top: u64) -> String {
    let bar = |peak: &u64| {
        BARS.get(
            usize::try_from(peak.saturating_mul(8) / top.max(1))
                .ok()?
                .min(7),
        )
    };
    peaks.iter().filter_map(bar).collect()
}
