//! A consistent copy of the database. It leaves the observer as a stream, since its disk has no room for a second file.
//!
//! Each line is JSON: the schema's version, then `[table, values]` for each row, and last `null`.

use std::{
    io::{BufRead, Write},
    path::Path,
};

use rusqlite::{
    Connection, params_from_iter,
    types::{Value as Sql, ValueRef},
};
use serde_json::{Value, json};

use super::{Database, Error, MIGRATIONS};

const TABLES: [&str; 6] = [
    "jobs",
    "parts",
    "sizes",
    "idle_headroom",
    "observer",
    "forgotten",
];

impl Database {
    pub fn copy_to(&self, path: &Path) -> Result<(), Error> {
        self.0.execute("VACUUM INTO ?", [path.to_string_lossy()])?;
        Ok(())
    }

    pub fn export(&self, mut out: impl Write) -> Result<(), Error> {
        let _snapshot = self.0.unchecked_transaction()?;
        writeln!(out, "{}", MIGRATIONS.len())?;
        for table in TABLES {
            let columns = columns(&self.0, table)?;
            let mut select = self
                .0
                .prepare(&format!("SELECT {} FROM {table}", columns.join(", ")))?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                let values = (0..columns.len()).map(|index| match row.get_ref_unwrap(index) {
                    ValueRef::Integer(number) => json!(number),
                    ValueRef::Real(number) => json!(number),
                    ValueRef::Text(text) => json!(String::from_utf8_lossy(text)),
                    ValueRef::Null | ValueRef::Blob(_) => Value::Null,
                });
                serde_json::to_writer(&mut out, &(table, values.collect::<Vec<_>>()))?;
                writeln!(out)?;
            }
        }
        writeln!(out, "null")?;
        Ok(out.flush()?)
    }
}

/// Makes a new database from what [`Database::export`] wrote.
pub fn import(path: &Path, exported: impl BufRead) -> Result<(), Error> {
    let mut lines = exported.lines();
    if lines.next().transpose()? != Some(MIGRATIONS.len().to_string()) {
        return Err(Error::BadCopy(
            "the observer runs another version of podtailor",
        ));
    }
    let Database(mut connection) = Database::open_to_write(path)?;
    // One file, which a reader needs no room beside.
    connection.pragma_update(None, "journal_mode", "delete")?;
    let transaction = connection.transaction()?;
    transaction.execute("DELETE FROM observer", [])?;
    let insert = |table| {
        let columns = columns(&transaction, table)?;
        Ok(format!(
            "INSERT INTO {table} ({}) VALUES ({})",
            columns.join(", "),
            vec!["?"; columns.len()].join(", ")
        ))
    };
    let inserts = TABLES
        .into_iter()
        .map(insert)
        .collect::<Result<Vec<_>, Error>>()?;
    for line in lines {
        let Some((table, values)) = serde_json::from_str::<Option<(String, Vec<Value>)>>(&line?)?
        else {
            return Ok(transaction.commit()?);
        };
        let index = TABLES
            .iter()
            .position(|own| *own == table)
            .ok_or(Error::BadCopy("it has an unknown table"))?;
        let values = values.into_iter().map(|value| match value {
            Value::String(text) => Sql::Text(text),
            number => (number
                .as_i64()
                .map(Sql::Integer)
                .or(number.as_f64().map(Sql::Real)))
            .unwrap_or(Sql::Null),
        });
        transaction
            .prepare_cached(&inserts[index])?
            .execute(params_from_iter(values))?;
    }
    Err(Error::BadCopy("the observer stopped before the end"))
}

/// Those that are not computed from others.
fn columns(connection: &Connection, table: &str) -> rusqlite::Result<Vec<String>> {
    let mut select = connection.prepare("SELECT name FROM pragma_table_info(?)")?;
    select.query_map([table], |row| row.get(0))?.collect()
}
