use std::{fs, path::Path};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    features::history::observer::{database::MIGRATIONS, query::Search},
    model::history::{Note, Outcome},
};

const JOBS: i64 = 1100;

/// As podtailor 0.1 wrote it.
fn old_note(number: i64) -> Value {
    let job = json!({"name": "job", "image": "alpine", "env": [{"name": "URL", "value": "mysql://s3cr3t@db"}]});
    let metadata = json!({"name": format!("runner-{number}-workflow"), "annotations": {"a": format!("s3cr3t{}", number % 50).repeat(600)}});
    let pod = json!({"metadata": metadata, "spec": {"containers": [job]}});
    json!({
        "denial": "rule a: the label s3cr3t/ is not valid",
        "admission": {
            "matched": [{"name": "a", "instead": "failed: the label s3cr3t/ is not valid"}],
            "changes": [
                {"path": "/spec/containers/job/env/TOKEN", "value": {"name": "TOKEN", "value": "s3cr3t"}},
                {"path": "/spec/containers/job/resources/limits/memory", "value": "2Gi"},
                {"path": "/metadata/labels/copy", "value": "s3cr3t"},
            ],
            "warnings": ["rule a was skipped: the volume s3cr3t", "rule b (audit) would change /metadata/labels/s3cr3t"],
        },
        "inputs": {"request": {"pod": pod}, "runner": {"metadata": {"annotations": {"a": "s3cr3t"}}}, "node": null},
    })
}

/// A file of the first schema as a killed observer leaves it: with updated rows, free pages and a log.
fn old_database(dir: &Path) -> std::path::PathBuf {
    let live = TempDir::new().unwrap();
    let connection = Connection::open(live.path().join("history.db")).unwrap();
    connection.execute_batch("PRAGMA auto_vacuum = incremental; PRAGMA journal_mode = wal; PRAGMA user_version = 1; PRAGMA application_id = 0x706f6474").unwrap();
    MIGRATIONS[0](&connection).unwrap();
    let mut old = Database(connection);
    let batch = old.batch().unwrap();
    for number in 0..JOBS {
        let note: Note = serde_json::from_str(&old_note(number).to_string()).unwrap();
        let mut record = Record {
            id: number.to_string(),
            pod: format!("runner-{number}-workflow"),
            created_at: Timestamp::from_second(number).unwrap(),
            outcome: Outcome::NotStarted,
            reason: "container job: StartError: exec: \"s3cr3t\\n\": not found".into(),
            ..Record::default()
        };
        batch
            .save(&record, Some(&note.admission), note.inputs.as_ref())
            .unwrap();
        if number % 2 == 0 {
            record.set_failure(None);
            batch.save(&record, None, None).unwrap();
        }
    }
    batch.commit().unwrap();
    old.0
        .execute(
            "INSERT INTO parts VALUES (1, 0, ?)",
            ["s3cr3t".repeat(9000)],
        )
        .unwrap();
    old.0
        .execute_batch("PRAGMA wal_checkpoint; DELETE FROM parts WHERE id = 1")
        .unwrap();
    // Another table takes over some of the pages that this freed.
    for key in 0..300 {
        old.0
            .execute(
                "INSERT INTO sizes VALUES (?, ?)",
                params![key, "{}".repeat(20)],
            )
            .unwrap();
    }
    for name in ["history.db", "history.db-wal"] {
        fs::copy(live.path().join(name), dir.join(name)).unwrap();
    }
    dir.join("history.db")
}

fn files_with_secret(dir: &Path) -> usize {
    let files = fs::read_dir(dir)
        .unwrap()
        .map(|file| fs::read(file.unwrap().path()).unwrap());
    files
        .filter(|bytes| String::from_utf8_lossy(bytes).contains("s3cr3t"))
        .count()
}

fn assert_whole_and_clean(database: &Database) {
    let records = database.find(Search::default());
    let ids = records
        .iter()
        .map(|record| record.id.parse::<i64>().unwrap());
    assert!(ids.eq((0..JOBS).rev()));
    assert_eq!(
        records[0].reason,
        "container job: StartError: <withheld>: not found"
    );
    let changes = &records[0].admission.as_ref().unwrap().changes;
    assert_eq!(
        changes[0].value,
        json!({"name": "TOKEN", "value": "<withheld>"})
    );
    assert_eq!(changes[1].value, "2Gi");
    let sizes = database
        .0
        .query_row("SELECT count(*) FROM sizes", [], |row| row.get(0));
    assert_eq!(sizes, Ok(300));
    let search = Search {
        with_inputs: true,
        ..Search::default()
    };
    for entry in database.jobs(&search).unwrap().entries {
        let request = entry.inputs.as_ref().unwrap().request.get();
        assert!(request.contains(&entry.record.pod) && request.contains("alpine"));
        assert!(!serde_json::to_string(&entry).unwrap().contains("s3cr3t"));
    }
}

#[test]
fn a_migration_keeps_every_record_and_leaves_no_secret_in_the_files() {
    let dir = TempDir::new().unwrap();
    let path = old_database(dir.path());
    assert_eq!(files_with_secret(dir.path()), 2);
    assert_whole_and_clean(&Database::open_to_read(&path).unwrap());
    let database = Database::open_to_write(&path).unwrap();
    assert_eq!(files_with_secret(dir.path()), 0);
    assert_whole_and_clean(&database);
}

#[test]
fn a_migration_that_was_cut_short_goes_on() {
    let dir = TempDir::new().unwrap();
    let path = old_database(dir.path());
    let mut stopped = Database(Connection::open(&path).unwrap());
    stopped.migrate(1).unwrap();
    assert!(stopped.move_some(&mut HashMap::new()).unwrap());
    drop(stopped);
    assert!(Database::open_to_read(&path).is_err());
    assert_whole_and_clean(&Database::open_to_write(&path).unwrap());
    assert_eq!(files_with_secret(dir.path()), 0);
}

#[test]
fn an_old_note_on_a_live_pod_is_scrubbed_as_it_is_read() {
    let note = upgrade::read_note(&old_note(1).to_string()).unwrap();
    let text = serde_json::to_string(&note).unwrap();
    assert!(
        !text.contains("s3cr3t") && text.contains("alpine") && text.contains("2Gi"),
        "{text}"
    );
}
