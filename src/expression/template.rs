//! Strings with `${{ }}` in them.

use serde_json::Value;

use super::error::{Cause, CompileError, Error, one_line};
use super::program::Program;
use super::{Scope, Variable, budget, json, syntax};
use crate::model::history::reads::{Read, Usage};

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

/// A string with one or more `${{ }}`.
#[derive(Debug)]
pub struct Template {
    parts: Box<[Part]>,
    variables: Box<[Variable]>,
}

#[derive(Debug)]
enum Part {
    Text(Box<str>),
    Program(Box<Program>),
}

impl Template {
    /// Whether `text` holds a `${{`.
    pub fn is_in(text: &str) -> bool {
        text.contains(OPEN)
    }

    pub fn compile(text: &str) -> Result<Self, CompileError> {
        let mut parts = Vec::new();
        let mut variables = Vec::new();
        let mut rest = text;
        while let Some((before, inside)) = rest.split_once(OPEN) {
            let end = syntax::end_of_expression(inside).ok_or_else(|| unclosed(inside))?;
            let program = Program::compile(inside[..end].trim())?;
            for variable in program.variables() {
                if !variables.contains(variable) {
                    variables.push(*variable);
                }
            }
            parts.extend([Part::Text(before.into()), Part::Program(Box::new(program))]);
            rest = &inside[end + CLOSE.len()..];
        }
        parts.push(Part::Text(rest.into()));

        // A YAML block scalar leaves whitespace around an expression that is meant to be alone.
        let is_blank = |part: &Part| matches!(part, Part::Text(text) if text.trim().is_empty());
        if matches!(&parts[..], [before, _, after] if is_blank(before) && is_blank(after)) {
            parts.retain(|part| !is_blank(part));
        }
        Ok(Self {
            parts: parts.into(),
            variables: variables.into(),
        })
    }

    /// The variables that it names, each once.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Whether it is one expression alone in its string, whose result keeps its type.
    pub fn is_whole(&self) -> bool {
        matches!(*self.parts, [Part::Program(_)])
    }

    /// Each path that it spells out under a variable, with `*` for an index.
    pub fn paths(&self) -> impl Iterator<Item = (Variable, Vec<&str>)> {
        self.programs().flat_map(Program::paths)
    }

    /// What it does with the values that job history withholds.
    pub fn withheld_reads(&self) -> impl Iterator<Item = &Read> {
        self.programs().flat_map(Program::withheld_reads)
    }

    /// Whether its result may hold such a value.
    pub fn passes_on_withheld(&self) -> bool {
        self.withheld_reads().any(|read| read.usage == Usage::Whole)
    }

    /// What stands between its expressions.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(&**text),
            Part::Program(_) => None,
        })
    }

    /// Its text, with `stand_in` for each expression.
    pub fn outline(&self, stand_in: &str) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => &**text,
            Part::Program(_) => stand_in,
        });
        parts.collect()
    }

    fn programs(&self) -> impl Iterator<Item = &Program> {
        self.parts.iter().filter_map(|part| match part {
            Part::Program(program) => Some(&**program),
            Part::Text(_) => None,
        })
    }

    /// For a message, in which an expression that lacks a variable reads as `unknown`.
    pub fn describe(&self, scope: &dyn Scope) -> Result<String, Error> {
        budget::refill();
        let mut text = String::new();
        for part in &self.parts {
            let program = match part {
                Part::Text(literal) => {
                    text.push_str(literal);
                    continue;
                }
                Part::Program(program) => program,
            };
            let is_unknown = |variable: &Variable| scope.variable(*variable).is_none();
            let value = match program.evaluate(scope) {
                Err(_) if program.variables().iter().any(is_unknown) => "unknown".into(),
                Ok(Value::Null) => "".into(),
                Ok(value @ (Value::Array(_) | Value::Object(_))) => value.to_string().into(),
                other => other?,
            };
            append(&mut text, &value).map_err(|cause| program.error(cause))?;
        }
        Ok(text)
    }

    /// All the expressions of the string share one budget.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, Error> {
        budget::refill();
        if let [Part::Program(program)] = &*self.parts {
            return program.evaluate(scope);
        }
        let mut text = String::new();
        for part in &self.parts {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Program(program) => {
                    let value = program.evaluate(scope)?;
                    append(&mut text, &value).map_err(|cause| program.error(cause))?;
                }
            }
        }
        Ok(Value::String(text))
    }
}

fn append(text: &mut String, value: &Value) -> Result<(), Cause> {
    match value {
        Value::String(string) => text.push_str(string),
        Value::Bool(boolean) => text.push_str(&boolean.to_string()),
        Value::Number(number) => text.push_str(&match number.as_f64() {
            // As CEL's string() writes it: `2`, where JSON has `2.0`.
            Some(double) if number.is_f64() => double.to_string(),
            _ => number.to_string(),
        }),
        other => return Err(Cause::NotText(json::describe(other))),
    }
    if text.len() > budget::MAX_RESULT {
        return Err(Cause::ResultTooLarge);
    }
    Ok(())
}

fn unclosed(inside: &str) -> CompileError {
    let opened = one_line(&format!("{OPEN}{inside}"));
    CompileError::new(format!("`{opened}` is never closed")).with_help(
        "end it with `}}`, after closing its quotes and braces; for the text itself, write `${{ '${{' }}`",
    )
}
