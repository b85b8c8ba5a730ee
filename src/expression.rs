//! CEL in rules: preconditions, and `${{ }}` in strings.
//!
//! ```text
//! source ──▶ syntax ──▶ compiler ──▶ Program ──▶ the cel crate's interpreter ──▶ JSON
//!                    (names, meters)          (functions, budget)
//! ```

mod budget;
mod compiler;
mod error;
mod functions;
pub mod go_regex;
mod json;
mod label;
mod library;
mod loops;
mod names;
mod pattern;
pub mod policy;
mod program;
mod reads;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod tree;

use std::borrow::Cow;

use serde_json::Value;

use self::error::Cause;
pub use self::error::{CompileError, Error};
pub use self::label::label_value;
use self::program::Program;
pub use self::template::Template;
use crate::model::history::reads::Read;

/// A name that an expression can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Object,
    Container,
    Env,
    Runner,
    ScaleSet,
    Job,
    /// These two are no names. They stand beside `Job` for the fields that only one source knows.
    JobName,
    JobReport,
    /// The whole pod's, in a validation.
    Requests,
    Limits,
}

impl Variable {
    pub const ALL: [Self; 8] = [
        Self::Object,
        Self::Container,
        Self::Env,
        Self::Runner,
        Self::ScaleSet,
        Self::Job,
        Self::Requests,
        Self::Limits,
    ];

    pub const PARTS_OF_JOB: [Self; 2] = [Self::JobName, Self::JobReport];

    /// How expressions spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Object => "object",
            Self::Container => "container",
            Self::Env => "env",
            Self::Runner => "runner",
            Self::ScaleSet => "scaleSet",
            Self::Job | Self::JobName | Self::JobReport => "job",
            Self::Requests => "requests",
            Self::Limits => "limits",
        }
    }
}

/// Supplies variables lazily: it is asked only for those that an expression names.
pub trait Scope {
    fn variable(&self, variable: Variable) -> Option<Cow<'_, Value>>;
}

/// A bare CEL expression: a precondition.
#[derive(Debug)]
pub struct Expression(Program);

impl Expression {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        Program::compile(source).map(Self)
    }

    /// The variables that it names, each once.
    pub fn variables(&self) -> &[Variable] {
        self.0.variables()
    }

    pub fn source(&self) -> &str {
        self.0.source()
    }

    /// Each path that it spells out under a variable, with `*` for an index.
    pub fn paths(&self) -> impl Iterator<Item = (Variable, Vec<&str>)> {
        self.0.paths()
    }

    /// Whether its result may depend on this field of `object`. `*` stands for any item.
    pub fn depends_on(&self, field: &[&str]) -> bool {
        self.0.depends_on(field)
    }

    /// What it does with the values that job history withholds.
    pub fn withheld_reads(&self) -> &[Read] {
        self.0.withheld_reads()
    }

    pub fn holds(&self, scope: &dyn Scope) -> Result<bool, Error> {
        budget::refill();
        match self.0.evaluate(scope)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(self.0.error(Cause::NotBoolean(json::describe(&other)))),
        }
    }
}
