//! Do the objects that rules name exist? A pod that names a missing one is refused, or never starts.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1 as core, node, scheduling, storage};
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, ResourceExt};

use super::installation::Installation;
use super::report::{Finding, title};
use super::{Error, REQUESTS_AT_ONCE};
use crate::rules::{Reference, ReferenceKind, Rule, RuleSet};

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Present,
    Absent,
    /// Whoever runs doctor may not read it, which is usual for a Secret beside runners.
    Hidden,
}

/// An object, with its namespace if its kind has one.
type Object = (Reference, Option<String>);

pub async fn check(found: &Installation, rules: &RuleSet) -> Result<Vec<Finding>, Error> {
    let mut named = Vec::new();
    for rule in rules.all() {
        for reference in rule.references() {
            let places: Vec<_> = if is_namespaced(reference.kind) {
                let namespaces = found.runners.reached_by(rule);
                namespaces.map(|it| Some(it.name_any())).collect()
            } else {
                vec![None]
            };
            named.push((rule, reference, places));
        }
    }

    let objects = named
        .iter()
        .flat_map(|(_, reference, places)| places.iter().map(|it| (reference.clone(), it.clone())));
    let lookups = stream::iter(objects.collect::<BTreeSet<_>>())
        .map(async |object| look_up(found, &object).await.map(|it| (object, it)));
    let known: BTreeMap<_, _> = lookups.buffered(REQUESTS_AT_ONCE).try_collect().await?;

    let findings = named
        .iter()
        .filter_map(|(rule, reference, places)| judge(rule, reference, places, &known));
    Ok(findings.collect())
}

/// Asks for the metadata alone, so that no Secret's data leaves the cluster.
async fn look_up(found: &Installation, (reference, namespace): &Object) -> Result<Presence, Error> {
    let (client, resource) = (found.client.clone(), resource_of(reference.kind));
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    // The name goes into the request's path, where these would mean something else.
    if reference.name.contains(['/', '?', '#', '%', ' ']) {
        return Ok(Presence::Absent);
    }
    match api.get_metadata_opt(&reference.name).await {
        Ok(Some(_)) => Ok(Presence::Present),
        Ok(None) => Ok(Presence::Absent),
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(Presence::Hidden),
        Err(error) => {
            let action = format!("look for the {} {}", resource.kind, reference.name);
            Err(Error::during(action)(error))
        }
    }
}

fn judge(
    rule: &Rule,
    reference: &Reference,
    places: &[Option<String>],
    known: &BTreeMap<Object, Presence>,
) -> Option<Finding> {
    let resource = resource_of(reference.kind);
    let (noun, name) = (&resource.kind, &reference.name);
    let subject = format!("{} names the {noun} {name}", title(rule));
    let with = |presence| {
        let places = places.iter();
        let places = places.filter(|it| known[&(reference.clone(), (*it).clone())] == presence);
        let places = places.map(|it| it.as_deref().unwrap_or("the cluster"));
        places.collect::<Vec<_>>()
    };
    let (lacking, hidden) = (with(Presence::Absent), with(Presence::Hidden));
    if places.is_empty() {
        return Some(Finding::warning(
            format!("{subject}, but reaches no namespace with runners"),
            format!("To look for the {noun} anyway, pass --runner-namespace."),
        ));
    }
    if lacking.is_empty() {
        return (!hidden.is_empty()).then(|| {
            Finding::warning(
                format!("{subject}, which you may not read in {}", hidden.join(", ")),
                format!("Run doctor as a user who may get {}.", resource.plural),
            )
        });
    }
    let text = format!("{subject}, which is not in {}", lacking.join(", "));
    let fix = format!("Correct the name, or create the {noun}.");
    // A rule's other conditions may well keep it to the namespaces that have the object.
    Some(if lacking.len() == places.len() && !rule.is_audit() {
        Finding::failure(text, fix)
    } else {
        let fix = format!("{fix} If the rule never applies there, say so in match.namespaces.");
        Finding::warning(text, fix)
    })
}

fn is_namespaced(kind: ReferenceKind) -> bool {
    use ReferenceKind::{Claim, ConfigMap, Secret, ServiceAccount};
    matches!(kind, ServiceAccount | Secret | ConfigMap | Claim)
}

fn resource_of(kind: ReferenceKind) -> ApiResource {
    match kind {
        ReferenceKind::ServiceAccount => ApiResource::erase::<core::ServiceAccount>(&()),
        ReferenceKind::Secret => ApiResource::erase::<core::Secret>(&()),
        ReferenceKind::ConfigMap => ApiResource::erase::<core::ConfigMap>(&()),
        ReferenceKind::Claim => ApiResource::erase::<core::PersistentVolumeClaim>(&()),
        ReferenceKind::PriorityClass => ApiResource::erase::<scheduling::v1::PriorityClass>(&()),
        ReferenceKind::RuntimeClass => ApiResource::erase::<node::v1::RuntimeClass>(&()),
        ReferenceKind::StorageClass => ApiResource::erase::<storage::v1::StorageClass>(&()),
    }
}
