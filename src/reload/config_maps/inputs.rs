//! The watches that rules come from.

use std::{collections::BTreeSet, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::Client;
use serde_json::Value;

use super::Tenants;
use crate::{
    cluster::{
        Cluster,
        store::{self, ByName, Change, Scope, Source, Store, Trim, Unlisted},
    },
    reload::source::FAIL_CLOSED,
    rules::ConfigMap,
    text::json::Json,
};

#[derive(Debug, PartialEq)]
pub struct RulesConfigMap {
    pub uid: String,
    pub text: Arc<ConfigMap>,
    pub fails_closed: bool,
}

impl Trim for RulesConfigMap {
    const WATCH: &'static str = "configmaps";
    const SOURCE: Source =
        Source::new(Self::WATCH, "v1", "configmaps").labels("podtailor.dev/rules=true");

    fn trim(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        // A misspelt `true` must not open what was meant to be closed.
        let fail_closed = metadata["annotations"][FAIL_CLOSED].as_str();
        Some(Self {
            uid: metadata["uid"].text().to_owned(),
            text: ConfigMap::of(object).into(),
            fails_closed: fail_closed.is_some_and(|value| !value.eq_ignore_ascii_case("false")),
        })
    }
}

/// A namespace that the selector matches.
#[derive(PartialEq)]
struct Selected;

impl Trim for Selected {
    const WATCH: &'static str = "rules-namespaces";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "namespaces");
    const METADATA_ONLY: bool = true;

    fn trim(_: &Value) -> Option<Self> {
        Some(Self)
    }
}

fn selected_by(selector: &str) -> Source {
    Selected::SOURCE.with_labels(selector.to_owned())
}

pub async fn try_selector(client: &Client, selector: &str) -> kube::Result<()> {
    let source = selected_by(selector).named("default");
    store::list::<Selected>(client, &source, None)
        .await
        .map(drop)
}

pub enum Input {
    /// A ConfigMap in this namespace changed.
    Edit(String),
    /// A namespace joined or left, or a watch was listed, failed or recovered.
    Coverage,
}

pub struct Inputs {
    pub own_namespace: String,
    /// A watch of its own, so that no tenant's ConfigMaps stand before the operator's in a list.
    operator: Store<RulesConfigMap>,
    tenants: Store<RulesConfigMap>,
    named: Vec<String>,
    selected: Option<Store<Selected>>,
}

impl Inputs {
    pub fn watch(cluster: &Cluster, tenants: Tenants) -> Self {
        let (watches, own) = (&cluster.watches, &cluster.namespace);
        let elsewhere = RulesConfigMap::SOURCE.with_fields(format!("metadata.namespace!={own}"));
        Self {
            own_namespace: own.clone(),
            operator: watches.store(Scope::namespaces([own])),
            tenants: watches.store_from(elsewhere, Scope::Namespaces(BTreeSet::new())),
            named: tenants.named,
            selected: (tenants.selector)
                .map(|selector| watches.store_from(selected_by(&selector), Scope::Cluster)),
        }
    }

    pub fn changes(&self) -> BoxStream<'static, Input> {
        let edit = |change: Change<_>| Input::Edit(change.key.namespace);
        let mut all = Vec::new();
        for store in [&self.operator, &self.tenants] {
            all.push(store.changes().map(edit).boxed());
            all.push(store.health_changes().map(|()| Input::Coverage).boxed());
        }
        if let Some(store) = &self.selected {
            let changes = stream::select(store.changes().map(drop), store.health_changes());
            all.push(changes.map(|()| Input::Coverage).boxed());
        }
        stream::select_all(all).boxed()
    }

    /// Points the watch at today's tenants, and returns them; `None` until they are known.
    pub fn follow_tenants(&self) -> Option<BTreeSet<String>> {
        let mut tenants: BTreeSet<_> = self.named.iter().cloned().collect();
        if let Some(selected) = &self.selected {
            selected.check("").ok()?;
            tenants.extend(selected.in_namespace("").keys().cloned());
        }
        tenants.remove(&self.own_namespace);
        self.tenants.set_namespaces(&tenants);
        Some(tenants)
    }

    pub fn list(&self, namespace: &str) -> Result<ByName<RulesConfigMap>, Unlisted> {
        let is_own = namespace == self.own_namespace;
        let store = if is_own {
            &self.operator
        } else {
            &self.tenants
        };
        store
            .check(namespace)
            .map(|()| store.in_namespace(namespace))
    }
}
