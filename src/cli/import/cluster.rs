//! Reads a cluster's scale sets, and the ConfigMaps and Secrets that they mount as templates.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::json;

use super::{Options, find::Inventory};
use crate::{cluster::client, text::glob::Globs};

pub async fn read(options: &Options, inventory: &mut Inventory) -> anyhow::Result<()> {
    let client = client::connect().await?;
    let kind = GroupVersionKind::gvk("actions.github.com", "v1alpha1", "AutoscalingRunnerSet");
    let resource = ApiResource::from_gvk(&kind);
    let mut apis: Vec<Api<DynamicObject>> = (options.runner_namespace.iter())
        .map(|namespace| Api::namespaced_with(client.clone(), namespace, &resource))
        .collect();
    if apis.is_empty() {
        apis.push(Api::all_with(client.clone(), &resource));
    }

    let wanted = Globs::new(&options.scale_sets);
    for api in apis {
        let listed = match api.list(&ListParams::default()).await {
            Ok(listed) => listed,
            Err(kube::Error::Api(status)) if status.code == 404 => {
                bail!(
                    "the cluster has no AutoscalingRunnerSets; check the kubeconfig's context, or give a FILE"
                )
            }
            Err(error) => bail!("cannot list scale sets: {}", client::explain(&error)),
        };
        for scale_set in listed.items {
            let name = scale_set.metadata.name.as_deref().unwrap_or_default();
            if options.scale_sets.is_empty() || wanted.matches(name) {
                inventory.add_object(&kind.kind, json!(scale_set));
            }
        }
    }

    let mut holders = BTreeSet::new();
    for mount in &inventory.mounts {
        let namespace = mount.scale_set.namespace.clone().unwrap_or_default();
        let keys = mount.keys.iter();
        holders.extend(keys.map(|key| (key.kind, namespace.clone(), key.name.clone())));
    }
    for (kind, namespace, name) in holders {
        let resource = match kind {
            "Secret" => ApiResource::erase::<Secret>(&()),
            _ => ApiResource::erase::<ConfigMap>(&()),
        };
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
        let holder = api.get_opt(&name).await.map_err(|error| {
            let cause = client::explain(&error);
            anyhow!("cannot read the {kind} {namespace}/{name}: {cause}")
        })?;
        if let Some(holder) = holder {
            inventory.add_object(kind, json!(holder));
        }
    }
    Ok(())
}
