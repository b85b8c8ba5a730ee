//! What the observer writes, and reads back.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use rusqlite::{Connection, Transaction, named_params, params};
use serde_json::value::RawValue;

use super::{Database, Error, column, jobs::OF_RUNNER, parts::Blanks};
use crate::{
    cluster::store::Key,
    model::{
        history::{Admitted, Hours, Inputs, Record},
        pod,
    },
};

/// Whose reservation is idle.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Idler {
    pub namespace: String,
    pub scale_set: String,
    pub labels: BTreeMap<String, String>,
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

    pub fn record(&self, id: &str) -> Result<Record, Error> {
        record(&self.0, id)
    }

    pub fn observed_until(&self) -> Result<Option<Timestamp>, Error> {
        self.time("observed_until")
    }

    pub fn aged_until(&self) -> Result<Option<Timestamp>, Error> {
        self.time("aged_until")
    }

    fn time(&self, column: &str) -> Result<Option<Timestamp>, Error> {
        let second: Option<i64> =
            self.0
                .query_row(&format!("SELECT {column} FROM observer"), [], |row| {
                    row.get(0)
                })?;
        Ok(second.and_then(|second| Timestamp::from_second(second).ok()))
    }

    /// Whether a job of a runner with this name began at `since` or later.
    pub fn has_job(&self, runner: &Key, since: Timestamp) -> Result<bool, Error> {
        let select = format!(
            "SELECT 1 FROM jobs WHERE {OF_RUNNER} AND record ->> 'runner' = ?2 AND namespace = ?3 AND +created >= ?4"
        );
        let values = params![
            pod::workflow_name(&runner.name),
            runner.name,
            runner.namespace,
            since.as_second()
        ];
        Ok(self.0.prepare_cached(&select)?.exists(values)?)
    }
}

impl Batch<'_> {
    /// Adds or updates a record, unless the job has ended already. Returns whether it did.
    /// The admission and the inputs need be given only once.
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
             SET record = :record, size_key = :size_key, run_seconds = :seconds, run_memory = :memory,
                 admission = coalesce(:admission, admission), request = coalesce(:request, request),
                 runner = coalesce(:runner, runner), node = coalesce(:node, node),
                 blanks = iif(:admission IS NULL, blanks, :blanks)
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
        record(&self.0, id)
    }

    pub fn add_idle_headroom(
        &self,
        idler: &Idler,
        hours: Hours,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.0.execute(
            "INSERT INTO idle_headroom VALUES (? / 3600 * 3600, ?, ? * 3600000, ? * 3600 * (1 << 30), ? * 3600, ?, ?)
             ON CONFLICT DO UPDATE SET cpu = cpu + excluded.cpu, memory = memory + excluded.memory, gpus = gpus + excluded.gpus",
            params![now.as_second(), idler.scale_set, hours.cpu_hours, hours.memory_gib_hours, hours.gpu_hours, idler.namespace, serde_json::to_string(&idler.labels)?],
        )?;
        Ok(())
    }

    pub fn set_state(
        &self,
        observed_until: Option<Timestamp>,
        aged_until: Timestamp,
        usage_problem: Option<&str>,
    ) -> Result<(), Error> {
        self.0.execute(
            "UPDATE observer SET observed_until = ?, aged_until = ?, usage_problem = ?",
            params![
                observed_until.map(Timestamp::as_second),
                aged_until.as_second(),
                usage_problem
            ],
        )?;
        Ok(())
    }

    pub fn commit(self) -> Result<(), Error> {
        Ok(self.0.commit()?)
    }
}

fn record(connection: &Connection, id: &str) -> Result<Record, Error> {
    let mut select = connection.prepare_cached("SELECT * FROM jobs WHERE id = ?")?;
    let entry = select.query_row([id], |row| Ok(super::jobs::entry(connection, row, false)))??;
    Ok(entry.record)
}
