//! From text to a syntax tree, within limits.

use std::thread;

use cel::IdedExpr;
use cel::parser::ParseErrors;

use super::compiler::Dialect;
use super::error::{CompileError, one_line};
use super::functions;
use crate::model::budget;

/// Some fifty full lines: far more than reads well in a rule, and quick to parse.
const MAX_RULE_BYTES: usize = 4096;
/// A policy writes a whole patch as one expression.
const MAX_POLICY_BYTES: usize = 32 << 10;

/// Brackets within brackets, and links in a chain such as `a + b + c` or `a.f().g()`.
const MAX_NESTING: u16 = 32;

/// In a debug build the parser takes some 200 KiB of stack for each bracket, which no caller's
/// thread could spare. Only the pages that it touches take memory.
const PARSER_STACK_BYTES: usize = 16 << 20;

/// The prices of parsing, for the budget of the source that is being loaded.
const STEPS_TO_START: usize = 80_000;
const STEPS_PER_SYMBOL: usize = 14_000;
const BYTES_PER_SYMBOL: usize = 256;

pub fn parse(source: &str, dialect: Dialect<'_>) -> Result<IdedExpr, CompileError> {
    if source.trim().is_empty() {
        return Err(CompileError::new("the expression is empty"));
    }
    let (limit, help) = match dialect {
        Dialect::Rule => (
            MAX_RULE_BYTES,
            "split it into several preconditions or rules",
        ),
        Dialect::Policy(_) => (
            MAX_POLICY_BYTES,
            "split it into several variables or mutations",
        ),
    };
    if source.len() > limit {
        return Err(CompileError::new(format!(
            "the expression is {} bytes long, and the limit is {limit}",
            source.len()
        ))
        .with_help(help));
    }
    let symbols = count_symbols(source);
    budget::spend(STEPS_TO_START + STEPS_PER_SYMBOL * symbols)?;
    budget::keep(source.len() + BYTES_PER_SYMBOL * (symbols + 1))?;
    let env = functions::environment()?.0;
    let parse = || {
        env.parser()
            .enable_ident_escape_syntax(true)
            .max_recursion_depth(MAX_NESTING)
            .parse(source)
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, parse)
            .map_err(|error| CompileError::new(format!("cannot start the CEL parser: {error}")))?
            .join()
            .map_err(|_| CompileError::new("the CEL parser crashed on this expression"))?
            .map_err(|errors| compile_error(source, &errors))
    })
}

/// Operators and brackets outside strings: there is about one for each node of the tree.
fn count_symbols(source: &str) -> usize {
    let (bytes, mut at, mut symbols) = (source.as_bytes(), 0, 0);
    while let Some(byte) = bytes.get(at) {
        symbols += usize::from(byte.is_ascii_punctuation());
        // A quote in a comment opens no string.
        let is_quote = matches!(byte, b'\'' | b'"') && !source.contains("//");
        at = is_quote
            .then(|| end_of_string(bytes, at))
            .flatten()
            .unwrap_or(at + 1);
    }
    symbols
}

pub fn too_deep() -> CompileError {
    CompileError::new("the expression is nested too deeply")
        .with_help("split it up, or look values up in a map in place of a chain of `? :`")
}

/// Only the first error counts: the rest mostly follow from it.
fn compile_error(source: &str, errors: &ParseErrors) -> CompileError {
    if errors.to_string().contains("Recursion limit of") {
        return too_deep();
    }
    let Some(first) = errors.errors.first() else {
        return CompileError::new("syntax error in the expression");
    };
    let (line, column) = first.pos;
    let place = if source.trim_end().contains('\n') {
        format!("line {line}, column {column}")
    } else {
        format!("column {column}")
    };
    let problem = first.msg.trim_start_matches("Syntax error: ");
    // What follows is a list of the grammar's token names.
    let problem = problem.split(" expecting ").next().unwrap_or(problem);
    let ends_too_soon = problem.ends_with("'<EOF>'");
    let problem = if ends_too_soon {
        "it ends too soon"
    } else {
        problem
    };
    let error = CompileError::new(format!(
        "syntax error at {place} of `{}`: {}",
        one_line(source),
        one_line(problem)
    ));
    if source.contains("${{") {
        error.with_help("this is CEL already: leave out the `${{ }}`")
    } else {
        error
    }
}

/// Where in `text`, which follows a `${{`, the matching `}}` starts.
pub fn end_of_expression(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut open_braces = 0_usize;
    let mut in_comment = false;
    let mut at = 0;
    loop {
        match &bytes[at..] {
            [] => return None,
            [b'}', b'}', ..] if open_braces == 0 => return Some(at),
            [b'\n', ..] => in_comment = false,
            _ if in_comment => {}
            [b'/', b'/', ..] => in_comment = true,
            [b'{', ..] => open_braces += 1,
            [b'}', ..] => open_braces = open_braces.saturating_sub(1),
            [b'\'' | b'"', ..] => {
                at = end_of_string(bytes, at)?;
                continue;
            }
            _ => {}
        }
        at += 1;
    }
}

/// The offset just past the string literal whose first quote is at `start`.
fn end_of_string(bytes: &[u8], start: usize) -> Option<usize> {
    let is_raw = matches!(bytes[..start], [.., b'r' | b'R']);
    let is_triple = bytes[start..].starts_with(&[bytes[start]; 3]);
    let quotes = &bytes[start..start + if is_triple { 3 } else { 1 }];
    let mut at = start + quotes.len();
    while !bytes.get(at..)?.starts_with(quotes) {
        let is_escape = !is_raw && bytes.get(at) == Some(&b'\\');
        at += if is_escape { 2 } else { 1 };
    }
    Some(at + quotes.len())
}
