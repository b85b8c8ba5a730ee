//! Sums over many jobs, for `usage` and `sizes`.

use std::collections::{HashMap, hash_map};

use rusqlite::{Row, params_from_iter};

use super::{Database, Error, jobs::Conditions, unsigned};
use crate::{
    features::history::observer::query::{
        Filter, Grouping, Hours, SizeRow, SizesReport, UsageReport, UsageRow,
    },
    model::{
        digest::Digest,
        history::Record,
        sizing::{Amounts, Resource, Shard, Terms, float},
    },
};

/// A job holds its requests from when it has a node. One that still runs counts until it was last seen.
const SECONDS: &str =
    "max(0.0, coalesce(ended, (SELECT observed_until FROM observer), scheduled) - scheduled)";
const PEAKS_SHOWN: usize = 20;

impl Database {
    pub(super) fn usage(&self, filter: &Filter, by: Grouping) -> Result<UsageReport, Error> {
        let (names, keys) = match by {
            Grouping::Repository => ("repository, NULL, NULL, NULL", "repository"),
            Grouping::Workflow => ("repository, workflow, NULL, NULL", "repository, workflow"),
            Grouping::Job => (
                "repository, workflow, job, NULL",
                "repository, workflow, job",
            ),
            Grouping::ScaleSet => ("NULL, NULL, NULL, scale_set", "scale_set"),
        };
        let conditions = Conditions::of(filter);
        // Without LIMIT, SQLite would read the whole table in the order of the groups.
        let mut select = self.0.prepare(&format!(
            "SELECT {names}, count(*), count(memory_used),
                    total(cpu * seconds), total(memory * seconds), total(gpus * seconds),
                    total(cpu_used * seconds), total(memory_used * seconds)
             FROM (SELECT {keys}, cpu, memory, gpus, cpu_used, memory_used, 1.0 * {SECONDS} AS seconds
                   FROM jobs WHERE {} LIMIT -1)
             GROUP BY {keys}",
            conditions.sql()
        ))?;
        let rows = select.query_map(params_from_iter(&conditions.values), |row| {
            let (measured_jobs, requested): (u32, _) = (row.get(5)?, hours(row, 6)?);
            // Nothing says how busy a GPU was, and no other pod can use it meanwhile.
            let used = Hours::from_seconds(row.get(9)?, row.get(10)?, row.get(8)?);
            Ok(UsageRow {
                repository: row.get(0)?,
                workflow: row.get(1)?,
                job: row.get(2)?,
                scale_set: row.get(3)?,
                jobs: row.get(4)?,
                measured_jobs,
                requested,
                used: (measured_jobs > 0).then_some(used),
                idle_headroom: None,
            })
        })?;
        let mut rows: Vec<_> = rows.collect::<Result<_, _>>()?;
        // Headroom is reserved before there is a job, so it belongs to no repository.
        if by == Grouping::ScaleSet && filter.repository.is_none() {
            self.add_idle_headroom(filter, &mut rows)?;
        }
        rows.sort_by(|a, b| b.requested.cpu_hours.total_cmp(&a.requested.cpu_hours));
        Ok(UsageReport {
            rows,
            usage_problem: self.usage_problem()?,
        })
    }

    fn add_idle_headroom(&self, filter: &Filter, rows: &mut Vec<UsageRow>) -> Result<(), Error> {
        let mut select = self.0.prepare(
            "SELECT scale_set, total(cpu), total(memory), total(gpus) FROM idle_headroom
             WHERE hour + 3600 > ?1 AND (?2 IS NULL OR scale_set = ?2) GROUP BY scale_set",
        )?;
        let since = filter.since.unwrap_or_default().as_second();
        let mut found = select.query((since, &filter.scale_set))?;
        while let Some(row) = found.next()? {
            let (scale_set, idle_headroom) = (row.get(0)?, Some(hours(row, 1)?));
            match rows.iter_mut().find(|row| row.scale_set == scale_set) {
                Some(row) => row.idle_headroom = idle_headroom,
                None => rows.push(UsageRow {
                    scale_set,
                    idle_headroom,
                    ..UsageRow::default()
                }),
            }
        }
        Ok(())
    }

