//! Finds the cluster's runners: their namespaces and their scale sets.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::{PartialObjectMeta, SelectorExt};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Error, get, list};
use crate::{
    model::pod::{IS_RUNNER_LABEL, SCALE_SET_LABEL},
    rules::{Condition, Key, Rule},
    text::json::Json,
};

/// ARC's runners, and those of its legacy mode.
const RUNNER_SELECTORS: [&str; 2] = ["actions-ephemeral-runner=True", "actions-runner"];

#[derive(Default)]
pub struct Runners {
    /// Where workflow pods are expected.
    pub namespaces: Vec<Namespace>,
    /// Those of them that have runners of ARC's legacy mode, which report no scale set and no job.
    pub legacy_namespaces: BTreeSet<String>,
    /// Named as such, but not in the cluster.
    pub absent_namespaces: Vec<String>,
    /// By namespace and name, each with a runner pod: its template's, or else a real one.
    pub scale_sets: BTreeMap<(String, String), Value>,
}

impl Runners {
    /// Looks only in `chosen`, unless that is empty. Otherwise `configured` count too.
    pub async fn find(
        client: &Client,
        chosen: Vec<String>,
        configured: &[String],
    ) -> Result<Self, Error> {
        let mut found = Self {
            scale_sets: templates(client).await?,
            ..Self::default()
        };
        let mut names: BTreeSet<_> = configured.iter().cloned().collect();
        for selector in RUNNER_SELECTORS {
            for pod in list(Api::all(client.clone()), selector).await? {
                found.add_scale_set_of(client, &pod).await?;
                names.extend(pod.namespace());
                if !pod.labels().contains_key(IS_RUNNER_LABEL) {
                    found.legacy_namespaces.extend(pod.namespace());
                }
            }
        }
        names.extend(found.scale_sets.keys().map(|(name, _)| name.clone()));
        if !chosen.is_empty() {
            names = chosen.into_iter().collect();
        }
        for name in names {
            match get(Api::all(client.clone()), &name).await? {
                Some(namespace) => found.namespaces.push(namespace),
                None => found.absent_namespaces.push(name),
            }
        }
        Ok(found)
    }

    async fn add_scale_set_of(
        &mut self,
        client: &Client,
        pod: &PartialObjectMeta<Pod>,
    ) -> Result<(), Error> {
        let (Some(namespace), Some(name)) = (pod.namespace(), pod.labels().get(SCALE_SET_LABEL))
        else {
            return Ok(());
        };
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
        let key = (namespace, name.clone());
        if !self.scale_sets.contains_key(&key) {
            let pod = get(pods, &pod.name_any()).await?;
            self.scale_sets.extend(pod.map(|pod| (key, json!(pod))));
        }
        Ok(())
    }

    /// The scale sets of a namespace, each with its runner pod.
    pub fn scale_sets_in<'a>(
        &'a self,
        namespace: &Namespace,
    ) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        let namespace = namespace.name_any();
        let scale_sets = self.scale_sets.iter();
        scale_sets
            .filter(move |((its, _), _)| *its == namespace)
            .map(|((_, name), runner)| (name.as_str(), runner))
    }

    /// The namespaces in which a rule can apply, as far as namespaces and scale sets decide that.
    pub fn reached_by<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Namespace> {
        let namespaces = self.namespaces.iter();
        namespaces.filter(|namespace| self.is_reached_by(namespace, rule))
    }

    pub fn is_reached_by(&self, namespace: &Namespace, rule: &Rule) -> bool {
        let allows = |condition: &Condition| match condition {
            Condition::NamespaceSelector(selector) => selector.matches(namespace.labels()),
            _ => true,
        };
        let mut scale_sets = self.scale_sets_in(namespace).peekable();
        rule.reaches(&namespace.name_any())
            && rule.matches.conditions.iter().all(allows)
            && (scale_sets.peek().is_none() || scale_sets.any(|(name, _)| takes(rule, name)))
    }
}

pub fn takes(rule: &Rule, scale_set: &str) -> bool {
    let globs = rule.matches.globs(Key::ScaleSets);
    globs.is_none_or(|globs| globs.matches(scale_set))
}

/// A scale set that has scaled to zero has no pods, but its `AutoscalingRunnerSet` has their template.
async fn templates(client: &Client) -> Result<BTreeMap<(String, String), Value>, Error> {
    let kind = GroupVersionKind::gvk("actions.github.com", "v1alpha1", "AutoscalingRunnerSet");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let scale_sets = match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        listed => listed.map_err(Error::during("list scale sets"))?.items,
    };
    let runners = scale_sets.into_iter().map(|scale_set| {
        let template = &scale_set.data["spec"]["template"];
        let metadata = json!({"labels": scale_set.labels()});
        let mut runner = json!({"kind": "Pod", "metadata": metadata, "spec": {}});
        if template.is_object() {
            json_patch::merge(&mut runner, template);
        }
        *runner.make(&["metadata", "labels", IS_RUNNER_LABEL]) = "True".into();
        let namespace = scale_set.namespace().unwrap_or_default();
        ((namespace, scale_set.name_any()), runner)
    });
    Ok(runners.collect())
}
