//! May podtailor's service account do all that its flags call for?

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use super::{
    Error, REQUESTS_AT_ONCE,
    installation::{Installation, REINSTALL},
    report::Finding,
    settings::{Settings, Tls},
};
use crate::{
    features::{Companion, Grant, Place},
    model::context::Read,
    rules::RuleSet,
};

const WATCH: &[&str] = &["list", "watch"];
const KEEP: &[&str] = &["get", "list", "watch", "patch"];

#[derive(Clone, Copy, PartialEq)]
struct Need<'a> {
    purpose: &'static str,
    verbs: &'static [&'static str],
    /// As kubectl spells it: `resource[.group][/subresource]`.
    resource: &'static str,
    name: Option<&'a str>,
    namespace: Option<&'a str>,
}

pub async fn check(
    found: &Installation,
    settings: &Settings,
    rules: &RuleSet,
) -> Result<Vec<Finding>, Error> {
    let mut needs = of_admissions(found, settings);
    needs.extend(needs_of_rules(settings, rules));
    for feature in settings.switches.features() {
        needs.extend(of_feature(feature.name, feature.grants, found, settings));
    }
    let mut findings = vec![review(found, &settings.service_account, needs).await?];
    let mut companions = BTreeMap::<_, Vec<_>>::new();
    for feature in settings.switches.features() {
        if let Some(Companion { name, grants }) = &feature.companion {
            let needs = of_feature(feature.name, grants, found, settings);
            companions.entry(name).or_default().extend(needs);
        }
    }
    for (account, needs) in companions {
        findings.push(review(found, account, needs).await?);
    }
    Ok(findings)
}

async fn review(found: &Installation, name: &str, needs: Vec<Need<'_>>) -> Result<Finding, Error> {
    let account = format!("{}/{name}", found.namespace);
    let reviews = stream::iter(needs)
        .map(|need| async move { Ok((need, refused_verbs(found, name, need).await?)) });
    let reviews: Vec<_> = reviews.buffered(REQUESTS_AT_ONCE).try_collect().await?;

    let lacking = reviews.iter().filter(|(_, refused)| !refused.is_empty());
    let lacking: Vec<_> = lacking.map(|(need, verbs)| need.describe(verbs)).collect();
    Ok(if lacking.is_empty() {
        Finding::pass(format!("the service account {account} has what it needs"))
    } else {
        Finding::failure(
            format!(
                "the service account {account} may not:\n{}",
                lacking.join("\n")
            ),
            format!(
                "{REINSTALL} Turn a feature on by its chart value, not by a flag: the value also adds its Role."
            ),
        )
    })
}

fn of_admissions<'a>(found: &'a Installation, settings: &'a Settings) -> Vec<Need<'a>> {
    let own = found.namespace.as_str();
    let mut needs = vec![
        Need::new("runners", WATCH, "pods"),
        Need::new("placement", WATCH, "nodes"),
        Need::new("jobs", WATCH, "ephemeralrunners.actions.github.com"),
        Need::new("reporting", &["create"], "events"),
        Need::new("quoting the kubelet", WATCH, "events"),
        Need::new("the last good rules", &["get", "update"], "configmaps")
            .named(&settings.last_good_config_map)
            .within(own),
    ];
    let sources = found.tenants.present.iter().map(String::as_str);
    let rules = Need::new("rules", WATCH, "configmaps");
    needs.extend(sources.chain([own]).map(|it| rules.within(it)));

    if let Tls::Managed { secret } = &settings.tls {
        let need = |resource| Need::new("its certificate", KEEP, resource);
        needs.extend([
            need("secrets").named(secret).within(own),
            need("mutatingwebhookconfigurations.admissionregistration.k8s.io")
                .named(&found.configuration),
            need("validatingwebhookconfigurations.admissionregistration.k8s.io")
                .named(&found.configuration),
        ]);
    }
    if settings.switches.needs_leader() {
        let lease = |purpose, verbs| {
            let need = Need::new(purpose, verbs, "leases.coordination.k8s.io");
            need.named(&settings.lease).within(own)
        };
        needs.push(lease("electing a leader", &["get", "update"]));
        needs.push(lease("replacing a missing Lease", &["create"]));
    }
    needs
}

