//! The hooks read one template for a pod, so one owner may not have two for it.

use super::problem;
use crate::{
    rules::{Key, Rule, RuleSet},
    text::{
        diagnostic::{Diagnostic, Problem},
        glob::Globs,
        yaml::Trail,
    },
};

/// The characters that may be compared. A tenant writes the globs, and pairs of them grow with the square.
const MAX_WORK: usize = 50_000_000;

/// The loader finds a second template in one source. This finds one in another.
pub fn find_second(rules: &RuleSet, is_new: impl Fn(&Rule) -> bool) -> Vec<Problem> {
    let all = rules.all().iter();
    let templates: Vec<_> = all.filter(|rule| rule.is_hook_template).collect();
    let mut work = 0_usize;
    let second = |rule: &Rule| {
        let first = templates.iter().find(|other| {
            (other.rank < rule.rank || !is_new(other))
                && other.owner == rule.owner
                && other.source != rule.source
                && share_a_scale_set(rule, other, &mut work)
        })?;
        let message = format!(
            "this template and {} of {} apply to the same pods, but the hooks read only one",
            first.name, first.source
        );
        let help =
            "give each template its own scale sets, or turn one into a rule with podtailor import";
        Some(problem(
            rule,
            Diagnostic::never_works(&Trail::Root, message).advise(help),
        ))
    };
    let new = templates.iter().copied().filter(|rule| is_new(rule));
    new.filter_map(second).collect()
}

fn share_a_scale_set(one: &Rule, other: &Rule, work: &mut usize) -> bool {
    let [Some(one), Some(other)] = [one, other].map(|rule| rule.matches.globs(Key::ScaleSets))
    else {
        return true;
    };
    if *work > MAX_WORK {
        return false;
    }
    let length = |globs: &Globs| {
        globs
            .patterns()
            .map(|pattern| pattern.len() + 1)
            .sum::<usize>()
    };
    *work = work.saturating_add(length(one).saturating_mul(length(other)));
    *work <= MAX_WORK && one.surely_overlap(other)
}
