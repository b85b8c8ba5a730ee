//! The watches that rules come from.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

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
        store::{self, Change, Scope, Source, Store, Trim, Unlisted},
    },
    reload::source::FAIL_CLOSED,
    rules::ConfigMap,
    runtime::{Allowance, Full, Share},
    text::json::Json,
};

/// The watch holds each ConfigMap's text, whether or not its rules load.
static TENANTS_TEXT: LazyLock<Allowance> = LazyLock::new(|| Allowance::new(24 << 20, 12 << 20));

#[derive(Debug, Default, PartialEq)]
pub struct RulesConfigMap {
    pub uid: String,
    pub text: Arc<ConfigMap>,
    pub fails_closed: bool,
    /// The limit for which the text was not kept.
    pub too_large: Option<Full>,
}

impl Trim for RulesConfigMap {
    const WATCH: &'static str = "configmaps";
    const SOURCE: Source =
        Source::new(Self::WATCH, "v1", "configmaps").labels("podtailor.dev/rules=true");

    fn trim(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let fail_closed = metadata["annotations"][FAIL_CLOSED].as_str();
        Some(Self {
            uid: metadata["uid"].text().to_owned(),
            text: ConfigMap::of(object).into(),
            fails_closed: fail_closed.is_none_or(|value| !value.eq_ignore_ascii_case("false")),
            too_large: None,
        })
    }
}

/// A tenant's, whose text is kept only while there is room for it.
#[derive(Clone)]
struct TenantsConfigMap(Arc<RulesConfigMap>, Option<Arc<Share>>);

impl PartialEq for TenantsConfigMap {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Trim for TenantsConfigMap {
    const WATCH: &'static str = RulesConfigMap::WATCH;
    const SOURCE: Source = RulesConfigMap::SOURCE;

    fn trim(object: &Value) -> Option<Self> {
        let mut kept = RulesConfigMap::trim(object)?;
        let bytes = (kept.text.data.iter()).map(|(key, text)| 64 + key.len() + text.len());
        let share = TENANTS_TEXT.take(&kept.text.namespace, bytes.sum(), None);
        if let Err(full) = share {
            Arc::make_mut(&mut kept.text).data.clear();
            kept.too_large = Some(full);
        }
        Some(Self(kept.into(), share.ok().map(Arc::new)))
    }

    /// A new list must not lose a text for want of room for a second copy.
    fn carry_over(&mut self, before: &Self) {
        let is_same = self.0.text.resource_version == before.0.text.resource_version;
        if is_same && self.1.is_none() {
            *self = before.clone();
        }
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
    tenants: Store<TenantsConfigMap>,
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
        let mut all = vec![inputs_of(&self.operator), inputs_of(&self.tenants)];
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

    pub fn list(&self, namespace: &str) -> Result<Vec<Arc<RulesConfigMap>>, Unlisted> {
        if namespace == self.own_namespace {
            self.operator.check(namespace)?;
            return Ok(self
                .operator
                .in_namespace(namespace)
                .values()
                .cloned()
                .collect());
        }
        self.tenants.check(namespace)?;
        let listed = self.tenants.in_namespace(namespace);
        Ok(listed.values().map(|kept| kept.0.clone()).collect())
    }
}

fn inputs_of<T: Trim>(store: &Store<T>) -> BoxStream<'static, Input> {
    let edits = (store.changes()).map(|change: Change<T>| Input::Edit(change.key.namespace));
    stream::select(edits, store.health_changes().map(|()| Input::Coverage)).boxed()
}
