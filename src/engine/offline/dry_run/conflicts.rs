//! Pairs of rules that are each right alone, and get in each other's way on a pod that both match.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Trial, problem, samples, subject, try_on};
use crate::{
    engine::{Effort, accounts::Accounts, offline::scenario::Scenario, validate},
    model::{pod, quantity::Quantity},
    patch::{merge::Patch, writes},
    rules::{Action, Rule, RuleSet},
    text::{
        diagnostic::{Diagnostic, Problem},
        json::Json,
        yaml::Trail,
    },
};

/// Pairs grow with the square of the rules, so only so many are compared, and fewer are run.
const MAX_COMPARED: usize = 2_000_000;
const MAX_TRIED: usize = 200;
/// The API server passes on no more warnings than this.
const MAX_REPORTED: usize = 16;

/// What a rule spells out that another may contradict. It takes far less to compare than to run.
#[derive(Default)]
struct ConflictSummary {
    largest_requests: BTreeMap<String, Quantity>,
    smallest_limits: BTreeMap<String, Quantity>,
    /// The names of init containers, and of the others.
    names: [BTreeSet<String>; 2],
}

pub fn find(rules: &RuleSet, is_new: impl Fn(&Rule) -> bool) -> Vec<Problem> {
    let acting = rules
        .all()
        .iter()
        .filter(|rule| !rule.is_audit() && !rule.denies());
    let mut all: Vec<_> = acting
        .map(|rule| (rule, is_new(rule), Some(ConflictSummary::of(rule))))
        .collect();
    // What contradicts no rule at all need not be compared with each.
    let mut together = ConflictSummary::default();
    for stakes in all.iter().filter_map(|(.., stakes)| stakes.as_ref()) {
        together.add(stakes);
    }
    for (.., stakes) in &mut all {
        stakes.take_if(|stakes| !stakes.conflict(&together));
    }
    let new = all.iter().filter(|(_, is_new, _)| *is_new);
    let pairs = new.flat_map(|new| all.iter().map(move |other| (new, other)));
    let suspects = pairs
        .take(MAX_COMPARED)
        .filter(|((rule, _, own), (other, is_new, theirs))| {
            (!is_new || other.rank < rule.rank)
                && (rule.owner != other.owner
                    || rule.validations.is_some()
                    || other.validations.is_some()
                    || (own.as_ref().zip(theirs.as_ref()))
                        .is_some_and(|(own, theirs)| own.conflict(theirs)))
                && may_meet(rule, other)
        });
    let mut accounts = Accounts::new(Effort::Full);
    let conflicts = suspects
        .take(MAX_TRIED)
        .filter_map(|((rule, ..), (other, ..))| {
            let sample = samples(rule)
                .find(|sample| samples(other).any(|same| std::ptr::eq(same, *sample)))?;
            let mut pair = [*rule, *other];
            pair.sort_by_key(|rule| rule.rank);
            let conflict =
                between(pair, sample, rules, &mut accounts).filter(|_| !accounts.ran_out)?;
            let message = format!(
                "on a pod that the rule {} of {} matches too, {conflict}",
                other.name, other.source
            );
            Some(problem(rule, Diagnostic::warning(&Trail::Root, message)))
        });
    conflicts.take(MAX_REPORTED).collect()
}

fn may_meet(one: &Rule, other: &Rule) -> bool {
    let reaches =
        |rule: &Rule, other: &Rule| rule.owner.tenant().is_none_or(|own| other.reaches(own));
    reaches(one, other) && reaches(other, one) && one.matches.may_overlap(&other.matches)
}

