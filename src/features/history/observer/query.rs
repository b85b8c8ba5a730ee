//! The questions that commands ask of job history, and their answers. Both cross the port-forward as JSON.

use std::{collections::BTreeMap, str::FromStr};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    history::{Hours, Inputs, Record},
    sizing::Amounts,
};

/// The route to which a [`Query`] is posted.
pub const ROUTE: &str = "/v1/query";
pub const BACKUP_ROUTE: &str = "/v1/backup";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Query {
    Jobs(Search),
    Usage { filter: Filter, by: Vec<Grouping> },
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
    pub until: Option<Timestamp>,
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
    Runner(String),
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grouping {
    Repository,
    Workflow,
    Job,
    ScaleSet,
    Namespace,
    Day,
    Label(String),
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("label:").filter(|key| !key.is_empty()) {
            Some(key) => Ok(Self::Label(key.to_owned())),
            None => serde_json::from_value(text.into()).map_err(
                |_| "give repository, workflow, job, scale-set, namespace, day or label:KEY",
            ),
        }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub jobs: u32,
    /// Those that `used` counts.
    pub measured_jobs: u32,
    /// Those among them that have dind.
    pub partly_measured_jobs: u32,
    /// By all the jobs' pods.
    pub requested: Hours,
    /// These two are parts of `requested`.
    pub runners: Hours,
    pub steps: Hours,
    pub used: Option<Hours>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_headroom: Option<Hours>,
    /// Of what was requested and held idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl UsageRow {
    pub fn names<'a>(&'a self, by: &'a [Grouping]) -> impl Iterator<Item = &'a str> {
        by.iter().map(|grouping| {
            let name = match grouping {
                Grouping::Repository => self.repository.as_ref(),
                Grouping::Workflow => self.workflow.as_ref(),
                Grouping::Job => self.job.as_ref(),
                Grouping::ScaleSet => self.scale_set.as_ref(),
                Grouping::Namespace => self.namespace.as_ref(),
                Grouping::Day => self.day.as_ref(),
                Grouping::Label(key) => self.labels.get(key),
            };
            name.map_or("", String::as_str)
        })
    }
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
