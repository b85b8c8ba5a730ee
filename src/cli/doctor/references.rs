//! Do the service accounts and priority classes that rules name exist? The API server refuses a
//! pod that names one that does not.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{Api, ResourceExt};

use super::installation::Installation;
use super::report::Finding;
use super::{Error, list};
use crate::rules::{Reference, ReferenceKind, Rule, RuleSet};

pub async fn check(found: &Installation, rules: &RuleSet) -> Result<Vec<Finding>, Error> {
    let classes = list(Api::<PriorityClass>::all(found.client.clone()), "").await?;
    let classes = names(&classes);
    let mut accounts = Vec::new();
    for namespace in found.runner_namespaces.iter().map(ResourceExt::name_any) {
        let api = Api::<ServiceAccount>::namespaced(found.client.clone(), &namespace);
        accounts.push((namespace, names(&list(api, "").await?)));
    }

    let mut findings = Vec::new();
    for member in rules.all() {
        let rule = format!("the rule {} of {}", member.name, member.source);
        for Reference { kind, name } in member.references() {
            findings.extend(match kind {
                ReferenceKind::ServiceAccount => service_account(&rule, member, &name, &accounts),
                ReferenceKind::PriorityClass if !classes.contains(&name) => Some(Finding::failure(
                    format!("{rule} names the priority class {name}, which does not exist"),
                    format!("Correct the name, or: kubectl create priorityclass {name} --value=0"),
                )),
                _ => None,
            });
        }
    }
    Ok(findings)
}

fn service_account(
    rule: &str,
    member: &Rule,
    name: &str,
    accounts: &[(String, BTreeSet<String>)],
) -> Option<Finding> {
    let reached = accounts
        .iter()
        .filter(|(namespace, _)| member.reaches(namespace));
    let (having, lacking): (Vec<_>, Vec<_>) = reached.partition(|(_, names)| names.contains(name));
    let lacking: Vec<_> = lacking
        .iter()
        .map(|(namespace, _)| namespace.as_str())
        .collect();
    let subject = format!("{rule} names the service account {name}");
    let Some(first) = lacking.first() else {
        return having.is_empty().then(|| {
            Finding::warning(
                format!("{subject}, but reaches no namespace with runners"),
                "To look for the account anyway, pass --runner-namespace.",
            )
        });
    };
    let text = format!("{subject}, which is not in {}", lacking.join(", "));
    let fix = format!(
        "Correct the name, narrow match.namespaces, or: kubectl create serviceaccount -n {first} {name}"
    );
    // The rule's other conditions may well keep it to the namespaces that have the account.
    Some(if having.is_empty() {
        Finding::failure(text, fix)
    } else {
        Finding::warning(text, fix)
    })
}

fn names(objects: &[impl ResourceExt]) -> BTreeSet<String> {
    objects.iter().map(ResourceExt::name_any).collect()
}