fn of_feature<'a>(
    purpose: &'static str,
    grants: &[Grant],
    found: &'a Installation,
    settings: &'a Settings,
) -> Vec<Need<'a>> {
    // One that is absent is reported as such, and installing again would fail on it.
    let runner_namespaces = (settings.runner_namespaces.iter())
        .filter(|it| !found.runners.absent_namespaces.contains(it));
    let mut needs = Vec::new();
    for grant in grants {
        let need = Need::new(purpose, grant.verbs, grant.resource);
        let placed = match grant.place {
            Place::Cluster => vec![need],
            Place::OwnNamespace => vec![need.within(&found.namespace)],
            Place::Namespace(name) => vec![need.within(name)],
            Place::RunnerNamespaces => runner_namespaces
                .clone()
                .map(|it| need.within(it))
                .collect(),
        };
        for need in placed {
            needs.extend(grant.names.is_empty().then_some(need));
            needs.extend(grant.names.iter().map(|name| need.named(name)));
        }
    }
    needs
}

/// What podtailor watches only while a rule reads it.
fn needs_of_rules<'a>(settings: &'a Settings, rules: &'a RuleSet) -> Vec<Need<'a>> {
    let config_maps = Need::new(
        "rules that read them (context.configMapNamespaces)",
        WATCH,
        "configmaps",
    );
    let mut needs = Vec::new();
    for read in rules.reads() {
        match read {
            Read::Namespaces => needs.push(Need::new(
                "rules that read them (context.namespaces)",
                WATCH,
                "namespaces",
            )),
            Read::ConfigMaps {
                namespace: Some(namespace),
                ..
            } => needs.push(config_maps.within(namespace)),
            // The pod's own namespace, which may be any.
            Read::ConfigMaps { .. } if settings.runner_namespaces.is_empty() => {
                needs.push(config_maps);
            }
            Read::ConfigMaps { .. } => needs.extend(
                settings
                    .runner_namespaces
                    .iter()
                    .map(|it| config_maps.within(it)),
            ),
        }
    }
    needs.dedup();
    needs
}

async fn refused_verbs(
    found: &Installation,
    account: &str,
    need: Need<'_>,
) -> Result<Vec<&'static str>, Error> {
    let namespace = &found.namespace;
    let mut refused = Vec::new();
    for verb in need.verbs {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                groups: Some(vec![
                    "system:authenticated".into(),
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ]),
                resource_attributes: Some(need.attributes(verb)),
                ..Default::default()
            },
            ..Default::default()
        };
        let reviews = Api::all(found.client.clone());
        let answer = reviews.create(&PostParams::default(), &review).await;
        let answer = answer.map_err(Error::during("review podtailor's access"))?;
        if !answer.status.is_some_and(|it| it.allowed) {
            refused.push(*verb);
        }
    }
    Ok(refused)
}

impl<'a> Need<'a> {
    fn new(purpose: &'static str, verbs: &'static [&'static str], resource: &'static str) -> Self {
        Self {
            purpose,
            verbs,
            resource,
            name: None,
            namespace: None,
        }
    }

    fn describe(&self, verbs: &[&str]) -> String {
        let name = self.name.map(|it| format!(" {it}")).unwrap_or_default();
        let (verbs, place) = (verbs.join(", "), self.namespace.unwrap_or("the cluster"));
        let (resource, purpose) = (self.resource, self.purpose);
        format!("{verbs} {resource}{name} in {place}, for {purpose}")
    }

    fn named(mut self, name: &'a str) -> Self {
        self.name = Some(name);
        self
    }

    fn within(mut self, namespace: &'a str) -> Self {
        self.namespace = Some(namespace);
        self
    }

    fn attributes(&self, verb: &str) -> ResourceAttributes {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            name: self.name.map(Into::into),
            namespace: self.namespace.map(Into::into),
            ..Default::default()
        }
    }
}
