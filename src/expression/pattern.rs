//! Regular expressions: `matches`, `find` and `findAll`.
//!
//! A pattern is a string literal, compiled at load. So a pod's text never becomes a pattern, and
//! no admission waits for one to compile.

use std::any::Any;
use std::sync::Arc;

use cel::common::types::{CelBool, CelInt, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError};
use regex::{Regex, RegexBuilder};

use super::error::{Mistake, one_line};
use super::functions::{Arguments, Outcome, any, cast, unpack};
use super::{budget, json};

/// Each is rewritten to `@name(text, pattern, ...)`.
pub const FUNCTIONS: [&str; 3] = ["matches", "find", "findAll"];

/// A search takes at worst the size of the compiled pattern times the length of the text. The
/// regex crate does not tell that size, so we find the first of these that the pattern fits.
const SIZE_CLASSES: [usize; 3] = [2 << 10, 16 << 10, 128 << 10];

/// Roughly what one state takes of a compiled pattern, with the builder's overhead.
const BYTES_PER_STATE: usize = 64;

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
    pub fn add(&mut self, source: &str) -> Result<String, Mistake> {
        let index = self.compiled.len();
        if index == MAX_PATTERNS {
            let message = format!("the expression has more than {MAX_PATTERNS} patterns");
            return Err(Mistake::new(message).with_help("join patterns with `|`"));
        }
        self.caseless_classes += caseless_classes(source);
        if self.caseless_classes > MAX_CASELESS_CLASSES {
            return Err(Mistake::new(format!(
                "the expression has more than {MAX_CASELESS_CLASSES} character classes in `(?i)` patterns"
            ))
            .with_help("leave out `(?i)`, and call lowerAscii() on the text"));
        }
        self.compiled.push(Pattern::compile(source)?);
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

/// An upper bound on the classes, and operations on classes, in which `source` ignores case.
fn caseless_classes(source: &str) -> usize {
    let ignores_case = source.split('?').skip(1).any(|rest| {
        let mut flags = rest.chars().take_while(|c| "imsxuRU-".contains(*c));
        flags.any(|flag| flag == 'i')
    });
    if !ignores_case {
        return 0;
    }
    let starts = ["[", r"\p", r"\P", "&&", "--", "~~"].into_iter();
    starts.map(|start| source.matches(start).count()).sum()
}

#[derive(Clone, Debug)]
struct Pattern {
    /// Shared, since a `Regex` that is cloned starts with cold caches.
    regex: Arc<Regex>,
    cost_per_byte: usize,
}

impl Pattern {
    fn compile(source: &str) -> Result<Self, Mistake> {
        let translated = with_ascii_classes(source);
        let problem = |problem: &str| {
            let source = one_line(source);
            Mistake::new(format!("cannot use the pattern `{source}`: {problem}"))
        };
        for size in SIZE_CLASSES {
            let mut builder = RegexBuilder::new(&translated);
            builder.size_limit(size).dfa_size_limit(size * 8);
            match builder.nest_limit(MAX_NESTING).build() {
                Ok(regex) => {
                    return Ok(Self {
                        regex: Arc::new(regex),
                        cost_per_byte: size / BYTES_PER_STATE,
                    });
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let report = error.to_string();
                    let verdict = report.lines().last().unwrap_or_default();
                    return Err(problem(verdict.trim_start_matches("error: ")));
                }
            }
        }
        Err(problem("it is too large").with_help("use smaller counts in `{ }`"))
    }

    fn charge_for_search(&self, bytes: usize) -> Result<(), ExecutionError> {
        budget::charge(self.cost_per_byte.saturating_mul(bytes + 1))
    }
}

/// In RE2, which CEL specifies, `\w` and its kin are ASCII. The regex crate's are Unicode, and
/// hundreds of times the size.
fn with_ascii_classes(source: &str) -> String {
    let mut translated = String::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            translated.push(c);
            continue;
        }
        match chars.next() {
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('w') => translated.push_str("[[:word:]]"),
            Some('W') => translated.push_str("[^[:word:]]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some('B') => translated.push_str(r"(?-u:\B)"),
            other => translated.extend(std::iter::once(c).chain(other)),
        }
    }
    translated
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
    env.add_overload("@matches", "matches", any(2), matches)?;
    env.add_overload("@find", "find", any(2), find)?;
    env.add_overload("@findAll", "limited", any(3), find_all)?;
    env.add_overload("@findAll", "all", any(2), |mut arguments| {
        arguments.push(CowVal::owned(CelInt::from(-1)));
        find_all(arguments)
    })
}

fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [text, pattern] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    pattern.charge_for_search(text.len())?;
    Ok(CowVal::owned(CelBool::from(pattern.regex.is_match(text))))
}

fn find<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [text, pattern] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    pattern.charge_for_search(text.len())?;
    let found = pattern.regex.find(text).map_or("", |found| found.as_str());
    Ok(CowVal::owned(CelString::from(found.to_owned())))
}

fn find_all<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [text, pattern, limit] = unpack(arguments)?;
    let (text, pattern) = (cast::<CelString>(&*text)?, cast::<Pattern>(&*pattern)?);
    let limit = usize::try_from(*cast::<CelInt>(&*limit)?.inner()).unwrap_or(usize::MAX);
    let mut all: Vec<Box<dyn Val>> = Vec::new();
    pattern.charge_for_search(text.len())?;
    for found in pattern.regex.find_iter(text).take(limit) {
        // The next search may again read to the end of the text.
        pattern.charge_for_search(text.len() - found.end())?;
        all.push(Box::new(CelString::from(found.as_str().to_owned())));
    }
    Ok(CowVal::Owned(json::list(all.into_iter())))
}
