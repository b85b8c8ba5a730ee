//! The observer's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::model::history::{Outcome, Record};

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone)]
pub struct Metrics {
    jobs: Counters,
    sized_runs: Counters,
    waits: Family<[(&'static str, String); 2], Histogram>,
    pub damaged_files: Gauge,
    pub running: Gauge,
    pub database_bytes: Gauge,
    pub write_errors: Counter,
    pub unwritten: Gauge,
    pub usage_errors: Counter,
    pub keys: Gauge,
    pub publish_errors: Counter,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let waits: Family<_, Histogram> = Family::new_with_constructor(|| {
            Histogram::new([1.0, 3.0, 7.0, 15.0, 31.0, 60.0, 180.0, 600.0])
        });
        registry.register(
            "job_wait_seconds",
            "How long jobs waited, and for what",
            waits.clone(),
        );
        let metrics = Self {
            waits,
            damaged_files: add(
                registry,
                "history_damaged_files",
                "Damaged databases that were set aside",
            ),
            jobs: add(registry, "jobs", "Jobs that ended, by outcome"),
            sized_runs: add(
                registry,
                "sizing_runs",
                "Runs with a learnt memory request, by whether their peak was within it",
            ),
            running: add(registry, "jobs_running", "Jobs that have not ended"),
            database_bytes: add(
                registry,
                "history_database_bytes",
                "Bytes in use in the database",
            ),
            write_errors: add(
                registry,
                "history_write_errors",
                "Writes to the database that failed",
            ),
            unwritten: add(
                registry,
                "history_unwritten_records",
                "Ended jobs that wait to be stored",
            ),
            usage_errors: add(
                registry,
                "usage_errors",
                "Attempts to read usage that failed",
            ),
            keys: add(registry, "sizing_keys", "Keys with a learnt size"),
            publish_errors: add(
                registry,
                "sizing_publish_errors",
                "Writes of learnt sizes that failed",
            ),
        };
        for outcome in Outcome::ENDINGS {
            metrics
                .jobs
                .get_or_create(&[("outcome", outcome.name())])
                .inc_by(0);
        }
        for result in ["within", "above"] {
            metrics
                .sized_runs
                .get_or_create(&[("result", result)])
                .inc_by(0);
        }
        metrics
    }

    pub fn ended(&self, record: &Record) {
        self.jobs
            .get_or_create(&[("outcome", record.outcome.name())])
            .inc();
        for (wait, seconds) in record.waits.all() {
            // The client library does not escape a label's value.
            let scale_set = record
                .scale_set
                .replace(|c: char| !c.is_ascii_graphic() || "\"\\".contains(c), "");
            (self
                .waits
                .get_or_create(&[("scale_set", scale_set), ("wait", wait.to_owned())]))
            .observe(seconds);
        }
        let request = (record.sizing.as_ref()).and_then(|decision| decision.requests.memory_bytes);
        if let (Some(request), Some(usage)) = (request, record.usage) {
            let is_above = record.out_of_memory || usage.peak.memory_bytes > request;
            let result = if is_above { "above" } else { "within" };
            self.sized_runs.get_or_create(&[("result", result)]).inc();
        }
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
