//! One version of all the rules, and what is wrong with them in each namespace.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::RuleSource;
use crate::{
    model::pod::Kind,
    rules::{Group, RuleSet},
};

/// How much is known of the rules that one namespace holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    #[default]
    Loading,
    Loaded,
    /// Its ConfigMaps cannot be listed, for this reason, and its last good rules serve.
    Restored(String),
    /// Its ConfigMaps cannot be listed, for this reason, and it has no last good rules.
    Unknown(String),
}

/// An admission holds one from start to end, so it never sees half an edit.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub rules: RuleSet,
    /// The namespaces whose rules reach only their own pods.
    tenants: Vec<String>,
    pub(super) sources: Vec<Arc<RuleSource>>,
    /// `None` until the operator's rules are loaded.
    operator: Option<RuleHealth>,
    by_tenant: HashMap<String, RuleHealth>,
}

#[derive(Debug, Default)]
struct RuleHealth {
    is_loading: bool,
    warnings: Vec<String>,
    /// Why the rules are not known, which refuses every pod.
    unknown: Option<String>,
    /// About a source that has never loaded, which refuses jobs' pods. Runners go on, to report that.
    never_loaded: Option<String>,
}

impl RuleHealth {
    fn of(tenant: &str, availability: &Availability) -> Self {
        let mut health = Self::default();
        match availability {
            Availability::Loaded => {}
            Availability::Loading => {
                health.is_loading = true;
                health.unknown = Some(format!(
                    "podtailor has not finished loading the rules of the namespace {tenant}. Run the job again"
                ));
            }
            Availability::Restored(cause) => health.warnings.push(format!(
                "the last good rules of the namespace {tenant} apply, because {cause}"
            )),
            Availability::Unknown(cause) => {
                health.unknown = Some(format!(
                    "the rules of the namespace {tenant} are not known, because {cause}. `podtailor doctor` shows what to mend"
                ));
            }
        }
        health
    }
}

impl Snapshot {
    /// The groups of other sources that can meet the source `id` of `namespace` on a pod.
    pub fn neighbours(&self, id: &str, namespace: &str) -> impl Iterator<Item = &Group> {
        let can_meet = move |group: &&Group| {
            let own = group.namespace.as_deref().unwrap_or_default();
            own == namespace || !self.is_tenant(namespace) || !self.is_tenant(own)
        };
        let sources = self.sources.iter().filter(move |source| source.id != id);
        sources.flat_map(|source| source.groups()).filter(can_meet)
    }

    /// `groups` in place of the source `id` of `namespace`, among the rules of its neighbours:
    /// at most `limit` that have validations, and as many that have none.
    pub fn rules_with(&self, id: &str, namespace: &str, groups: &[Group], limit: usize) -> RuleSet {
        let (mut others, mut taken) = (Vec::new(), [0, 0]);
        for group in self.neighbours(id, namespace) {
            let chosen = group.rules.iter().filter(|rule| {
                let taken = &mut taken[usize::from(rule.validations.is_some())];
                *taken += 1;
                *taken <= limit
            });
            let rules: Vec<_> = chosen.cloned().collect();
            if !rules.is_empty() {
                others.push(Group {
                    name: group.name.clone(),
                    namespace: group.namespace.clone(),
                    rules,
                });
            }
        }
        RuleSet::new(others.iter().chain(groups), &self.tenants)
    }

    /// `sources` has all of the operator's.
    pub(super) fn new(
        sources: Vec<Arc<RuleSource>>,
        tenants: &BTreeMap<String, Availability>,
    ) -> Self {
        let mut operator = RuleHealth::default();
        let mut by_tenant: HashMap<_, _> = (tenants.iter())
            .map(|(name, availability)| (name.clone(), RuleHealth::of(name, availability)))
            .collect();
        for source in sources.iter().filter(|source| source.problem.is_some()) {
            let tenant = source
                .namespace
                .as_ref()
                .and_then(|name| by_tenant.get_mut(name));
            let health = tenant.unwrap_or(&mut operator);
            match source.refusal() {
                Some(refusal) => drop(health.never_loaded.get_or_insert(refusal)),
                None => health.warnings.extend(source.warning()),
            }
        }
        let tenants: Vec<_> = tenants.keys().cloned().collect();
        Self {
            rules: RuleSet::new(sources.iter().flat_map(|source| source.groups()), &tenants),
            tenants,
            sources,
            operator: Some(operator),
            by_tenant,
        }
    }

