//! What a replica remembers of a pod that it admitted.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    engine,
    model::{
        facts::Runner,
        history::{
            COMPUTED_ANNOTATION, Failure,
            blame::{self, Lead},
            place::WITHHELD,
        },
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
    /// What can make the pod fail, each with the last rule that wrote it.
    authors: Box<[(Lead, Arc<str>)]>,
    /// Until the pod is seen.
    pub unstored: Option<Box<Unstored>>,
}

pub struct Unstored {
    pub since: Instant,
    pub runner: String,
    /// With its namespace.
    pub runner_uid: Option<(String, String)>,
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
        blame::leads("/spec", &result["spec"], &mut |path, lead| {
            let last = outcome
                .writers(path)
                .into_iter()
                .max_by_key(|rule| rule.rank);
            let author = last.map(|rule| (lead, rule.name.clone()));
            authors.extend(author.filter(|author| !authors.contains(author)));
        });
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
            runner_uid: runner.map(|runner| (runner.namespace.clone(), runner.uid.clone())),
            note: note.map(str::to_owned),
            names: REFERENCES.map(|(field, _)| name(field).to_owned()),
        };
        Self {
            authors: authors.into(),
            unstored: Some(unstored.into()),
        }
    }

    /// " The rule a set resources.", for each field that bears on `failure`.
    pub fn authors_of(&self, failure: &Failure) -> String {
        self.name_authors(|lead| lead.bears_on(failure))
    }

    fn name_authors(&self, is_wanted: impl Fn(&Lead) -> bool) -> String {
        let wanted = self.authors.iter().filter(|(lead, _)| is_wanted(lead));
        let sentences: BTreeSet<_> = wanted
            .map(|(lead, rule)| format!(" The rule {rule} set {}.", lead.field()))
            .collect();
        sentences.into_iter().take(RULES_NAMED).collect()
    }

    /// The API server does not tell a webhook why it refused a pod, so this names what is likely.
    pub fn why_not_stored(&self, unstored: &Unstored) -> String {
        let was_set = |field: &str| self.authors.iter().any(|(lead, _)| lead.field() == field);
        let mut checks: Vec<_> = (REFERENCES.iter().zip(&unstored.names))
            .filter(|((field, _), _)| was_set(field))
            .map(|((_, kind), name)| format!("that the {kind} {name} exists"))
            .collect();
        checks.push("the namespace's ResourceQuota, LimitRange and Pod Security level".to_owned());
        format!(
            "the API server refused the pod after podtailor admitted it; the job's log has the reason.{} Check {}.",
            self.name_authors(|lead| matches!(lead, Lead::Amount(_))
                || REFERENCES.iter().any(|(field, _)| lead.field() == *field)),
            checks.join(", and ")
        )
    }
}
