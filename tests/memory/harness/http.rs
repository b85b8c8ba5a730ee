//! The Kubernetes API's verbs, over plain HTTP.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    patch,
    selector::Selector,
    store::{Change, Key, Store},
};

/// Watches wake whenever it is changed.
pub type Shared = watch::Sender<Server>;

#[derive(Default)]
pub struct Server {
    pub store: Store,
    /// While it is set, this is the answer to every request.
    pub failure: Option<StatusCode>,
    /// The resource of each request that got that answer.
    pub failed: Vec<String>,
    /// A watch ends when this moves.
    pub cuts: usize,
}

type Query = HashMap<String, String>;
/// An object, or the code and reason of a `Status`.
type Answer = Result<Value, (StatusCode, &'static str)>;
const NOT_FOUND: (StatusCode, &str) = (StatusCode::NOT_FOUND, "NotFound");

pub async fn handle(
    State(shared): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let key = key_in(uri.path());
    let failure = shared.borrow().failure;
    if let Some(code) = failure {
        shared.send_modify(|server| server.failed.push(key.resource));
        // A proxy in front of the API server sends no `Status`.
        return (code, "default backend\n").into_response();
    }
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let query: Query = query.into_owned().collect();
    let answer = if method != Method::GET {
        let media_type = headers
            .get(CONTENT_TYPE)
            .map_or("", |it| it.to_str().unwrap());
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let mut answer = Err(NOT_FOUND);
        shared.send_modify(|server| {
            let is_dry_run = query.contains_key("dryRun");
            answer = write(
                &mut server.store,
                &method,
                key,
                media_type,
                body,
                is_dry_run,
            );
        });
        answer
    } else if query.contains_key("watch") {
        return follow(&shared, key, &query);
    } else {
        read(&shared.borrow().store, &key, &query)
    };
    let (code, body) = match answer {
        Ok(object) => (StatusCode::OK, object),
        Err((code, reason)) => (
            code,
            json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason}),
        ),
    };
    (code, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// A subresource stands for its object.
fn key_in(path: &str) -> Key {
    let prefix = if path.starts_with("/apis/") { 4 } else { 3 };
    let parts: Vec<_> = path.split('/').skip(prefix).collect();
    let (namespace, rest) = match parts.as_slice() {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    let part = |at| rest.get(at).copied().unwrap_or_default();
    let is_usage = path.starts_with("/apis/metrics.k8s.io/");
    Key::new(
        if is_usage { "podmetricses" } else { part(0) },
        namespace,
        part(1),
    )
}

fn read(store: &Store, key: &Key, query: &Query) -> Answer {
    if !key.name.is_empty() {
        return store.get(key).cloned().ok_or(NOT_FOUND);
    }
    let selector = Selector::new(&key.namespace, query);
    let items: Vec<_> = store
        .list(&key.resource)
        .filter(|it| selector.selects(it))
        .collect();
    Ok(json!({"metadata": {"resourceVersion": store.changes.len().to_string()}, "items": items}))
}

fn write(
    store: &mut Store,
    method: &Method,
    mut key: Key,
    media_type: &str,
    body: Value,
    is_dry_run: bool,
) -> Answer {
    if method == Method::POST {
        let text = |field| body["metadata"][field].as_str();
        let generated = || format!("{}{}", text("generateName").unwrap(), store.changes.len());
        key.name = text("name").map_or_else(generated, str::to_owned);
    }
    let is_apply = media_type.contains("apply-patch");
    let object = match store.get(&key).cloned() {
        None if method == Method::POST || is_apply => body,
        None => return Err(NOT_FOUND),
        Some(_) if method == Method::POST => return Err((StatusCode::CONFLICT, "AlreadyExists")),
        Some(stored) if is_stale(&body, &stored) => return Err((StatusCode::CONFLICT, "Conflict")),
        Some(_) if method == Method::DELETE => return store.delete(&key).ok_or(NOT_FOUND),
        Some(_) if method == Method::PUT => body,
        Some(mut stored) => {
            match media_type {
                "application/merge-patch+json" => json_patch::merge(&mut stored, &body),
                "application/strategic-merge-patch+json" => patch::strategic(&mut stored, &body),
                _ if is_apply => patch::apply(&mut stored, &body),
                _ => return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType")),
            }
            stored
        }
    };
    Ok(if is_dry_run {
        object
    } else {
        store.put(&key, object)
    })
}

fn is_stale(body: &Value, stored: &Value) -> bool {
    let expected = body.get("preconditions").unwrap_or(&body["metadata"]);
    let differs =
        |field| expected[field].is_string() && expected[field] != stored["metadata"][field];
    ["uid", "resourceVersion"].into_iter().any(differs)
}

fn follow(shared: &Shared, key: Key, query: &Query) -> Response {
    let selector = Selector::new(&key.namespace, query);
    let mut seen: usize = query["resourceVersion"].parse().unwrap();
    let seconds = query
        .get("timeoutSeconds")
        .map_or(300, |it| it.parse().unwrap());
    let (mut receiver, cuts) = (shared.subscribe(), shared.borrow().cuts);
    receiver.mark_changed();
    let wakes = stream::unfold(receiver, async |mut receiver| {
        receiver.changed().await.ok()?;
        Some((receiver.clone(), receiver))
    });
    let lines = wakes
        .take_while(move |server| std::future::ready(server.borrow().cuts == cuts))
        .take_until(tokio::time::sleep(Duration::from_secs(seconds)))
        .map(move |server| {
            let changes = &server.borrow().store.changes;
            let new = changes
                .iter()
                .skip(seen)
                .filter(|it| it.resource == key.resource);
            let lines: String = new.filter_map(|change| line(change, &selector)).collect();
            seen = changes.len();
            Ok::<_, Infallible>(lines)
        });
    Body::from_stream(lines).into_response()
}

/// To a watch, an object that enters or leaves its selection is added or deleted.
fn line(change: &Change, selector: &Selector) -> Option<String> {
    let was_selected = change
        .before
        .as_ref()
        .is_some_and(|it| selector.selects(it));
    let kind = match (
        was_selected,
        !change.is_deletion && selector.selects(&change.after),
    ) {
        (false, false) => return None,
        (false, true) => "ADDED",
        (true, true) => "MODIFIED",
        (true, false) => "DELETED",
    };
    Some(format!(
        "{}\n",
        json!({"type": kind, "object": change.after})
    ))
}
