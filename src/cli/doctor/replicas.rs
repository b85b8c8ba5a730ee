//! Is a ready replica behind the Service?

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::core::Selector;

use super::installation::{Installation, NAME, REINSTALL};
use super::report::Finding;
use super::{Error, get, list};

pub async fn check(found: &Installation) -> Result<Vec<Finding>, Error> {
    let (namespace, name) = (&found.namespace, found.service());
    if found.settings.is_none() {
        let mut fix = vec![format!(
            "{REINSTALL} If podtailor is in another namespace, pass --namespace."
        )];
        if found.mutating.is_some() {
            fix.push(format!(
                "If you meant to uninstall podtailor: {}",
                unregister(found)
            ));
        }
        let text = format!("there is no Deployment {namespace}/{NAME}");
        return Ok(vec![Finding::failure(text, fix.join("\n"))]);
    }
    let Some(service) = get(found.own::<Service>(), name).await? else {
        let text = format!("there is no Service {namespace}/{name}");
        return Ok(vec![Finding::failure(text, REINSTALL)]);
    };

    let selector = service.spec.and_then(|it| it.selector).unwrap_or_default();
    let pods = list(found.own(), &Selector::from_iter(selector).to_string()).await?;
    let slices = list(found.own(), &format!("kubernetes.io/service-name={name}")).await?;
    let behind = format!("behind the Service {namespace}/{name}");
    let mut findings = vec![match count_ready(&slices) {
        0 => Finding::failure(
            format!("no replica is ready {behind}"),
            format!(
                "Find the cause: kubectl describe -n {namespace} deployment,replicaset,pod\n\
                 To let jobs run unpatched meanwhile: {}",
                unregister(found)
            ),
        ),
        1 => Finding::warning(
            format!("only one replica is ready {behind}, so jobs fail whenever it restarts"),
            "Run two: set replicas=2.",
        ),
        ready => Finding::pass(format!("{ready} replicas are ready {behind}")),
    }];
    findings.extend(pods.iter().filter_map(|pod| why_not_ready(found, pod)));
    Ok(findings)
}

fn unregister(found: &Installation) -> String {
    let name = &found.configuration;
    format!("kubectl delete mutatingwebhookconfiguration {name}")
}

/// A dual-stack pod is in two slices, so this counts pods where it can.
fn count_ready(slices: &[EndpointSlice]) -> usize {
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let ready =
        endpoints.filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
    let names = ready.filter_map(|endpoint| {
        let pod = endpoint.target_ref.as_ref().and_then(|it| it.name.as_ref());
        pod.or(endpoint.addresses.first())
    });
    names.collect::<BTreeSet<_>>().len()
}

/// Why a pod that should be ready is not.
pub fn why_not_ready(found: &Installation, pod: &Pod) -> Option<Finding> {
    let status = pod.status.as_ref()?;
    let condition = |name| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|it| it.type_ == name)
    };
    if pod.metadata.deletion_timestamp.is_some()
        || condition("Ready").is_some_and(|it| it.status == "True")
    {
        return None;
    }
    let (name, namespace) = (pod.name_any(), &found.namespace);
    if let Some(unscheduled) = condition("PodScheduled").filter(|it| it.status == "False") {
        let why = unscheduled.message.as_deref().unwrap_or_default();
        return Some(Finding::warning(
            format!("{name} has no node: {why}"),
            "Add a node, or change nodeSelector, tolerations, affinity or resources.",
        ));
    }

    let mut containers = status.container_statuses.iter().flatten();
    let waiting = containers.find_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let fix = match waiting {
        Some(reason) if reason.contains("Image") => {
            "No image is published. Build and push one, and name it in image.repository and \
             image.tag; a private registry also needs imagePullSecrets."
                .into()
        }
        None | Some("CrashLoopBackOff") => found.read_the_log(),
        Some(_) => format!("Read its Events: kubectl describe -n {namespace} pod {name}"),
    };
    let state = waiting.unwrap_or("not ready");
    Some(Finding::warning(format!("{name}: {state}"), fix))
}
