//! Has headroom left a gate or a placeholder where it is now off?

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, core::PartialObjectMeta};

use super::installation::Installation;
use super::report::Finding;
use super::{Error, list};
use crate::model::reservation::{HOME, RESERVATION_LABEL, STATE_LABEL, State};

type Pods = Api<PartialObjectMeta<Pod>>;

pub async fn check(found: &Installation) -> Result<Vec<Finding>, Error> {
    let with_headroom = found.settings.as_ref().filter(|it| it.headroom);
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
    Ok(findings)
}
