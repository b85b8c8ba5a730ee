//! The watches and their stores, against a scripted API server and with paused time.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::{
    cluster::store::{Change, Unlisted},
    text::json::Json,
};

#[derive(Debug, PartialEq)]
struct Colour(String);

impl Trim for Colour {
    const WATCH: &'static str = "colours";
    const SOURCE: Source = Source::new("things", "v1", "things");

    fn trim(object: &Value) -> Option<Self> {
        Some(Self(object["colour"].as_str()?.to_owned()))
    }
}

#[derive(PartialEq)]
struct Name(String);

impl Trim for Name {
    const WATCH: &'static str = "names";
    const SOURCE: Source = Colour::SOURCE;

    fn trim(object: &Value) -> Option<Self> {
        Some(Self(object["metadata"]["name"].text().to_owned()))
    }
}

fn thing(id: &str, colour: &str) -> Value {
    let (namespace, name) = id.split_once('/').unwrap();
    json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": "9"}, "colour": colour})
}

fn page(items: &[Value], next: &str) -> Response {
    let page = json!({"metadata": {"resourceVersion": "7", "continue": next}, "items": items});
    page.to_string().into_response()
}

/// A watch that sends these events and then stays open.
fn events(events: &[(&str, Value)]) -> Response {
    let line =
        |(kind, object): &(&str, Value)| format!("{}\n", json!({"type": kind, "object": object}));
    let lines: Vec<Result<_, Infallible>> = events.iter().map(line).map(Ok).collect();
    Body::from_stream(stream::iter(lines).chain(stream::pending())).into_response()
}

fn refusal(code: u16) -> Response {
    (StatusCode::from_u16(code).unwrap(), "refused").into_response()
}

