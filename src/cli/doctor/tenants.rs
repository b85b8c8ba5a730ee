//! The namespaces that keep rules of their own, and whether each exists.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};

use super::installation::Installation;
use super::report::Finding;
use super::settings::Settings;
use super::{Error, get, list};

#[derive(Default)]
pub struct Tenants {
    pub present: Vec<String>,
    /// Listed in `--rules-namespace`, with what became of each.
    absent: Vec<(String, &'static str)>,
}

impl Tenants {
    pub async fn find(found: &Installation, settings: &Settings) -> Result<Self, Error> {
        let namespaces = Api::<Namespace>::all(found.client.clone());
        let mut tenants = Self::default();
        for name in settings.rules_namespaces.iter().cloned() {
            match get(namespaces.clone(), &name).await? {
                None => tenants.absent.push((name, "does not exist")),
                Some(namespace) if namespace.metadata.deletion_timestamp.is_some() => {
                    tenants.absent.push((name, "is being deleted"));
                }
                Some(_) => tenants.present.push(name),
            }
        }
        if let Some(selector) = &settings.rules_namespace_selector {
            let selected = list(namespaces, selector).await?;
            tenants
                .present
                .extend(selected.iter().map(ResourceExt::name_any));
        }
        tenants.present.retain(|name| *name != found.namespace);
        tenants.present.sort();
        tenants.present.dedup();
        Ok(tenants)
    }

    pub fn check(&self) -> Vec<Finding> {
        let present = (!self.present.is_empty()).then(|| {
            let names = self.present.join(", ");
            Finding::pass(format!(
                "these namespaces may keep their own rules: {names}"
            ))
        });
        let absent = self.absent.iter().map(|(name, state)| {
            Finding::failure(
                format!(
                    "the namespace {name} is in rulesNamespaces, but {state}. Other namespaces' \
                     jobs still run, but an upgrade of the chart will fail"
                ),
                format!(
                    "Remove {name} from rulesNamespaces and upgrade. Or create the namespace first, \
                     and then upgrade, which adds its Role."
                ),
            )
        });
        present.into_iter().chain(absent).collect()
    }
}
