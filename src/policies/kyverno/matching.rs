//! A rule's `match` and `exclude`.

mod filter;

use serde_json::Value;

use super::Request;
use super::source::{Excerpt, Loaded, both};
use crate::model::context::Unread;
use filter::Filter;

#[derive(Debug)]
pub struct Matcher {
    include: Block,
    exclude: Block,
}

#[derive(Debug)]
struct Block {
    needs_all: bool,
    filters: Vec<Filter>,
}

/// Judged by kinds alone, so that a rule for other kinds may use what we lack.
pub fn may_take_pods(rule: &Excerpt<'_>) -> Loaded<bool> {
    let Some(block) = rule.optional("match") else {
        return Err(rule.error("`match` is missing"));
    };
    let (needs_all, answers) = each_filter(&block, filter::may_take_pods)?;
    Ok(combine(needs_all, answers))
}

/// Kyverno reads the first of `any`, `all` and the older bare filter that is there.
fn each_filter<T>(
    block: &Excerpt<'_>,
    load: impl Fn(&Excerpt<'_>) -> Loaded<T>,
) -> Loaded<(bool, Vec<T>)> {
    const KEYS: [&str; 6] = [
        "any",
        "all",
        "resources",
        "subjects",
        "roles",
        "clusterRoles",
    ];
    block.only_keys(&KEYS)?;
    for (key, needs_all) in [("any", false), ("all", true)] {
        let filters = block.field(key).each(|filter| {
            filter.only_keys(&KEYS[2..])?;
            load(filter)
        })?;
        if !filters.is_empty() {
            return Ok((needs_all, filters));
        }
    }
    Ok((true, vec![load(block)?]))
}

fn combine(needs_all: bool, answers: impl IntoIterator<Item = bool>) -> bool {
    let mut answers = answers.into_iter();
    if needs_all {
        answers.all(|answer| answer)
    } else {
        answers.any(|answer| answer)
    }
}

impl Matcher {
    pub fn load(rule: &Excerpt<'_>) -> Loaded<Self> {
        let block = |key| {
            let (needs_all, filters) = each_filter(&rule.field(key), Filter::load)?;
            Ok(Block { needs_all, filters })
        };
        let (include, exclude): (Block, Block) = both(block("match"), block("exclude"))?;
        if include.filters.iter().any(Filter::is_empty) {
            return Err(rule
                .field("match")
                .error("`match` has an empty filter, which takes no pod"));
        }
        Ok(Self { include, exclude })
    }

    pub fn takes_creation(&self) -> bool {
        let Block { needs_all, filters } = &self.include;
        combine(*needs_all, filters.iter().map(Filter::takes_creation))
    }

    pub fn reads_namespace(&self) -> bool {
        let mut filters = self.include.filters.iter().chain(&self.exclude.filters);
        filters.any(Filter::reads_namespace)
    }

    /// Why the rule does not take this pod.
    pub fn mismatch(&self, pod: &Value, request: &Request<'_>) -> Result<Option<String>, Unread> {
        // Offline there is no requester. Kyverno's CLI then lets `subjects` match, but not exclude.
        let mut differing = None;
        let is_included = self.include.holds(|filter| {
            let difference = filter.difference(pod, request, request.user_info.is_null())?;
            differing = differing.or(difference);
            Ok(difference.is_none())
        })?;
        if !is_included {
            return Ok(Some(format!(
                "`match` differs in `{}`",
                differing.unwrap_or_default()
            )));
        }
        let is_excluded = self.exclude.holds(|filter| {
            Ok(!filter.is_empty() && filter.difference(pod, request, false)?.is_none())
        })?;
        Ok(is_excluded.then(|| "`exclude` takes the pod".to_owned()))
    }
}

impl Block {
    fn holds(&self, mut test: impl FnMut(&Filter) -> Result<bool, Unread>) -> Result<bool, Unread> {
        for filter in &self.filters {
            if test(filter)? != self.needs_all {
                return Ok(!self.needs_all);
            }
        }
        Ok(self.needs_all)
    }
}
