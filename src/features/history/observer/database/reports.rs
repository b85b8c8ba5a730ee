//! Sums over many jobs, for `sizes`.

use std::collections::{HashMap, hash_map};

use rusqlite::{Row, params_from_iter};

use super::{Database, Error, jobs::Conditions, unsigned};
use crate::{
    features::history::observer::query::{Filter, SizeRow, SizesReport},
    model::{
        digest::Digest,
        history::{Hours, Record},
        sizing::{Amounts, Resource, Shard, Terms, float},
    },
};

/// A job holds its requests from when it has a node. One that still runs counts until it was last seen.
pub const SECONDS: &str =
    "max(0.0, coalesce(ended, (SELECT observed_until FROM observer), scheduled) - scheduled)";
const PEAKS_SHOWN: usize = 20;

impl Database {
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
