//! A compiled `match` or `exclude`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;

use super::load::spec::{MatchSpec, OneOrMany};
use crate::{
    model::pod::Kind,
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        glob::{Globs, WILDCARDS},
        yaml::Trail,
    },
};

/// Conditions that must all hold, the cheap ones first.
#[derive(Debug, Default)]
pub struct Matcher {
    pub conditions: Vec<Condition>,
}

#[derive(Debug)]
pub enum Condition {
    Pods(Vec<Kind>),
    Text(Key, Globs),
    Env(String, Globs),
    Selector(Selector),
    RunnerSelector(Selector),
    NamespaceSelector(Selector),
}

/// The keys that compare one string with globs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Namespaces,
    Names,
    Images,
    ScaleSets,
    /// Its globs are in lower case.
    Repositories,
    Workflows,
    WorkflowRefs,
    Jobs,
    Refs,
    Events,
}

impl Key {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Names => "names",
            Self::Images => "images",
            Self::ScaleSets => "scaleSets",
            Self::Repositories => "repositories",
            Self::Workflows => "workflows",
            Self::WorkflowRefs => "workflowRefs",
            Self::Jobs => "jobs",
            Self::Refs => "refs",
            Self::Events => "events",
        }
    }

    pub fn needs_job(self) -> bool {
        matches!(
            self,
            Self::Repositories
                | Self::Workflows
                | Self::WorkflowRefs
                | Self::Jobs
                | Self::Refs
                | Self::Events
        )
    }
}

impl Condition {
    /// The key that it was written under.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Pods(_) => "pods",
            Self::Text(key, _) => key.name(),
            Self::Env(..) => "env",
            Self::Selector(_) => "selector",
            Self::RunnerSelector(_) => "runnerSelector",
            Self::NamespaceSelector(_) => "namespaceSelector",
        }
    }
}

impl Matcher {
    pub fn compile(spec: MatchSpec, at: &Trail<'_>, diagnostics: &mut Diagnostics) -> Self {
        let mut conditions = Vec::new();
        conditions.extend(
            spec.pods
                .map(|kinds| Condition::Pods(some(kinds, &at.key("pods"), diagnostics))),
        );
        let texts = [
            (Key::Namespaces, spec.namespaces),
            (Key::ScaleSets, spec.scale_sets),
            (Key::Repositories, spec.repositories),
            (Key::Names, spec.names),
            (Key::Images, spec.images),
            (Key::Workflows, spec.workflows),
            (Key::WorkflowRefs, spec.workflow_refs),
            (Key::Jobs, spec.jobs),
            (Key::Refs, spec.refs),
            (Key::Events, spec.events),
        ];
        for (key, patterns) in texts
            .into_iter()
            .filter_map(|(key, patterns)| Some((key, patterns?)))
        {
            let at = at.key(key.name());
            let mut patterns = some(patterns, &at, diagnostics);
            if key == Key::Repositories {
                for pattern in &mut patterns {
                    pattern.make_ascii_lowercase();
                }
            }
            if let Some(help) = patterns
                .iter()
                .find_map(|pattern| never_matches(key, pattern))
            {
                diagnostics
                    .push(Diagnostic::warning(&at, "one of these can never match").advise(help));
            }
            conditions.push(Condition::Text(key, Globs::new(patterns)));
        }
        for (name, patterns) in spec.env.into_iter().flatten() {
            let globs = Globs::new(some(patterns, &at.key("env").key(&name), diagnostics));
            conditions.push(Condition::Env(name, globs));
        }
        conditions.extend(
            selector(spec.selector, &at.key("selector"), diagnostics).map(Condition::Selector),
        );
        conditions.extend(
            selector(spec.runner_selector, &at.key("runnerSelector"), diagnostics)
                .map(Condition::RunnerSelector),
        );
        conditions.extend(
            selector(
                spec.namespace_selector,
                &at.key("namespaceSelector"),
                diagnostics,
            )
            .map(Condition::NamespaceSelector),
        );
        conditions.shrink_to_fit();
        Self { conditions }
    }

