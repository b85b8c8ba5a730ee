//! `regex.extract`, `regex.extractAll` and `regex.replace`.

use cel::common::types::{CelInt, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex_automata::util::captures::Captures;

use super::Pattern;
use crate::expression::functions::{Arguments, Returned, any, cast, failure, unpack};
use crate::expression::{budget, json};

pub fn declare_functions(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload("@regex.extract", "first", any(2), |arguments| {
        let first = extract("regex.extract", arguments, 1)?.pop();
        Ok(CowVal::owned(
            first.map_or_else(CelOptional::none, CelOptional::of),
        ))
    })?;
    env.add_overload("@regex.extractAll", "all", any(2), |arguments| {
        let all = extract("regex.extractAll", arguments, usize::MAX)?;
        Ok(CowVal::Owned(json::list(all.into_iter())))
    })?;
    env.add_overload("@regex.replace", "limited", any(4), replace)?;
    env.add_overload("@regex.replace", "all", any(3), |mut arguments| {
        arguments.push(CowVal::owned(CelInt::from(-1)));
        replace(arguments)
    })
}

fn each_match(
    pattern: &Pattern,
    text: &str,
    limit: usize,
    mut visit: impl FnMut(&Captures) -> Result<(), ExecutionError>,
) -> Result<(), ExecutionError> {
    pattern.charge_for_search(text.len())?;
    let mut cache = pattern.0.create_cache();
    for found in pattern.0.captures_iter(&mut cache, text).take(limit) {
        // The next search may again read to the end of the text.
        pattern.charge_for_search(text.len() - found.get_match().map_or(0, |whole| whole.end()))?;
        visit(&found)?;
    }
    Ok(())
}

fn group<'t>(text: &'t str, found: &Captures, number: usize) -> &'t str {
    found
        .get_group(number)
        .map_or("", |span| &text[span.range()])
}

/// The pattern's one group in each match, or without a group the whole match.
fn extract<'v>(
    function: &str,
    arguments: Arguments<'_, 'v>,
    limit: usize,
) -> Result<Vec<Box<dyn Val + 'v>>, ExecutionError> {
    let [text, pattern] = unpack(arguments)?;
    let (text, pattern) = (
        cast::<CelString>(&*text)?.inner(),
        cast::<Pattern>(&*pattern)?,
    );
    let last = pattern.0.get_nfa().group_info().all_group_len() - 1;
    if last > 1 {
        return Err(failure(function));
    }
    let mut all: Vec<Box<dyn Val>> = Vec::new();
    each_match(pattern, text, limit, |found| {
        let part = group(text, found, last);
        if last == 0 || !part.is_empty() {
            all.push(Box::new(CelString::from(part.to_owned())));
        }
        Ok(())
    })?;
    Ok(all)
}

/// In the replacement, `\1` stands for a group and `\\` for a backslash.
fn replace<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text, pattern, replacement, limit] = unpack(arguments)?;
    let (text, pattern) = (
        cast::<CelString>(&*text)?.inner(),
        cast::<Pattern>(&*pattern)?,
    );
    let replacement = cast::<CelString>(&*replacement)?.inner();
    let limit = usize::try_from(*cast::<CelInt>(&*limit)?.inner()).unwrap_or(usize::MAX);
    let (mut result, mut copied) = (String::new(), 0);
    each_match(pattern, text, limit, |found| {
        let whole = found
            .get_match()
            .map_or(copied..copied, |whole| whole.range());
        budget::charge(replacement.len() + replacement.matches('\\').count() * whole.len())?;
        result.push_str(&text[copied..whole.start]);
        copied = whole.end;
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            if character != '\\' {
                result.push(character);
                continue;
            }
            let escaped = characters.next();
            match escaped
                .and_then(|digit| digit.to_digit(10))
                .map(|number| number as usize)
            {
                Some(number) if number < found.group_len() => {
                    result.push_str(group(text, found, number));
                }
                _ if escaped == Some('\\') => result.push('\\'),
                _ => return Err(failure("regex.replace")),
            }
        }
        Ok(())
    })?;
    Ok(CowVal::owned(CelString::from(result + &text[copied..])))
}
