//! Finds the `{{ }}` in a string, innermost first.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Expression, Template};
use crate::policies::kyverno::error::Error;
use crate::policies::kyverno::references::Place;
use crate::policies::kyverno::scope::Scope;
use crate::policies::kyverno::value;

/// Private-use characters around an expression's number, which YAML and JMESPath strings pass through.
const MARK_START: char = '\u{e000}';
const MARK_END: char = '\u{e001}';
/// Real policies nest two or three deep. Rendering recurses once for each level.
const MAX_NESTING: usize = 8;

#[derive(Debug)]
pub struct Text(pub(super) Vec<Part>);

#[derive(Debug)]
pub(super) enum Part {
    Literal(String),
    Expression(Expression),
}

/// A string in which marks stand for the expressions.
pub struct Marked {
    pub outer: String,
    expressions: Vec<Expression>,
    /// The marks that follow a quote.
    quoted: HashSet<String>,
}

impl Marked {
    pub fn scan(text: &str, place: Option<Place<'_>>) -> Result<Self, String> {
        if text.contains([MARK_START, MARK_END]) {
            return Err("the characters U+E000 and U+E001 are reserved".to_owned());
        }
        let mut marked = Self {
            outer: text.to_owned(),
            expressions: Vec::new(),
            quoted: HashSet::new(),
        };
        for _ in 0..=MAX_NESTING {
            if !marked.mark_innermost(place)? {
                marked.outer = marked.outer.replace(r"\{{", "{{");
                return Ok(marked);
            }
        }
        Err(format!("variables are nested more than {MAX_NESTING} deep"))
    }

    /// Says whether there were any.
    fn mark_innermost(&mut self, place: Option<Place<'_>>) -> Result<bool, String> {
        let before = self.expressions.len();
        let text = std::mem::take(&mut self.outer);
        let mut rest = text.as_str();
        while let Some(start) = rest.find("{{") {
            self.outer.push_str(&rest[..start]);
            let inside = &rest[start + 2..];
            let Some(end) = closing(inside).filter(|_| !self.outer.ends_with('\\')) else {
                self.outer.push('{');
                rest = &rest[start + 1..];
                continue;
            };
            // `{{-` asks that the result not be scanned again, and here none is.
            let body = inside[..end].trim().trim_start_matches('-').trim();
            let body = match place {
                Some(place) if body == "@" => Cow::from(place.in_pod()?),
                _ => body.into(),
            };
            let mark = format!("{MARK_START}{}{MARK_END}", self.expressions.len());
            self.expressions.push(Expression::compile(&body, self)?);
            if self.outer.ends_with(['"', '\'']) {
                self.quoted.insert(mark.clone());
            }
            self.outer.push_str(&mark);
            rest = &inside[end + 2..];
        }
        self.outer.push_str(rest);
        Ok(self.expressions.len() > before)
    }

    pub fn is_unquoted(&self, piece: &str) -> bool {
        !self.quoted.contains(piece)
    }

    /// Puts the expressions back into a piece of the marked string.
    pub fn text(&self, piece: &str) -> Text {
        let parts = piece.split([MARK_START, MARK_END]).enumerate();
        let parts = parts
            .filter(|(_, part)| !part.is_empty())
            .map(|(position, part)| {
                let number = part.parse::<usize>().ok().filter(|_| position % 2 == 1);
                match number.and_then(|number| self.expressions.get(number)) {
                    Some(expression) => Part::Expression(expression.clone()),
                    None => Part::Literal(part.to_owned()),
                }
            });
        Text(parts.collect())
    }
}

/// Where the `}}` is, if what comes before it has only single pairs of braces.
fn closing(inside: &str) -> Option<usize> {
    let mut in_pair = false;
    for (at, brace) in inside.match_indices(['{', '}']) {
        match (brace, in_pair) {
            ("{", true) => return None,
            ("}", false) => return inside[at..].starts_with("}}").then_some(at),
            _ => in_pair = !in_pair,
        }
    }
    None
}

impl Text {
    pub fn has_expressions(&self) -> bool {
        self.0
            .iter()
            .any(|part| matches!(part, Part::Expression(_)))
    }

    /// `alone` says what an expression with nothing around it becomes.
    pub fn into_template(self, alone: fn(Expression) -> Template) -> Template {
        match self.0.as_slice() {
            [Part::Expression(expression)] => alone(expression.clone()),
            _ => Template::Text(self),
        }
    }

    pub fn outline(&self, stand_in: &str) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Literal(text) => text,
            Part::Expression(_) => stand_in,
        });
        parts.collect()
    }

    pub fn render(&self, scope: Scope<'_>) -> Result<String, Error> {
        let mut rendered = String::new();
        for part in &self.0 {
            match part {
                Part::Literal(text) => {
                    scope.budget().spend(text.len())?;
                    rendered.push_str(text);
                }
                Part::Expression(expression) => {
                    rendered.push_str(&value::text(&expression.search(scope, None)?));
                }
            }
        }
        Ok(rendered)
    }
}
