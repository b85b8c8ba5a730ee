//! Does each Deployment run that a feature needs besides the replicas, such as the observer?

use std::collections::BTreeSet;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::PersistentVolumeClaim};
use kube::core::Selector;

use super::{
    Error, get,
    installation::{Installation, REINSTALL},
    list, replicas,
    report::Finding,
    settings::Settings,
};

pub async fn check(found: &Installation, settings: &Settings) -> Result<Vec<Finding>, Error> {
    let companions = settings.switches.features().flat_map(|it| &it.companion);
    let mut findings = Vec::new();
    for name in companions.map(|it| it.name).collect::<BTreeSet<_>>() {
        findings.extend(deployment(found, name).await?);
    }
    Ok(findings)
}

async fn deployment(found: &Installation, name: &str) -> Result<Vec<Finding>, Error> {
    let title = format!("the Deployment {}/{name}", found.namespace);
    let Some(deployment) = get(found.own::<Deployment>(), name).await? else {
        return Ok(vec![Finding::failure(
            format!("{title} does not exist"),
            REINSTALL,
        )]);
    };
    if deployment.status.and_then(|it| it.ready_replicas) > Some(0) {
        return Ok(vec![Finding::pass(format!("{title} is ready"))]);
    }
    let spec = deployment.spec.unwrap_or_default();
    let describe = format!("kubectl describe -n {} deployment {name}", found.namespace);
    let mut findings = vec![match spec.replicas {
        Some(0) => Finding::failure(format!("{title} is scaled to zero"), REINSTALL),
        _ => Finding::failure(format!("{title} has no ready pod"), describe),
    }];
    let volumes = spec
        .template
        .spec
        .and_then(|it| it.volumes)
        .unwrap_or_default();
    for claim in volumes
        .into_iter()
        .filter_map(|it| it.persistent_volume_claim)
    {
        let name = claim.claim_name;
        let stored = get(found.own::<PersistentVolumeClaim>(), &name).await?;
        if stored.and_then(|it| it.status?.phase).as_deref() != Some("Bound") {
            findings.push(Finding::failure(
                format!("its claim {name} is not bound"),
                "Name a StorageClass in the chart's values, or give the cluster a default one.",
            ));
        }
    }
    let selector = Selector::from_iter(spec.selector.match_labels.unwrap_or_default());
    let pods = list(found.own(), &selector.to_string()).await?;
    findings.extend(
        pods.iter()
            .filter_map(|pod| replicas::why_not_ready(found, pod)),
    );
    Ok(findings)
}
