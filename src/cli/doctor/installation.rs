//! Finding podtailor, and the runners that it serves, in a cluster.

use std::path::PathBuf;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, Resource};

use super::runners::Runners;
use super::settings::Settings;
use super::tenants::Tenants;
use super::{Error, Options, get};

/// What the manifests call the namespace, the Deployment and the Service.
pub const NAME: &str = "podtailor";
pub const REINSTALL: &str = "Run helm upgrade, or apply the manifests again.";

pub struct Installation {
    pub client: Client,
    pub namespace: String,
    pub configuration: String,
    pub mutating: Option<MutatingWebhookConfiguration>,
    pub validating: Option<ValidatingWebhookConfiguration>,
    /// `None` where there is no Deployment.
    pub settings: Option<Settings>,
    pub tenants: Tenants,
    pub runners: Runners,
    /// Files of rules that are not saved yet.
    pub unsaved: Vec<PathBuf>,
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
            runners: Runners::default(),
            unsaved: options.rules,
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

        let configured = found.settings.as_ref().map(|it| &it.runner_namespaces[..]);
        let (chosen, configured) = (options.runner_namespace, configured.unwrap_or_default());
        found.runners = Runners::find(&found.client, chosen, configured).await?;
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
