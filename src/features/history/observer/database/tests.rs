use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json, value::to_raw_value};
use tempfile::TempDir;

use super::*;
use crate::{
    features::history::observer::query::{Filter, Grouping, Search, Target},
    model::{
        history::{Hours, Inputs, Load, Outcome, Record, Resources, Usage},
        sizing::Amounts,
    },
};

const KEEP_ALL: Retention = Retention {
    max_age: Duration::MAX,
    max_bytes: u64::MAX,
};

impl Database {
    /// Makes the database report a full disk once the file would grow by more than this.
    pub fn leave_room_for(&self, pages: u32) {
        let used: u32 = self
            .0
            .pragma_query_value(None, "page_count", |row| row.get(0))
            .unwrap();
        self.0
            .pragma_update(None, "max_page_count", used + pages)
            .unwrap();
    }

    /// All pages of a search.
    pub fn find(&self, mut search: Search) -> Vec<Record> {
        let mut records = Vec::new();
        loop {
            let page = self.jobs(&search).unwrap();
            records.extend(page.entries.into_iter().map(|entry| entry.record));
            search.after = page.next;
            if page.next.is_none() {
                return records;
            }
        }
    }
}

fn hour(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(number)
}

/// It requests 2 CPUs and 4 GiB for an hour, and uses half.
fn record(number: i64) -> Record {
    let (requests, load) = (
        Amounts {
            cpu_millis: Some(2000),
            memory_bytes: Some(4 << 30),
        },
        Load {
            cpu_millis: 1000,
            memory_bytes: 2 << 30,
        },
    );
    Record {
        ended_at: Some(hour(number / 2 + 1)),
        outcome: Outcome::Finished,
        id: number.to_string(),
        runner: format!("runner-{number}"),
        pod: format!("runner-{number}-workflow"),
        repository: "acme/app".into(),
        scale_set: "small".into(),
        run_id: Some(number),
        created_at: hour(number / 2),
        scheduled_at: Some(hour(number / 2)),
        started_at: Some(hour(number / 2)),
        resources: Resources {
            pod_requests: requests,
            requests,
            gpus: 1,
            ..Resources::default()
        },
        usage: Some(Usage {
            samples: 1,
            mean: load,
            peak: load,
            sum: None,
        }),
        ..Record::default()
    }
}

fn inputs(record: &Record, filler: &str) -> Inputs {
    let part =
        to_raw_value(&json!({"name": record.pod, "runner": record.runner, "filler": filler}))
            .unwrap();
    Inputs {
        request: part.clone(),
        runner: part.clone(),
        node: part,
    }
}

fn with(
    records: impl IntoIterator<Item = Record>,
    filler: impl Fn(&Record) -> String,
) -> (Database, TempDir) {
    let dir = TempDir::new().unwrap();
    let mut database = Database::open_to_write(&dir.path().join("history.db")).unwrap();
    let batch = database.batch().unwrap();
    for record in records {
        batch
            .save(&record, None, Some(&inputs(&record, &filler(&record))))
            .unwrap();
    }
    batch.commit().unwrap();
    (database, dir)
}

#[test]
fn pages_hold_each_job_once_and_what_jobs_share_is_stored_once() {
    let (database, _dir) = with((0..601).map(record), |_| "shared".into());
    assert_eq!(
        database.find(Search::default()),
        (0..601).rev().map(record).collect::<Vec<_>>()
    );
    let parts: u32 = database
        .0
        .query_row("SELECT count(*) FROM parts", [], |row| row.get(0))
        .unwrap();
    assert_eq!(parts, 1);
    let search = Search {
        target: Some(Target::Run(77)),
        with_inputs: true,
        ..Search::default()
    };
    let found = database
        .jobs(&search)
        .unwrap()
        .entries
        .remove(0)
        .inputs
        .unwrap();
    assert_eq!(
        found.request.get(),
        inputs(&record(77), "shared").request.get()
    );
}

