//! What a compiled rule does with the values that history withholds.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    expression::Template,
    model::history::{
        place::{Place, is_name},
        reads::{Read, ReadObject, Selector, Spill, Usage},
    },
    patch::merge::Slot,
    rules::{Action, Condition, Definition},
    text::{
        glob::{Globs, WILDCARDS},
        json::Json,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// All that can change what the rule does. What its messages read is not among them.
    pub reads: Vec<Read>,
    pub spill: Spill,
    /// Whether a literal in one of its expressions may be a secret, or be compared with one.
    pub has_private_literals: bool,
    /// For a rule that spills: the keys and shown values that its patches spell out.
    pub spelt: BTreeSet<Box<str>>,
}

impl Reading {
    pub(super) fn of(rule: &Definition) -> Self {
        let mut reading = Self::default();
        for (_, condition) in rule.conditions() {
            if let Condition::Env(name, globs) = condition {
                reading.match_variable(name, globs);
            }
        }
        let checks = rule.validations.iter().flat_map(|all| &all.checks);
        let conditions = rule
            .preconditions
            .iter()
            .chain(checks.map(|check| &check.expression));
        for condition in conditions {
            reading.reads.extend_from_slice(condition.withheld_reads());
            reading.has_private_literals |= !condition.withheld_reads().is_empty();
        }
        for action in &rule.actions {
            match action {
                Action::Merge(patch) => {
                    patch.each_template(Place::Pod, &mut |template, slot| {
                        reading.write(template, slot);
                    });
                }
                Action::JsonPatch(patch) => {
                    patch.each_template(&mut |template, slot| reading.write(template, slot));
                    for (path, is_copied) in patch.sources() {
                        reading.point_at(&path, is_copied);
                    }
                }
                Action::Policy(policy) => {
                    let reads = policy
                        .withheld_reads()
                        .into_iter()
                        .chain(&rule.fingerprint.queried);
                    reading.reads.extend(reads.cloned());
                    reading.has_private_literals = true;
                    if reading.reads.iter().any(|read| read.usage == Usage::Whole) {
                        reading.spill = Spill::Names;
                    }
                }
                _ => {}
            }
        }
        if reading.spill != Spill::Nowhere {
            for mut outline in rule.outlines() {
                Place::Pod.withhold(&mut outline);
                reading.spell(&outline);
            }
        }
        reading
    }

    fn match_variable(&mut self, name: &str, globs: &Globs) {
        let (patterns, literals): (Vec<_>, Vec<_>) =
            globs.patterns().partition(|glob| glob.contains(WILDCARDS));
        // Any value that is withheld matches these.
        if patterns
            .iter()
            .any(|glob| matches!(glob.as_str(), "*" | "?*" | "*?"))
        {
            return;
        }
        let compared = Usage::Compared(literals.into_iter().map(Into::into).collect());
        let usages = [
            Some(compared),
            (!patterns.is_empty()).then_some(Usage::Whole),
        ];
        let usages = usages.into_iter().flatten();
        (self.reads).extend(usages.filter_map(|usage| Read::of_variable(name, usage)));
    }

    fn write(&mut self, template: &Template, slot: Slot<'_>) {
        self.reads.extend(template.withheld_reads().cloned());
        let spill = match slot {
            Slot::Value(Place::Withheld | Place::Amount, _) => Spill::Nowhere,
            Slot::Value(_, field) if !is_name(field) => Spill::Values,
            _ => Spill::Names,
        };
        if template.passes_on_withheld() {
            self.spill = self.spill.max(spill);
        }
        let is_shown = matches!(slot, Slot::Value(place, _) if place.is_structural());
        self.has_private_literals |= !is_shown || template.withheld_reads().next().is_some();
    }

    /// A JSON patch tests or copies what is at `path`.
    fn point_at(&mut self, path: &[Option<&str>], is_copied: bool) {
        let steps = path.iter().map(|step| match step {
            Some(index) if index.parse::<usize>().is_ok() => Selector::Item,
            Some(key) => Selector::key(key),
            None => Selector::Any,
        });
        if let Some(read) = Read::new(ReadObject::Pod, steps.collect(), Usage::Whole) {
            self.reads.push(read);
            if is_copied {
                self.spill = Spill::Names;
            }
        }
    }

    fn spell(&mut self, outline: &Value) {
        self.spelt.extend(outline.as_str().map(Into::into));
        self.spelt
            .extend(outline.as_number().map(|number| number.to_string().into()));
        outline.items().iter().for_each(|item| self.spell(item));
        for (key, value) in outline.entries() {
            self.spelt.insert(key.as_str().into());
            self.spell(value);
        }
    }
}