/// `pair` is in the order in which the rules run.
fn between(
    pair: [&Rule; 2],
    sample: &Scenario,
    rules: &RuleSet,
    accounts: &mut Accounts,
) -> Option<String> {
    let mut run = |selected: &[&Rule]| {
        let selected: Vec<_> = selected
            .iter()
            .map(|rule| &rules.all()[rule.rank])
            .collect();
        let mut trial = try_on(sample, &selected, rules, accounts);
        validate::pod(
            &trial.pod,
            &[],
            &subject(sample),
            &mut trial.journal,
            accounts,
        )
        .ok();
        trial
    };
    let refusal = |trial: &Trial<'_>| {
        let failure = trial
            .failures
            .first()
            .map(|failure| format!("rule {}: {}", failure.rule.name, failure.cause));
        failure.or_else(|| trial.journal.denial.as_ref().map(ToString::to_string))
    };
    let (first, second, both) = (run(&pair[..1]), run(&pair[1..]), run(&pair));
    if refusal(&first).or_else(|| refusal(&second)).is_some() {
        return None;
    }
    if let Some(refusal) = refusal(&both) {
        return Some(format!("the pod is refused: {refusal}"));
    }
    let is_own = |warning: &&String| {
        [&first, &second]
            .iter()
            .any(|alone| alone.journal.warnings.contains(warning))
    };
    if let Some(repair) = both
        .journal
        .warnings
        .iter()
        .find(|warning| !is_own(warning))
    {
        return Some(repair.clone());
    }
    // Between one owner's rules, a later value that replaces an earlier one is the usual way to refine it.
    let written = first
        .journal
        .writes
        .all()
        .into_iter()
        .filter(|_| pair[0].owner != pair[1].owner);
    let mut paths = written.map(|(path, _)| path);
    let replaced = paths.find(|path| {
        let (own, result) = (
            writes::value_at(&first.pod, path),
            writes::value_at(&both.pod, path),
        );
        !own.is_object() && !own.is_array() && own != result
    })?;
    Some(format!(
        "the operator's rule {} replaces {replaced}",
        pair[1].name
    ))
}

impl ConflictSummary {
    fn of(rule: &Rule) -> Self {
        let mut stakes = Self::default();
        for action in &rule.actions {
            match action {
                Action::Merge(patch) => {
                    for (index, list) in pod::CONTAINER_LISTS.into_iter().enumerate() {
                        let containers = patch.at(&["spec", list]).map(Patch::outline);
                        stakes.note(index, &containers.unwrap_or_default());
                    }
                }
                Action::JsonPatch(patch) => {
                    for pod in patch.outlines() {
                        for (index, list) in pod::CONTAINER_LISTS.into_iter().enumerate() {
                            stakes.note(index, &pod["spec"][list]);
                        }
                    }
                }
                _ => {}
            }
        }
        stakes
    }

    fn note(&mut self, list: usize, containers: &Value) {
        for container in containers.items() {
            self.names[list].extend(container["name"].as_str().map(str::to_owned));
            let amounts = |side| {
                let amounts = container["resources"][side].entries();
                amounts.filter_map(|(resource, amount)| {
                    Some((resource.clone(), Quantity::of(amount)?))
                })
            };
            self.note_amounts(amounts("requests"), amounts("limits"));
        }
    }

    fn note_amounts(
        &mut self,
        requests: impl IntoIterator<Item = (String, Quantity)>,
        limits: impl IntoIterator<Item = (String, Quantity)>,
    ) {
        for (resource, amount) in requests {
            let largest = self.largest_requests.entry(resource).or_insert(amount);
            *largest = amount.max(*largest);
        }
        for (resource, amount) in limits {
            let smallest = self.smallest_limits.entry(resource).or_insert(amount);
            *smallest = amount.min(*smallest);
        }
    }

    fn add(&mut self, other: &Self) {
        self.note_amounts(
            other.largest_requests.clone(),
            other.smallest_limits.clone(),
        );
        for (own, theirs) in self.names.iter_mut().zip(&other.names) {
            own.extend(theirs.iter().cloned());
        }
    }

    /// It takes time in the size of `self`, however large `other` is.
    fn conflict(&self, other: &Self) -> bool {
        let is_over = |(resource, request)| {
            other
                .smallest_limits
                .get(resource)
                .is_some_and(|limit| request > limit)
        };
        let is_under = |(resource, limit)| {
            other
                .largest_requests
                .get(resource)
                .is_some_and(|request| request > limit)
        };
        let shares_a_name = |own: usize, theirs: usize| {
            self.names[own]
                .iter()
                .any(|name| other.names[theirs].contains(name))
        };
        self.largest_requests.iter().any(is_over)
            || self.smallest_limits.iter().any(is_under)
            || shares_a_name(0, 1)
            || shares_a_name(1, 0)
    }
}
