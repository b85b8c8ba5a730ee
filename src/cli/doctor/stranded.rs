//! What earlier settings left: gates and placeholders where headroom is now off, and a Namespace
//! that a sync could prune.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt, core::PartialObjectMeta};

use super::{
    Error, get,
    installation::{Installation, NAME},
    list,
    report::Finding,
};
use crate::{
    features::headroom,
    model::reservation::{HOME, RESERVATION_LABEL, STATE_LABEL, State},
};

type Pods = Api<PartialObjectMeta<Pod>>;

pub async fn check(found: &Installation) -> Result<Vec<Finding>, Error> {
    let with_headroom = found
        .settings
        .as_ref()
        .filter(|it| it.switches.has(&headroom::FEATURE));
    let served = with_headroom.map_or(&[][..], |it| &it.runner_namespaces);

    let waiting = format!("{STATE_LABEL}={}", State::Waiting.name());
    let gated = list(Pods::all(found.client.clone()), &waiting).await?;
    let namespaces: BTreeSet<_> = gated.iter().filter_map(ResourceExt::namespace).collect();
    let stranded = namespaces.iter().filter(|it| !served.contains(it));
    let mut findings: Vec<_> = stranded
        .map(|namespace| {
            Finding::failure(
                format!("runners in {namespace} wait for headroom, which is off there"),
                format!("podtailor ungate --runner-namespace {namespace}"),
            )
        })
        .collect();

    let placeholders = Pods::namespaced(found.client.clone(), HOME);
    if served.is_empty() && !list(placeholders, RESERVATION_LABEL).await?.is_empty() {
        findings.push(Finding::warning(
            "headroom is off, but its placeholders still hold capacity",
            format!("kubectl delete pods --namespace {HOME} --selector {RESERVATION_LABEL}"),
        ));
    }
    let own = get(Api::all(found.client.clone()), &found.namespace).await?;
    findings.extend(own.as_ref().and_then(prunable));
    Ok(findings)
}

/// A Namespace that came with the manifests, and so goes when it is no longer among them.
fn prunable(namespace: &Namespace) -> Option<Finding> {
    let maker = namespace.labels().get("app.kubernetes.io/name")?;
    let is_kept = namespace
        .annotations()
        .contains_key("helm.sh/resource-policy");
    let name = namespace.name_any();
    (maker == NAME && !is_kept).then(|| {
        Finding::warning(
            format!(
                "Argo CD or Flux could prune the namespace {name}, with your rules and history"
            ),
            format!(
                "kubectl annotate --overwrite namespace {name} helm.sh/resource-policy=keep \
                 argocd.argoproj.io/sync-options=Prune=false,Delete=false \
                 kustomize.toolkit.fluxcd.io/prune=disabled"
            ),
        )
    })
}
