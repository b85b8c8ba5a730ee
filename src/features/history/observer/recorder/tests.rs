use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    cluster::store::Trim,
    features::history::observer::query::{Answer, Filter, Query, Search},
    jobs::{HookPod, SETTLING_TIME},
    model::{
        facts,
        history::{Load, Outcome, Record},
        sizing::{self, MissRate, Sizes},
    },
};

const GIB: u64 = 1 << 30;

struct Observer {
    recorder: Recorder,
    published: watch::Receiver<Option<Shards>>,
    now: Timestamp,
}

fn job() -> facts::Job {
    facts::Job {
        repository: "acme/app".into(),
        ..facts::Job::default()
    }
}

impl Observer {
    fn start(dir: &TempDir) -> Self {
        let database = Database::open_to_write(&dir.path().join("history.db")).unwrap();
        let retention = Retention {
            max_age: Duration::MAX,
            max_bytes: u64::MAX,
        };
        let (wanted, published) = watch::channel(None);
        let recorder = Recorder::new(
            database,
            retention,
            Metrics::new(&mut Registry::default()),
            wanted,
        )
        .unwrap();
        Self {
            recorder,
            published,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    fn see(&mut self, observation: Observation) {
        self.recorder.observe(observation, self.now);
    }

    fn see_pod(&mut self, runner: &str, status: &Value, is_gone: bool) {
        let key = Key::new("ci", &pod::workflow_name(runner));
        let metadata = json!({"namespace": "ci", "name": key.name, "uid": runner, "labels": {"runner-pod": runner}, "creationTimestamp": "1970-01-01T00:00:00Z", "deletionTimestamp": is_gone.then_some(self.now)});
        let container = json!({"name": "job", "resources": {"requests": {"memory": "8Gi"}, "limits": {"memory": "8Gi"}}});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": "a", "containers": [container]}, "status": status});
        let pod = HookPod::trim(&pod).unwrap();
        let assignment = Some(Arc::new(Assignment {
            scale_set: "small".into(),
            work: Some(job().into()),
            since: Instant::now(),
        }));
        let sighting = Sighting::Pod {
            failure: pod.status.failure.clone(),
            pod: pod.into(),
            is_gone,
        };
        let (key, news) = (Key::new("ci", runner), News::Seen(sighting, None));
        self.see(Observation::Job {
            key,
            news,
            runner: None,
            assignment,
        });
    }

    fn start_job(&mut self, runner: &str, memory_bytes: u64) {
        self.see_pod(runner, &json!({"phase": "Running"}), false);
        let load = Load {
            cpu_millis: 100,
            memory_bytes,
        };
        for _ in 0..3 {
            let sample = Sample {
                at: Timestamp::now(),
                pod: load,
                job: load,
            };
            self.see(Observation::Usage {
                samples: vec![(Key::new("ci", &pod::workflow_name(runner)), sample)],
                problem: None,
            });
        }
    }

    fn run_job(&mut self, runner: &str, memory_bytes: u64) {
        self.start_job(runner, memory_bytes);
        self.see_pod(runner, &json!({"phase": "Running"}), true);
    }

    fn saved(&mut self) -> Vec<Record> {
        self.now += SETTLING_TIME;
        self.see(Observation::Tick { is_current: true });
        self.recorder.save(self.now);
        let mut records = self.recorder.database.find(Search::default());
        records.sort_by(|a, b| a.id.cmp(&b.id));
        records
    }

    fn published_request(&mut self) -> Option<u64> {
        self.saved();
        let sizes = Sizes::new(self.published.borrow().clone()?);
        sizes
            .get(sizing::key("ci", None, &job(), false))?
            .memory_bytes(MissRate::default(), None)
    }
}

fn oom_killed() -> Value {
    json!({"phase": "Failed", "containerStatuses": [{"name": "job", "state": {"terminated": {"reason": "OOMKilled"}}}]})
}

#[test]
fn a_restart_picks_up_running_jobs_closes_those_that_went_and_doubles_none() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    for runner in ["gone", "killed", "running"] {
        observer.start_job(runner, 2 * GIB);
    }
    observer.see_pod("killed", &oom_killed(), false);
    observer.saved();

    let mut observer = Observer::start(&dir);
    observer.see_pod("killed", &oom_killed(), false);
    observer.start_job("running", 3 * GIB);
    observer.see(Observation::Listed(
        ["killed", "running"].map(str::to_owned).into(),
    ));
    let summary = |record: &Record| {
        (
            record.outcome,
            record.usage.unwrap().samples,
            record.usage.unwrap().peak.memory_bytes / GIB,
        )
    };
    let records = observer.saved();
    let expected = [
        (Outcome::Unknown, 3, 2),
        (Outcome::OomKilled, 3, 2),
        (Outcome::Running, 6, 3),
    ];
    assert_eq!(records.iter().map(summary).collect::<Vec<_>>(), expected);
}

#[test]
fn records_wait_in_memory_while_the_disk_is_full() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    observer.run_job("first", GIB);
    observer.saved();
    observer.recorder.database.leave_room_for(0);
    for number in 0..50 {
        observer.run_job(&format!("r{number}"), GIB);
    }
    assert_eq!(observer.saved().len(), 1);
    assert_eq!(observer.recorder.metrics.unwritten.get(), 50);
    observer.recorder.database.leave_room_for(1000);
    assert_eq!(observer.saved().len(), 51);
}

