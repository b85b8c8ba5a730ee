//! What ARC and the runner say of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::text::json::Json;

/// The job that a runner has taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Job {
    /// `acme/trainer`
    pub repository: String,
    /// `ci.yml`
    pub workflow: String,
    /// `refs/heads/main`
    pub workflow_ref: String,
    /// The job's display name.
    pub name: String,
    pub run_id: i64,
    /// The ref that the run is for, such as `refs/pull/7/merge`. This and the rest come from the runner's report.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// `push`
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
}

impl Job {
    /// The job in an EphemeralRunner's status, once ARC has heard of one.
    pub fn of(ephemeral_runner: &Value) -> Option<Self> {
        let status = &ephemeral_runner["status"];
        let repository = status["jobRepositoryName"]
            .as_str()
            .filter(|name| !name.is_empty())?;
        let (workflow, workflow_ref) = split_workflow_ref(status["jobWorkflowRef"].text());
        Some(Self {
            repository: repository.to_owned(),
            workflow: workflow.to_owned(),
            workflow_ref: workflow_ref.to_owned(),
            name: status["jobDisplayName"].text().to_owned(),
            run_id: status["workflowRunId"].as_i64().unwrap_or_default(),
            ..Self::default()
        })
    }

    /// All that two sources say, unless they speak of different jobs. Where both have a field, this one's counts.
    pub fn with(&self, other: &Self) -> Option<Self> {
        let is_same_run = self.run_id == other.run_id || self.run_id == 0 || other.run_id == 0;
        (is_same_run && self.repository.eq_ignore_ascii_case(&other.repository))
            .then(|| self.over(other))
    }

    /// `other`, with each field that this one has.
    pub fn over(&self, other: &Self) -> Self {
        let pick = |own: &String, other: &String| if own.is_empty() { other } else { own }.clone();
        Self {
            repository: pick(&self.repository, &other.repository),
            workflow: pick(&self.workflow, &other.workflow),
            workflow_ref: pick(&self.workflow_ref, &other.workflow_ref),
            name: pick(&self.name, &other.name),
            run_id: if self.run_id == 0 {
                other.run_id
            } else {
                self.run_id
            },
            git_ref: self.git_ref.clone().or_else(|| other.git_ref.clone()),
            event: self.event.clone().or_else(|| other.event.clone()),
            attempt: self.attempt.or(other.attempt),
            actor: self.actor.clone().or_else(|| other.actor.clone()),
        }
    }

    /// Only the runner has spoken so far.
    pub fn lacks_name(&self) -> bool {
        self.event.is_some() && self.name.is_empty() && self.workflow.is_empty()
    }

    /// Without a report, false proves little: `pull_request_target` and a called workflow have a branch's ref.
    pub fn is_pull_request(&self) -> bool {
        let mut refs = self.git_ref.iter().chain([&self.workflow_ref]);
        let is_caused =
            |event: &String| event.starts_with("pull_request") || event == "merge_group";
        refs.any(|it| it.starts_with("refs/pull/")) || self.event.as_ref().is_some_and(is_caused)
    }

    /// What expressions see as `job`: the fields, and what follows from them.
    pub fn variable(&self) -> Value {
        let mut job = json!(self);
        *job.make(&["isPullRequest"]) = self.is_pull_request().into();
        job
    }
}

/// `owner/repo/.github/workflows/ci.yml@refs/heads/main`. Both the file and the ref may hold an `@`.
fn split_workflow_ref(text: &str) -> (&str, &str) {
    let after_extension = |(at, _): &(usize, &str)| {
        [".yml", ".yaml"]
            .iter()
            .any(|extension| text[..*at].ends_with(extension))
    };
    let at = text
        .match_indices('@')
        .find(after_extension)
        .map(|(at, _)| at)
        .or_else(|| text.find('@'));
    let (path, reference) = at.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
    (path.rsplit('/').next().unwrap_or_default(), reference)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_ref_splits_at_the_at_sign_that_ends_the_file() {
        for (text, expected) in [
            (
                "a/b/.github/workflows/ci.yml@refs/heads/main",
                ("ci.yml", "refs/heads/main"),
            ),
            (
                "a/b/.github/workflows/v@2.yaml@refs/tags/x@1",
                ("v@2.yaml", "refs/tags/x@1"),
            ),
            (
                "a/b/.github/workflows/ci.yml@refs/heads/x/deploy.yml@refs/heads/main",
                ("ci.yml", "refs/heads/x/deploy.yml@refs/heads/main"),
            ),
            (
                "a/b/dynamic/dependabot/dependabot-updates@refs/heads/main",
                ("dependabot-updates", "refs/heads/main"),
            ),
            ("", ("", "")),
        ] {
            assert_eq!(split_workflow_ref(text), expected);
        }
    }
}
