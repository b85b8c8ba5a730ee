//! Getting past a full disk and a damaged file.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use k8s_openapi::jiff::Timestamp;
use rusqlite::{Connection, ErrorCode};
use tracing::error;

use super::{Database, Error};

pub const MIN_DATABASE_BYTES: u64 = 1 << 20;
/// Deleting records needs room of its own, which a file beside the database keeps free.
const RESERVE: &str = "-reserve";
const RESERVE_BYTES: u64 = 8 << 20;
const DAMAGED: &str = ".damaged-";

impl Error {
    fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sql(cause) | Self::OpenSql { cause, .. } => cause.sqlite_error_code(),
            _ => None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.code() == Some(ErrorCode::DiskFull)
    }

    pub fn is_damage(&self) -> bool {
        matches!(
            self.code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
    }
}

impl Database {
    /// As [`Self::open_to_write`], but a damaged file is set aside.
    pub fn open_to_record(path: &Path) -> Result<Self, Error> {
        // The reserve also shows that a file which is no database was one of ours.
        let was_ours = fs::remove_file(beside(path, RESERVE)).is_ok();
        let opened = Self::open_to_write(path).and_then(|database| {
            database.running()?;
            database.learnt()?;
            Ok(database)
        });
        match opened {
            Err(error)
                if error.is_damage()
                    && (was_ours || error.code() == Some(ErrorCode::DatabaseCorrupt)) =>
            {
                set_aside(path)?;
                Self::open_to_write(path)
            }
            other => other,
        }
    }

    /// Sets the file aside, and goes on with an empty one.
    pub fn start_anew(&mut self) -> Result<(), Error> {
        let (path, prices) = (self.path(), self.prices().unwrap_or_default());
        self.0 = Connection::open_in_memory()?;
        set_aside(&path)?;
        *self = Self::open_to_write(&path)?;
        self.set_prices(prices)
    }

    pub fn damaged_files(&self) -> i64 {
        let files = self
            .path()
            .parent()
            .and_then(|folder| fs::read_dir(folder).ok());
        let names = files
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.file_name().to_string_lossy().into_owned());
        names
            .filter(|name| name.contains(DAMAGED) && name.ends_with(char::is_numeric))
            .map(|_| 1)
            .sum()
    }

    /// Where the whole reserve does not fit, it takes half of the room that there is.
    pub fn keep_reserve(&self) {
        if let Ok(mut file) = fs::File::create(beside(&self.path(), RESERVE))
            && io::copy(&mut io::repeat(1).take(RESERVE_BYTES), &mut file).is_err()
        {
            drop(
                file.metadata()
                    .and_then(|written| file.set_len(written.len() / 2)),
            );
        }
    }

    /// Frees what pruning needs on a full disk. Returns the size to prune to.
    pub fn make_room(&self) -> Result<u64, Error> {
        drop(fs::remove_file(beside(&self.path(), RESERVE)));
        self.0.pragma_update(None, "wal_autocheckpoint", 100)?;
        drop(
            self.0
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())),
        );
        let bytes = self.bytes()?.unsigned_abs();
        let freed = (bytes / 10).max(2 * RESERVE_BYTES).min(bytes / 2);
        Ok((bytes - freed).max(MIN_DATABASE_BYTES))
    }

    fn path(&self) -> PathBuf {
        self.0.path().unwrap_or_default().into()
    }
}

fn set_aside(path: &Path) -> io::Result<()> {
    let target = beside(path, &format!("{DAMAGED}{}", Timestamp::now().as_second()));
    error!(file = %target.display(), "the database is damaged; it was set aside, and a new one begins");
    for companion in ["-wal", "-shm"] {
        drop(fs::rename(
            beside(path, companion),
            beside(&target, companion),
        ));
    }
    fs::rename(path, target)
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}
