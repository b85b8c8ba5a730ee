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
mod template;
#[cfg(test)]
mod tests;
mod units;
mod value;

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

pub use error::Error;
pub use load::{load, recognises};
use matching::Matcher;
use mutation::{Mutation, Progress};
use scope::{Run, Scope};

use super::{
    Finding, Request, Verdict, match_conditions::MatchConditions, request::with_namespace, source,
};
use crate::{
    expression::policy::{Evaluation, Inputs, Variables},
    model::{context::Read, facts::Topic},
    text::diagnostic::Severity,
};

/// One compiled `mutate` rule.
#[derive(Debug)]
pub struct Rule {
    name: String,
    policy: Policy,
    matcher: Matcher,
    step: Mutation,
    awaits: Vec<Topic>,
}

/// The settings that a policy's rules share.
#[derive(Clone, Debug)]
struct Policy {
    name: String,
    /// The only namespace that a `Policy` reaches; `None` for a ClusterPolicy.
    namespace: Option<String>,
    first_match_only: bool,
    ignores_failure: bool,
    match_conditions: Arc<MatchConditions>,
}

impl Rule {
    /// `policy/rule`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn reads(&self) -> Vec<Read> {
        let namespaces = self.matcher.reads_namespace().then_some(Read::Namespaces);
        let lookups = self.step.lookups().into_iter();
        lookups
            .filter_map(context::Lookup::read)
            .chain(namespaces)
            .collect()
    }

    pub fn awaits(&self) -> &[Topic] {
        &self.awaits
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
        let selected = request.without_tenants.unwrap_or(pod);
        if let Some(reason) = self.matcher.mismatch(selected, request)? {
            return Ok(Verdict::Skipped(reason));
        }
        if let Some(reason) = self.policy.unmet_condition(request)? {
            return Ok(Verdict::Skipped(reason));
        }

        let run = Run::new(request);
        let object = with_namespace(pod, request.namespace);
        let mut draft = Cow::Borrowed(&*pod);
        let mut outcome = self.step.run(Scope::new(&run, &object), &mut draft)?;
        if let (Progress::Unmet(_), Some(object)) = (&outcome, request.without_tenants) {
            let object = with_namespace(object, request.namespace);
            outcome = self.step.run(Scope::new(&run, &object), &mut draft)?;
        }
        run.budget.check()?;
        match (outcome, draft) {
            (Progress::Unmet(reason), _) => Ok(Verdict::Skipped(reason.to_owned())),
            (Progress::Ran, Cow::Owned(result)) if result != *pod => {
                budget::check_growth(pod, &result)?;
                *pod = result;
                Ok(Verdict::Applied)
            }
            (Progress::Ran, _) => Ok(Verdict::Skipped("it changes nothing".to_owned())),
        }
    }
}

impl Policy {
    /// The API server evaluates these before it calls Kyverno, and so on the pod as it arrived.
    fn unmet_condition(&self, request: &Request<'_>) -> Result<Option<String>, Error> {
        if self.match_conditions.is_empty() {
            return Ok(None);
        }
        let (object, attributes) = (
            with_namespace(request.original, request.namespace),
            request.attributes(),
        );
        let inputs = Inputs {
            object: &object,
            request: &attributes,
            namespace_object: &Value::Null,
            params: &Value::Null,
        };
        let variables = Variables::default();
        Ok(self
            .match_conditions
            .unmet(&mut Evaluation::new(&variables), inputs)?)
    }
}
