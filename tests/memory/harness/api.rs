//! The API server, as a test sees it. A resource is the plural in a URL, such as `pods`.

use std::{fs, path::PathBuf};

use axum::{Router, http::StatusCode, serve::ListenerExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    NAMESPACE, RUNNER_NAMESPACE,
    http::{self, Shared},
    store::Key,
};

/// A clone is a handle on the same server.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    shared: Shared,
    owned: std::sync::Arc<(TempDir, JoinSet<std::io::Result<()>>)>,
}

impl Api {
    /// It has the two usual namespaces, the recordings' node, and the objects that the chart makes for a replica.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (shared, mut task) = (Shared::default(), JoinSet::new());
        let router = Router::new()
            .fallback(http::handle)
            .with_state(shared.clone());
        task.spawn(axum::serve(listener, router).into_future());
        let api = Self {
            url,
            shared,
            owned: (tempfile::tempdir().unwrap(), task).into(),
        };

        let kubeconfig = json!({
            "current-context": "memory",
            "contexts": [{"name": "memory", "context": {"cluster": "memory"}}],
            "clusters": [{"name": "memory", "cluster": {"server": api.url}}],
        });
        fs::write(api.file("kubeconfig"), kubeconfig.to_string()).unwrap();
        for name in [NAMESPACE, RUNNER_NAMESPACE] {
            api.put_namespace(name);
        }
        for (version, kind, name) in [
            ("coordination.k8s.io/v1", "Lease", "podtailor"),
            ("v1", "ConfigMap", "podtailor-last-good"),
        ] {
            api.put(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}}));
        }
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
        api.put(&json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": "node-a", "labels": {"kubernetes.io/hostname": "node-a", "kubernetes.io/arch": "amd64"}},
            "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        api
    }

    /// A path in a folder that lasts as long as the server.
    pub fn file(&self, name: &str) -> PathBuf {
        self.owned.0.path().join(name)
    }

    /// Creates or replaces an object, with no admission. Returns it as stored.
    pub fn put(&self, object: &Value) -> Value {
        let mut stored = Value::Null;
        self.shared
            .send_modify(|server| stored = server.store.put(&Key::of(object), object.clone()));
        stored
    }

    pub fn put_namespace(&self, name: &str) {
        self.put(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Saves the ConfigMap `rules`. A replica that starts later is ready only once it has them.
    pub fn put_rules(&self, namespace: &str, rules: &str) {
        let metadata = json!({"name": "rules", "namespace": namespace, "labels": {"podtailor.dev/rules": "true"}});
        self.put(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"rules.yaml": rules}}));
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, resource: &str, namespace: &str, name: &str, patch: &Value) {
        let mut object = self.get(resource, namespace, name);
        json_patch::merge(&mut object, patch);
        self.put(&object);
    }

    pub fn delete(&self, resource: &str, namespace: &str, name: &str) {
        let key = Key::new(resource, namespace, name);
        self.shared
            .send_modify(|server| drop(server.store.delete(&key)));
    }

    pub fn find(&self, resource: &str, namespace: &str, name: &str) -> Option<Value> {
        self.shared
            .borrow()
            .store
            .get(&Key::new(resource, namespace, name))
            .cloned()
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Value {
        let found = self.find(resource, namespace, name);
        found.unwrap_or_else(|| panic!("{resource} has no {namespace}/{name}"))
    }

    /// The objects of all namespaces.
    pub fn list(&self, resource: &str) -> Vec<Value> {
        self.shared.borrow().store.list(resource).cloned().collect()
    }

    /// Every version that was ever written, the oldest first.
    pub fn writes(&self, resource: &str) -> Vec<Value> {
        let server = self.shared.borrow();
        let own = server
            .store
            .changes
            .iter()
            .filter(|it| it.resource == resource && !it.is_deletion);
        own.map(|change| change.after.clone()).collect()
    }

    /// Cuts the watches, and answers every request with `code` until [`Self::recover`].
    pub fn fail_with(&self, code: u16) {
        self.shared
            .send_modify(|server| server.failure = Some(StatusCode::from_u16(code).unwrap()));
        self.cut_watches();
    }

    /// How many requests for the resource have met such a failure.
    pub fn failed_requests(&self, resource: &str) -> usize {
        self.shared
            .borrow()
            .failed
            .iter()
            .filter(|it| *it == resource)
            .count()
    }

    pub fn recover(&self) {
        self.shared.send_modify(|server| server.failure = None);
    }

    pub fn cut_watches(&self) {
        self.shared.send_modify(|server| server.cuts += 1);
    }
}