#[test]
fn text_from_a_job_stays_text() {
    let name = "x'); DROP TABLE jobs; --%\u{1}\"";
    let odd = Record {
        repository: name.into(),
        pod: name.into(),
        ..record(1)
    };
    let (database, _dir) = with([odd.clone(), record(2)], |_| name.into());
    let of = |repository: &str| {
        database.find(Search {
            filter: Filter {
                repository: Some(repository.into()),
                ..Filter::default()
            },
            ..Search::default()
        })
    };
    assert_eq!(of(name), [odd]);
    assert_eq!(of("ACME/App"), [record(2)]);
    assert!(of("%").is_empty() && of("' OR 1=1 --").is_empty());
}

#[test]
fn usage_adds_up_what_was_requested_used_and_held_idle() {
    let unmeasured = Record {
        usage: None,
        ..record(5)
    };
    let never_scheduled = Record {
        scheduled_at: None,
        usage: None,
        ..record(6)
    };
    let (mut database, _dir) = with([record(0), record(4), unmeasured, never_scheduled], |_| {
        String::new()
    });
    let batch = database.batch().unwrap();
    batch
        .add_idle_headroom(
            &Idler {
                scale_set: "small".into(),
                ..Idler::default()
            },
            Hours {
                gpu_hours: 0.5,
                ..Hours::default()
            },
            hour(2),
        )
        .unwrap();
    batch.commit().unwrap();
    let report = database
        .usage(
            &Filter {
                since: Some(hour(1)),
                ..Filter::default()
            },
            &[Grouping::ScaleSet],
        )
        .unwrap();
    let hours = |cpu: f64, memory: f64, gpu: f64| json!({"cpuHours": cpu, "memoryGibHours": memory, "gpuHours": gpu});
    let expected = json!({
        "scaleSet": "small", "jobs": 3, "measuredJobs": 1, "partlyMeasuredJobs": 0,
        "runners": hours(0.0, 0.0, 0.0), "steps": hours(0.0, 0.0, 0.0),
        "requested": hours(4.0, 8.0, 2.0), "used": hours(1.0, 2.0, 2.0), "idleHeadroom": hours(0.0, 0.0, 0.5),
    });
    assert_eq!(json!(report.rows), json!([expected]));
}

#[test]
fn the_oldest_records_go_by_age_and_by_size() {
    let (mut database, _dir) = with((0..1000).map(record), |record| record.id.repeat(1000));
    let oldest = |database: &Database| {
        database
            .find(Search::default())
            .pop()
            .unwrap()
            .run_id
            .unwrap()
    };
    database.prune(KEEP_ALL, hour(500)).unwrap();
    assert_eq!(oldest(&database), 0);
    database
        .prune(
            Retention {
                max_age: Duration::from_hours(400),
                ..KEEP_ALL
            },
            hour(500),
        )
        .unwrap();
    assert_eq!(oldest(&database), 200);
    database
        .prune(
            Retention {
                max_bytes: 2 << 20,
                ..KEEP_ALL
            },
            hour(500),
        )
        .unwrap();
    assert!((1 << 20..=2 << 20).contains(&database.bytes().unwrap()));
    let page = database
        .jobs(&Search {
            with_inputs: true,
            ..Search::default()
        })
        .unwrap();
    assert!(
        page.entries[0].record.run_id == Some(999)
            && page.entries.iter().all(|entry| entry.inputs.is_some())
    );
}

