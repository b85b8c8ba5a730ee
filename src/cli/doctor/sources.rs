//! Does podtailor see each ConfigMap that is meant for it, and do its rules load?

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::installation::Installation;
use super::report::Finding;
use super::settings::Settings;
use super::{Error, generations};
use crate::{
    reload::disk,
    rules::{ConfigMap, LABEL, Loaded, RuleSet, load_config_map},
    text::diagnostic::{Problem, reports},
};

/// The rules that load, and what was found on the way.
pub async fn load(
    found: &Installation,
    settings: &Settings,
) -> Result<(RuleSet, Vec<Finding>), Error> {
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::ConfigMap>(&());
    let config_maps = Api::<DynamicObject>::all_with(found.client.clone(), &resource);
    let labelled = config_maps.list(&ListParams::default().labels(LABEL)).await;

    let mut findings = Vec::new();
    let (mut read, mut groups) = (Vec::new(), Vec::new());
    let is_tenant = |namespace: &str| namespace != found.namespace;
    let mut unsaved = disk::load_paths(&found.unsaved);
    if !found.unsaved.is_empty() {
        unsaved.confine(is_tenant, &settings.tenants_may);
        unsaved.problems.retain(Problem::stands_alone);
        findings.push(verdict("--rules", &unsaved));
        unsaved.groups.retain(|group| {
            let unread = (group.namespace.as_ref()).filter(|it| is_tenant(it) && !found.tenants.present.contains(it));
            findings.extend(unread.map(|namespace| Finding::failure(
                format!("--rules has a ConfigMap of the namespace {namespace}, which podtailor does not watch"),
                "Make that namespace a tenant, or move the ConfigMap.",
            )));
            unread.is_none()
        });
    }
    let is_replaced = |saved: &ConfigMap| {
        unsaved.groups.iter().any(|group| {
            group.name.as_ref() == Some(&saved.name)
                && *group.namespace.as_ref().unwrap_or(&found.namespace) == saved.namespace
        })
    };
    for object in labelled.map_err(Error::during("list configmaps"))? {
        let config_map = ConfigMap::of(&json!(object));
        if is_replaced(&config_map) {
            continue;
        }
        let label = object.labels().get(LABEL).map_or("", String::as_str);
        if let Some(finding) = unseen(found, &config_map, label) {
            findings.push(finding);
            continue;
        }
        let mut loaded = load_config_map(&config_map);
        loaded.confine(is_tenant, &settings.tenants_may);
        loaded.problems.retain(Problem::stands_alone);
        findings.push(verdict(&config_map.id(), &loaded));
        if !loaded.is_broken() {
            groups.extend(loaded.groups);
        }
        read.push(object);
    }
    findings.extend(generations::check(&read));
    groups.append(&mut unsaved.groups);

    let rules = RuleSet::new(&groups, &found.tenants.present);
    if rules.all().is_empty() {
        let namespace = &found.namespace;
        findings.push(Finding::warning(
            "there are no rules",
            format!("Save rules in a ConfigMap in the namespace {namespace}, with the label {LABEL}=true."),
        ));
    }
    Ok((rules, findings))
}

/// Why podtailor does not read a ConfigMap, if it does not.
fn unseen(found: &Installation, config_map: &ConfigMap, label: &str) -> Option<Finding> {
    let (id, own) = (config_map.id(), &found.namespace);
    let ConfigMap {
        namespace, name, ..
    } = config_map;
    if label == "false" {
        Some(Finding::pass(format!("{id} is turned off")))
    } else if label != "true" {
        Some(Finding::failure(
            format!("{id} is not read, because its label {LABEL} is {label:?}"),
            format!("kubectl label --overwrite -n {namespace} configmap {name} {LABEL}=true"),
        ))
    } else if namespace != own && !found.tenants.present.contains(namespace) {
        Some(Finding::failure(
            format!("{id} is not read, because podtailor does not watch the namespace {namespace}"),
            format!(
                "Move it to {own}, or add {namespace} to rulesNamespaces, or give that namespace the \
                 labels of rulesNamespaceSelector."
            ),
        ))
    } else {
        None
    }
}

fn verdict(id: &str, loaded: &Loaded) -> Finding {
    let problems = reports(&loaded.problems);
    if loaded.is_broken() {
        return Finding::failure(
            format!(
                "{id} is broken. Its last good rules are in force; if it has none, the jobs in its reach are refused\n{problems}"
            ),
            "Correct the ConfigMap. `podtailor check` tries a file before it is applied.",
        );
    }
    let holds = match loaded.rules().count() {
        1 => format!("{id} holds 1 rule"),
        count => format!("{id} holds {count} rules"),
    };
    if loaded.problems.is_empty() {
        Finding::pass(holds)
    } else if loaded.refusals().next().is_some() {
        let text = format!("{holds}, with a mistake that can never work\n{problems}");
        Finding::failure(text, "Correct the ConfigMap.")
    } else {
        let fix = "Correct the ConfigMap, unless that is what you meant.";
        Finding::warning(format!("{holds}\n{problems}"), fix)
    }
}
