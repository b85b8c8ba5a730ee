//! The Namespaces and ConfigMaps that rules read.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::text::json::Json;

/// The API server gives every Namespace this label, with its name as the value.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What a rule may read, and so what must be watched while the rule is loaded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Namespaces,
    ConfigMaps {
        /// `None` stands for the pod's namespace.
        namespace: Option<String>,
        /// `None` if the name is not known before a pod arrives.
        name: Option<String>,
    },
}

impl Read {
    /// This read as a rule of the namespace `tenant` may make it: not at all, if it names another,
    /// or no ConfigMap, since the tenant could then make podtailor hold any number of them.
    pub fn confined_to(self, tenant: &str) -> Option<Self> {
        match self {
            Self::Namespaces => Some(self),
            Self::ConfigMaps { namespace, name } => {
                let is_own = namespace.is_none_or(|namespace| namespace == tenant);
                (is_own && name.is_some()).then(|| Self::ConfigMaps {
                    namespace: Some(tenant.to_owned()),
                    name,
                })
            }
        }
    }
}

/// Why objects cannot be read, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unread(pub String);

/// Answers from memory.
pub trait Context: Send + Sync {
    fn namespace(&self, name: &str) -> Result<Arc<Value>, Unread>;

    /// The ConfigMaps of `namespace` in order of name: all of them, or the one called `name`.
    fn config_maps(&self, namespace: &str, name: Option<&str>) -> Result<Vec<Arc<Value>>, Unread>;
}

/// The objects that `apply --context` or a test case gives.
#[derive(Clone, Debug, Default)]
pub struct Given(Vec<Arc<Value>>);

impl Given {
    /// Objects of other kinds are passed over.
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut objects: Vec<_> = objects.into_iter().map(Arc::new).collect();
        objects.sort_by(|a, b| name_of(a).cmp(name_of(b)));
        Self(objects)
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }
}

impl Context for Given {
    /// A Namespace that was not given has only the label of its name.
    fn namespace(&self, name: &str) -> Result<Arc<Value>, Unread> {
        let given = (self.of_kind("Namespace")).find(|object| name_of(object) == name);
        let mut namespace = given.map_or_else(
            || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            |given| Value::clone(given),
        );
        *namespace.make(&["metadata", "labels", NAMESPACE_NAME_LABEL]) = name.into();
        Ok(Arc::new(namespace))
    }

    /// A ConfigMap that was given without a namespace is found in any.
    fn config_maps(&self, namespace: &str, name: Option<&str>) -> Result<Vec<Arc<Value>>, Unread> {
        let found = self.of_kind("ConfigMap").filter(|config_map| {
            ["", namespace].contains(&config_map["metadata"]["namespace"].text())
                && name.is_none_or(|name| name == name_of(config_map))
        });
        Ok(found.cloned().collect())
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}
