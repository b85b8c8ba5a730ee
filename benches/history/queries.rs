//! The commands, on a database of 30 days.

use std::{fs, path::Path, time::Instant};

use rusqlite::Connection;
use serde_json::Value;
use tokio::process::Command;

use crate::{RULES, harness::Run, row};

const SECONDS: u32 = 30 * 86_400 - 7200;
const REPLAYED: u32 = 10_000;

/// Copies the one record that the observer made: 200 repositories, 20,000 kinds of job, and five jobs in a run.
const COPY: &str = "
WITH RECURSIVE
  numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :records - 1),
  copies AS (SELECT n, unixepoch() - :seconds + n * :seconds / :records AS at,
                    printf('linux-large-8kx2p-runner-%07d', n) AS name FROM numbers),
  first AS MATERIALIZED (SELECT * FROM jobs)
INSERT INTO jobs (size_key, run_seconds, run_memory, admission, request, runner, node, blanks, record)
SELECT n % 20000, 600, 2000000000, admission, request, runner, node,
       replace(blanks, record ->> 'runner', name),
       json_set(replace(record, record ->> 'runner', name),
         '$.id', lower(hex(randomblob(18))), '$.runId', n / 5, '$.node', 'node-a',
         '$.repository', iif(n > :records - :replayed - 1, repository, 'acme/repository-' || (n / 5 % 200)),
         '$.job', 'test ' || (n % 100),
         '$.createdAt', strftime('%FT%TZ', at, 'unixepoch'), '$.scheduledAt', strftime('%FT%TZ', at, 'unixepoch'),
         '$.startedAt', strftime('%FT%TZ', at, 'unixepoch'), '$.endedAt', strftime('%FT%TZ', at + 600, 'unixepoch'),
         '$.usage', json('{\"samples\":60,\"mean\":{\"cpuMillis\":900,\"memoryBytes\":1000000000},
                                          \"peak\":{\"cpuMillis\":1900,\"memoryBytes\":2000000000}}'))
FROM copies CROSS JOIN first";

pub fn multiply(database: &Path, records: u32) {
    let connection = Connection::open(database).unwrap();
    connection
        .execute_batch(
            "PRAGMA journal_mode = off; PRAGMA synchronous = off; PRAGMA cache_size = -500000",
        )
        .unwrap();
    let sizes = [
        (":records", &records),
        (":seconds", &SECONDS),
        (":replayed", &REPLAYED),
    ];
    connection.execute(COPY, &sizes).unwrap();
    connection
        .execute_batch("PRAGMA journal_mode = wal")
        .unwrap();
}

pub async fn measure(program: &Path, database: &Path, records: u32) {
    let rules = database.with_file_name("changed.yaml");
    fs::write(&rules, RULES.replace("4Gi", "8Gi")).unwrap();
    let timed = async |args: &[&str]| {
        let (mut times, mut output) = (Vec::new(), String::new());
        for _ in 0..3 {
            let started = Instant::now();
            output = Command::new(program)
                .args(args)
                .arg("--database")
                .arg(database)
                .run()
                .await;
            times.push(started.elapsed());
        }
        times.sort();
        (format!("{:.3} s", times[1].as_secs_f64()), output)
    };
    println!("With {records} records (medians of 3 runs)");
    row(
        "the database",
        format!("{} MiB", fs::metadata(database).unwrap().len() >> 20),
        "",
    );
    let url = format!("https://github.com/acme/any/actions/runs/{}", records / 10);
    let (time, why) = timed(&["why", &url]).await;
    assert_eq!(why.matches(": finished").count(), 5, "{why}");
    row("why", time, "at most 0.1 s");
    row("jobs, for a day", timed(&["jobs"]).await.0, "at most 1 s");
    let (time, all) = timed(&["jobs", "-o", "json"]).await;
    row(
        &format!("jobs -o json: {} records", all.matches("\"runId\"").count()),
        time,
        "at most 1 s",
    );
    row(
        "usage, for a day",
        timed(&["usage", "--by=job"]).await.0,
        "at most 1 s",
    );
    row("sizes, for a week", timed(&["sizes"]).await.0, "");
    let rules = format!("--rules={}", rules.display());
    let (time, report) = timed(&[
        "replay",
        &rules,
        "--since=31d",
        "--repository=acme/trainer",
        "-o",
        "json",
    ])
    .await;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(
        report["jobs"] == report["changed"]
            && report["jobs"].as_u64() >= Some(REPLAYED.min(records).into()),
        "{report}"
    );
    row(
        &format!("replay of {} jobs", report["jobs"]),
        time,
        "at most 5 s for 10,000",
    );
}
