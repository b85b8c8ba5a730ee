//! Removing the secrets that the first schema may hold.
//!
//! An updated row leaves its old bytes in its page, so every job moves to a new table, and the old pages are zeroed.
//! `VACUUM` would need room for a second copy of the file. This goes in small steps, and resumes after a restart.

use std::collections::HashMap;

use rusqlite::{Connection, Row, params};

use super::{
    Database, Error,
    jobs::{entry_in, scrub_entry},
    parts::Blanks,
};
use crate::{
    engine::history::upgrade,
    model::history::{Admitted, Record},
};

/// The first version of the schema in which nothing may be a secret.
pub const VERSION: usize = 2;
const ROWS_PER_STEP: u32 = 500;
const MAX_REMEMBERED: usize = 5000;
const PARTS: [&str; 4] = ["admission", "request", "runner", "node"];

type PartIds = [Option<i64>; 4];

/// What became of one job's parts, which most other jobs share.
struct Moved {
    ids: PartIds,
    used: i64,
    /// With only the rules that matched.
    admission: Option<Admitted>,
}

/// Sets the tables of jobs aside, and makes empty ones like them.
pub fn begin(connection: &Connection) -> rusqlite::Result<()> {
    zero_from_now_on(connection)?;
    let definitions: Vec<(String, String, String)> = connection
        .prepare("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite%' ORDER BY type DESC")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (kind, name, _) in &definitions {
        connection.execute_batch(&match kind.as_str() {
            "table" => format!("ALTER TABLE {name} RENAME TO unscrubbed_{name}"),
            _ => format!("DROP INDEX {name}"),
        })?;
    }
    for (_, _, sql) in &definitions {
        connection.execute_batch(sql)?;
    }
    // These hold no secret, but may have been given a page that did.
    for table in ["sizes", "idle_headroom", "observer"] {
        connection.execute_batch(&format!(
            "INSERT INTO {table} SELECT * FROM unscrubbed_{table}; DROP TABLE unscrubbed_{table}"
        ))?;
    }
    Ok(())
}

/// Gives the free pages back to the file system, and has the database zero each page that it frees or reuses.
fn zero_from_now_on(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "secure_delete", true)?;
    connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))
}

impl Database {
    pub(super) fn is_half_scrubbed(&self) -> rusqlite::Result<bool> {
        self.0.table_exists(None, "unscrubbed_jobs")
    }

    pub(super) fn finish_scrubbing(&mut self) -> Result<(), Error> {
        if self.is_half_scrubbed()? {
            zero_from_now_on(&self.0)?;
            let mut moved = HashMap::new();
            while self.move_some(&mut moved)? {}
            let delete = "DELETE FROM unscrubbed_parts WHERE id IN (SELECT id FROM unscrubbed_parts LIMIT ?)";
            while self.0.execute(delete, [ROWS_PER_STEP])? > 0 {}
            self.0.execute_batch(
                "BEGIN; DROP TABLE unscrubbed_jobs; DROP TABLE unscrubbed_parts; COMMIT",
            )?;
            self.0
                .pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            self.0.pragma_update(None, "secure_delete", false)?;
        }
        // The log holds old pages until it is emptied, and an earlier start may have stopped short of that.
        Ok(self.0.execute_batch("PRAGMA wal_checkpoint(truncate)")?)
    }

    /// Whether there were any.
    fn move_some(&mut self, moved: &mut HashMap<PartIds, Moved>) -> Result<bool, Error> {
        let (transaction, mut last) = (self.0.transaction()?, None);
        {
            let mut select = transaction
                .prepare_cached("SELECT * FROM unscrubbed_jobs ORDER BY seq DESC LIMIT ?")?;
            let mut rows = select.query([ROWS_PER_STEP])?;
            while let Some(row) = rows.next()? {
                move_job(&transaction, row, moved)?;
                last = Some(row.get::<_, i64>("seq")?);
            }
        }
        transaction.execute("DELETE FROM unscrubbed_jobs WHERE seq >= ?", [last])?;
        transaction.commit()?;
        Ok(last.is_some())
    }
}

fn move_job(
    connection: &Connection,
    row: &Row<'_>,
    moved: &mut HashMap<PartIds, Moved>,
) -> Result<(), Error> {
    let (mut old_ids, created) = (PartIds::default(), row.get("created")?);
    for (id, column) in old_ids.iter_mut().zip(PARTS) {
        *id = row.get(column)?;
    }
    if moved.len() > MAX_REMEMBERED {
        moved.clear();
    }
    let parts = match moved.remove(&old_ids) {
        Some(parts) if parts.used >= created => parts,
        _ => move_parts(connection, row, created)?,
    };
    let mut record: Record = serde_json::from_str(&row.get::<_, String>("record")?)?;
    upgrade::scrub_record(&mut record, parts.admission.as_ref());
    let [admission, request, runner, node] = parts.ids;
    let seq: i64 = row.get("seq")?;
    connection
        .prepare_cached(
            "INSERT INTO jobs (seq, size_key, run_seconds, run_memory, blanks, record, admission, request, runner, node)
             SELECT seq, size_key, run_seconds, run_memory, blanks, ?, ?, ?, ?, ? FROM unscrubbed_jobs WHERE seq = ?",
        )?
        .execute(params![serde_json::to_string(&record)?, admission, request, runner, node, seq])?;
    moved.insert(old_ids, parts);
    Ok(())
}

fn move_parts(connection: &Connection, row: &Row<'_>, used: i64) -> Result<Moved, Error> {
    let blanks: Blanks = serde_json::from_str(&row.get::<_, String>("blanks")?)?;
    let mut entry = entry_in("unscrubbed_parts", connection, row, true)?;
    scrub_entry(&mut entry);
    let (admission, inputs) = (entry.record.admission, entry.inputs.as_ref());
    let admission_text = admission.as_ref().map(serde_json::to_string).transpose()?;
    let store = |text: Option<&str>| {
        text.map(|text| blanks.store(connection, text, used))
            .transpose()
    };
    Ok(Moved {
        ids: [
            store(admission_text.as_deref())?,
            store(inputs.map(|inputs| inputs.request.get()))?,
            store(inputs.map(|inputs| inputs.runner.get()))?,
            store(inputs.map(|inputs| inputs.node.get()))?,
        ],
        used,
        admission: admission.map(|admission| Admitted {
            matched: admission.matched,
            ..Admitted::default()
        }),
    })
}

#[cfg(test)]
mod tests;
