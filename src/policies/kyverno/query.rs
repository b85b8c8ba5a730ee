//! JMESPath as Kyverno speaks it. The `jmespath` crate parses; we evaluate, because Kyverno tells a
//! missing key from a null, because the work must be bounded, and so that the pod need not be copied.

mod evaluate;
mod syntax;

use jmespath::ErrorReason;
use jmespath::ast::Ast;
use serde_json::Value;

use crate::model::budget;

use super::error::Cause;
use super::scope::Scope;
use evaluate::Evaluator;
pub use syntax::{escape, normalise};

#[derive(Debug)]
pub struct Query {
    /// What the tree's offsets point into.
    text: String,
    tree: Ast,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        // A query with inner variables is parsed for each pod, and one in a policy when that loads.
        budget::spend(2000 + 200 * text.len()).map_err(|limit| format!("it passes {limit}"))?;
        let text = normalise(text)?;
        let tree = jmespath::parse(&text).map_err(|error| match error.reason {
            ErrorReason::Parse(problem) => problem,
            ErrorReason::Runtime(problem) => problem.to_string(),
        })?;
        Ok(Self { text, tree })
    }

    /// Searches the subject or, with none, the variables.
    pub fn search(&self, scope: Scope<'_>, subject: Option<&Value>) -> Result<Value, Cause> {
        let evaluator = Evaluator {
            scope,
            text: &self.text,
        };
        let found = evaluator.evaluate(&self.tree, subject)?;
        scope.budget().spend_on(&found, 0)?;
        Ok(found.into_owned())
    }
}