    /// `None` while some of the rules for this namespace are not known. A controller must then do
    /// nothing, since a rule that is only late would look as if it had been deleted.
    pub fn rules_for(&self, namespace: &str) -> Option<&RuleSet> {
        let is_known = self.refusal(namespace, Kind::Workflow).is_none();
        (self.operator.is_some() && is_known).then_some(&self.rules)
    }

    /// Why no pod of this kind can be judged in this namespace, if so.
    pub fn refusal(&self, namespace: &str, kind: Kind) -> Option<&str> {
        self.health(namespace).find_map(|health| {
            let never_loaded = health.never_loaded.as_deref();
            (health.unknown.as_deref()).or(never_loaded.filter(|_| !kind.is_runner()))
        })
    }

    pub fn is_tenant(&self, namespace: &str) -> bool {
        self.by_tenant.contains_key(namespace)
    }

    pub fn warnings(&self, namespace: &str) -> impl Iterator<Item = &str> {
        let warnings = self.health(namespace).flat_map(|health| &health.warnings);
        warnings.map(String::as_str)
    }

    pub fn is_loading(&self, namespace: &str) -> bool {
        self.health(namespace).any(|health| health.is_loading)
    }

    fn health(&self, namespace: &str) -> impl Iterator<Item = &RuleHealth> {
        self.operator.iter().chain(self.by_tenant.get(namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broken(namespace: &str, fails_closed: bool, has_loaded: bool) -> Arc<RuleSource> {
        Arc::new(RuleSource {
            id: format!("{namespace}/a"),
            namespace: Some(namespace.to_owned()),
            groups: has_loaded.then(Arc::default),
            problem: Some("a typo".to_owned()),
            fails_closed,
            ..RuleSource::default()
        })
    }

    fn known_in(snapshot: &Snapshot) -> [bool; 2] {
        ["team", "other"].map(|namespace| snapshot.rules_for(namespace).is_some())
    }

    #[test]
    fn rules_are_known_in_a_namespace_once_the_operators_and_its_own_are() {
        assert_eq!(known_in(&Snapshot::default()), [false, false]);
        for (availability, expected) in [
            (Availability::Loading, false),
            (Availability::Unknown("no Role".into()), false),
            (Availability::Restored("no Role".into()), true),
            (Availability::Loaded, true),
        ] {
            let snapshot = Snapshot::new(Vec::new(), &[("team".into(), availability)].into());
            assert_eq!(known_in(&snapshot), [expected, true]);
            assert_eq!(snapshot.warnings("other").count(), 0);
        }
    }

    #[test]
    fn an_edit_is_tried_among_a_bounded_number_of_the_rules_that_it_can_meet() {
        let source = |namespace: &str, rules: &str| {
            let mut groups = crate::rules::load_text(&format!("rules: [{rules}]")).groups;
            groups[0].namespace = Some(namespace.to_owned());
            Arc::new(RuleSource {
                id: format!("{namespace}/a"),
                groups: Some(groups.into()),
                ..RuleSource::default()
            })
        };
        let operators = "{name: a, deny: x}, {name: b, deny: x}, {name: c, validations: [{expression: 'true'}]}";
        let sources = vec![
            source("other", "{name: unrelated, deny: x}"),
            source("podtailor", operators),
            source("team", "{name: replaced, deny: x}"),
        ];
        let tenants = ["team", "other"].map(|name| (name.to_owned(), Availability::Loaded));
        let snapshot = Snapshot::new(sources, &tenants.into());
        let edit = source("team", "{name: new, deny: x}");
        let rules = snapshot.rules_with("team/a", "team", edit.groups(), 1);
        let names: Vec<_> = rules.all().iter().map(|rule| &*rule.name).collect();
        assert_eq!(names, ["new", "a", "c"]);
    }

    #[test]
    fn a_source_that_fails_closed_refuses_only_in_its_reach_and_only_until_it_has_loaded() {
        let tenants = [("team".into(), Availability::Loaded)].into();
        for (source, expected) in [
            (broken("team", true, false), [false, true]),
            (broken("podtailor", true, false), [false, false]),
            (broken("podtailor", true, true), [true, true]),
            (broken("podtailor", false, false), [true, true]),
        ] {
            let snapshot = Snapshot::new(vec![source], &tenants);
            assert_eq!(known_in(&snapshot), expected);
            assert_eq!(snapshot.refusal("team", Kind::Step).is_none(), expected[0]);
            assert_eq!(snapshot.refusal("team", Kind::Runner), None);
        }
    }
}
