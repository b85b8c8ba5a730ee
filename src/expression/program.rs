//! One compiled expression, and a run of it.

use std::sync::Arc;

use cel::common::value::Val;
use cel::{Context, ExecutionError, IdedExpr};
use serde_json::Value;

use super::compiler::{Compiler, Dialect, Root, composite_name};
use super::error::{Cause, CompileError, Error};
use super::json::{self, Selection};
use super::pattern::Patterns;
use super::policy::Input;
use super::{Scope, Variable, budget, functions, library, names, reads, syntax};
use crate::model::history::reads::Read;

/// What it costs to set up any evaluation.
const START: usize = 1000;

/// A policy's variable: its position, and what its expression gave.
pub type Bound<'a, 'v> = (usize, &'a Result<Box<dyn Val + 'v>, Error>);

#[derive(Debug)]
pub struct Program {
    source: Box<str>,
    tree: IdedExpr,
    environment: functions::Environment,
    reads: Box<[(Root, Selection)]>,
    /// The rule's variables among `reads`, and then the parts of the job.
    variables: Box<[Variable]>,
    composites: Box<[usize]>,
    patterns: Patterns,
    withheld_reads: Box<[Read]>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        Self::compile_as(source, Dialect::Rule)
    }

    pub fn compile_as(source: &str, dialect: Dialect<'_>) -> Result<Self, CompileError> {
        let mut tree = syntax::parse(source, dialect)?;
        let written = tree.clone();
        let Compiler {
            reads,
            composites,
            patterns,
            ..
        } = Compiler::run(&mut tree, dialect)?;
        let variables = reads.iter().filter_map(|(root, _)| match root {
            Root::Rule(variable) => Some(*variable),
            Root::Policy(_) => None,
        });
        let of_job = reads
            .iter()
            .filter(|(root, _)| *root == Root::Rule(Variable::Job));
        let paths: Vec<_> = of_job
            .flat_map(|(_, selection)| selection.paths())
            .collect();
        let is_read = |part: &Variable| {
            paths
                .iter()
                .any(|path| names::part_of_job(path.first().copied()) == Some(*part))
        };
        let variables = variables.chain(Variable::PARTS_OF_JOB.into_iter().filter(is_read));
        Ok(Self {
            source: source.into(),
            // A clone has none of the spare capacity that the parser leaves in each list.
            tree: tree.clone(),
            environment: functions::environment()?,
            variables: variables.collect(),
            reads: reads.into(),
            composites: composites.into(),
            patterns,
            // Only the compiler has bounded the height of the tree.
            withheld_reads: reads::of(&written, dialect),
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    pub fn withheld_reads(&self) -> &[Read] {
        &self.withheld_reads
    }

    pub fn reads(&self, input: Input) -> bool {
        self.reads
            .iter()
            .any(|(root, _)| *root == Root::Policy(input))
    }

    /// The positions of the policy's variables that it names.
    pub fn composites(&self) -> &[usize] {
        &self.composites
    }

    /// Each path that it spells out under a variable, with `*` for an index.
    pub fn paths(&self) -> impl Iterator<Item = (Variable, Vec<&str>)> {
        let reads = self.variables.iter().zip(&self.reads);
        reads.flat_map(|(variable, (_, selection))| {
            selection.paths().into_iter().map(|path| (*variable, path))
        })
    }

    /// Unlike [`Self::paths`], this follows a macro's variable into the items of a list.
    pub fn depends_on(&self, field: &[&str]) -> bool {
        let written = syntax::parse(&self.source, Dialect::Rule).ok();
        written.is_none_or(|tree| reads::depends_on(&tree, field))
    }

    pub fn error(&self, cause: Cause) -> Error {
        Error::new(&self.source, cause)
    }

    /// Runs on what is left of this thread's budget.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Error> {
        // The parts of `job` come last, and have no value of their own.
        let roots = self.variables.iter().take(self.reads.len());
        let inputs: Vec<_> = roots.map(|v| scope.variable(*v)).collect();
        let result = self.run(inputs.iter().map(Option::as_deref), &[])?;
        let result = budget::admit_result(&*result).and_then(|()| json::from_cel(&*result));
        result.map_err(|cause| self.error(cause))
    }

    pub fn evaluate_in_policy<'v>(
        &self,
        input: impl Fn(Input) -> &'v Value,
        composites: &[Bound<'_, 'v>],
    ) -> Result<Box<dyn Val + 'v>, Error> {
        let inputs = self.reads.iter().map(|(root, _)| match root {
            Root::Policy(name) => Some(input(*name)),
            Root::Rule(_) => None,
        });
        self.run(inputs, composites)
    }

    /// `inputs` has an item for each of `reads`.
    fn run<'v>(
        &self,
        inputs: impl Iterator<Item = Option<&'v Value>>,
        composites: &[Bound<'_, 'v>],
    ) -> Result<Box<dyn Val + 'v>, Error> {
        let over_budget = |_| self.error(Cause::OverBudget);
        budget::charge(START).map_err(over_budget)?;
        let mut context = Context::with_env(Arc::clone(&self.environment.0));
        for ((root, selection), input) in self.reads.iter().zip(inputs) {
            let Some(input) = input else { continue };
            let value = match root {
                Root::Rule(Variable::Requests | Variable::Limits) => library::amounts(input),
                _ => selection.convert(input),
            };
            budget::charge_for(value.as_ref()).map_err(over_budget)?;
            context.add_variable_as_val(root.name(), value);
        }
        for (position, value) in composites {
            if let Ok(value) = value {
                budget::charge_for(value.as_ref()).map_err(over_budget)?;
                context.add_variable_as_val(composite_name(*position), value.clone());
            }
        }
        self.patterns.bind(&mut context);

        match cel::Value::resolve_val(&self.tree, &context) {
            // `||`, `&&`, all() and exists() can swallow an error, but must not swallow this one.
            _ if budget::is_spent() => Err(self.error(Cause::OverBudget)),
            Ok(value) => Ok(value.into_owned()),
            Err(error) => Err(failed_composite(&error, composites)
                .unwrap_or_else(|| self.error(Cause::redacted(&error, &self.source)))),
        }
    }
}

/// A variable that failed is left unbound, and reading it gives its own error.
fn failed_composite(error: &ExecutionError, composites: &[Bound<'_, '_>]) -> Option<Error> {
    let ExecutionError::UndeclaredReference(name) = error else {
        return None;
    };
    let (_, value) = composites
        .iter()
        .find(|(position, _)| composite_name(*position) == **name)?;
    value.as_ref().err().cloned()
}
