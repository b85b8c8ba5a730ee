//! What the webhook tells the observer about one admission. It travels in an annotation: of the pod, or of the
//! Event about a pod that was never stored.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::model::{digest::Digest, facts::Job, sizing::Decision};

pub const ANNOTATION: &str = "podtailor.dev/history";
/// A note with a lower one may hold secrets.
pub const FORMAT: u8 = 1;

/// The webhook writes its inputs from the values that it has, and the observer reads them as [`Inputs`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note<I = Inputs> {
    #[serde(default)]
    pub format: u8,
    pub scale_set: Option<String>,
    pub job: Option<Job>,
    /// Why a rule refused the pod, as it may be logged.
    pub denial: Option<String>,
    pub admitted_at: Option<Timestamp>,
    /// The seconds for which the admission waited for facts.
    pub waited: Option<f64>,
    pub sizing: Option<Decision>,
    #[serde(default)]
    pub admission: Admitted,
    /// Left out for a pod that is too large.
    pub inputs: Option<I>,
}

/// What the rules did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admitted {
    pub rules_version: String,
    pub matched: Vec<MatchedRule>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MatchedRule {
    pub name: String,
    pub source: String,
    pub version: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// What it did instead of applying, as in audit mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instead: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// Entries of lists go by name: `/spec/containers/job/resources/limits/memory`.
    pub path: String,
    /// Null if the field was removed.
    pub value: Value,
    /// Those that wrote it. There are none where podtailor itself repaired the pod.
    pub rules: Vec<String>,
}

/// All that the rules could read, less secrets. The observer stores each part as it is, and only `replay` parses them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    /// A [`Request`].
    pub request: Box<RawValue>,
    /// The runner's Pod, or null.
    pub runner: Box<RawValue>,
    /// The Node's name and labels, or null.
    pub node: Box<RawValue>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    /// As it arrived.
    pub pod: Value,
    pub user_info: Value,
    /// The Namespace, if a rule could read it.
    pub namespace: Value,
    pub require_match: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_node_reserved: bool,
    /// The cache claims that were lent, in the engine's own form.
    pub loans: Value,
    /// Why the runner or the job could not be had, if the admission gave up on it.
    pub no_runner: Option<String>,
    pub no_job: Option<String>,
    /// The versions of the rules that read a withheld value and did not match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judged: Vec<Digest>,
}