#[test]
fn sizes_are_learnt_outlive_the_database_and_rise_after_an_oom_kill() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    for number in 0..40 {
        observer.run_job(&format!("r{number}"), 2 * GIB);
    }
    assert_eq!(
        observer.published_request(),
        None,
        "it must first know what is published"
    );
    observer.see(Observation::Published(Vec::new()));
    let request = observer.published_request().unwrap();
    assert_eq!(request >> 20, 2501);
    let published = observer.published.borrow().clone().unwrap();

    let empty = TempDir::new().unwrap();
    let mut observer = Observer::start(&empty);
    observer.see(Observation::Published(published.to_vec()));
    for number in 0..5 {
        observer.run_job(&format!("r{number}"), GIB / 10);
    }
    assert_eq!(observer.published_request(), Some(request));
    observer.see_pod("killed", &oom_killed(), true);
    assert_eq!(observer.published_request(), Some(10 * GIB));
    let Answer::Sizes(report) = observer
        .recorder
        .database
        .answer(&Query::Sizes {
            filter: Filter::default(),
        })
        .unwrap()
    else {
        panic!("another answer");
    };
    let row = &report.rows[0];
    assert_eq!(
        (
            row.memory_limit_too_low,
            row.out_of_memory,
            row.learnt.memory_bytes
        ),
        (true, 1, Some(8 * GIB))
    );
}

#[test]
fn a_forgotten_size_starts_again_from_nothing() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    observer.see(Observation::Published(Vec::new()));
    for number in 0..5 {
        observer.run_job(&format!("r{number}"), GIB);
    }
    assert!(observer.published_request().is_some());
    let answer = (observer.recorder.database).answer(&Query::Forget {
        filter: Filter::default(),
    });
    assert!(matches!(answer, Ok(Answer::Forgotten(1))));
    observer.run_job("next", GIB);
    assert_eq!(observer.published_request(), None);
}

#[test]
fn a_pod_cannot_name_the_key_of_another_namespace() {
    let key_of = |namespace| {
        let key = sizing::key(namespace, None, &job(), false);
        let decision = json!({"key": key, "terms": sizing::Terms::default(), "before": {}, "requests": {}, "heldBy": [], "audit": false});
        let record =
            json!({"namespace": "ci", "pod": "a", "repository": "acme/app", "sizing": decision});
        serde_json::from_value::<Record>(record).unwrap().size_key()
    };
    assert!(key_of("ci").is_some() && key_of("other").is_none());
}

#[test]
fn a_jump_of_the_clock_deletes_nothing_even_across_a_restart() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    observer.run_job("first", GIB);
    observer.see(Observation::Heartbeat(Vec::new()));
    observer.saved();
    for mut observer in [observer, Observer::start(&dir)] {
        observer.recorder.retention.max_age = Duration::from_hours(24);
        observer.now += Duration::from_hours(40 * 24);
        assert_eq!(observer.saved().len(), 1);
    }
}

#[test]
fn a_full_disk_is_healed_by_pruning() {
    let dir = TempDir::new().unwrap();
    let mut observer = Observer::start(&dir);
    for number in 0..2000 {
        observer.run_job(&format!("old-{number}"), GIB);
    }
    observer.saved();
    observer.recorder.database.leave_room_for(0);
    for number in 0..50 {
        observer.run_job(&format!("new-{number}"), GIB);
    }
    observer.saved();
    let records = observer.saved();
    assert_eq!(
        records.iter().filter(|it| it.id.starts_with("new")).count(),
        50
    );
    assert!((500..2000).contains(&records.len()), "{}", records.len());
}
