//! One JMESPath expression, which may have `{{ }}` inside it.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::text::{Marked, Part, Text};
use crate::policies::kyverno::{
    error::{Cause, Error},
    query::{self, Query},
    scope::Scope,
    source::{Excerpt, Loaded},
    value,
};

/// Enough of an expression to find it by.
const MAX_QUOTED_CHARS: usize = 120;

#[derive(Clone, Debug)]
pub struct Expression(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    /// As its author wrote it, for errors.
    source: String,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Fixed(Query),
    /// Parsed on each use, once the inner expressions have been filled in.
    Nested(Text),
}

impl Expression {
    /// Loads a field that holds an expression with no braces around it.
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        Marked::scan(source.text()?, None)
            .and_then(|marked| Self::compile(&marked.outer, &marked))
            .map_err(|message| source.error(message))
    }

    pub(super) fn compile(body: &str, marked: &Marked) -> Result<Self, String> {
        let text = marked.text(body);
        let source = quote(&text);
        let invalid = |problem| format!("cannot read `{source}`: {problem}");
        let body = if text.has_expressions() {
            Body::Nested(marked.text(&query::normalise(body).map_err(invalid)?))
        } else {
            Body::Fixed(Query::parse(body).map_err(invalid)?)
        };
        Ok(Self(Arc::new(Compiled { source, body })))
    }

    /// Searches the subject or, with none, the variables.
    pub fn search(&self, scope: Scope<'_>, subject: Option<&Value>) -> Result<Value, Error> {
        let found = match &self.0.body {
            Body::Fixed(query) => query.search(scope, subject),
            Body::Nested(text) => Query::parse(&fill_in(text, scope)?)
                .map_err(|_| Cause::Syntax)
                .and_then(|query| query.search(scope, subject)),
        };
        found.map_err(|cause| Error::Evaluate {
            expression: self.to_string(),
            cause,
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.source)
    }
}

fn quote(text: &Text) -> String {
    let parts = text.0.iter().map(|part| match part {
        Part::Literal(literal) => literal.clone(),
        Part::Expression(inner) => format!("{{{{{inner}}}}}"),
    });
    let line = parts
        .collect::<String>()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    match line.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// A value that lands between quotes is escaped, so that it stays there.
/// The text is normalised, which leaves only JSON's kind of quotes.
fn fill_in(text: &Text, scope: Scope<'_>) -> Result<String, Error> {
    let mut filled = String::new();
    let (mut quoted, mut escaped) = (false, false);
    for part in &text.0 {
        match part {
            Part::Literal(literal) => {
                for character in literal.chars() {
                    quoted ^= character == '"' && !escaped;
                    escaped = character == '\\' && !escaped;
                }
                filled.push_str(literal);
            }
            Part::Expression(inner) => {
                let found = inner.search(scope, None)?;
                if quoted {
                    filled.push_str(&query::escape(&value::text(&found)));
                } else {
                    filled.push_str(&value::text(&found));
                }
            }
        }
    }
    Ok(filled)
}
