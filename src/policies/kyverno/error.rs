//! Why a rule failed on a pod. These errors quote the policy, never the pod.

use super::budget::Exceeded;
use crate::policies::json_patch;
use crate::{expression, model::context::Unread};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot evaluate `{expression}`: {cause}")]
    Evaluate { expression: String, cause: Cause },
    #[error("cannot set the variable `{0}`: it is null and has no `default`")]
    NullVariable(String),
    #[error("a `context` entry has no value: {0}")]
    NotFound(&'static str),
    #[error("a `context` entry needs the pod's {0}, which is not known yet. Run the job again")]
    Unknown(&'static str),
    #[error(transparent)]
    Unread(#[from] Unread),
    #[error(transparent)]
    MatchCondition(#[from] expression::Error),
    #[error("cannot use `{0}` as a key: it does not give a string")]
    Key(String),
    #[error("cannot merge patchStrategicMerge at `{field}`: {cause}")]
    Merge { field: String, cause: &'static str },
    #[error("cannot read patchesJson6902: with its variables filled in, it is not a list")]
    ReadPatch,
    #[error("cannot apply operation {number} of patchesJson6902: {cause}")]
    Patch {
        number: usize,
        cause: json_patch::Error,
    },
    #[error("cannot finish the rule: {0}")]
    Limit(#[from] Exceeded),
}

/// Why an expression has no value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    #[error("it reads a key that is not there; give a default with `||`")]
    MissingKey,
    #[error("with its inner variables filled in, it is not valid JMESPath")]
    Syntax,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{function}(): {cause}")]
    Call {
        function: String,
        cause: &'static str,
    },
    #[error(transparent)]
    Variable(Box<Error>),
    #[error(transparent)]
    Limit(#[from] Exceeded),
}
