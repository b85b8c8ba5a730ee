//! Adding up hours, for `usage`. It reads one job at a time, so its memory grows only with the rows of its answer.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;
use rusqlite::{Row, params_from_iter};
use serde::de::DeserializeOwned;

use super::{Database, Error, jobs::Conditions, reports::SECONDS};
use crate::{
    features::history::observer::query::{Filter, Grouping, UsageReport, UsageRow},
    model::history::{Hours, Prices},
};

const MAX_ROWS: usize = 50_000;

struct Bill<'a> {
    by: &'a [Grouping],
    rows: HashMap<String, UsageRow>,
}

impl Database {
    /// A job counts in the period, and on the day, in which it began. So no hour is billed twice.
    pub(super) fn usage(&self, filter: &Filter, by: &[Grouping]) -> Result<UsageReport, Error> {
        let (conditions, mut bill) = (
            Conditions::of(filter),
            Bill {
                by,
                rows: HashMap::new(),
            },
        );
        let mut select = self.0.prepare(&format!(
            "SELECT created, namespace, scale_set, record ->> 'labels', repository, workflow, job,
                    cpu, memory, gpus, cpu_used, memory_used, 1.0 * {SECONDS},
                    record ->> 'runnerHours', record ->> 'stepHours', record ->> 'isUsagePartial'
             FROM jobs WHERE {}",
            conditions.sql()
        ))?;
        let mut jobs = select.query(params_from_iter(&conditions.values))?;
        while let Some(job) = jobs.next()? {
            add_job(bill.row_for(job)?, job)?;
        }
        // Capacity is reserved before there is a job, so it belongs to no repository.
        if [&filter.repository, &filter.workflow, &filter.job]
            .iter()
            .all(|it| it.is_none())
        {
            self.add_idle_headroom(filter, &mut bill)?;
        }
        let (prices, mut rows) = (self.prices()?, bill.rows.into_values().collect::<Vec<_>>());
        for row in &mut rows {
            // Nothing says how busy a GPU was, and no other pod can use it meanwhile.
            row.used = row.used.map(|used| Hours {
                gpu_hours: row.requested.gpu_hours,
                ..used
            });
            row.cost = prices
                .map(|it| it.cost(row.requested) + it.cost(row.idle_headroom.unwrap_or_default()));
        }
        rows.sort_by(|a, b| {
            (a.day.cmp(&b.day))
                .then(b.requested.cpu_hours.total_cmp(&a.requested.cpu_hours))
                .then_with(|| a.names(by).cmp(b.names(by)))
        });
        Ok(UsageReport {
            rows,
            usage_problem: self.usage_problem()?,
        })
    }

    fn add_idle_headroom(&self, filter: &Filter, bill: &mut Bill<'_>) -> Result<(), Error> {
        let has_owners = self.0.column_exists(None, "idle_headroom", "labels")?;
        let [namespace, labels] = if has_owners {
            ["namespace", "labels"]
        } else {
            ["''", "NULL"]
        };
        let mut select = self.0.prepare(&format!(
            "SELECT hour, {namespace}, scale_set, {labels}, '', '', '', cpu, memory, gpus FROM idle_headroom
             WHERE hour >= ?1 / 3600 * 3600 AND hour < ?2 AND (?3 IS NULL OR scale_set = ?3)"
        ))?;
        let (since, until) = (
            filter.since.unwrap_or_default(),
            filter.until.unwrap_or(Timestamp::MAX),
        );
        let mut hours = select.query((since.as_second(), until.as_second(), &filter.scale_set))?;
        while let Some(hour) = hours.next()? {
            *bill.row_for(hour)?.idle_headroom.get_or_insert_default() +=
                Hours::from_seconds(hour.get(7)?, hour.get(8)?, hour.get(9)?);
        }
        Ok(())
    }

    pub fn prices(&self) -> Result<Option<Prices>, Error> {
        if !self.0.column_exists(None, "observer", "prices")? {
            return Ok(None);
        }
        self.0
            .query_row("SELECT prices FROM observer", [], |row| Ok(parsed(row, 0)))?
    }

    pub fn set_prices(&self, prices: Option<Prices>) -> Result<(), Error> {
        self.0.execute(
            "UPDATE observer SET prices = ?",
            [serde_json::to_string(&prices)?],
        )?;
        Ok(())
    }
}

impl Bill<'_> {
    /// `found` begins with the time, namespace, scale set, labels, repository, workflow and job.
    fn row_for(&mut self, found: &Row<'_>) -> Result<&mut UsageRow, Error> {
        let text = |index| {
            Ok::<_, Error>(Some(
                found.get::<_, Option<String>>(index)?.unwrap_or_default(),
            ))
        };
        let (mut row, mut key) = (UsageRow::default(), String::new());
        for grouping in self.by {
            match grouping {
                Grouping::Day => {
                    row.day = Timestamp::from_second(found.get(0)?)
                        .ok()
                        .map(|it| it.strftime("%F").to_string());
                }
                Grouping::Namespace => row.namespace = text(1)?,
                Grouping::ScaleSet => row.scale_set = text(2)?,
                Grouping::Label(name) => {
                    let value = parsed::<BTreeMap<String, String>>(found, 3)?.remove(name);
                    row.labels.insert(name.clone(), value.unwrap_or_default());
                }
                Grouping::Repository => row.repository = text(4)?,
                Grouping::Workflow => row.workflow = text(5)?,
                Grouping::Job => row.job = text(6)?,
            }
        }
        for (grouping, name) in self.by.iter().zip(row.names(self.by)) {
            // GitHub ignores the case of a repository's name.
            let name = if *grouping == Grouping::Repository {
                &name.to_ascii_lowercase()
            } else {
                name
            };
            key.extend([&name.len().to_string(), ":", name]);
        }
        if self.rows.len() > MAX_ROWS {
            return Err(Error::TooManyRows(MAX_ROWS));
        }
        Ok(self.rows.entry(key).or_insert(row))
    }
}

fn add_job(row: &mut UsageRow, job: &Row<'_>) -> Result<(), Error> {
    let seconds = job.get::<_, Option<f64>>(12)?.unwrap_or_default();
    let held =
        |index| Ok::<_, Error>(job.get::<_, Option<f64>>(index)?.unwrap_or_default() * seconds);
    let (runner, steps) = (parsed(job, 13)?, parsed(job, 14)?);
    row.jobs += 1;
    row.runners += runner;
    row.steps += steps;
    for hours in [
        Hours::from_seconds(held(7)?, held(8)?, held(9)?),
        runner,
        steps,
    ] {
        row.requested += hours;
    }
    if job.get::<_, Option<f64>>(11)?.is_some() {
        row.measured_jobs += 1;
        row.partly_measured_jobs += job.get::<_, Option<u32>>(15)?.unwrap_or_default();
        *row.used.get_or_insert_default() += Hours::from_seconds(held(10)?, held(11)?, 0.0);
    }
    Ok(())
}

fn parsed<T: DeserializeOwned + Default>(row: &Row<'_>, index: usize) -> Result<T, Error> {
    let text = row.get::<_, Option<String>>(index)?;
    Ok(text
        .map(|text| serde_json::from_str(&text))
        .transpose()?
        .unwrap_or_default())
}
