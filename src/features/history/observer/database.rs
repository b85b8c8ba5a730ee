//! The database file that holds job history. One observer writes it, and any number of commands read it.

pub mod backup;
mod bill;
mod jobs;
mod learning;
mod parts;
mod reports;
mod retention;
mod scrub;
#[cfg(test)]
mod tests;
mod upkeep;
mod writing;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};

pub use self::{
    retention::Retention,
    upkeep::MIN_DATABASE_BYTES,
    writing::{Batch, Idler},
};
use super::query::{Answer, Query};
use crate::model::digest::Digest;

/// Each takes the schema from its position to the next version. A released one is never edited.
const MIGRATIONS: [fn(&Connection) -> rusqlite::Result<()>; 3] = [
    |connection| connection.execute_batch(include_str!("database/v1.sql")),
    scrub::begin,
    |connection| connection.execute_batch(include_str!("database/v3.sql")),
];
/// "podt", which tells our files from other databases.
const APPLICATION_ID: u32 = 0x706f_6474;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the database {}: {cause}", .path.display())]
    Open { path: PathBuf, cause: String },
    #[error("cannot open the database {}: {cause}", .path.display())]
    OpenSql {
        path: PathBuf,
        cause: rusqlite::Error,
    },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("that would be over {0} rows; ask about fewer jobs, or add up by less")]
    TooManyRows(usize),
    #[error("the copy is not whole: {0}")]
    BadCopy(&'static str),
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error("a record in the database is not valid: {0}")]
    Json(#[from] serde_json::Error),
}

pub struct Database(Connection);

impl Database {
    /// Creates the file, or brings its schema up to date.
    pub fn open_to_write(path: &Path) -> Result<Self, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let (mut database, version) = Self::open(path, flags)?;
        database.migrate(version).map_err(|cause| Error::OpenSql {
            path: path.to_owned(),
            cause,
        })?;
        (database.finish_scrubbing()).map_err(|error| cannot_open(path, error))?;
        Ok(database)
    }

    /// Opens the file as `query` needs it.
    pub fn open_for(path: &Path, query: &Query) -> Result<Self, Error> {
        let database = Self::open_to_read(path)?;
        match query {
            Query::Forget { .. } => Self::open_to_write(path),
            _ => Ok(database),
        }
    }

    pub fn open_to_read(path: &Path) -> Result<Self, Error> {
        std::fs::metadata(path).map_err(|error| cannot_open(path, error))?;
        // To follow a writer, SQLite creates files beside the database. In a read-only folder, nobody writes.
        let opened = Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY).or_else(|error| {
            let has_log = upkeep::beside(path, "-wal")
                .metadata()
                .is_ok_and(|it| it.len() > 0);
            let url = url::Url::from_file_path(std::path::absolute(path)?)
                .ok()
                .filter(|_| !has_log);
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
            url.and_then(|url| Self::open(format!("{url}?immutable=1").as_ref(), flags).ok())
                .ok_or(error)
        });
        match opened? {
            // The first schema has the same tables, and its records are scrubbed as they are read.
            (database, 1..) if !database.is_half_scrubbed()? => Ok(database),
            _ => Err(cannot_open(
                path,
                "it is empty or only partly migrated; run `podtailor observe` on it once",
            )),
        }
    }

    /// The database, and the version of its schema.
    fn open(path: &Path, flags: OpenFlags) -> Result<(Self, usize), Error> {
        let inspect = || {
            let connection =
                Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // The image has no writable folder for temporary files.
            connection.pragma_update(None, "temp_store", "memory")?;
            let header: (u32, u16, bool) = connection.query_row(
                "SELECT *, EXISTS (SELECT * FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
                [],
                |row| row.try_into(),
            )?;
            Ok::<_, rusqlite::Error>((connection, header))
        };
        let (connection, (application, version, has_tables)) =
            inspect().map_err(|cause| Error::OpenSql {
                path: path.to_owned(),
                cause,
            })?;
        if has_tables && application != APPLICATION_ID {
            return Err(cannot_open(path, "it is another program's database"));
        }
        if usize::from(version) > MIGRATIONS.len() {
            let cause =
                format!("a newer podtailor wrote it (schema version {version}); upgrade podtailor");
            return Err(cannot_open(path, cause));
        }
        Ok((Self(connection), version.into()))
    }

    fn migrate(&mut self, version: usize) -> rusqlite::Result<()> {
        // With a write-ahead log, no query holds up the observer.
        self.0.execute_batch(
            "PRAGMA auto_vacuum = incremental; PRAGMA journal_mode = wal; PRAGMA synchronous = full;
             PRAGMA journal_size_limit = 8388608",
        )?;
        for (reached, migration) in (1..).zip(MIGRATIONS).skip(version) {
            let transaction = self.0.transaction()?;
            migration(&transaction)?;
            transaction.pragma_update(None, "user_version", reached)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.commit()?;
        }
        Ok(())
    }

    pub fn answer(&self, query: &Query) -> Result<Answer, Error> {
        if let Query::Forget { filter } = query {
            return Ok(Answer::Forgotten(self.forget(filter)?));
        }
        // One snapshot, so that no job's parts are deleted between two statements.
        let _snapshot = self.0.unchecked_transaction()?;
        Ok(match query {
            Query::Jobs(search) => Answer::Jobs(self.jobs(search)?),
            Query::Usage { filter, by } => Answer::Usage(self.usage(filter, by)?),
            Query::Sizes { filter } | Query::Forget { filter } => {
                Answer::Sizes(self.sizes(filter)?)
            }
        })
    }

    fn usage_problem(&self) -> rusqlite::Result<Option<String>> {
        self.0
            .query_row("SELECT usage_problem FROM observer", [], |row| row.get(0))
    }
}

fn cannot_open(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Open {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

/// The database's integers are signed.
fn column(digest: Digest) -> i64 {
    digest.0.cast_signed()
}

fn unsigned(row: &rusqlite::Row<'_>, name: &str) -> rusqlite::Result<Option<u64>> {
    Ok(row
        .get::<_, Option<f64>>(name)?
        .map(crate::model::sizing::whole))
}
