//! `podtailor usage`

use std::io::{self, Write};

use anyhow::bail;

use super::{DAY, Selection, period, source};
use crate::{
    features::history::observer::query::{Answer, Grouping, Query, UsageRow},
    model::history::Hours,
    terminal::text::{self, STRONG, cell},
};

#[derive(clap::Args)]
#[command(
    after_help = "Without --since or --until, it counts the jobs of the last 24 hours. Dates are in UTC."
)]
pub struct Options {
    /// What to add up by: repository, workflow, job, scale-set, namespace, day or label:KEY. Give several with commas
    #[arg(
        long,
        value_name = "WHAT",
        default_value = "repository",
        value_delimiter = ','
    )]
    by: Vec<Grouping>,
    /// Print every figure of each row
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Csv,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (filter, by) = (options.selection.filter(Some(DAY)), columns(&options.by));
    let (period, query) = (
        period(&filter),
        Query::Usage {
            filter,
            by: by.clone(),
        },
    );
    let Answer::Usage(report) = options.source.open().await?.ask(&query).await? else {
        bail!(source::WRONG_ANSWER);
    };
    let total = total(&report.rows);
    match options.output {
        Some(Format::Json) => text::print_json(&report.rows)?,
        Some(Format::Csv) => io::stdout().write_all(&csv(&report.rows, &by)?)?,
        None if report.rows.is_empty() => text::note(&format!(
            "there are no jobs {period}; --since reaches further back"
        )),
        None => text::print(&table(&report.rows, &total, &by))?,
    }
    match report.usage_problem {
        Some(problem) => text::note(&format!("usage is not being measured: {problem}")),
        None if total.measured_jobs < total.jobs => text::note(&format!(
            "what was used counts only the {} of {} jobs that ran long enough to be measured",
            total.measured_jobs, total.jobs
        )),
        None => {}
    }
    if total.partly_measured_jobs > 0 {
        let jobs = total.partly_measured_jobs;
        text::note(&format!(
            "what was used is partial for the jobs with dind ({jobs}), whose containers may escape their pod's figures"
        ));
    }
    Ok(())
}

/// A job's name means little without its workflow's, nor that without its repository's.
fn columns(by: &[Grouping]) -> Vec<Grouping> {
    let mut columns = Vec::new();
    for grouping in by {
        let implied: &[_] = match grouping {
            Grouping::Job => &[Grouping::Repository, Grouping::Workflow],
            Grouping::Workflow => &[Grouping::Repository],
            _ => &[],
        };
        for column in implied.iter().chain([grouping]) {
            columns.extend((!columns.contains(column)).then(|| column.clone()));
        }
    }
    columns
}

fn heading(grouping: &Grouping) -> &str {
    match grouping {
        Grouping::Repository => "repository",
        Grouping::Workflow => "workflow",
        Grouping::Job => "job",
        Grouping::ScaleSet => "scale set",
        Grouping::Namespace => "namespace",
        Grouping::Day => "day",
        Grouping::Label(key) => key,
    }
}

fn total(rows: &[UsageRow]) -> UsageRow {
    let mut total = UsageRow::default();
    for row in rows {
        total.jobs += row.jobs;
        total.measured_jobs += row.measured_jobs;
        total.partly_measured_jobs += row.partly_measured_jobs;
        total.requested += row.requested;
        total.cost = row.cost.map(|cost| cost + total.cost.unwrap_or_default());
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

/// CPU, memory and GPU.
fn parts(hours: Option<Hours>) -> [Option<f64>; 3] {
    hours.map_or([None; 3], |it| {
        [it.cpu_hours, it.memory_gib_hours, it.gpu_hours].map(Some)
    })
}

fn number(figure: Option<f64>, decimals: usize) -> String {
    figure
        .map(|it| format!("{it:.decimals$}"))
        .unwrap_or_default()
}

fn table(rows: &[UsageRow], total: &UsageRow, by: &[Grouping]) -> String {
    let figures = |row: &UsageRow| {
        let ([cpu, memory, gpu], [cpu_used, memory_used, _]) =
            (parts(Some(row.requested)), parts(row.used));
        let mut figures = vec![
            ("CPU HOURS", cpu),
            ("USED", cpu_used),
            ("MEMORY GiB HOURS", memory),
            ("USED", memory_used),
            ("GPU HOURS", gpu),
        ];
        if total.idle_headroom.is_some() || by.contains(&Grouping::ScaleSet) {
            figures.extend(
                ["IDLE CPU HOURS", "IDLE GiB HOURS", "IDLE GPU HOURS"]
                    .into_iter()
                    .zip(parts(row.idle_headroom)),
            );
        }
        figures.extend(total.cost.map(|_| ("COST", row.cost)));
        figures
    };
    let line = |names: Vec<&str>, row: &UsageRow| {
        let figures = figures(row)
            .into_iter()
            .map(|(_, figure)| cell(number(figure, 2)));
        names
            .into_iter()
            .map(cell)
            .chain([cell(row.jobs.to_string())])
            .chain(figures)
            .collect::<Vec<_>>()
    };
    let label = ["total"]
        .into_iter()
        .chain(std::iter::repeat(" "))
        .take(by.len());
    let last = line(label.collect(), total)
        .into_iter()
        .map(|cell| cell.styled(STRONG));
    let names: Vec<_> = by.iter().map(|it| heading(it).to_uppercase()).collect();
    let headings = (names.iter().map(String::as_str))
        .chain(["JOBS"])
        .chain(figures(total).into_iter().map(|(heading, _)| heading));
    let lines = rows.iter().map(|row| line(row.names(by).collect(), row));
    text::table(&headings.collect::<Vec<_>>(), lines.chain([last.collect()]))
}

fn csv(rows: &[UsageRow], by: &[Grouping]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let kinds = ["requested", "used", "runner", "step", "idle"];
    let figures = kinds
        .iter()
        .flat_map(|kind| ["cpu", "memory_gib", "gpu"].map(|unit| format!("{kind}_{unit}_hours")));
    let names = by.iter().map(|it| as_text(heading(it)).replace(' ', "_"));
    writer.write_record(
        names
            .chain(["jobs".to_owned()])
            .chain(figures)
            .chain(["cost".to_owned()]),
    )?;
    for row in rows {
        let hours = [
            Some(row.requested),
            row.used,
            Some(row.runners),
            Some(row.steps),
            row.idle_headroom,
        ];
        let figures = hours
            .into_iter()
            .flat_map(parts)
            .chain([row.cost])
            .map(|it| number(it, 4));
        writer.write_record(
            row.names(by)
                .map(as_text)
                .chain([row.jobs.to_string()])
                .chain(figures),
        )?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet would run a cell that begins like a formula, also one that it splits off at a semicolon.
fn as_text(name: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    text::clean(name)
        .split(';')
        .map(guard)
        .collect::<Vec<_>>()
        .join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_job_stays_text_in_a_spreadsheet() {
        let row = UsageRow {
            job: Some("=cmd(1),\"x\";@y\n".into()),
            jobs: 2,
            ..UsageRow::default()
        };
        let text = String::from_utf8(csv(&[row], &[Grouping::Job]).unwrap()).unwrap();
        let line = text.lines().nth(1).unwrap();
        assert!(
            line.starts_with(r#""'=cmd(1),""x"";'@y\n",2,0.0000,"#),
            "{line}"
        );
    }
}
