//! What a replica remembers of a pod that it admitted.

use std::{fmt::Write, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    engine,
    model::{
        facts::Runner,
        history::{COMPUTED_ANNOTATION, Outcome, field_of, place::WITHHELD},
        pod,
    },
    text::json::Json,
};

/// Fields that name an object which must exist, with that object's kind.
const REFERENCES: [(&str, &str); 3] = [
    ("serviceAccountName", "ServiceAccount"),
    ("priorityClassName", "PriorityClass"),
    ("runtimeClassName", "RuntimeClass"),
];
const RULES_NAMED: usize = 4;

pub struct Admitted {
    /// Each field that can get a pod into trouble, with each rule that wrote it.
    authors: Box<[(&'static str, Arc<str>)]>,
    /// Until the pod is seen.
    pub unstored: Option<Box<Unstored>>,
}

pub struct Unstored {
    pub since: Instant,
    pub runner: String,
    pub runner_uid: Option<String>,
    pub note: Option<String>,
    /// The values of [`REFERENCES`].
    names: [String; 3],
}

impl Admitted {
    pub fn new(
        pod: &Value,
        result: &Value,
        runner: Option<&Runner>,
        outcome: &engine::Ruling<'_>,
        note: Option<&str>,
    ) -> Self {
        let mut authors = Vec::new();
        for (path, rule) in outcome.writes() {
            let written = field_of(&path);
            let mut fields = Outcome::ENDINGS.iter().flat_map(|outcome| outcome.fields());
            if let Some(field) = fields.find(|field| Some(**field) == written) {
                let author = (*field, rule.name.clone());
                if !authors.contains(&author) {
                    authors.push(author);
                }
            }
        }
        let is_computed = result["metadata"]["annotations"][COMPUTED_ANNOTATION].is_string();
        let name = |field: &str| {
            if is_computed {
                WITHHELD
            } else {
                result["spec"][field].text()
            }
        };
        let unstored = Unstored {
            since: Instant::now(),
            runner: pod["metadata"]["labels"][pod::RUNNER_LABEL]
                .text()
                .to_owned(),
            runner_uid: runner.map(|runner| runner.uid.clone()),
            note: note.map(str::to_owned),
            names: REFERENCES.map(|(field, _)| name(field).to_owned()),
        };
        Self {
            authors: authors.into(),
            unstored: Some(unstored.into()),
        }
    }

    /// " The rule a set resources.", for each field that can lead to `outcome`.
    pub fn authors_of(&self, outcome: Outcome) -> String {
        let mut text = String::new();
        for field in outcome.fields() {
            let rules = self
                .authors
                .iter()
                .filter(|(written, _)| written == field)
                .map(|(_, rule)| &**rule);
            // The last to write a field is the one that counts most.
            let mut rules: Vec<_> = rules.rev().take(RULES_NAMED).collect();
            rules.reverse();
            match rules[..] {
                [] => Ok(()),
                [rule] => write!(text, " The rule {rule} set {field}."),
                _ => write!(text, " The rules {} set {field}.", rules.join(", ")),
            }
            .ok();
        }
        text
    }

    /// The API server does not tell a webhook why it refused a pod, so this names what is likely.
    pub fn why_not_stored(&self, unstored: &Unstored) -> String {
        let was_set = |field: &str| self.authors.iter().any(|(written, _)| *written == field);
        let mut checks: Vec<_> = (REFERENCES.iter().zip(&unstored.names))
            .filter(|((field, _), _)| was_set(field))
            .map(|((_, kind), name)| format!("that the {kind} {name} exists"))
            .collect();
        checks.push("the namespace's ResourceQuota, LimitRange and Pod Security level".to_owned());
        format!(
            "the API server refused the pod after podtailor admitted it; the job's log has the reason.{} Check {}.",
            self.authors_of(Outcome::NotCreated),
            checks.join(", and ")
        )
    }
}