    pub fn globs(&self, key: Key) -> Option<&Globs> {
        self.conditions
            .iter()
            .find_map(|condition| match condition {
                Condition::Text(own, globs) if *own == key => Some(globs),
                _ => None,
            })
    }

    /// False only if no pod can meet both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let mut pairs = self
            .conditions
            .iter()
            .flat_map(|own| other.conditions.iter().map(move |other| (own, other)));
        pairs.all(|pair| match pair {
            (Condition::Pods(own), Condition::Pods(other)) => {
                own.iter().any(|kind| other.contains(kind))
            }
            (Condition::Text(key, own), Condition::Text(same, other)) if key == same => {
                own.may_overlap(other)
            }
            (Condition::Env(name, own), Condition::Env(same, other)) if name == same => {
                own.may_overlap(other)
            }
            _ => true,
        })
    }

    /// With no word on kinds, as for a policy, it takes any pod that is being created.
    pub fn takes(&self, kind: Kind) -> bool {
        match self.conditions.first() {
            Some(Condition::Pods(kinds)) => kinds.contains(&kind),
            _ => kind != Kind::BusyRunner,
        }
    }
}

/// An empty list could mean everything or nothing, and a wrong guess may hand out an identity.
fn some<T>(values: OneOrMany<T>, at: &Trail<'_>, diagnostics: &mut Diagnostics) -> Vec<T> {
    if values.0.is_empty() {
        diagnostics.push(
            Diagnostic::error(at, "an empty list could mean all or none")
                .advise("list a value, or remove the key"),
        );
    }
    values.0
}

fn never_matches(key: Key, pattern: &str) -> Option<&'static str> {
    let is_ascii_only = !matches!(
        key,
        Key::Jobs | Key::Workflows | Key::WorkflowRefs | Key::Refs
    );
    let is_pasted = pattern.trim() != pattern || pattern.starts_with(['“', '‘', '„']);
    match key {
        _ if is_pasted || (is_ascii_only && !pattern.is_ascii()) => Some(
            "type it again: it has a curly quote, a space at its end, or another character that such a name cannot have",
        ),
        Key::Repositories if pattern.contains(':') || pattern.matches('/').count() > 1 => {
            Some("a repository is its owner and name, not a URL: acme/trainer")
        }
        Key::Namespaces | Key::Names | Key::ScaleSets | Key::Repositories
            if pattern.contains(',') =>
        {
            Some("put several values in a list: [a, b]")
        }
        Key::Repositories if !pattern.contains(['/', '*', '?']) => {
            Some("a repository is written with its owner: acme/trainer")
        }
        Key::ScaleSets if pattern.contains('_') => {
            Some("ARC's chart turns each `_` of a scale set's name into `-`")
        }
        Key::WorkflowRefs | Key::Refs if !can_be_ref(pattern) => {
            Some("a ref is written in full: refs/heads/main")
        }
        Key::Workflows if pattern.contains('/') => {
            Some("a workflow is its file's name alone: ci.yml")
        }
        _ => None,
    }
}

/// A workflow is called by a full ref, or by a commit.
fn can_be_ref(pattern: &str) -> bool {
    let prefix = pattern.split(WILDCARDS).next().unwrap_or_default();
    let is_commit = prefix.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (prefix.len() == 40 || prefix != pattern);
    is_commit || prefix.starts_with("refs/") || (prefix != pattern && "refs/".starts_with(prefix))
}

fn selector(
    spec: Option<LabelSelector>,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) -> Option<Selector> {
    let unusable = |error: kube::core::ParseExpressionError| {
        Diagnostic::error(at, error.0).advise("`In` and `NotIn` take `values`")
    };
    Selector::try_from(spec?)
        .map_err(|error| diagnostics.push(unusable(error)))
        .ok()
}
