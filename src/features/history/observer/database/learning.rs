//! The runs from which sizes are learnt, and the sizes themselves.

use rusqlite::{Connection, params, params_from_iter};

use super::{Batch, Database, Error, column, jobs::Conditions, unsigned};
use crate::{
    features::history::observer::query::Filter,
    model::{
        digest::Digest,
        sizing::{Amounts, Learnt, MAX_RUNS, Run, Shard},
    },
};

impl Database {
    /// A size from release 0.1 gets the static size of its latest run.
    pub fn learnt(&self) -> Result<Shard, Error> {
        let mut select = self.0.prepare("SELECT key, learnt FROM sizes")?;
        let rows = select.query_map([], |row| <(i64, String)>::try_from(row))?;
        rows.map(|row| {
            let (key, learnt) = row?;
            let (key, mut learnt) = (
                Digest(key.cast_unsigned()),
                serde_json::from_str::<Learnt>(&learnt)?,
            );
            if learnt.base.is_none() {
                learnt.base = runs(&self.0, key, 1)?.pop().map(|(_, base)| base);
            }
            Ok((key, learnt))
        })
        .collect()
    }

    /// Asks the observer to forget the sizes of the jobs that `filter` selects. Returns how many there are.
    pub(super) fn forget(&self, filter: &Filter) -> Result<usize, Error> {
        let conditions = Conditions::of(filter);
        let insert = format!(
            "REPLACE INTO forgotten SELECT DISTINCT size_key FROM jobs WHERE {} AND size_key IN (SELECT key FROM sizes)",
            conditions.sql()
        );
        Ok(self
            .0
            .execute(&insert, params_from_iter(&conditions.values))?)
    }
}

impl Batch<'_> {
    /// The latest runs of a key, back to when its static size was last another than `base`.
    pub fn runs(&self, key: Digest, base: Amounts) -> Result<Vec<Run>, Error> {
        let all = runs(&self.0, key, MAX_RUNS)?.into_iter();
        Ok(all
            .take_while(|(_, own)| *own == base)
            .map(|(run, _)| run)
            .collect())
    }

    /// The keys that are to be forgotten. Their runs no longer count.
    pub fn take_forgotten(&self) -> Result<Vec<Digest>, Error> {
        let mut select = self.0.prepare_cached("SELECT key FROM forgotten")?;
        let keys = select.query_map([], |row| Ok(Digest(row.get::<_, i64>(0)?.cast_unsigned())))?;
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if !keys.is_empty() {
            self.0.execute_batch(
                "UPDATE jobs SET run_memory = NULL WHERE run_memory NOT NULL AND size_key IN (SELECT key FROM forgotten);
                 DELETE FROM forgotten",
            )?;
        }
        Ok(keys)
    }

    pub fn set_learnt(&self, key: Digest, learnt: Option<&Learnt>) -> Result<(), Error> {
        match learnt {
            Some(learnt) => (self.0.prepare_cached("REPLACE INTO sizes VALUES (?, ?)")?)
                .execute(params![column(key), serde_json::to_string(learnt)?]),
            None => self
                .0
                .execute("DELETE FROM sizes WHERE key = ?", [column(key)]),
        }?;
        Ok(())
    }
}

/// The latest first, each with [`Record::static_size`](crate::model::history::Record::static_size).
fn runs(connection: &Connection, key: Digest, most: usize) -> Result<Vec<(Run, Amounts)>, Error> {
    let mut select = connection.prepare_cached(
        "SELECT ended, run_seconds, run_memory, peak_cpu, ran_out,
                coalesce(unsized_cpu, iif(is_sized, NULL, job_cpu)) AS static_cpu,
                coalesce(unsized_memory, iif(is_sized, NULL, job_memory)) AS static_memory
         FROM jobs WHERE size_key = ? AND run_memory NOT NULL ORDER BY ended DESC, seq DESC",
    )?;
    let runs = select.query_map([column(key)], |row| {
        let run = Run {
            ended: row.get("ended")?,
            seconds: unsigned(row, "run_seconds")?.unwrap_or_default(),
            memory_bytes: unsigned(row, "run_memory")?.unwrap_or_default(),
            cpu_millis: unsigned(row, "peak_cpu")?.map(|cpu| cpu.max(1)),
            ran_out: row.get("ran_out")?,
        };
        let base = Amounts {
            cpu_millis: unsigned(row, "static_cpu")?,
            memory_bytes: unsigned(row, "static_memory")?,
        };
        Ok((run, base))
    })?;
    Ok(runs.take(most).collect::<Result<_, _>>()?)
}
