//! Functions on regular expressions, which policies write in Go's syntax.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::{Call, Function, Returned};
use crate::{
    expression::go_regex,
    model::budget,
    policies::kyverno::{budget::Exceeded, error::Cause},
};

/// Far beyond any pattern that a person writes; some come from the pod.
const MAX_PATTERN_BYTES: usize = 8 << 10;
const OPTIONS: go_regex::Options = go_regex::Options {
    max_bytes: 1 << 20,
    max_nesting: 250,
    reads_groups: true,
};
/// More than a set of policies has. Patterns made from a pod's values could be without number.
const MAX_CACHED: usize = 64;

const STEPS_PER_BYTE: usize = 500;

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
        spend(go_regex::steps_to_search(&regex, text.len() - whole.end()))?;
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
        spend(STEPS_PER_BYTE * pattern.len() + go_regex::steps_to_parse(pattern))?;
    }
    let regex = cached(pattern);
    if is_new || regex.is_none() {
        spend(OPTIONS.steps_to_compile(regex.as_deref()))?;
    }
    let regex =
        regex.ok_or_else(|| call.fail("the regular expression is not valid, or too large"))?;
    spend(go_regex::steps_to_search(&regex, call.text(1)?.len()))?;
    Ok(regex)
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
    let regex = Arc::new(OPTIONS.compile(pattern).ok()?);
    let mut cache = cache();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(pattern.to_owned(), Arc::clone(&regex));
    Some(regex)
}
