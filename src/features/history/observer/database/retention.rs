//! Deleting the oldest records, by age and by the size of the file.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Database, Error};

/// Few, so that little more is deleted than must be, and the log of one step fits on a disk that is nearly full.
const ROWS_PER_STEP: u32 = 100;
/// So that lowering a limit never holds up recording for long.
const STEPS_PER_CALL: usize = 50;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    pub max_bytes: u64,
}

impl Database {
    /// The bytes in use.
    pub fn bytes(&self) -> Result<i64, Error> {
        let mut select = self.0.prepare_cached(
            "SELECT (page_count - freelist_count) * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
        )?;
        Ok(select.query_row([], |row| row.get(0))?)
    }

    pub fn prune(&mut self, retention: Retention, now: Timestamp) -> Result<(), Error> {
        let max_age = i64::try_from(retention.max_age.as_secs()).unwrap_or(i64::MAX);
        for _ in 0..STEPS_PER_CALL {
            let is_too_large = self.bytes()?.unsigned_abs() > retention.max_bytes;
            let before = if is_too_large {
                i64::MAX
            } else {
                now.as_second().saturating_sub(max_age)
            };
            if !self.delete_oldest(before)? {
                break;
            }
        }
        Ok(())
    }

    /// Deletes up to [`ROWS_PER_STEP`] jobs older than `before`. Returns false if there were none.
    fn delete_oldest(&mut self, before: i64) -> rusqlite::Result<bool> {
        let transaction = self.0.transaction()?;
        let newest_deleted = transaction
            .prepare_cached(
                "DELETE FROM jobs WHERE seq IN (SELECT seq FROM jobs WHERE created < ? ORDER BY created LIMIT ?)
                 RETURNING created",
            )?
            .query_map((before, ROWS_PER_STEP), |row| row.get::<_, i64>(0))?
            .try_fold(None, |newest, created| created.map(|created| newest.max(Some(created))))?;
        let Some(newest_deleted) = newest_deleted else {
            return Ok(false);
        };
        transaction.execute(
            "DELETE FROM parts WHERE used < coalesce((SELECT min(created) FROM jobs), ? + 1)",
            [newest_deleted],
        )?;
        transaction.execute(
            "DELETE FROM idle_headroom WHERE hour + 3600 < ?",
            [newest_deleted],
        )?;
        // Each row of its result is a page that goes back to the file system.
        transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        transaction.commit()?;
        Ok(true)
    }
}
