//! Does a request through the real API server reach podtailor, and come back?

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DynamicObject, PostParams};
use kube::core::Status;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::installation::Installation;
use super::report::Finding;
use super::{Error, registration};
use crate::engine::RUN_AGAIN;

/// The API server passes on a webhook's verdict, or its own failure to get one, only as text.
const DENIED: &str = "denied the request";
const CALL_FAILED: &str = "failed calling webhook";

pub async fn check(found: &Installation) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    let validators = found.validating.iter().flat_map(|it| &it.webhooks);
    if validators.flatten().next().is_some() {
        findings.push(broken_rules(found).await.unwrap_or_else(Finding::from));
    }

    let mut namespaces: Vec<_> = (found.runners.namespaces.iter())
        .filter(|namespace| registration::covers(found, namespace.labels()))
        .map(ResourceExt::name_any)
        .collect();
    if found.runners.namespaces.is_empty() {
        namespaces.push("default".into());
    }
    for namespace in namespaces {
        findings.push(
            workflow_pod(found, &namespace)
                .await
                .unwrap_or_else(Finding::from),
        );
    }
    Ok(findings)
}

/// A refusal can only come from podtailor, so this shows that it is reached even where every
/// webhook fails open and no rule matches.
async fn broken_rules(found: &Installation) -> Result<Finding, Error> {
    let config_map = json!({
        "metadata": {"generateName": "doctor-", "labels": {"podtailor.dev/rules": "true"}},
        "data": {"rules.yaml": "rules: not a list"},
    });
    Ok(
        match submit::<ConfigMap>(found, &found.namespace, &config_map).await? {
            Err(refusal) if is_from_podtailor(found, &refusal, DENIED) => {
                Finding::pass("podtailor refused a broken rule")
            }
            Err(refusal) => Finding::warning(
                format!("the test ConfigMap was refused: {}", refusal.message),
                "The same refusal may stop you from saving rules. Check the policy or quota that it names.",
            ),
            Ok(_) => Finding::failure(
                "a broken rule was accepted, so the API server does not reach podtailor",
                "Fix the failures above. The API server's log says why its call failed.",
            ),
        },
    )
}

async fn workflow_pod(found: &Installation, namespace: &str) -> Result<Finding, Error> {
    let mut pod = restricted_pod();
    pod["metadata"] =
        json!({"name": "podtailor-doctor-workflow", "labels": {"runner-pod": "podtailor-doctor"}});
    let subject = format!("a workflow pod in {namespace}");
    Ok(match submit::<Pod>(found, namespace, &pod).await? {
        Ok(pod) => Finding::pass(match pod.annotations().get("podtailor.dev/rules") {
            Some(rules) => format!("{subject} was patched by: {rules}"),
            None => format!("{subject} was admitted unchanged"),
        }),
        Err(refusal) if is_from_podtailor(found, &refusal, CALL_FAILED) => Finding::failure(
            format!("{subject} was refused: {}", refusal.message),
            advice_on_call(&refusal.message),
        ),
        Err(refusal) if refusal.message.contains(RUN_AGAIN) => Finding::pass(format!(
            "{subject} reached podtailor, whose rules need a real runner to decide on it"
        )),
        Err(refusal) if is_from_podtailor(found, &refusal, DENIED) => Finding::warning(
            format!(
                "podtailor was reached, and refused {subject}: {}",
                refusal.message
            ),
            "The test pod has no runner and no job. If real pods are refused too, change the rule.",
        ),
        // It has no runner, so it may lack the requests that rules give to real pods.
        Err(refusal) if refusal.message.contains(" quota: ") => Finding::pass(format!(
            "{subject} got past podtailor, as far as the namespace's quota"
        )),
        Err(refusal) => Finding::failure(
            format!(
                "{subject} was refused, not by podtailor: {}",
                refusal.message
            ),
            "Correct the rule that sets this field, or change the policy that refuses it. \
             `podtailor apply` shows what each rule does.",
        ),
    })
}

fn advice_on_call(message: &str) -> &'static str {
    let says = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
    if says(&["x509:"]) {
        "The caBundle does not match the certificate that podtailor serves: see Certificate above."
    } else if says(&["remote error: tls:"]) {
        "podtailor refused the API server's client certificate. Give the API server one, or clear \
         tls.clientCA."
    } else if says(&["deadline exceeded", "timeout exceeded", "i/o timeout"]) {
        "A firewall or NetworkPolicy keeps the API server from podtailor's port. On a private GKE \
         cluster, set port=10250. On EKS with an overlay network, set hostNetwork=true."
    } else {
        "No replica answers: see Replicas above."
    }
}

fn is_from_podtailor(found: &Installation, refusal: &Status, phrase: &str) -> bool {
    let message = &refusal.message;
    message.contains(phrase) && found.callers().any(|(name, _)| message.contains(name))
}

/// The object as it would be stored, or admission's refusal.
pub async fn submit<K: Resource<DynamicType = ()>>(
    found: &Installation,
    namespace: &str,
    object: &Value,
) -> Result<Result<DynamicObject, Box<Status>>, Error> {
    let action = format!("dry-run a {} in {namespace}", K::kind(&()));
    let params = PostParams {
        dry_run: true,
        field_manager: None,
    };
    let request = kube::core::Request::new(K::url_path(&(), Some(namespace)))
        .create(&params, object.to_string().into())
        .map_err(kube::Error::BuildRequest)
        .map_err(Error::during(&action))?;
    match found.client.request(request).await {
        Ok(object) => Ok(Ok(object)),
        // That phrase is the authorizer's, and is about whoever runs doctor.
        Err(kube::Error::Api(status)) if !status.message.contains("cannot create resource") => {
            Ok(Err(status))
        }
        Err(error) => Err(Error::during(action)(error)),
    }
}

/// It passes the restricted level, so that only what is added can make it fail that.
pub fn restricted_pod() -> Value {
    json!({
        "metadata": {"name": "podtailor-doctor"},
        "spec": {
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "job",
                "image": "podtailor-doctor",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
