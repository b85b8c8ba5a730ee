//! Finds the rules that may match a pod without looking at those for other namespaces, scale sets and repositories.
//!
//! Each rule is filed under the literal prefixes of one key's globs: the key that the fewest other rules share.

use std::collections::{BTreeSet, HashMap};

use super::{Key, Rule};
use crate::model::facts::Facts;

const KEYS: [Key; 3] = [Key::Namespaces, Key::ScaleSets, Key::Repositories];

#[derive(Debug, Default)]
pub struct Index {
    unfiled: Vec<usize>,
    tables: [Table; KEYS.len()],
}

#[derive(Debug, Default)]
struct Table {
    by_prefix: HashMap<String, Vec<usize>>,
    lengths: BTreeSet<usize>,
    all: Vec<usize>,
}

impl Index {
    pub fn new(rules: &[Rule]) -> Self {
        let prefixes: Vec<_> = rules
            .iter()
            .map(|rule| KEYS.map(|key| prefixes(rule, key)))
            .collect();
        let mut crowds: [HashMap<&str, usize>; KEYS.len()] = Default::default();
        for (table, prefixes) in prefixes.iter().flat_map(|by_key| by_key.iter().enumerate()) {
            for prefix in prefixes {
                *crowds[table].entry(prefix).or_default() += 1;
            }
        }
        let mut index = Self::default();
        for (rule, by_key) in prefixes.iter().enumerate() {
            let crowd = |table: usize| {
                by_key[table]
                    .iter()
                    .map(|prefix| crowds[table][prefix.as_str()])
                    .max()
            };
            match (0..KEYS.len())
                .filter_map(|table| Some((crowd(table)?, table)))
                .min()
            {
                Some((_, table)) => index.tables[table].file(rule, &by_key[table]),
                None => index.unfiled.push(rule),
            }
        }
        index
    }

    pub fn candidates(&self, namespace: &str, facts: &Facts) -> Vec<usize> {
        let repository = facts
            .job
            .known()
            .map(|job| job.repository.to_ascii_lowercase());
        let mut found = self.unfiled.clone();
        for (table, value) in
            self.tables
                .iter()
                .zip([Some(namespace), facts.scale_set(), repository.as_deref()])
        {
            match value {
                Some(value) => found.extend(
                    table
                        .lengths
                        .range(..=value.len())
                        .filter_map(|&length| table.by_prefix.get(value.get(..length)?))
                        .flatten(),
                ),
                // Each of these must get its chance to wait for the fact, or to miss it.
                None => found.extend(&table.all),
            }
        }
        // A stable sort, because it is quick on runs that are in order already.
        #[expect(clippy::stable_sort_primitive)]
        found.sort();
        found.dedup();
        found
    }
}

impl Table {
    fn file(&mut self, rule: usize, prefixes: &[String]) {
        self.all.push(rule);
        for prefix in prefixes {
            self.lengths.insert(prefix.len());
            self.by_prefix.entry(prefix.clone()).or_default().push(rule);
        }
    }
}

/// None where the key does not narrow things down.
fn prefixes(rule: &Rule, key: Key) -> Vec<String> {
    if let (Key::Namespaces, Some(namespace)) = (key, rule.owner.tenant()) {
        return vec![namespace.to_owned()];
    }
    let globs = rule.matches.globs(key);
    let prefixes: Vec<_> = globs
        .into_iter()
        .flat_map(crate::text::glob::Globs::prefixes)
        .collect();
    if prefixes.iter().any(String::is_empty) {
        Vec::new()
    } else {
        prefixes
    }
}
