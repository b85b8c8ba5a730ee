//! Rewrites Kyverno's dialect into the one that the `jmespath` crate reads, and refuses what we cannot run.

use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

use crate::policies::kyverno::functions;

/// Parsing and evaluation recurse. This many operators in a chain fit a 2 MiB stack, even unoptimised.
const MAX_HEIGHT: usize = 256;
/// A bracket takes about as much stack as this many operators.
const BRACKET_HEIGHT: usize = 4;

/// Only a value from the pod can make an expression this long, and its tokens take far more memory.
const MAX_BYTES: usize = 1 << 20;

/// An open bracket, and a bound on how tall the tree inside it is.
#[derive(Default)]
struct Level {
    is_hash: bool,
    /// Since the last comma: the operators, and the tallest bracket.
    chain: usize,
    tallest_inner: usize,
    tallest_before: usize,
}

impl Level {
    fn height(&self) -> usize {
        self.tallest_before.max(self.chain + self.tallest_inner)
    }
}

/// The inside of a JSON string that can stand in a literal or a quoted name.
pub fn escape(text: &str) -> String {
    let json = Value::from(text).to_string();
    json[1..json.len() - 1].replace('`', r"\u0060")
}

/// Raw strings become JSON literals, and the commas that Kyverno lets a hash omit are put in.
pub fn normalise(text: &str) -> Result<String, String> {
    if text.len() > MAX_BYTES {
        return Err("it is longer than 1 MiB".to_owned());
    }
    let mut normal = String::new();
    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    // Where the last name began, until a colon has made it a key.
    let mut name_start = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\'' => {
                normal.extend(["`\"", &escape(&raw_string(&mut characters)?), "\"`"]);
                continue;
            }
            '"' | '`' => {
                name_start = Some(normal.len());
                copy_quoted(character, &mut characters, &mut normal);
                continue;
            }
            _ if is_word(character) => {
                let start = *name_start.insert(normal.len());
                normal.push(character);
                normal.extend(std::iter::from_fn(|| characters.next_if(|c| is_word(*c))));
                check_name(&normal, start, characters.clone())?;
                continue;
            }
            ':' if level.is_hash => {
                if let Some(start) = name_start.take()
                    && !normal[..start].trim_end().ends_with(['{', ','])
                {
                    normal.insert(start, ',');
                }
            }
            '(' | '[' | '{' => {
                level.chain += BRACKET_HEIGHT;
                outer.push(std::mem::take(&mut level));
                level.is_hash = character == '{';
            }
            ')' | ']' | '}' => {
                let height = level.height();
                level = outer
                    .pop()
                    .ok_or(format!("nothing opens this `{character}`"))?;
                level.tallest_inner = level.tallest_inner.max(height);
            }
            ',' => {
                level.tallest_before = level.height();
                (level.chain, level.tallest_inner) = (0, 0);
            }
            '*' => level.chain += BRACKET_HEIGHT,
            '.' | '|' | '&' | '!' | '=' | '<' | '>' => level.chain += 1,
            _ => {}
        }
        if level.height() + outer.len() * BRACKET_HEIGHT > MAX_HEIGHT {
            return Err("it is nested too deeply".to_owned());
        }
        normal.push(character);
    }
    if outer.is_empty() {
        Ok(normal)
    } else {
        Err("a bracket is not closed".to_owned())
    }
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn check_name(normal: &str, start: usize, mut rest: Peekable<Chars<'_>>) -> Result<(), String> {
    let (before, name) = normal.split_at(start);
    if rest.find(|c| !c.is_whitespace()) == Some('(') && !functions::exists(name) {
        return Err(format!("the function `{name}` is not supported"));
    }
    if before.ends_with("request.") && matches!(name, "roles" | "clusterRoles") {
        return Err(format!(
            "`request.{name}` is not supported: podtailor does not read role bindings"
        ));
    }
    Ok(())
}

/// Only a quote can be escaped; any other backslash is itself.
fn raw_string(characters: &mut Peekable<Chars<'_>>) -> Result<String, String> {
    let mut string = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\'' => return Ok(string),
            '\\' => string.push(characters.next_if_eq(&'\'').unwrap_or('\\')),
            _ => string.push(character),
        }
    }
    Err("a string is not closed".to_owned())
}

fn copy_quoted(quote: char, characters: &mut Peekable<Chars<'_>>, normal: &mut String) {
    normal.push(quote);
    while let Some(character) = characters.next() {
        normal.push(character);
        if character == quote {
            return;
        }
        if character == '\\' {
            normal.extend(characters.next());
        }
    }
}
