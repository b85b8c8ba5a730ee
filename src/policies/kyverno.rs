//! Runs the Pod `mutate` rules of Kyverno's ClusterPolicy and Policy, with Kyverno's own semantics.
//!
//! ```text
//! load ─▶ Rule: matching ─▶ context ─▶ conditions ─▶ mutation ─┬▶ anchors ─▶ merge
//!                                                              └▶ json_patch
//! ```
//!
//! Text with `{{ }}` is a `template`, whose `query` reads the variables of a `scope`.

mod anchors;
mod budget;
mod conditions;
mod context;
mod error;
mod functions;
mod images;
mod json_patch;
mod load;
mod matching;
mod merge;
mod mutation;
mod operators;
mod pattern;
mod query;
mod references;
mod scope;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod units;
mod value;

use std::borrow::Cow;

use serde_json::Value;

pub use error::Error;
pub use load::{load, recognises};
use matching::Matcher;
use mutation::{Outcome, Step};
use scope::{Run, Scope};

use super::{Request, Verdict};
use crate::{
    model::{context::Read, facts::Topic},
    text::diagnostic::Severity,
};

/// Something that a policy's author must hear of.
#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    /// A JSON Pointer into the document.
    pub pointer: String,
    pub message: String,
    pub help: Option<String>,
}

/// One compiled `mutate` rule.
#[derive(Debug)]
pub struct Rule {
    name: String,
    policy: Policy,
    matcher: Matcher,
    step: Step,
}

/// The settings that a policy's rules share.
#[derive(Clone, Debug)]
struct Policy {
    name: String,
    /// The only namespace that a `Policy` reaches; `None` for a ClusterPolicy.
    namespace: Option<String>,
    first_match_only: bool,
    ignores_failure: bool,
}

impl Rule {
    /// `policy/rule`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What must be watched while the rule is loaded.
    #[expect(
        clippy::unused_self,
        reason = "no part of a ClusterPolicy that loads reads the cluster"
    )]
    pub fn reads(&self) -> Vec<Read> {
        Vec::new()
    }

    /// The facts that are worth waiting for. The rule runs without them too.
    #[expect(
        clippy::unused_self,
        reason = "no part of a ClusterPolicy that loads reads a fact"
    )]
    pub fn awaits(&self) -> &[Topic] {
        &[]
    }

    /// `applyRules: One`: once a rule has applied, the policy's later ones are to be skipped.
    pub fn first_match_only(&self) -> bool {
        self.policy.first_match_only
    }

    /// `failurePolicy: Ignore`.
    pub fn ignores_failure(&self) -> bool {
        self.policy.ignores_failure
    }

    /// Matches against, and mutates, the result so far. Only `Applied` changes the pod.
    pub fn apply(&self, pod: &mut Value, request: &Request<'_>) -> Result<Verdict, Error> {
        if let Some(namespace) = &self.policy.namespace
            && namespace != request.namespace
        {
            return Ok(Verdict::Skipped(format!(
                "the Policy reaches only the namespace {namespace}"
            )));
        }
        if let Err(reason) = self.matcher.check(pod, request) {
            return Ok(Verdict::Skipped(reason));
        }

        let run = Run::new(request);
        let object = with_namespace(pod, request.namespace);
        let mut draft = Cow::Borrowed(&*pod);
        let outcome = self.step.run(Scope::new(&run, &object), &mut draft)?;
        run.budget.check()?;
        match (outcome, draft) {
            (Outcome::Unmet(reason), _) => Ok(Verdict::Skipped(reason.to_owned())),
            (Outcome::Ran, Cow::Owned(result)) if result != *pod => {
                budget::check_growth(pod, &result)?;
                *pod = result;
                Ok(Verdict::Applied)
            }
            (Outcome::Ran, _) => Ok(Verdict::Skipped("it changes nothing".to_owned())),
        }
    }
}

/// A pod from a file may lack the namespace that an API server would have filled in.
fn with_namespace<'a>(pod: &'a Value, namespace: &str) -> Cow<'a, Value> {
    let mut pod = Cow::Borrowed(pod);
    if pod["metadata"]["namespace"].is_null()
        && let Some(Value::Object(metadata)) = pod.to_mut().get_mut("metadata")
    {
        metadata.insert("namespace".to_owned(), namespace.into());
    }
    pod
}
