//! Finding jobs. Whatever a user or a job wrote reaches SQL only as a parameter.

use rusqlite::{Connection, Row, params_from_iter, types::Value};
use serde_json::value::RawValue;

use super::{Database, Error, parts::Blanks};
use crate::{
    engine::history::upgrade,
    features::history::observer::query::{Entry, Filter, Page, Search, Target},
    model::{
        history::{Inputs, Record},
        pod,
    },
};

/// Bounds the observer's memory for one answer.
const PAGE_SIZE: u32 = 250;
/// Its parameters are the name of the runner's workflow pod, and the runner's own.
pub const OF_RUNNER: &str = "seq IN (SELECT seq FROM jobs WHERE pod = ? UNION ALL SELECT seq FROM jobs WHERE pod = '' AND record ->> 'runner' = ?)";

/// A `WHERE` clause and its parameters.
#[derive(Default)]
pub struct Conditions {
    clauses: Vec<&'static str>,
    pub values: Vec<Value>,
}

impl Conditions {
    pub fn of(filter: &Filter) -> Self {
        let mut conditions = Self::default();
        if let Some(since) = filter.since {
            conditions.and("created >= ?", [since.as_second()]);
        }
        if let Some(until) = filter.until {
            conditions.and("created < ?", [until.as_second()]);
        }
        if let Some(repository) = &filter.repository {
            conditions.and("repository = ?", [repository.clone()]);
        }
        if let Some(scale_set) = &filter.scale_set {
            conditions.and("scale_set = ?", [scale_set.clone()]);
        }
        if let Some(workflow) = &filter.workflow {
            conditions.and("workflow = ?", [workflow.clone()]);
        }
        if let Some(job) = &filter.job {
            conditions.and("job = ?", [job.clone()]);
        }
        conditions
    }

    fn and<T: Into<Value>>(&mut self, clause: &'static str, values: impl IntoIterator<Item = T>) {
        self.clauses.push(clause);
        self.values.extend(values.into_iter().map(Into::into));
    }

    pub fn sql(&self) -> String {
        [&["true"], &self.clauses[..]].concat().join(" AND ")
    }
}

impl Database {
    pub(super) fn jobs(&self, search: &Search) -> Result<Page, Error> {
        let mut conditions = Conditions::of(&search.filter);
        if search.failed {
            conditions.and(
                "outcome NOT IN (?, ?, ?)",
                ["running", "finished", "unknown"].map(str::to_owned),
            );
        }
        // Left to itself, SQLite may prefer the index that gives the order, and read every row.
        let index = match &search.target {
            Some(Target::Run(id)) => {
                conditions.and("run_id = ?", [*id]);
                "INDEXED BY jobs_by_run"
            }
            Some(Target::Runner(name)) => {
                conditions.and(OF_RUNNER, [pod::workflow_name(name), name.clone()]);
                "NOT INDEXED"
            }
            None => "",
        };
        let mut page = Page {
            usage_problem: self.usage_problem()?,
            ..Page::default()
        };
        if let Some(cursor) = search.after {
            conditions.and("(created, seq) < (?, ?)", cursor);
        } else {
            let count = format!(
                "SELECT count(*) FROM jobs {index} WHERE {}",
                conditions.sql()
            );
            page.total = self
                .0
                .query_row(&count, params_from_iter(&conditions.values), |row| {
                    row.get(0)
                })?;
        }
        let size = search.limit.map_or(PAGE_SIZE, |limit| limit.min(PAGE_SIZE));
        let mut select = self.0.prepare(&format!(
            "SELECT record, blanks, admission, request, runner, node, created, seq FROM jobs {index}
             WHERE {} ORDER BY created DESC, seq DESC LIMIT {size}",
            conditions.sql()
        ))?;
        let version: u16 = self
            .0
            .pragma_query_value(None, "user_version", |row| row.get(0))?;
        let is_unscrubbed = usize::from(version) < super::scrub::VERSION;
        let mut rows = select.query(params_from_iter(&conditions.values))?;
        while let Some(row) = rows.next()? {
            let mut entry = entry(&self.0, row, search.with_inputs || is_unscrubbed)?;
            if is_unscrubbed {
                scrub_entry(&mut entry);
                entry.inputs = entry.inputs.filter(|_| search.with_inputs);
            }
            page.entries.push(entry);
            page.next = Some([row.get("created")?, row.get("seq")?]);
        }
        page.next = page.next.filter(|_| page.entries.len() >= size as usize);
        Ok(page)
    }
}

/// For an entry of the first schema.
pub fn scrub_entry(Entry { record, inputs }: &mut Entry) {
    let mut admission = record.admission.take();
    upgrade::scrub_record(record, admission.as_deref());
    upgrade::scrub_parts(admission.as_deref_mut(), inputs);
    record.admission = admission;
}

pub fn entry(connection: &Connection, row: &Row<'_>, with_inputs: bool) -> Result<Entry, Error> {
    entry_in("parts", connection, row, with_inputs)
}

/// `parts` is the name of the table that holds its parts.
pub fn entry_in(
    parts: &str,
    connection: &Connection,
    row: &Row<'_>,
    with_inputs: bool,
) -> Result<Entry, Error> {
    let mut record: Record = serde_json::from_str(&row.get::<_, String>("record")?)?;
    let blanks: Blanks = serde_json::from_str(&row.get::<_, String>("blanks")?)?;
    let part = |name: &str| blanks.load(parts, connection, row.get(name)?);
    if let Some(admission) = part("admission")? {
        record.admission = serde_json::from_str(&admission)?;
    }
    let mut inputs = None;
    if with_inputs
        && let (Some(request), Some(runner), Some(node)) =
            (part("request")?, part("runner")?, part("node")?)
    {
        inputs = Some(Inputs {
            request: RawValue::from_string(request)?,
            runner: RawValue::from_string(runner)?,
            node: RawValue::from_string(node)?,
        });
    }
    Ok(Entry { record, inputs })
}
