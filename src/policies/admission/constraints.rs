//! A policy's `matchConstraints`, or a binding's `matchResources`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{
        budget,
        context::{NAMESPACE_NAME_LABEL, Unread},
        pod,
    },
    policies::{
        Request,
        source::{Excerpt, Loaded},
    },
    text::json::Json,
};

#[derive(Debug)]
pub struct Constraints {
    /// `None` takes every pod.
    included: Option<Vec<Names>>,
    excluded: Vec<Names>,
    objects: Labels,
    namespaces: Labels,
}

/// The `resourceNames` of a rule that takes the creation of a Pod. None stand for all.
type Names = Vec<String>;

/// A label selector.
#[derive(Debug)]
pub struct Labels {
    selector: Selector,
    is_on_name_alone: bool,
    cost: usize,
}

impl Constraints {
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        source.only_keys(&[
            "resourceRules",
            "excludeResourceRules",
            "namespaceSelector",
            "objectSelector",
            "matchPolicy",
        ])?;
        let included = source.field("resourceRules").each(pod_names)?;
        let excluded = source.field("excludeResourceRules").each(pod_names)?;
        Ok(Self {
            included: (!included.is_empty()).then(|| included.into_iter().flatten().collect()),
            excluded: excluded.into_iter().flatten().collect(),
            objects: Labels::load(&source.field("objectSelector"))?,
            namespaces: Labels::load(&source.field("namespaceSelector"))?,
        })
    }

    /// Whether a `resourceRules` entry takes the creation of a Pod.
    pub fn names_pods(&self) -> bool {
        self.included
            .as_ref()
            .is_some_and(|rules| !rules.is_empty())
    }

    pub fn reads_namespace(&self) -> bool {
        !self.namespaces.is_on_name_alone
    }

    /// The first key that the pod does not match.
    pub fn difference(
        &self,
        pod: &Value,
        request: &Request<'_>,
    ) -> Result<Option<&'static str>, Unread> {
        let name = pod["metadata"]["name"].text();
        let takes = |names: &Names| {
            budget::spend(16 * (1 + names.len())).is_ok()
                && (names.is_empty() || names.iter().any(|one| one == name))
        };
        Ok(
            if self
                .included
                .as_ref()
                .is_some_and(|rules| !rules.iter().any(takes))
            {
                Some("resourceRules")
            } else if self.excluded.iter().any(takes) {
                Some("excludeResourceRules")
            } else if !self.objects.matches(pod) {
                Some("objectSelector")
            } else if !self
                .namespaces
                .matches(&*request.labelled_namespace(self.reads_namespace())?)
            {
                Some("namespaceSelector")
            } else {
                None
            },
        )
    }
}

fn pod_names(rule: &Excerpt<'_>) -> Loaded<Option<Names>> {
    rule.only_keys(&[
        "apiGroups",
        "apiVersions",
        "operations",
        "resources",
        "resourceNames",
        "scope",
    ])?;
    let texts = |key| rule.field(key).each(|text| text.text().map(str::to_owned));
    let mut takes_pods = rule.choice("scope", &["*", "Cluster", "Namespaced"])? != Some("Cluster");
    for (key, wanted) in [
        ("apiGroups", &["*", ""][..]),
        ("apiVersions", &["*", "v1"]),
        ("operations", &["*", "CREATE"]),
        ("resources", &["*", "*/*", "pods", "pods/*"]),
    ] {
        takes_pods &= texts(key)?
            .iter()
            .any(|given| wanted.contains(&given.as_str()));
    }
    takes_pods.then(|| texts("resourceNames")).transpose()
}

impl Labels {
    /// An absent selector takes everything.
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        source.only_keys(&["matchLabels", "matchExpressions"])?;
        source
            .field("matchExpressions")
            .each(|one| one.only_keys(&["key", "operator", "values"]))?;
        let invalid = |cause: &dyn std::error::Error| {
            source.error(format!("this is not a label selector: {cause}"))
        };
        let read =
            Option::<LabelSelector>::deserialize(source.value).map_err(|error| invalid(&error))?;
        let labels = source.value["matchLabels"]
            .entries()
            .map(|(key, _)| key.as_str());
        let expressions = source.value["matchExpressions"]
            .items()
            .iter()
            .map(|one| one["key"].text());
        Ok(Self {
            selector: read
                .unwrap_or_default()
                .try_into()
                .map_err(|error| invalid(&error))?,
            is_on_name_alone: labels
                .chain(expressions)
                .all(|key| key == NAMESPACE_NAME_LABEL),
            cost: budget::weight(source.value),
        })
    }

    /// False once the budget is spent.
    pub fn matches(&self, object: &Value) -> bool {
        self.selector.selects_all()
            || (budget::spend(self.cost + budget::weight(&object["metadata"]["labels"])).is_ok()
                && self.selector.matches(&pod::labels(object)))
    }
}
