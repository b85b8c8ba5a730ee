//! CEL as admission policies write it: with their variables, `Object{}` and `JSONPatch{}`.

use cel::common::value::Val;
use serde_json::Value;

use super::compiler::Dialect;
use super::error::{Cause, CompileError, Error};
use super::program::{Bound, Program};
use super::{budget, json};
use crate::model::history::reads::Read;

/// What every policy's expressions can read, besides `variables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Object,
    OldObject,
    Request,
    NamespaceObject,
    Params,
}

impl Input {
    pub(super) const ALL: [Self; 5] = [
        Self::Object,
        Self::OldObject,
        Self::Request,
        Self::NamespaceObject,
        Self::Params,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Object => "object",
            Self::OldObject => "oldObject",
            Self::Request => "request",
            Self::NamespaceObject => "namespaceObject",
            Self::Params => "params",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Inputs<'v> {
    pub object: &'v Value,
    pub request: &'v Value,
    pub namespace_object: &'v Value,
    pub params: &'v Value,
}

/// A policy's `variables`. Each reads only those before it.
#[derive(Debug, Default)]
pub struct Variables {
    names: Vec<String>,
    /// `None` for one that does not compile, so that its readers report no mistake of their own.
    programs: Vec<Option<Program>>,
}

#[derive(Debug)]
pub struct Expression(Program);

impl Variables {
    pub fn define(&mut self, name: &str, source: &str) -> Result<(), CompileError> {
        let (program, outcome) = match self.compile(source) {
            Ok(Expression(program)) => (Some(program), Ok(())),
            Err(error) => (None, Err(error)),
        };
        self.names.push(name.to_owned());
        self.programs.push(program);
        outcome
    }

    pub fn compile(&self, source: &str) -> Result<Expression, CompileError> {
        Program::compile_as(source, Dialect::Policy(&self.names)).map(Expression)
    }

    pub fn withheld_reads(&self) -> impl Iterator<Item = &Read> {
        self.programs
            .iter()
            .flatten()
            .flat_map(Program::withheld_reads)
    }

    pub fn reads(&self, input: Input) -> bool {
        self.programs
            .iter()
            .flatten()
            .any(|program| program.reads(input))
    }
}

impl Expression {
    /// What it does with the values that job history withholds.
    pub fn withheld_reads(&self) -> &[Read] {
        self.0.withheld_reads()
    }

    pub fn reads(&self, input: Input) -> bool {
        self.0.reads(input)
    }
}

/// Keeps each variable's value from the first expression that names it.
pub struct Evaluation<'p, 'v> {
    variables: &'p Variables,
    /// A variable that failed is an error only where it is read.
    values: Vec<Option<Result<Box<dyn Val + 'v>, Error>>>,
}

impl<'p, 'v> Evaluation<'p, 'v> {
    pub fn new(variables: &'p Variables) -> Self {
        Self {
            variables,
            values: variables.programs.iter().map(|_| None).collect(),
        }
    }

    pub fn value(&mut self, expression: &Expression, inputs: Inputs<'v>) -> Result<Value, Error> {
        self.prepare(&expression.0, inputs);
        let result = self.run(&expression.0, inputs)?;
        budget::admit_result(&*result)
            .and_then(|()| json::from_cel(&*result))
            .map_err(|cause| expression.0.error(cause))
    }

    pub fn holds(&mut self, expression: &Expression, inputs: Inputs<'v>) -> Result<bool, Error> {
        match self.value(expression, inputs)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(expression
                .0
                .error(Cause::NotBoolean(json::describe(&other)))),
        }
    }

    /// Evaluates the variables that `program` needs, first to last, so that no chain of them deepens the stack.
    fn prepare(&mut self, program: &Program, inputs: Inputs<'v>) {
        let programs = &self.variables.programs;
        let mut needed = std::collections::BTreeSet::new();
        let mut pending = program.composites().to_vec();
        while let Some(position) = pending.pop() {
            if self.values[position].is_none() && needed.insert(position) {
                pending.extend(programs[position].iter().flat_map(Program::composites));
            }
        }
        for position in needed {
            self.values[position] = programs[position]
                .as_ref()
                .map(|program| self.run(program, inputs));
        }
    }

    fn run(&self, program: &Program, inputs: Inputs<'v>) -> Result<Box<dyn Val + 'v>, Error> {
        budget::refill();
        let input = |input| match input {
            Input::Object => inputs.object,
            Input::OldObject => &Value::Null,
            Input::Request => inputs.request,
            Input::NamespaceObject => inputs.namespace_object,
            Input::Params => inputs.params,
        };
        let composites = program.composites().iter();
        let composites: Vec<Bound<'_, 'v>> = composites
            .filter_map(|&position| Some((position, self.values[position].as_ref()?)))
            .collect();
        program.evaluate_in_policy(input, &composites)
    }
}