struct Stage {
    watches: Watches,
    registry: Registry,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Stage {
    /// `answer` gets a request such as `list ci PAGE` or `watch all`.
    fn new(answer: impl FnMut(&str) -> Response + Send + 'static) -> Self {
        let (answer, requests) = (
            Arc::new(Mutex::new(answer)),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let log = requests.clone();
        let api = Router::new().fallback(async move |uri: Uri| {
            let query = uri.query().unwrap();
            let verb = if query.contains("watch=true") {
                "watch"
            } else {
                "list"
            };
            let token = query
                .split('&')
                .find_map(|pair| pair.strip_prefix("continue="));
            let namespace = uri.path().split('/').nth(4).unwrap_or("all");
            let request = format!("{verb} {namespace} {}", token.unwrap_or_default());
            lock(&log).push(request.trim().to_owned());
            lock(&answer)(request.trim())
        });
        let mut registry = Registry::default();
        let watches = Watches::new(Client::new(api, "ci"), &Tasks::default(), &mut registry);
        Self {
            watches,
            registry,
            requests,
        }
    }

    /// Gives these answers in turn, and then quiet watches.
    fn scripted(answers: impl Into<Vec<Response>>) -> Self {
        let mut answers = answers.into().into_iter();
        Self::new(move |_| answers.next().unwrap_or_else(|| events(&[])))
    }

    fn requests(&self) -> Vec<String> {
        lock(&self.requests).clone()
    }

    fn staleness(&self, label: &str) -> f64 {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let prefix = format!("watch_staleness_seconds{{watch=\"{label}\"}} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap().parse().unwrap()
    }
}

/// Long enough for several retries, and shorter than a watch request.
async fn wait() {
    sleep(Duration::from_secs(15)).await;
}

fn announced(changes: &mut (impl Stream<Item = Change<Colour>> + Unpin)) -> Vec<String> {
    let text = |colour: Option<Arc<Colour>>| colour.map_or("-".into(), |colour| colour.0.clone());
    std::iter::from_fn(|| changes.next().now_or_never().flatten())
        .map(|change| {
            format!(
                "{} {} {}",
                change.key,
                text(change.before),
                text(change.after)
            )
        })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_store_announces_what_differs_and_what_a_new_list_lacks() {
    let stage = Stage::scripted([
        page(&["ci/a", "ci/b", "ci/c"].map(|id| thing(id, "red")), ""),
        events(&[
            ("MODIFIED", thing("ci/a", "red")),
            ("MODIFIED", thing("ci/a", "blue")),
            ("DELETED", thing("ci/b", "grey")),
            ("ERROR", json!({"code": 410})),
        ]),
        page(&[thing("ci/a", "blue")], ""),
    ]);
    let store = stage.watches.store::<Colour>(Scope::Cluster);
    let mut changes = store.changes();
    wait().await;
    let expected = [
        "ci/a - red",
        "ci/b - red",
        "ci/c - red",
        "ci/a red blue",
        "ci/b grey -",
        "ci/c red -",
    ];
    assert_eq!(announced(&mut changes), expected);
    assert_eq!(store.all().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_page_is_asked_for_again_and_a_refused_watch_costs_no_list() {
    let stage = Stage::scripted([
        page(&[thing("ci/a", "red")], "two"),
        refusal(429),
        refusal(500),
        page(&[thing("ci/b", "red")], ""),
        refusal(429),
    ]);
    let store = stage.watches.store::<Colour>(Scope::Cluster);
    wait().await;
    let expected = [
        "list all",
        "list all two",
        "list all two",
        "list all two",
        "watch all",
        "watch all",
    ];
    assert_eq!(stage.requests(), expected);
    assert_eq!(store.all().len(), 2);
    assert!(store.is_current());
}

#[tokio::test(start_paused = true)]
async fn a_list_whose_token_has_expired_starts_again() {
    let stage = Stage::scripted([
        page(&[thing("ci/gone", "red")], "two"),
        refusal(410),
        page(&[], ""),
    ]);
    let store = stage.watches.store::<Colour>(Scope::Cluster);
    store.listed().await;
    assert_eq!(
        stage.requests()[..3],
        ["list all", "list all two", "list all"]
    );
    assert!(store.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn stores_of_one_source_and_any_number_of_namespaces_share_one_watch() {
    let stage = Stage::scripted([page(&["a/x", "b/x", "c/x"].map(|id| thing(id, "red")), "")]);
    let colours = stage.watches.store::<Colour>(Scope::namespaces(["a", "b"]));
    let names = stage.watches.store::<Name>(Scope::namespaces(["c"]));
    wait().await;
    assert_eq!(stage.requests(), ["list all", "watch all"]);
    assert_eq!((colours.all().len(), names.all().len()), (2, 1));
    assert_eq!(colours.check("c"), Err(Unlisted::OutOfScope("things")));
    assert!(stage.staleness("colours/b") + stage.staleness("names/c") < 0.001);
}

#[tokio::test(start_paused = true)]
async fn with_only_roles_each_namespace_is_watched_and_fails_alone() {
    let stage = Stage::new(|request| match request {
        "list a" => page(&[thing("a/x", "red")], ""),
        "watch a" => events(&[]),
        _ => refusal(403),
    });
    let store = stage.watches.store::<Colour>(Scope::namespaces(["a", "b"]));
    wait().await;
    assert_eq!((store.check("a"), store.all().len()), (Ok(()), 1));
    let cause = store.check("b").unwrap_err().to_string();
    assert_eq!(cause, "podtailor cannot list things: refused");
    assert!(!store.is_listed());
    assert!(stage.staleness("colours/a") < 0.001 && stage.staleness("colours/b") > 14.0);
    assert!(stage.requests().len() < 16, "{:?}", stage.requests());
}

#[tokio::test(start_paused = true)]
async fn a_namespace_can_join_and_leave_a_store() {
    let stage = Stage::new(|request| match request.split_once(' ').unwrap() {
        ("list", "all") => page(&["a/x", "b/x", "c/x"].map(|id| thing(id, "red")), ""),
        _ => events(&[]),
    });
    let store = stage.watches.store::<Colour>(Scope::namespaces(["a", "b"]));
    store.listed().await;
    let mut changes = store.changes();
    store.set_namespaces(&["b".into(), "c".into()].into());
    assert_eq!(store.check("c"), Err(Unlisted::NotYet("things")));
    store.listed().await;
    assert_eq!(announced(&mut changes), ["a/x red -", "c/x - red"]);
}

#[tokio::test(start_paused = true)]
async fn an_absent_resource_reads_as_empty_until_it_arrives() {
    let stage = Stage::scripted([
        refusal(404),
        refusal(404),
        page(&[thing("ci/a", "red")], ""),
    ]);
    let source = Colour::SOURCE.optional();
    let store = stage.watches.store_from::<Colour>(source, Scope::Cluster);
    store.listed().await;
    assert!(store.is_absent() && store.all().is_empty());
    wait().await;
    assert!(!store.is_absent() && store.get("ci", "a").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_404_removes_nothing_that_was_listed() {
    for source in [Colour::SOURCE, Colour::SOURCE.optional()] {
        let mut first = Some(page(&[thing("ci/a", "red")], ""));
        let stage = Stage::new(move |_| first.take().unwrap_or_else(|| refusal(404)));
        let store = stage.watches.store_from::<Colour>(source, Scope::Cluster);
        store.listed().await;
        wait().await;
        assert!(store.get("ci", "a").is_some() && !store.is_absent() && !store.is_current());
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_replaced_without_a_list_while_the_store_is_in_use() {
    let stage = Stage::scripted([page(&[], "")]);
    let changes = stage.watches.store::<Colour>(Scope::Cluster).changes();
    sleep(Duration::from_secs(26)).await;
    assert_eq!(stage.requests(), ["list all", "watch all", "watch all"]);
    drop(changes);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(
        stage.requests().len(),
        3,
        "the watch outlived its last store"
    );
}

#[tokio::test(start_paused = true)]
async fn deeply_nested_managed_fields_do_not_stop_a_list() {
    let mut object = thing("ci/a", "red");
    object["metadata"]["managedFields"] =
        (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let stage = Stage::scripted([page(&[object], "")]);
    let store = stage.watches.store::<Colour>(Scope::Cluster);
    wait().await;
    assert!(store.get("ci", "a").is_some());
}
