//! Other projects' policy languages, each with its own semantics.

pub mod kyverno;

use std::{cell::RefCell, time::SystemTime};

use serde_json::Value;

pub use self::kyverno::Rule;
use crate::{
    model::{context::Context, facts::Job},
    patch::writes::Writes,
};

/// What a rule may know of an admission, besides the result so far.
#[allow(
    dead_code,
    reason = "no part of a ClusterPolicy that loads reads the cluster"
)]
pub struct Request<'a> {
    pub namespace: &'a str,
    /// `Null` offline.
    pub user_info: &'a Value,
    /// The pod as it arrived.
    pub original: &'a Value,
    /// When the request came.
    pub now: SystemTime,
    pub context: &'a dyn Context,
    /// The one namespace that the rule may read, if it is a tenant's.
    pub tenant: Option<&'a str>,
    /// Given only to a rule that awaits it, as is `job`.
    pub runner: Option<&'a Value>,
    pub job: Option<&'a Job>,
    /// Where the rule notes each path that it sets, also to the value that is there.
    pub writes: &'a Writes,
    pub warnings: &'a RefCell<Vec<String>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Applied,
    /// Why not, for a person.
    Skipped(String),
}
