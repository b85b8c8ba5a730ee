//! One rule, whatever the format that it was written in.

use std::{ops::Deref, sync::Arc};

use serde_json::Value;

use super::{
    Action, Cache, Condition, Equipment, Headroom, Key, Matcher, Mode, OnFailure, Placement,
    Validations,
};
use crate::{
    expression::{Expression, Variable},
    model::{context::Read, pod::Kind},
};

/// A rule in force.
#[derive(Debug)]
pub struct Rule {
    /// Its place in the order of its [`RuleSet`](super::RuleSet). A higher rank runs later, and so wins.
    pub rank: usize,
    pub owner: Owner,
    pub(super) definition: Arc<Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Operator,
    /// Whoever writes rules in this namespace. Those rules reach no other.
    Tenant(Arc<str>),
}

/// Where a rule stands in its source. Names are for people, and need not be unique.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleId {
    pub source: Arc<str>,
    pub document: usize,
    pub position: usize,
}

/// What a rule's text says. Who owns it depends on where the text is kept.
#[derive(Debug)]
pub struct Definition {
    pub id: RuleId,
    pub name: Arc<str>,
    /// The file, or the ConfigMap as `namespace/name`.
    pub source: Arc<str>,
    /// `file:line`
    pub place: Box<str>,
    pub description: Option<String>,
    pub fingerprint: super::Fingerprint,
    pub priority: i32,
    /// It was loaded from a hook template as it is.
    pub is_hook_template: bool,
    pub matches: Matcher,
    pub exclude: Option<Matcher>,
    pub preconditions: Vec<Expression>,
    pub actions: Vec<Action>,
    /// What the actions cannot do without. A message or a cache key does without any.
    pub required: Vec<Variable>,
    pub validations: Option<Box<Validations>>,
    pub caches: Vec<Cache>,
    pub headroom: Option<Box<Headroom>>,
    pub equipment: Equipment,
    /// `None` leaves the matter to other rules.
    pub placement: Option<Placement>,
    pub mode: Mode,
    pub on_error: OnFailure,
    pub on_missing: OnFailure,
    /// The rule takes steps only to validate them, because its `match` does not ask for them.
    pub spares_steps: bool,
    /// A tenant's policy would take any pod, but the operator does not let it change runners.
    pub spares_runners: bool,
}

impl Owner {
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::Tenant(namespace) => Some(namespace),
        }
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        self.tenant().is_none_or(|own| own == namespace)
    }
}

impl Rule {
    pub fn is_tenants(&self) -> bool {
        self.owner != Owner::Operator
    }

    /// Whether the rule can match pods in `namespace`.
    pub fn reaches(&self, namespace: &str) -> bool {
        let namespaces = self.matches.globs(Key::Namespaces);
        self.owner.reaches(namespace) && namespaces.is_none_or(|globs| globs.matches(namespace))
    }

    /// What must be watched while the rule is in force.
    pub fn reads(&self) -> impl Iterator<Item = Read> {
        let selectors = self.conditions().filter_map(|(_, condition)| {
            matches!(condition, Condition::NamespaceSelector(_)).then_some(Read::Namespaces)
        });
        let all = selectors.chain(self.actions.iter().flat_map(Action::reads));
        all.filter_map(|read| match self.owner.tenant() {
            Some(tenant) => read.confined_to(tenant),
            None => Some(read),
        })
    }
}

impl Deref for Rule {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

impl Definition {
    /// A rule that does nothing, with every default. It gets its id and name when it joins a source.
    pub fn new(matches: Matcher) -> Self {
        Self {
            id: RuleId::default(),
            name: Arc::default(),
            source: Arc::default(),
            place: Box::default(),
            description: None,
            fingerprint: super::Fingerprint::default(),
            priority: 0,
            is_hook_template: false,
            matches,
            exclude: None,
            preconditions: Vec::new(),
            actions: Vec::new(),
            required: Vec::new(),
            validations: None,
            caches: Vec::new(),
            headroom: None,
            equipment: Equipment::default(),
            placement: None,
            mode: Mode::Enforce,
            on_error: OnFailure::Deny,
            on_missing: OnFailure::Deny,
            spares_steps: false,
            spares_runners: false,
        }
    }

    /// The description on one line, safe for a terminal.
    pub fn description(&self) -> Option<String> {
        let words = self
            .description
            .as_ref()?
            .split(|c: char| c.is_whitespace() || c.is_control());
        Some(
            words
                .filter(|word| !word.is_empty())
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    pub fn is_audit(&self) -> bool {
        self.mode == Mode::Audit
    }

    pub fn refuses_on_error(&self) -> bool {
        self.on_error == OnFailure::Deny && !self.is_audit()
    }

    /// What the rule's patches spell out, as pods: see [`Patch::outline`](crate::patch::merge::Patch::outline).
    pub fn outlines(&self) -> impl Iterator<Item = Value> {
        self.actions.iter().flat_map(|action| match action {
            Action::Merge(patch) => vec![patch.outline()],
            Action::JsonPatch(patch) => patch.outlines().collect(),
            _ => Vec::new(),
        })
    }

    pub fn is_policy(&self) -> bool {
        matches!(self.actions[..], [Action::Policy(_)])
    }

    pub fn denies(&self) -> bool {
        matches!(self.actions.first(), Some(Action::Deny(_)))
    }

    pub fn only_equips(&self) -> bool {
        !self.equipment.is_empty()
            && self.actions.is_empty()
            && self.validations.is_none()
            && self.placement.is_none()
    }

    pub fn only_validates(&self) -> bool {
        self.validations.is_some() && self.actions.is_empty() && self.placement.is_none()
    }

    /// Whether the rule's actions can reach this kind of pod.
    pub fn acts_on(&self, kind: Kind) -> bool {
        self.matches.takes(kind) && !(self.spares_steps && kind == Kind::Step)
    }

    /// Each condition, with the key of the section that holds it.
    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, &Condition)> {
        let sections = [
            ("match", Some(&self.matches)),
            ("exclude", self.exclude.as_ref()),
        ];
        sections.into_iter().flat_map(|(section, matcher)| {
            matcher
                .into_iter()
                .flat_map(|matcher| &matcher.conditions)
                .map(move |condition| (section, condition))
        })
    }
}
