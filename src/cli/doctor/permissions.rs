//! May podtailor's service account do all that its flags call for?

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use super::Error;
use super::installation::{Installation, REINSTALL};
use super::report::Finding;
use super::settings::{Settings, Tls};
use crate::model::reservation;

/// Quick over a slow link, and gentle on the API server.
const CHECKS_AT_ONCE: usize = 8;

const WATCH: &[&str] = &["list", "watch"];
const KEEP: &[&str] = &["get", "list", "watch", "patch"];

#[derive(Clone, Copy)]
struct Need<'a> {
    purpose: &'static str,
    verbs: &'static [&'static str],
    /// As kubectl spells it: `resource[.group][/subresource]`.
    resource: &'static str,
    name: Option<&'a str>,
    namespace: Option<&'a str>,
}

pub async fn check(found: &Installation, settings: &Settings) -> Result<Vec<Finding>, Error> {
    let account = format!("{}/{}", found.namespace, settings.service_account);
    let reviews = stream::iter(needs(found, settings))
        .map(|need| async move { Ok((need, refused_verbs(found, settings, need).await?)) });
    let reviews: Vec<_> = reviews.buffered(CHECKS_AT_ONCE).try_collect().await?;

    let lacking = reviews.iter().filter(|(_, refused)| !refused.is_empty());
    let lacking = lacking.map(|(need, refused)| {
        let name = need.name.map(|it| format!(" {it}")).unwrap_or_default();
        let (verbs, place) = (refused.join(", "), need.namespace.unwrap_or("the cluster"));
        let Need {
            resource, purpose, ..
        } = need;
        format!("{verbs} {resource}{name} in {place}, for {purpose}")
    });
    let lacking: Vec<_> = lacking.collect();
    Ok(vec![if lacking.is_empty() {
        Finding::pass(format!("the service account {account} has what it needs"))
    } else {
        Finding::failure(
            format!(
                "the service account {account} may not:\n{}",
                lacking.join("\n")
            ),
            format!("{REINSTALL} Turn features on by their values, which also add their Roles."),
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
        Need::new("the last good rules", &["get", "update"], "configmaps")
            .named(&settings.last_good_config_map)
            .within(own),
    ];
    let sources = settings.rules_namespaces.iter().map(String::as_str);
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
    if settings.headroom || settings.caches {
        let lease = Need::new(
            "electing a leader",
            &["get", "create", "update"],
            "leases.coordination.k8s.io",
        );
        needs.push(lease.named(&settings.lease).within(own));
    }
    let in_runner_namespaces = |need: Need<'a>| {
        let namespaces = settings.runner_namespaces.iter();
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
