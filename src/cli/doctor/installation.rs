//! Finding podtailor, and the runners that it serves, in a cluster.

use std::collections::BTreeSet;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};

use super::settings::Settings;
use super::tenants::Tenants;
use super::{Error, Options, get, list};

/// What the manifests call the namespace, the Deployment and the Service.
pub const NAME: &str = "podtailor";
pub const REINSTALL: &str = "Install the chart, or apply the manifests, again.";

pub struct Installation {
    pub client: Client,
    pub namespace: String,
    pub configuration: String,
    pub mutating: Option<MutatingWebhookConfiguration>,
    pub validating: Option<ValidatingWebhookConfiguration>,
    /// `None` where there is no Deployment.
    pub settings: Option<Settings>,
    pub tenants: Tenants,
    /// Where workflow pods are expected.
    pub runner_namespaces: Vec<Namespace>,
    /// Named as such, but not in the cluster.
    pub absent_namespaces: Vec<String>,
}

impl Installation {
    pub async fn find(client: Client, options: Options) -> Result<Self, Error> {
        let configuration = options.webhook_configuration;
        let mut found = Self {
            mutating: get(Api::all(client.clone()), &configuration).await?,
            validating: get(Api::all(client.clone()), &configuration).await?,
            client,
            configuration,
            namespace: NAME.into(),
            settings: None,
            tenants: Tenants::default(),
            runner_namespaces: Vec::new(),
            absent_namespaces: Vec::new(),
        };
        let registered = found.callers().find_map(|(_, it)| it.service.clone());
        if let Some(namespace) = options.namespace.or(registered.map(|it| it.namespace)) {
            found.namespace = namespace;
        }
        let deployment = get(found.own::<Deployment>(), NAME).await?;
        found.settings = deployment.and_then(|it| Settings::of(&it.spec?.template.spec?));
        if let Some(settings) = &found.settings {
            found.tenants = Tenants::find(&found, settings).await?;
        }

        let mut names = BTreeSet::from_iter(options.runner_namespace);
        if names.is_empty() {
            names = namespaces_with_runners(&found.client).await?;
            names.extend(
                found
                    .settings
                    .iter()
                    .flat_map(|it| it.runner_namespaces.clone()),
            );
        }
        for name in names {
            match get(Api::all(found.client.clone()), &name).await? {
                Some(namespace) => found.runner_namespaces.push(namespace),
                None => found.absent_namespaces.push(name),
            }
        }
        Ok(found)
    }

    /// Objects in podtailor's namespace.
    pub fn own<K>(&self) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn mutating_webhooks(&self) -> impl Iterator<Item = &MutatingWebhook> {
        self.mutating.iter().flat_map(|it| &it.webhooks).flatten()
    }

    /// The name of each webhook, and how the API server calls it.
    pub fn callers(&self) -> impl Iterator<Item = (&str, &WebhookClientConfig)> {
        let validating = self.validating.iter().flat_map(|it| &it.webhooks).flatten();
        let validating = validating.map(|it| (it.name.as_str(), &it.client_config));
        let mutating = self.mutating_webhooks();
        mutating
            .map(|it| (it.name.as_str(), &it.client_config))
            .chain(validating)
    }

    pub fn service(&self) -> &str {
        let service = self.callers().find_map(|(_, it)| it.service.as_ref());
        service.map_or(NAME, |it| &it.name)
    }

    pub fn read_the_log(&self) -> String {
        let namespace = &self.namespace;
        format!("Read the log: kubectl logs -n {namespace} -l app.kubernetes.io/name={NAME}")
    }
}

async fn namespaces_with_runners(client: &Client) -> Result<BTreeSet<String>, Error> {
    let pods = Api::<PartialObjectMeta<Pod>>::all(client.clone());
    let pods = list(pods, "actions-ephemeral-runner=True").await?;

    // A scale set that has scaled to zero has no pods.
    let kind = GroupVersionKind::gvk("actions.github.com", "v1alpha1", "AutoscalingRunnerSet");
    let scale_sets = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let scale_sets = match scale_sets.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        listed => listed.map_err(Error::during("list scale sets"))?.items,
    };

    let of_pods = pods.iter().filter_map(ResourceExt::namespace);
    let of_scale_sets = scale_sets.iter().filter_map(ResourceExt::namespace);
    Ok(of_pods.chain(of_scale_sets).collect())
}
