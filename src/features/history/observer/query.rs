//! The questions that commands ask of job history, and their answers. Both cross the port-forward as JSON.

use std::ops::AddAssign;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    history::{Inputs, Record},
    sizing::Amounts,
};

/// The route to which a [`Query`] is posted.
pub const ROUTE: &str = "/v1/query";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Query {
    Jobs(Search),
    Usage { filter: Filter, by: Grouping },
    Sizes { filter: Filter },
    Forget { filter: Filter },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Jobs(Page),
    Usage(UsageReport),
    Sizes(SizesReport),
    /// How many sizes.
    Forgotten(usize),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub repository: Option<String>,
    pub scale_set: Option<String>,
    pub workflow: Option<String>,
    pub job: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    pub filter: Filter,
    pub failed: bool,
    pub target: Option<Target>,
    pub with_inputs: bool,
    pub limit: Option<u32>,
    /// The last page's `next`.
    pub after: Option<[i64; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Run(i64),
    /// A workflow pod's name.
    Pod(String),
}

/// Jobs, the newest first.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Page {
    pub entries: Vec<Entry>,
    pub next: Option<[i64; 2]>,
    /// On the first page: the jobs of all pages.
    pub total: u32,
    pub usage_problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub record: Record,
    pub inputs: Option<Inputs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Grouping {
    Repository,
    Workflow,
    Job,
    ScaleSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(
    clippy::struct_field_names,
    reason = "they are the keys of `-o json`, and say their unit"
)]
pub struct Hours {
    pub cpu_hours: f64,
    pub memory_gib_hours: f64,
    pub gpu_hours: f64,
}

impl Hours {
    /// From amounts that were multiplied by seconds.
    pub fn from_seconds(cpu_millis: f64, memory_bytes: f64, gpus: f64) -> Self {
        Self {
            cpu_hours: cpu_millis / 1000.0 / 3600.0,
            memory_gib_hours: memory_bytes / f64::from(1 << 30) / 3600.0,
            gpu_hours: gpus / 3600.0,
        }
    }
}

impl AddAssign for Hours {
    fn add_assign(&mut self, other: Self) {
        self.cpu_hours += other.cpu_hours;
        self.memory_gib_hours += other.memory_gib_hours;
        self.gpu_hours += other.gpu_hours;
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageReport {
    pub rows: Vec<UsageRow>,
    pub usage_problem: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_set: Option<String>,
    pub jobs: u32,
    /// Those that `used` counts.
    pub measured_jobs: u32,
    pub requested: Hours,
    pub used: Option<Hours>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_headroom: Option<Hours>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SizesReport {
    pub rows: Vec<SizeRow>,
    pub saved: Hours,
    pub would_save: Hours,
    pub usage_problem: Option<String>,
}

/// The jobs of one key. The names, requests and limits are those of the latest.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SizeRow {
    pub namespace: String,
    pub repository: String,
    pub workflow: String,
    pub job: String,
    pub is_pull_request: bool,
    /// A sized pod was refused, so the job gets its static size.
    pub is_paused: bool,
    pub jobs: u32,
    /// The runs behind `learnt`.
    pub runs: u32,
    pub requests: Amounts,
    pub limits: Amounts,
    pub learnt: Amounts,
    /// The oldest first.
    pub recent_peak_memory_bytes: Vec<u64>,
    pub out_of_memory: u32,
    pub memory_limit_too_low: bool,
    /// On the jobs that got a learnt size.
    pub saved: Hours,
    /// On the others, had they got today's.
    pub would_save: Hours,
}

impl SizeRow {
    pub fn names(&self) -> [&str; 4] {
        [&self.repository, &self.workflow, &self.job, &self.namespace]
    }
}
