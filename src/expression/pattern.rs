//! Regular expressions: `matches`, `find`, `findAll`, and in `groups` those that read groups.
//!
//! A pattern is a string literal, compiled at load. So a pod's text never becomes a pattern, and
//! no admission waits for one to compile.

mod groups;

use std::any::Any;
use std::sync::Arc;

use cel::common::types::{CelBool, CelInt, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError};
use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::error::{CompileError, one_line};
use super::functions::{Arguments, Returned, any, cast, unpack};
use super::go_regex::{self, caseless};
use super::{budget, json};
use crate::model;

/// Each is rewritten to `@name(text, pattern, ...)`.
pub const FUNCTIONS: [&str; 6] = [
    "matches",
    "find",
    "findAll",
    "regex.extract",
    "regex.extractAll",
    "regex.replace",
];

/// Of one compiled pattern.
const MAX_BYTES: usize = 128 << 10;

/// The regex compiler recurses on groups, classes and repetitions.
const MAX_NESTING: u32 = 24;

/// Keeps the compiled patterns of an expression to a few MiB at worst.
const MAX_PATTERNS: usize = 16;

/// To ignore case in a wide class, the regex compiler visits a million code points.
const MAX_CASELESS_CLASSES: usize = 8;

static TYPE: Type = Type::new_unspecified_type("pattern");

/// The patterns of one expression.
#[derive(Debug, Default)]
pub struct Patterns {
    compiled: Vec<Pattern>,
    caseless_classes: usize,
}

impl Patterns {
    /// Compiles one more, and returns the name of the variable that will hold it.
    pub fn add(&mut self, source: &str, function: &str) -> Result<String, CompileError> {
        let index = self.compiled.len();
        if index == MAX_PATTERNS {
            let message = format!("the expression has more than {MAX_PATTERNS} patterns");
            return Err(CompileError::new(message).with_help("join patterns with `|`"));
        }
        self.caseless_classes += caseless::classes(source);
        if self.caseless_classes > MAX_CASELESS_CLASSES {
            return Err(CompileError::new(format!(
                "the expression has more than {MAX_CASELESS_CLASSES} character classes in `(?i)` patterns"
            ))
            .with_help("leave out `(?i)`, and call lowerAscii() on the text"));
        }
        self.compiled
            .push(Pattern::compile(source, function.starts_with("regex."))?);
        Ok(variable(index))
    }

    pub fn bind(&self, context: &mut Context<'_, '_>) {
        for (index, pattern) in self.compiled.iter().enumerate() {
            context.add_variable_as_val(variable(index), Box::new(pattern.clone()));
        }
    }
}

fn variable(index: usize) -> String {
    format!("@pattern{index}")
}

/// This engine keeps no cache between searches, so a pattern holds only the memory that was paid for at load.
#[derive(Clone, Debug)]
struct Pattern(Arc<PikeVM>);

impl Pattern {
    fn compile(source: &str, reads_groups: bool) -> Result<Self, CompileError> {
        let problem = |problem: &str| {
            let source = one_line(source);
            CompileError::new(format!("cannot use the pattern `{source}`: {problem}"))
        };
        let options = go_regex::Options {
            max_bytes: MAX_BYTES,
            max_nesting: MAX_NESTING,
            reads_groups,
        };
        model::budget::spend(go_regex::steps_to_parse(source))?;
        let built = options.compile(source);
        model::budget::spend(options.steps_to_compile(built.as_ref().ok()))?;
        let regex = built.map_err(|error| match std::error::Error::source(&*error) {
            Some(cause) => {
                let report = cause.to_string();
                let verdict = report.lines().last().unwrap_or_default();
                problem(verdict.trim_start_matches("error: "))
            }
            None => problem("it is too large").with_help("use smaller counts in `{ }`"),
        })?;
        model::budget::keep(regex.get_nfa().memory_usage())?;
        Ok(Self(Arc::new(regex)))
    }

    fn charge_for_search(&self, bytes: usize) -> Result<(), ExecutionError> {
        budget::charge(go_regex::steps_per_byte(&self.0).saturating_mul(bytes + 1) / 8)?;
        model::budget::spend(go_regex::steps_to_search(&self.0, bytes)).ok();
        budget::charge(0)
    }
}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        &TYPE
    }

    fn cel_type() -> &'static Type {
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Pattern {}

pub fn declare_functions(env: &mut Env) -> Result<(), DeclarationError> {
    groups::declare_functions(env)?;
    env.add_overload("@matches", "matches", any(2), matches)?;
    env.add_overload("@find", "find", any(2), find)?;
    env.add_overload("@findAll", "limited", any(3), find_all)?;
    env.add_overload("@findAll", "all", any(2), |mut arguments| {
        arguments.push(CowVal::owned(CelInt::from(-1)));
        find_all(arguments)
    })
}

fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text, pattern] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    pattern.charge_for_search(text.len())?;
    let is_match = pattern
        .0
        .is_match(&mut pattern.0.create_cache(), text.inner());
    Ok(CowVal::owned(CelBool::from(is_match)))
}

fn find<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text, pattern] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    pattern.charge_for_search(text.len())?;
    let found = pattern.0.find(&mut pattern.0.create_cache(), text.inner());
    let found = found.map_or("", |found| &text.inner()[found.range()]);
    Ok(CowVal::owned(CelString::from(found.to_owned())))
}

fn find_all<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text, pattern, limit] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    let limit = usize::try_from(*cast::<CelInt>(&*limit)?.inner()).unwrap_or(usize::MAX);
    let mut all: Vec<Box<dyn Val>> = Vec::new();
    pattern.charge_for_search(text.len())?;
    let mut cache = pattern.0.create_cache();
    for found in pattern.0.find_iter(&mut cache, text.inner()).take(limit) {
        // The next search may again read to the end of the text.
        pattern.charge_for_search(text.len() - found.end())?;
        all.push(Box::new(CelString::from(
            text.inner()[found.range()].to_owned(),
        )));
    }
    Ok(CowVal::Owned(json::list(all.into_iter())))
}
