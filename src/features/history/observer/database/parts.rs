//! JSON that many jobs share. Two runs of a job differ in little but a few names, which are cut out and kept with the job.

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::column;
use crate::{
    model::{
        digest::Digest,
        history::{Inputs, Record},
    },
    text::json::Json,
};

/// These stand for the names. JSON text never holds one.
const MARKS: [char; 6] = ['\u{1}', '\u{2}', '\u{3}', '\u{4}', '\u{5}', '\u{6}'];
const TOKEN_VOLUME: &str = "kube-api-access-";
const TOKEN_SUFFIX: usize = 5;

#[derive(Default, Serialize, Deserialize)]
pub struct Blanks(Vec<String>);

impl Blanks {
    pub fn of(record: &Record, inputs: Option<&Inputs>) -> Self {
        let runner: Value = inputs
            .and_then(|inputs| serde_json::from_str(inputs.runner.get()).ok())
            .unwrap_or_default();
        let token = inputs.and_then(|inputs| {
            let request = inputs.request.get();
            request[request.find(TOKEN_VOLUME)?..].get(..TOKEN_VOLUME.len() + TOKEN_SUFFIX)
        });
        let run_id = record.run_id.map(|id| id.to_string()).unwrap_or_default();
        let names = [
            &record.pod,
            &record.runner,
            runner["metadata"]["uid"].text(),
            runner["spec"]["nodeName"].text(),
            token.unwrap_or_default(),
            &run_id,
        ];
        let is_usable = |name: &&str| name.len() > 3 && !name.contains(char::is_control);
        Self(
            names
                .into_iter()
                .filter(is_usable)
                .map(str::to_owned)
                .collect(),
        )
    }

    /// Stores `text` for a job that was created at `used`, and returns its id.
    pub fn store(&self, connection: &Connection, text: &str, used: i64) -> rusqlite::Result<i64> {
        let marks = self.0.iter().zip(MARKS);
        let text = marks.fold(text.to_owned(), |text, (name, mark)| {
            text.replace(name, &mark.to_string())
        });
        let id = column(Digest::of(&text));
        connection
            .prepare_cached(
                "INSERT INTO parts VALUES (?, ?, ?)
                 ON CONFLICT DO UPDATE SET used = excluded.used WHERE excluded.used > used",
            )?
            .execute(params![id, used, text])?;
        Ok(id)
    }

    pub fn load(
        &self,
        table: &str,
        connection: &Connection,
        id: Option<i64>,
    ) -> rusqlite::Result<Option<String>> {
        let text: Option<String> = connection
            .prepare_cached(&format!("SELECT text FROM {table} WHERE id = ?"))?
            .query_row([id], |row| row.get(0))
            .optional()?;
        let marks = self.0.iter().zip(MARKS);
        let fill = |text: String, (name, mark): (&String, char)| {
            if text.contains(mark) {
                text.replace(mark, name)
            } else {
                text
            }
        };
        Ok(text.map(|text| marks.fold(text, fill)))
    }
}
