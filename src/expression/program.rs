//! One compiled expression, and a run of it.

use std::sync::Arc;

use cel::{Context, IdedExpr};
use serde_json::Value;

use super::compiler::Compiler;
use super::error::{Cause, Error, Mistake};
use super::json::{self, Selection};
use super::pattern::Patterns;
use super::{Scope, Variable, budget, functions, syntax};

/// What it costs to set up any evaluation.
const START: usize = 1000;

#[derive(Debug)]
pub struct Program {
    source: Box<str>,
    tree: IdedExpr,
    environment: functions::Environment,
    variables: Box<[Variable]>,
    /// What it reads of each of `variables`.
    selections: Box<[Selection]>,
    patterns: Patterns,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, Mistake> {
        let mut tree = syntax::parse(source)?;
        let Compiler {
            reads, patterns, ..
        } = Compiler::run(&mut tree)?;
        let (variables, selections): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        Ok(Self {
            source: source.into(),
            // A clone has none of the spare capacity that the parser leaves in each list.
            tree: tree.clone(),
            environment: functions::environment()?,
            variables: variables.into(),
            selections: selections.into(),
            patterns,
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Each path that it spells out under a variable, up to the first index.
    pub fn paths(&self) -> impl Iterator<Item = (Variable, Vec<&str>)> {
        let reads = self.variables.iter().zip(&self.selections);
        reads.flat_map(|(variable, selection)| {
            selection.paths().into_iter().map(|path| (*variable, path))
        })
    }

    pub fn error(&self, cause: Cause) -> Error {
        Error::new(&self.source, cause)
    }

    /// Runs on what is left of this thread's budget.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Error> {
        budget::charge(START).map_err(|_| self.error(Cause::OverBudget))?;
        let inputs: Vec<_> = self.variables.iter().map(|v| scope.variable(*v)).collect();
        let mut context = Context::with_env(Arc::clone(&self.environment.0));
        for ((variable, selection), input) in
            self.variables.iter().zip(&self.selections).zip(&inputs)
        {
            if let Some(input) = input {
                let value = selection.convert(input);
                budget::charge_for(value.as_ref()).map_err(|_| self.error(Cause::OverBudget))?;
                context.add_variable_as_val(variable.name(), value);
            }
        }
        self.patterns.bind(&mut context);

        let result = match cel::Value::resolve_val(&self.tree, &context) {
            // `||`, `&&`, all() and exists() can swallow an error, but must not swallow this one.
            _ if budget::is_spent() => Err(Cause::OverBudget),
            Ok(value) => budget::admit_result(&*value).and_then(|()| json::from_cel(&*value)),
            Err(error) => Err(Cause::redacted(&error, &self.source)),
        };
        result.map_err(|cause| self.error(cause))
    }
}
