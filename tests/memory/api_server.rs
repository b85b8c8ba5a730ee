//! The harness's API server keeps the promises on which the other tests rest.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
};
use serde_json::json;

use crate::harness::{Api, RUNNER_NAMESPACE, Runner};

async fn start() -> (Api, kube::Api<Pod>) {
    let api = Api::start().await;
    Runner::named("a").put(&api);
    let client = kube::Client::try_from(kube::Config::new(api.url.parse().unwrap())).unwrap();
    (api, kube::Api::namespaced(client, RUNNER_NAMESPACE))
}

#[tokio::test]
async fn a_list_has_what_its_selectors_select() {
    let (api, pods) = start().await;
    Runner::named("b").namespace("elsewhere").put(&api);
    for (labels, fields, count) in [
        ("team=ml,!absent", "spec.nodeName=node-a", 1),
        ("team in (web, ml),absent!=x", "", 1),
        ("team notin (web,ml)", "", 0),
        ("absent", "", 0),
        ("team", "metadata.name!=a", 0),
    ] {
        let params = ListParams::default().labels(labels).fields(fields);
        assert_eq!(
            pods.list(&params).await.unwrap().items.len(),
            count,
            "{labels} {fields}"
        );
    }
}

#[tokio::test]
async fn a_write_from_an_old_version_conflicts() {
    let (_api, pods) = start().await;
    let old = pods.get("a").await.unwrap();
    let patch =
        Patch::Strategic(json!({"spec": {"containers": [{"name": "runner", "image": "new"}]}}));
    let new = pods
        .patch("a", &PatchParams::default(), &patch)
        .await
        .unwrap();
    let container = &json!(new)["spec"]["containers"][0];
    assert!(container["image"] == "new" && container["env"].is_array());
    let result = pods.replace("a", &PostParams::default(), &old).await;
    assert!(matches!(result, Err(kube::Error::Api(status)) if status.code == 409));
    pods.replace("a", &PostParams::default(), &new)
        .await
        .unwrap();
    pods.delete("a", &DeleteParams::default()).await.unwrap();
    assert_eq!(pods.get_opt("a").await.unwrap(), None);
}

#[tokio::test]
async fn a_watch_sees_an_object_leave_its_selection_and_ends_when_cut() {
    let (api, pods) = start().await;
    let params = WatchParams::default().labels("team");
    let mut events = pods.watch(&params, "1").await.unwrap().boxed();
    assert!(matches!(
        events.try_next().await,
        Ok(Some(WatchEvent::Added(_)))
    ));
    api.patch(
        "pods",
        RUNNER_NAMESPACE,
        "a",
        &json!({"metadata": {"labels": {"team": null}}}),
    );
    assert!(matches!(
        events.try_next().await,
        Ok(Some(WatchEvent::Deleted(_)))
    ));
    api.cut_watches();
    assert!(events.next().await.is_none());
}