#[test]
fn a_file_that_is_not_ours_or_is_newer_is_refused_and_left_alone() {
    let (database, dir) = with([record(1)], |_| String::new());
    database.0.pragma_update(None, "user_version", 99).unwrap();
    drop(database);
    Connection::open(dir.path().join("other.db"))
        .unwrap()
        .execute("CREATE TABLE t (a)", [])
        .unwrap();
    std::fs::write(
        dir.path().join("notes.txt"),
        "not a database, though long enough to look like one",
    )
    .unwrap();
    for (name, expected) in [
        ("history.db", "a newer podtailor"),
        ("other.db", "another program's"),
        ("notes.txt", "not a database"),
    ] {
        let path = dir.path().join(name);
        let before = std::fs::read(&path).unwrap();
        let error = Database::open_to_write(&path).err().unwrap().to_string();
        assert!(error.contains(expected) && error.contains(name), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

#[test]
fn a_job_stored_under_the_first_schema_opens_whole() {
    let whole: Value =
        serde_json::from_str(include_str!("../../../../../tests/stored/job.v1.json")).unwrap();
    let mut stored = whole.clone();
    let admission = stored["admission"].take();
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("history.db");
    let first = Connection::open(&path).unwrap();
    MIGRATIONS[0](&first).unwrap();
    first
        .execute_batch("PRAGMA user_version = 1; PRAGMA application_id = 0x706f6474")
        .unwrap();
    first
        .execute(
            "INSERT INTO parts VALUES (1, 0, ?)",
            [admission.to_string()],
        )
        .unwrap();
    first
        .execute(
            "INSERT INTO jobs (record, admission, blanks) VALUES (?, 1, '[]')",
            [stored.to_string()],
        )
        .unwrap();
    drop(first);

    let found = Database::open_to_write(&path).unwrap().find(Search {
        target: Some(Target::Run(4711)),
        ..Search::default()
    });
    // A later release may add fields, so the stored ones must only change nothing.
    let mut overlaid = json!(found[0]);
    json_patch::merge(&mut overlaid, &whole);
    assert_eq!(json!(found[0]), overlaid);
}

#[test]
fn a_bill_counts_each_job_in_one_period_with_its_runner_and_steps() {
    let cpu = |cpu_hours| Hours {
        cpu_hours,
        ..Hours::default()
    };
    let of_team = |number, team: &str| Record {
        labels: [("team".to_owned(), team.to_owned())].into(),
        runner_hours: cpu(0.5),
        step_hours: cpu(0.25),
        ..record(number)
    };
    // The second begins in the last hour of the first day.
    let (database, _dir) = with(
        [
            of_team(0, "web"),
            of_team(46, "web"),
            of_team(48, "web"),
            of_team(1, "ml"),
        ],
        |_| String::new(),
    );
    database.set_prices("cpu=2,gpu=10".parse().ok()).unwrap();
    let bill = |since, until| {
        let filter = Filter {
            since: Some(hour(since)),
            until: Some(hour(until)),
            ..Filter::default()
        };
        let rows = database
            .usage(&filter, &[Grouping::Label("team".into())])
            .unwrap()
            .rows;
        rows.iter()
            .map(|it| {
                format!(
                    "{} {} {}",
                    it.labels["team"],
                    it.requested.cpu_hours,
                    it.cost.unwrap()
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(bill(0, 24), ["web 5.5 31", "ml 2.75 15.5"]);
    assert_eq!(bill(24, 48), ["web 2.75 15.5"]);
}

#[test]
fn a_backup_has_every_record_and_one_that_broke_off_is_refused() {
    let (database, dir) = with((0..300).map(record), |record| record.id.clone());
    let (mut exported, copy) = (Vec::new(), dir.path().join("copy.db"));
    database.export(&mut exported).unwrap();
    backup::import(&copy, &exported[..]).unwrap();
    let all = |it: &Database| {
        json!(
            it.jobs(&Search {
                with_inputs: true,
                ..Search::default()
            })
            .unwrap()
        )
    };
    assert_eq!(all(&Database::open_to_read(&copy).unwrap()), all(&database));
    assert_eq!(
        Database::open_to_record(&copy)
            .unwrap()
            .find(Search::default())
            .len(),
        300
    );
    let error =
        backup::import(&dir.path().join("cut.db"), &exported[..exported.len() - 5]).unwrap_err();
    assert!(matches!(error, Error::BadCopy(_)), "{error}");
}

#[test]
fn a_damaged_file_is_set_aside_but_a_strangers_is_not() {
    let (database, dir) = with((0..300).map(record), |_| String::new());
    database.keep_reserve();
    drop(database);
    let [ours, other] = ["history.db", "notes.txt"].map(|name| dir.path().join(name));
    for path in [&ours, &other] {
        std::fs::write(path, "x".repeat(8192)).unwrap();
    }
    assert!(Database::open_to_record(&other).is_err());
    assert_eq!(Database::open_to_record(&ours).unwrap().damaged_files(), 1);
}
