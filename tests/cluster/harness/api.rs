//! The Kubernetes API, on plain JSON.

use std::path::Path;

use hyper::header::WARNING;
use kube::{
    Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ListParams, Patch,
        PatchParams, PostParams, Resource,
    },
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde_json::{Value, json};

/// What the API server answered.
#[derive(Debug)]
pub struct Admitted {
    pub object: Value,
    pub warnings: Vec<String>,
}

/// The API, as one user sees it. Objects carry their own namespace; where a namespace is an
/// argument, `""` stands for none, or in a list for all. Nothing is retried.
#[derive(Clone)]
pub struct Api {
    client: Client,
    config: Config,
}

impl Api {
    pub(super) async fn from_kubeconfig(path: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(path).unwrap();
        let options = KubeConfigOptions::default();
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        Self::new(config.unwrap())
    }

    fn new(mut config: Config) -> Self {
        config.default_retry = false;
        Self {
            client: Client::try_from(config.clone()).unwrap(),
            config,
        }
    }

    /// The same API, for the holder of `token`.
    pub fn with_token(&self, token: &str) -> Self {
        let mut config = self.config.clone();
        config.auth_info.token = Some(token.into());
        Self::new(config)
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Creates an object, and returns it as stored.
    pub async fn create(&self, object: &Value) -> Value {
        self.try_create(object).await.unwrap().object
    }

    pub async fn try_create(&self, object: &Value) -> Result<Admitted, String> {
        self.post(object, false).await
    }

    /// What would be stored.
    pub async fn dry_run(&self, object: &Value) -> Value {
        self.try_dry_run(object).await.unwrap().object
    }

    pub async fn try_dry_run(&self, object: &Value) -> Result<Admitted, String> {
        self.post(object, true).await
    }

    async fn post(&self, object: &Value, dry_run: bool) -> Result<Admitted, String> {
        let params = PostParams {
            dry_run,
            field_manager: None,
        };
        let request = collection_of(object).create(&params, object.to_string().into());
        self.send(request.unwrap()).await
    }

    /// Creates or updates an object, by server-side apply.
    pub async fn apply(&self, object: &Value) -> Value {
        self.try_apply(object).await.unwrap().object
    }

    pub async fn try_apply(&self, object: &Value) -> Result<Admitted, String> {
        let name = object["metadata"]["name"].as_str().unwrap();
        let params = PatchParams::apply("tests").force();
        let request = collection_of(object).patch(name, &params, &Patch::Apply(object));
        self.send(request.unwrap()).await
    }

    /// Applies each document of a YAML text.
    pub async fn apply_yaml(&self, documents: &str) {
        for object in serde_saphyr::from_multiple::<Value>(documents).unwrap() {
            self.apply(&object).await;
        }
    }

    /// The object, or `None` if there is none.
    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        let request = collection(kind, namespace).get(name, &GetParams::default());
        match self.client.request(request.unwrap()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => None,
            found => Some(found.unwrap()),
        }
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Value {
        let found = self.find(kind, namespace, name).await;
        found.unwrap_or_else(|| panic!("there is no {kind} {namespace}/{name}"))
    }

    /// The objects that a label selector, which may be `""`, selects.
    pub async fn list(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let request = collection(kind, namespace).list(&ListParams::default().labels(selector));
        let mut list = self.send(request.unwrap()).await.unwrap().object;
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// Applies a JSON merge patch. `name` may go on to a subresource, as in `my-pod/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Value {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let collection = collection(kind, namespace);
        let request = match name.split_once('/') {
            Some((name, part)) => collection.patch_subresource(part, name, &params, &patch),
            None => collection.patch(name, &params, &patch),
        };
        self.send(request.unwrap()).await.unwrap().object
    }

    /// Deletes an object, if it is there, with no grace period, as the hooks do.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) {
        let params = DeleteParams::background().grace_period(0);
        let request = collection(kind, namespace).delete(name, &params);
        match self.client.request_text(request.unwrap()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            deleted => drop(deleted.unwrap()),
        }
    }

    /// A service account's token, bound to `pod` if one is given.
    pub async fn token(&self, namespace: &str, account: &str, pod: Option<&Value>) -> String {
        let bound = pod.map(|pod| {
            let metadata = &pod["metadata"];
            json!({"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]})
        });
        let body = json!({"spec": {"boundObjectRef": bound}}).to_string();
        let request = collection("ServiceAccount", namespace).create_subresource(
            "token",
            account,
            &PostParams::default(),
            body.into(),
        );
        let answer = self.send(request.unwrap()).await.unwrap().object;
        answer["status"]["token"].as_str().unwrap().to_owned()
    }

    async fn send(&self, request: hyper::Request<Vec<u8>>) -> Result<Admitted, String> {
        let response = self.client.send(request.map(Into::into)).await;
        let (head, body) = response.map_err(|error| error.to_string())?.into_parts();
        let body = body.collect_bytes().await.map_err(|e| e.to_string())?;
        let object: Value = serde_json::from_slice(&body)
            .map_err(|_| String::from_utf8_lossy(&body).into_owned())?;
        if !head.status.is_success() {
            return Err(object["message"].as_str().unwrap_or_default().to_owned());
        }
        // Each is `299 - "text"`, with the text quoted as in JSON.
        let warnings = head.headers.get_all(WARNING).iter();
        let warnings = warnings
            .map(|header| header.as_bytes().strip_prefix(b"299 - ").unwrap())
            .map(|quoted| serde_json::from_slice(quoted).unwrap())
            .collect();
        Ok(Admitted { object, warnings })
    }
}

fn collection_of(object: &Value) -> Request {
    collection_in(
        object["apiVersion"].as_str().unwrap(),
        object["kind"].as_str().unwrap(),
        object["metadata"]["namespace"].as_str().unwrap_or_default(),
    )
}

fn collection(kind: &str, namespace: &str) -> Request {
    let api_version = match kind {
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => {
            "rbac.authorization.k8s.io/v1"
        }
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Deployment" | "ReplicaSet" => "apps/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "EphemeralRunner" => "actions.github.com/v1alpha1",
        "Job" => "batch/v1",
        "Lease" => "coordination.k8s.io/v1",
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            "admissionregistration.k8s.io/v1"
        }
        "PriorityClass" => "scheduling.k8s.io/v1",
        "MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding" => {
            "admissionregistration.k8s.io/v1beta1"
        }
        "RuntimeClass" => "node.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "StorageClass" => "storage.k8s.io/v1",
        _ => "v1",
    };
    collection_in(api_version, kind, namespace)
}

fn collection_in(api_version: &str, kind: &str, namespace: &str) -> Request {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let namespace = Some(namespace).filter(|name| !name.is_empty());
    Request::new(DynamicObject::url_path(&resource, namespace))
}
