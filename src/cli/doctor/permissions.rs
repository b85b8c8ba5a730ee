//! May podtailor's service account do all that its flags call for?

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use super::installation::{Installation, REINSTALL};
use super::report::Finding;
use super::settings::{Settings, Tls};
use super::{Error, REQUESTS_AT_ONCE};
use crate::{
    model::{context::Read, reservation},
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
    let account = format!("{}/{}", found.namespace, settings.service_account);
    let reviews = stream::iter(
        needs(found, settings)
            .into_iter()
            .chain(needs_of_rules(settings, rules)),
    )
    .map(|need| async move { Ok((need, refused_verbs(found, settings, need).await?)) });
    let reviews: Vec<_> = reviews.buffered(REQUESTS_AT_ONCE).try_collect().await?;

    let lacking = reviews.iter().filter(|(_, refused)| !refused.is_empty());
    let lacking: Vec<_> = lacking.map(|(need, verbs)| need.describe(verbs)).collect();
    Ok(vec![if lacking.is_empty() {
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
    }])
}

fn needs<'a>(found: &'a Installation, settings: &'a Settings) -> Vec<Need<'a>> {
    let own = found.namespace.as_str();
    let mut needs = vec![
        Need::new("runners", WATCH, "pods"),
        Need::new("placement", WATCH, "nodes"),
        Need::new("jobs", WATCH, "ephemeralrunners.actions.github.com"),
        Need::new("reporting", &["create"], "events"),
        Need::new("quoting the kubelet", &["list"], "events"),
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
    if settings.has_leader() {
        let lease = |purpose, verbs| {
            let need = Need::new(purpose, verbs, "leases.coordination.k8s.io");
            need.named(&settings.lease).within(own)
        };
        needs.push(lease("electing a leader", &["get", "update"]));
        needs.push(lease("replacing a missing Lease", &["create"]));
    }
    let in_runner_namespaces = |need: Need<'a>| {
        // One that is absent is reported as such, and installing again would fail on it.
        let namespaces = settings.runner_namespaces.iter();
        let namespaces = namespaces.filter(|it| !found.runners.absent_namespaces.contains(it));
        namespaces.map(move |it| need.within(it))
    };
    if settings.headroom {
        let need = |verbs, resource| Need::new("headroom", verbs, resource);
        needs.push(need(&["create", "patch", "delete"], "pods").within(reservation::HOME));
        needs.push(need(&["patch"], "pods/resize").within(reservation::HOME));
        needs.extend(in_runner_namespaces(need(
            &["get", "patch", "delete"],
            "pods",
        )));
    }
    if settings.caches {
        let need = |verbs, resource| Need::new("caches", verbs, resource);
        needs.push(need(WATCH, "persistentvolumes"));
        needs.push(need(WATCH, "storageclasses.storage.k8s.io"));
        let verbs = &["get", "list", "watch", "create", "patch", "delete"];
        needs.extend(in_runner_namespaces(need(verbs, "persistentvolumeclaims")));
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
    settings: &Settings,
    need: Need<'_>,
) -> Result<Vec<&'static str>, Error> {
    let (namespace, account) = (&found.namespace, &settings.service_account);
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
