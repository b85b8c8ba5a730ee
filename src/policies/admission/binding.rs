//! A `MutatingAdmissionPolicyBinding`, and the ConfigMaps that it gives its policy as `params`.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Error,
    constraints::{Constraints, Labels},
};
use crate::{
    model::context::Read,
    policies::{
        Request,
        source::{Excerpt, Loaded},
    },
};

#[derive(Debug)]
pub struct Binding {
    pub name: String,
    pub policy_name: String,
    pub(super) constraints: Constraints,
    pub(super) params: Option<Params>,
}

#[derive(Debug)]
pub struct Params {
    /// `None` stands for the pod's.
    namespace: Option<String>,
    name: Option<String>,
    selector: Labels,
    are_required: bool,
}

impl Binding {
    pub(super) fn load(document: &Excerpt<'_>) -> Loaded<Self> {
        let spec = document.field("spec");
        spec.only_keys(&["policyName", "paramRef", "matchResources"])?;
        Ok(Self {
            name: document.field("metadata").required_text("name")?.to_owned(),
            policy_name: spec.required_text("policyName")?.to_owned(),
            constraints: Constraints::load(&spec.field("matchResources"))?,
            params: spec
                .optional("paramRef")
                .as_ref()
                .map(Params::load)
                .transpose()?,
        })
    }
}

impl Params {
    fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        source.only_keys(&["name", "namespace", "selector", "parameterNotFoundAction"])?;
        let text = |key| {
            let given = source.optional(key).filter(|text| text.value != "");
            given.map(|text| text.text().map(str::to_owned)).transpose()
        };
        let name = text("name")?;
        if name.is_some() == source.optional("selector").is_some() {
            return Err(source.error("`paramRef` needs either `name` or `selector`"));
        }
        Ok(Self {
            namespace: text("namespace")?,
            name,
            selector: Labels::load(&source.field("selector"))?,
            are_required: source.choice("parameterNotFoundAction", &["Allow", "Deny"])?
                != Some("Allow"),
        })
    }

    pub fn read(&self) -> Read {
        Read::ConfigMaps {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    /// The policy runs once for each.
    pub fn find(&self, request: &Request<'_>) -> Result<Vec<Arc<Value>>, Error> {
        let namespace = self.namespace.as_deref().unwrap_or(request.namespace);
        let mut found =
            request.config_maps(namespace, self.name.as_deref(), self.name.is_some())?;
        found.retain(|config_map| self.selector.matches(config_map));
        if found.is_empty() && self.are_required {
            return Err(Error::NoParams);
        }
        Ok(found)
    }
}
