//! What job history needs to know of a rule: its version, and what it does with the values that history withholds.

mod kyverno;
mod reading;

use std::sync::OnceLock;

use serde_json::Value;

use self::reading::Reading;
use super::Definition;
use crate::model::{digest::Digest, history::reads::Read};

#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    /// Changes with the rule's content, but not with its comments or layout.
    pub version: Digest,
    /// What a Kyverno policy's queries and anchors may reach.
    queried: Box<[Read]>,
    reading: OnceLock<Box<Reading>>,
}

impl Fingerprint {
    pub fn of(definition: &Value) -> Self {
        Self {
            version: Digest::of(&definition.to_string()),
            queried: kyverno::reads(definition).into(),
            reading: OnceLock::new(),
        }
    }

    /// For a rule whose text is in two documents.
    pub fn add(&mut self, other: Self) {
        self.version = Digest::of(&format!("{}{}", self.version, other.version));
        self.queried = [std::mem::take(&mut self.queried), other.queried]
            .concat()
            .into();
    }
}

impl Definition {
    pub fn reading(&self) -> &Reading {
        (self.fingerprint.reading).get_or_init(|| Reading::of(self).into())
    }
}

/// The version of a list of rules, which changes with any of them and with their order.
pub fn version_of<'a>(rules: impl Iterator<Item = &'a Fingerprint>) -> String {
    let versions: String = rules.map(|rule| rule.version.to_string()).collect();
    Digest::of(&versions).to_string()
}
