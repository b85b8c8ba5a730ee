//! What the observer writes, and reads back.

use k8s_openapi::jiff::Timestamp;
use rusqlite::{Transaction, named_params, params};
use serde_json::value::RawValue;

use super::{Database, Error, column, parts::Blanks};
use crate::model::history::{Admitted, Inputs, Record};

/// Each amount is multiplied by the seconds for which it was held.
#[derive(Clone, Copy, Debug, Default)]
pub struct IdleHeadroom {
    pub cpu_millis: f64,
    pub memory_bytes: f64,
    pub gpus: f64,
}

/// Changes that are stored together or not at all.
pub struct Batch<'a>(pub(super) Transaction<'a>);

impl Database {
    pub fn batch(&mut self) -> Result<Batch<'_>, Error> {
        Ok(Batch(self.0.transaction()?))
    }

    pub fn running(&self) -> Result<Vec<Record>, Error> {
        let mut select = self
            .0
            .prepare("SELECT record FROM jobs WHERE ended IS NULL")?;
        let texts = select.query_map([], |row| row.get::<_, String>(0))?;
        texts
            .map(|text| Ok(serde_json::from_str(&text?)?))
            .collect()
    }

    pub fn observed_until(&self) -> Result<Option<Timestamp>, Error> {
        let second: Option<i64> =
            self.0
                .query_row("SELECT observed_until FROM observer", [], |row| row.get(0))?;
        Ok(second.and_then(|second| Timestamp::from_second(second).ok()))
    }

    /// Whether a pod of this name was created at `since` or later.
    pub fn has_pod(&self, namespace: &str, pod: &str, since: Timestamp) -> Result<bool, Error> {
        let mut select = self.0.prepare_cached(
            "SELECT 1 FROM jobs INDEXED BY jobs_by_pod
             WHERE pod = ? AND namespace = ? AND created >= ? AND outcome NOT IN ('denied', 'not-created')",
        )?;
        Ok(select.exists(params![pod, namespace, since.as_second()])?)
    }
}

impl Batch<'_> {
    /// Adds or updates a record, unless the job has ended already. Returns whether it did.
    /// The admission and the inputs are needed only the first time.
    pub fn save(
        &self,
        record: &Record,
        admission: Option<&Admitted>,
        inputs: Option<&Inputs>,
    ) -> Result<bool, Error> {
        let (blanks, created) = (Blanks::of(record, inputs), record.created_at.as_second());
        let store = |text: Option<&str>| {
            text.map(|text| blanks.store(&self.0, text, created))
                .transpose()
        };
        let input = |part: fn(&Inputs) -> &RawValue| store(inputs.map(|inputs| part(inputs).get()));
        let admission = admission.map(serde_json::to_string).transpose()?;
        let run = record.as_run();
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let mut upsert = self.0.prepare_cached(
            "INSERT INTO jobs (record, size_key, run_seconds, run_memory, admission, request, runner, node, blanks)
             VALUES (:record, :size_key, :seconds, :memory, :admission, :request, :runner, :node, :blanks)
             ON CONFLICT (id) DO UPDATE
             SET record = :record, size_key = :size_key, run_seconds = :seconds, run_memory = :memory
             WHERE ended IS NULL",
        )?;
        let changed = upsert.execute(named_params! {
            ":record": serde_json::to_string(record)?,
            ":size_key": record.size_key().map(column),
            ":seconds": run.map(|run| signed(run.seconds)),
            ":memory": run.map(|run| signed(run.memory_bytes)),
            ":admission": store(admission.as_deref())?,
            ":request": input(|inputs| &inputs.request)?,
            ":runner": input(|inputs| &inputs.runner)?,
            ":node": input(|inputs| &inputs.node)?,
            ":blanks": serde_json::to_string(&blanks)?,
        })?;
        Ok(changed > 0)
    }

    /// The stored record, with its admission.
    pub fn record(&self, id: &str) -> Result<Record, Error> {
        let mut select = self.0.prepare_cached("SELECT * FROM jobs WHERE id = ?")?;
        let entry = select.query_row([id], |row| Ok(super::jobs::entry(&self.0, row, false)))??;
        Ok(entry.record)
    }

    pub fn add_idle_headroom(
        &self,
        scale_set: &str,
        idle: IdleHeadroom,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.0.execute(
            "INSERT INTO idle_headroom VALUES (? / 3600 * 3600, ?, ?, ?, ?) ON CONFLICT DO UPDATE
             SET cpu = cpu + excluded.cpu, memory = memory + excluded.memory, gpus = gpus + excluded.gpus",
            params![now.as_second(), scale_set, idle.cpu_millis, idle.memory_bytes, idle.gpus],
        )?;
        Ok(())
    }

    pub fn set_state(
        &self,
        observed_until: Option<Timestamp>,
        usage_problem: Option<&str>,
    ) -> Result<(), Error> {
        self.0.execute(
            "UPDATE observer SET observed_until = ?, usage_problem = ?",
            params![observed_until.map(Timestamp::as_second), usage_problem],
        )?;
        Ok(())
    }

    pub fn commit(self) -> Result<(), Error> {
        Ok(self.0.commit()?)
    }
}