    pub(super) fn sizes(&self, filter: &Filter) -> Result<SizesReport, Error> {
        let (conditions, learnt) = (Conditions::of(filter), self.learnt()?);
        let mut select = self.0.prepare(&format!(
            "SELECT seq, size_key, coalesce({SECONDS}, 0.0) AS seconds, job_cpu, job_memory, peak_memory,
                    is_sized, unsized_cpu, unsized_memory, ran_out
             FROM jobs WHERE {} AND +size_key NOT NULL ORDER BY created DESC",
            conditions.sql()
        ))?;
        let mut found = select.query(params_from_iter(&conditions.values))?;
        let mut rows: HashMap<i64, SizeRow> = HashMap::new();
        while let Some(job) = found.next()? {
            let row = match rows.entry(job.get("size_key")?) {
                hash_map::Entry::Occupied(entry) => entry.into_mut(),
                hash_map::Entry::Vacant(entry) => {
                    let key = Digest(entry.key().cast_unsigned());
                    entry.insert(self.size_row(job.get("seq")?, key, &learnt)?)
                }
            };
            add_job(row, job)?;
        }
        let mut report = SizesReport {
            usage_problem: self.usage_problem()?,
            ..SizesReport::default()
        };
        for mut row in rows.into_values() {
            row.recent_peak_memory_bytes.reverse();
            report.saved += row.saved;
            report.would_save += row.would_save;
            report.rows.push(row);
        }
        (report.rows)
            .sort_by(|a, b| (a.names(), a.is_pull_request).cmp(&(b.names(), b.is_pull_request)));
        Ok(report)
    }

    /// A row with no jobs counted, from the latest job of a key.
    fn size_row(&self, seq: i64, key: Digest, learnt: &Shard) -> Result<SizeRow, Error> {
        let mut select = self
            .0
            .prepare_cached("SELECT record FROM jobs WHERE seq = ?")?;
        let latest: Record =
            serde_json::from_str(&select.query_row([seq], |row| row.get::<_, String>(0))?)?;
        let terms = latest
            .sizing
            .as_ref()
            .map_or_else(Terms::default, |decision| decision.terms);
        let (learnt, resources) = (learnt.get(&key), latest.resources);
        let wanted = learnt
            .map(|learnt| terms.requests(learnt, latest.static_size()))
            .unwrap_or_default();
        let limit = |resource| resources.limits.get(resource).unwrap_or(u64::MAX);
        Ok(SizeRow {
            runs: learnt.map_or(0, |learnt| learnt.runs),
            is_pull_request: latest.facts().is_some_and(|job| job.is_pull_request()),
            is_paused: learnt.is_some_and(|learnt| learnt.paused_until.is_some()),
            requests: resources.requests,
            learnt: Amounts::from_fn(|resource| Some(wanted.get(resource)?.min(limit(resource)))),
            memory_limit_too_low: latest.hit_memory_limit()
                || wanted.memory_bytes > Some(limit(Resource::Memory)),
            limits: resources.limits,
            namespace: latest.namespace,
            repository: latest.repository,
            workflow: latest.workflow,
            job: latest.job,
            ..SizeRow::default()
        })
    }
}

fn add_job(row: &mut SizeRow, job: &Row<'_>) -> rusqlite::Result<()> {
    let amounts = |cpu, memory| {
        Ok::<_, rusqlite::Error>(Amounts {
            cpu_millis: unsigned(job, cpu)?,
            memory_bytes: unsigned(job, memory)?,
        })
    };
    let (requests, seconds): (_, f64) = (amounts("job_cpu", "job_memory")?, job.get("seconds")?);
    let saving = |from: Amounts, to: Amounts| {
        let of = |resource| {
            let from = float(from.get(resource).unwrap_or_default());
            to.get(resource)
                .map_or(0.0, |to| (from - float(to)) * seconds)
        };
        Hours::from_seconds(of(Resource::Cpu), of(Resource::Memory), 0.0)
    };
    if job.get::<_, Option<bool>>("is_sized")? == Some(true) {
        row.saved += saving(amounts("unsized_cpu", "unsized_memory")?, requests);
    } else {
        row.would_save += saving(requests, row.learnt);
    }
    row.jobs += 1;
    row.out_of_memory += u32::from(job.get::<_, bool>("ran_out")?);
    if row.recent_peak_memory_bytes.len() < PEAKS_SHOWN {
        row.recent_peak_memory_bytes
            .extend(unsigned(job, "peak_memory")?);
    }
    Ok(())
}

/// From three columns, the first of them at `at`.
fn hours(row: &Row<'_>, at: usize) -> rusqlite::Result<Hours> {
    Ok(Hours::from_seconds(
        row.get(at)?,
        row.get(at + 1)?,
        row.get(at + 2)?,
    ))
}
