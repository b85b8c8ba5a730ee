//! Functions on regular expressions, which policies write in Go's syntax.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex_automata::nfa::thompson::{self, pikevm::PikeVM};

use super::{Call, Function, Returned};
use crate::{
    expression::caseless,
    model::budget,
    policies::kyverno::{budget::Exceeded, error::Cause},
};

/// Far beyond any pattern that a person writes; some come from the pod.
const MAX_PATTERN_BYTES: usize = 8 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// More than a set of policies has. Patterns made from a pod's values could be without number.
const MAX_CACHED: usize = 64;

const STEPS_PER_BYTE: usize = 500;
const STEPS_PER_COMPILED_BYTE: usize = 20;

pub const ALL: &[Function] = &[
    ("regex_match", 2, |call| {
        let regex = compile(call)?;
        Ok(regex
            .is_match(&mut regex.create_cache(), &*call.text(1)?)
            .into())
    }),
    ("regex_replace_all", 3, |call| {
        replace_all(call, &call.text(2)?)
    }),
    ("regex_replace_all_literal", 3, |call| {
        replace_all(call, &call.text(2)?.replace('$', "$$"))
    }),
];

fn replace_all(call: &Call<'_>, replacement: &str) -> Returned {
    let text = call.text(1)?;
    let references = replacement.matches('$').count();
    let mut replaced = String::new();
    let mut copied = 0;
    let regex = compile(call)?;
    for captures in regex.captures_iter(&mut regex.create_cache(), &*text) {
        let Some(whole) = captures.get_match() else {
            continue;
        };
        call.budget
            .spend(replacement.len() + references.saturating_mul(whole.len()))?;
        pay_for_search(&regex, text.len() - whole.end())?;
        replaced.push_str(&text[copied..whole.start()]);
        captures.interpolate_string_into(&text, replacement, &mut replaced);
        copied = whole.end();
    }
    Ok((replaced + &text[copied..]).into())
}

/// The pattern of `call`, with the first search of its text paid for.
fn compile(call: &Call<'_>) -> Result<Arc<PikeVM>, Cause> {
    let pattern = call.string(0)?;
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(call.fail("the regular expression is longer than 8 KiB"));
    }
    let is_new = call.budget.is_new_pattern(pattern);
    if is_new {
        spend(STEPS_PER_BYTE * pattern.len() + caseless::steps(&translate(pattern)))?;
    }
    let regex = cached(pattern);
    let bytes = regex
        .as_ref()
        .map_or(MAX_COMPILED_BYTES, |regex| regex.get_nfa().memory_usage());
    if is_new || regex.is_none() {
        spend(STEPS_PER_COMPILED_BYTE * bytes)?;
    }
    let regex =
        regex.ok_or_else(|| call.fail("the regular expression is not valid, or too large"))?;
    pay_for_search(&regex, call.text(1)?.len())?;
    Ok(regex)
}

/// One search cannot be interrupted. At worst it copies every group's span in every state, for every byte.
fn pay_for_search(regex: &PikeVM, bytes: usize) -> Result<(), Exceeded> {
    let nfa = regex.get_nfa();
    let per_byte = nfa.states().len() * (nfa.group_info().slot_len() + 2);
    spend(per_byte.saturating_mul(bytes + 16))
}

fn spend(steps: usize) -> Result<(), Exceeded> {
    Ok(budget::spend(steps)?)
}

/// Compiling costs a hundred times what matching a name does, so the results are kept.
fn cached(pattern: &str) -> Option<Arc<PikeVM>> {
    static CACHE: Mutex<BTreeMap<String, Arc<PikeVM>>> = Mutex::new(BTreeMap::new());
    let cache = || CACHE.lock();

    if let Some(regex) = cache().get(pattern) {
        return Some(Arc::clone(regex));
    }
    let limit = thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let regex = Arc::new(
        PikeVM::builder()
            .thompson(limit)
            .build(&translate(pattern))
            .ok()?,
    );
    let mut cache = cache();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(pattern.to_owned(), Arc::clone(&regex));
    Some(regex)
}

/// Go's classes are ASCII, and it takes literally several characters that mean something in Rust.
fn translate(pattern: &str) -> String {
    let mut translated = String::new();
    let mut in_class = false;
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let (length, piece) = match first {
            '\\' => translate_escape(rest, in_class),
            '[' if !in_class => {
                in_class = true;
                // A `]` that comes first does not close the class.
                let opening = ["[^]", "[]", "["].into_iter().find(|o| rest.starts_with(o));
                (opening.map_or(1, str::len), None)
            }
            '[' if rest.starts_with("[:") => (rest.find(":]").map_or(1, |end| end + 2), None),
            '[' | '&' | '~' if in_class => (1, Some(format!("\\{first}"))),
            ']' => {
                in_class = false;
                (1, None)
            }
            '{' if !is_repetition(&rest[1..]) => (1, Some(r"\{".to_owned())),
            _ => (first.len_utf8(), None),
        };
        translated.push_str(piece.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    translated
}

/// How long the escape at the start is, and what it becomes if it changes.
fn translate_escape(text: &str, in_class: bool) -> (usize, Option<String>) {
    let Some(letter) = text[1..].chars().next() else {
        return (1, None);
    };
    let class = match letter.to_ascii_lowercase() {
        'd' => "digit",
        's' => "space",
        'w' => "word",
        '<' | '>' => return (2, Some(letter.to_string())),
        'q' => {
            let literal = text[2..].split(r"\E").next().unwrap_or_default();
            return (
                text.len().min(literal.len() + 4),
                Some(regex_syntax::escape(literal)),
            );
        }
        'p' | 'x' if text[2..].starts_with('{') => {
            return (text.find('}').map_or(2, |end| end + 1), None);
        }
        _ => return (1 + letter.len_utf8(), None),
    };
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let class = format!("[[:{negation}{class}:]]");
    if in_class && text[2..].starts_with('-') {
        return (3, Some(class + r"\-"));
    }
    (2, Some(class))
}

fn is_repetition(after_brace: &str) -> bool {
    let rest = after_brace.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    after_brace.starts_with(|c: char| c.is_ascii_digit()) && rest.starts_with('}')
}
