//! What a namespace adds to an admission: the defaults of its `LimitRange`s, and what rules read there.

use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, LimitRangeItem, Namespace};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::super::{Error, get, installation::Installation, list};
use crate::{
    model::{context::Read, pod},
    rules::RuleSet,
    text::json::Json,
};

pub struct Site<'a> {
    pub name: String,
    pub namespace: &'a Namespace,
    pub context: Vec<Value>,
    limit_ranges: Vec<LimitRangeItem>,
}

impl<'a> Site<'a> {
    pub async fn read(
        found: &Installation,
        namespace: &'a Namespace,
        rules: &RuleSet,
    ) -> Result<Self, Error> {
        let own = namespace.name_any();
        let mut context = vec![json!(namespace)];
        for read in rules.reads() {
            let Read::ConfigMaps { namespace, name } = read else {
                continue;
            };
            let namespace = namespace.as_ref().unwrap_or(&own);
            let api = Api::<ConfigMap>::namespaced(found.client.clone(), namespace);
            let config_maps = match name {
                Some(name) => Vec::from_iter(get(api, name).await?),
                None => list(api, "").await?,
            };
            context.extend(config_maps.iter().map(|it| json!(it)));
        }
        let ranges = Api::<LimitRange>::namespaced(found.client.clone(), &own);
        let ranges = list(ranges, "").await?.into_iter().filter_map(|it| it.spec);
        let ranges = ranges.flat_map(|it| it.limits);
        Ok(Self {
            name: own,
            namespace,
            context,
            limit_ranges: ranges.filter(|it| it.type_ == "Container").collect(),
        })
    }

    /// The API server does this before it calls podtailor, which then moves a default that a rule
    /// contradicts. Left to the dry run, the defaults would come last and be refused.
    pub fn apply_limit_ranges(&self, pod: &mut Value) {
        pod::for_each_container(pod, |container| {
            for range in &self.limit_ranges {
                for (side, defaults) in [
                    ("limits", &range.default),
                    ("requests", &range.default_request),
                ] {
                    for (resource, amount) in defaults.iter().flatten() {
                        let amounts = container.make(&["resources", side]).make_map();
                        amounts.entry(resource).or_insert_with(|| json!(amount));
                    }
                }
            }
        });
    }
}
