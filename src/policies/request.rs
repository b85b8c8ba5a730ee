//! What a policy may know of an admission, besides the result so far.

use std::{borrow::Cow, cell::RefCell, sync::Arc, time::SystemTime};

use serde_json::{Value, json};

use crate::{
    model::{
        budget,
        context::{Context, NAMESPACE_NAME_LABEL, Unread},
        facts::Job,
    },
    patch::writes::Writes,
    text::json::Json,
};

/// What it costs to look at one of a namespace's ConfigMaps.
const STEPS_PER_CONFIG_MAP: usize = 1000;

pub struct Request<'a> {
    pub namespace: &'a str,
    /// `Null` offline.
    pub user_info: &'a Value,
    /// The pod as it arrived.
    pub original: &'a Value,
    /// The result so far, less what a tenant's rules did to it. A tenant must not be able to turn the
    /// operator's policy off, so its selectors see this pod, and its conditions may hold for either.
    pub without_tenants: Option<&'a Value>,
    /// When the request came.
    pub now: SystemTime,
    pub context: &'a dyn Context,
    /// The one namespace that the rule may read, if it is a tenant's.
    pub tenant: Option<&'a str>,
    /// Given only to a rule that awaits it, as is `job`.
    pub runner: Option<&'a Value>,
    pub job: Option<&'a Job>,
    /// Where the rule notes each path that it sets, also to the value that is there.
    pub writes: &'a Writes,
    pub warnings: &'a RefCell<Vec<String>>,
}

impl Request<'_> {
    pub(super) fn namespace_named(&self, name: &str) -> Result<Arc<Value>, Unread> {
        self.check_reach(name)?;
        self.context.namespace(name)
    }

    /// `is_fixed` says that the rule spells `name` out.
    pub(super) fn config_maps(
        &self,
        namespace: &str,
        name: Option<&str>,
        is_fixed: bool,
    ) -> Result<Vec<Arc<Value>>, Unread> {
        self.check_reach(namespace)?;
        if self.tenant.is_some() && !is_fixed {
            return Err(Unread(
                "a tenant's rule must spell out the name of each ConfigMap that it reads"
                    .to_owned(),
            ));
        }
        let found = self.context.config_maps(namespace, name)?;
        budget::spend(STEPS_PER_CONFIG_MAP * found.len())
            .map_err(|limit| Unread(format!("it passes {limit}")))?;
        Ok(found)
    }

    /// The pod's Namespace. A selector on its name alone needs no watch, and so no grant.
    pub(super) fn labelled_namespace(&self, needs_all_labels: bool) -> Result<Arc<Value>, Unread> {
        if needs_all_labels {
            return self.namespace_named(self.namespace);
        }
        Ok(Arc::new(
            json!({"metadata": {"labels": {NAMESPACE_NAME_LABEL: self.namespace}}}),
        ))
    }

    fn check_reach(&self, namespace: &str) -> Result<(), Unread> {
        match self.tenant {
            Some(own) if own != namespace => Err(Unread(format!(
                "a rule in the namespace {own} can read only that namespace"
            ))),
            _ => Ok(()),
        }
    }

    /// CEL's `request`.
    pub(super) fn attributes(&self) -> Value {
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let nobody = json!({"username": "", "groups": []});
        json!({
            "kind": kind,
            "requestKind": kind,
            "resource": resource,
            "requestResource": resource,
            "name": self.original["metadata"]["name"].text(),
            "namespace": self.namespace,
            "operation": "CREATE",
            "userInfo": if self.user_info.is_null() { &nobody } else { self.user_info },
        })
    }
}

/// A pod from a file may lack the namespace that an API server would have filled in.
pub fn with_namespace<'a>(pod: &'a Value, namespace: &str) -> Cow<'a, Value> {
    let mut pod = Cow::Borrowed(pod);
    if pod["metadata"]["namespace"].is_null()
        && let Some(Value::Object(metadata)) = pod.to_mut().get_mut("metadata")
    {
        metadata.insert("namespace".to_owned(), namespace.into());
    }
    pod
}
