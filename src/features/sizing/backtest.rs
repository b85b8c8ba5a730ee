//! `podtailor sizes --backtest`: the estimator over past runs, each of which sees only those before it.

mod table;

use std::{collections::HashMap, io, path::Path};

use anyhow::{Context, anyhow};
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use self::table::{Row, Table};
use crate::{
    model::sizing::{Learnt, MAX_RUNS, MissRate, Run, float},
    reload::disk,
    terminal::text,
};

/// A more recent run may still have been running.
const DELAY: SignedDuration = SignedDuration::from_hours(1);
const MAX_FILE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Csv,
}

pub fn run(path: &Path, miss_rate: MissRate, output: Option<Format>) -> anyhow::Result<()> {
    let csv = disk::read_text(path, MAX_FILE_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let table = Table::parse(&csv)
        .map_err(|error| anyhow!("{}: {}", path.display(), text::clean(&error.to_string())))?;
    let requests = requests(&table.rows, miss_rate);
    let (learnt, fixed) = (
        Score::of(&table.rows, &requests),
        table.rows.iter().map(|row| row.static_request),
    );
    let fixed = Score::of(&table.rows, &fixed.collect::<Vec<_>>());
    match output {
        Some(Format::Csv) => Ok(table.write(&requests, io::stdout().lock())?),
        Some(Format::Json) => text::print_json(&json!({
            "runs": table.rows.len(),
            "missRatePercent": 100.0 * miss_rate.share(),
            "learnt": learnt,
            "static": fixed,
        })),
        None => {
            let row = |name: &str, score: &Score| {
                let above = format!(
                    "{} ({:.2}%)",
                    score.runs_above_request, score.above_request_percent
                );
                [name, &above, &format!("{:.1}%", score.waste_percent)]
                    .map(text::cell)
                    .into()
            };
            let scores = text::table(
                &["REQUESTS", "RUNS ABOVE THEIR REQUEST", "WASTE"],
                [row("learnt", &learnt), row("static", &fixed)],
            );
            text::print(&format!(
                "{scores}\n{} runs, at a miss rate of {}%. Waste is the memory that was requested and not used, as a share of what was used.",
                table.rows.len(),
                (1e4 * miss_rate.share()).round() / 100.0
            ))
        }
    }
}

/// One for each row. A run with too little history gets its static request.
fn requests(rows: &[Row], miss_rate: MissRate) -> Vec<u64> {
    let mut jobs = HashMap::<_, Vec<_>>::new();
    for (index, row) in rows.iter().enumerate() {
        jobs.entry(&row.job).or_default().push((index, row));
    }
    let mut requests = vec![0; rows.len()];
    for mut job in jobs.into_values() {
        job.sort_by_key(|(_, row)| (row.time, row.peak));
        let as_run = |(_, row): &(_, &Row)| Run {
            ended: row.time.as_second(),
            seconds: 1,
            memory_bytes: row.peak,
            ..Run::default()
        };
        let runs: Vec<_> = job.iter().map(as_run).collect();
        let (mut learnt, mut seen) = (None, 0);
        for (index, row) in &job {
            let visible =
                job.partition_point(|(_, earlier)| row.time.duration_since(earlier.time) > DELAY);
            if visible > seen {
                let latest = &runs[visible.saturating_sub(MAX_RUNS)..visible];
                (learnt, seen) = (Some(Learnt::from_runs(latest, learnt.as_ref())), visible);
            }
            let request =
                learnt.and_then(|learnt| learnt.memory_bytes(miss_rate, Some(row.static_request)));
            requests[*index] = request.unwrap_or(row.static_request);
        }
    }
    requests
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Score {
    runs_above_request: usize,
    above_request_percent: f64,
    waste_percent: f64,
}

impl Score {
    fn of(rows: &[Row], requests: &[u64]) -> Self {
        let pairs = || rows.iter().map(|row| row.peak).zip(requests);
        let above = pairs().filter(|(peak, request)| peak > request).count();
        let unused: f64 = pairs()
            .map(|(peak, request)| float(request.saturating_sub(peak)))
            .sum();
        let used: f64 = pairs().map(|(peak, _)| float(peak)).sum();
        Self {
            runs_above_request: above,
            above_request_percent: 100.0 * float(above as u64) / float(rows.len() as u64),
            waste_percent: 100.0 * unused / used.max(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_sees_only_its_own_jobs_runs_of_more_than_an_hour_before() {
        let csv = "time,job,peak_memory_bytes,static_request_bytes
            2025-01-01T10:00:01Z,a,1,7
            2025-01-01T09:00:00Z,a,104857600,7
            2025-01-01T09:00:00Z,a,104857600,7
            2025-01-01T09:00:00Z,a,104857600,7
            2025-01-01T10:00:00Z,a,999999999999,7
            2025-01-01T11:00:00Z,b,1,7";
        let rows = Table::parse(csv).unwrap().rows;
        assert_eq!(
            requests(&rows, MissRate::default()),
            [111 << 20, 7, 7, 7, 7, 7]
        );
    }
}
