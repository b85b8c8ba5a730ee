//! One namespace's costly rules hold up no other namespace.

use serde_json::{Value, json};

use crate::harness::{Api, NAMESPACE, Replica, Runner, until};

const TENANT: &str = "tenant";
const TENANTS_RUNNERS: usize = 12;
const COSTLY: &str = "lists.range(100).all(a, lists.range(100).all(b, a + b >= 0))";
const RUNNER_NAMESPACES: &str = "--runner-namespace=tenant,arc-runners";

/// `served` gives the names of the runners that were served, in that order. The other runner
/// arrives behind all the tenant's, so a single queue would serve it last.
async fn another_runner_overtakes(served: impl Fn() -> Vec<String>, add_other: impl AsyncFnOnce()) {
    until("the tenant's first runner is served", async || {
        !served().is_empty()
    })
    .await;
    add_other().await;
    let place = || served().iter().position(|name| name.ends_with("other"));
    until("the other runner is served", async || place().is_some()).await;
    assert!(place().unwrap() < TENANTS_RUNNERS / 2, "{:?}", served());
}

fn names(objects: impl Iterator<Item = Value>) -> Vec<String> {
    let name = |object: Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let names: indexmap::IndexSet<_> = objects.map(name).collect();
    names.into_iter().collect()
}

fn labelling_rule(name: &str, preconditions: &[&str]) -> Value {
    json!({
        "name": name, "match": {"pods": "busyRunner"}, "preconditions": preconditions, "onError": "skip",
        "mutate": {"patchStrategicMerge": {"metadata": {"labels": {"busy": "true"}}}},
    })
}

async fn busy_runners_overtake(tenants_rules: &[Value]) {
    let api = Api::start().await;
    api.put_namespace(TENANT);
    api.put_rules(
        NAMESPACE,
        &json!({"rules": [labelling_rule("protect", &["true"])]}).to_string(),
    );
    api.put_rules(TENANT, &json!({"rules": tenants_rules}).to_string());
    let _replica = Replica::start(
        &api,
        &[
            "--busy-runners",
            RUNNER_NAMESPACES,
            "--rules-namespace=tenant",
        ],
    )
    .await;
    for number in 0..TENANTS_RUNNERS {
        Runner::named(&format!("slow-{number}"))
            .namespace(TENANT)
            .put(&api);
    }
    let is_labelled = |pod: &Value| pod["metadata"]["labels"]["busy"] == "true";
    let labelled = || names(api.writes("pods").into_iter().filter(is_labelled));
    another_runner_overtakes(labelled, async || drop(Runner::named("other").put(&api))).await;
}

#[tokio::test]
async fn one_costly_busy_runner_rule_delays_no_other_namespace() {
    busy_runners_overtake(&[labelling_rule("slow", &[COSTLY; 3])]).await;
}

#[tokio::test]
async fn many_costly_busy_runner_rules_delay_no_other_namespace() {
    let rule = |number| labelling_rule(&format!("slow-{number}"), &[COSTLY]);
    busy_runners_overtake(&(0..3).map(rule).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_costly_headroom_rule_delays_no_other_namespace() {
    let api = Api::start().await;
    api.put_namespace(TENANT);
    let rule = |namespace, preconditions: &[&str]| json!({"name": namespace, "match": {"namespaces": namespace}, "preconditions": preconditions, "headroom": {"requests": {"cpu": 1}}});
    let rules = [rule(TENANT, &[COSTLY; 3]), rule("arc-runners", &["true"])];
    api.put_rules(NAMESPACE, &json!({"rules": rules}).to_string());
    let replica = Replica::start(&api, &["--headroom", RUNNER_NAMESPACES]).await;
    let gated = async |runner: Runner| {
        let mut review = runner.review("runner");
        json_patch::merge(
            &mut review["request"]["object"],
            &json!({"metadata": {"name": runner.name}, "spec": {"nodeName": null}}),
        );
        let pod = replica.admit(&review).await.unwrap();
        assert!(pod["spec"]["schedulingGates"].is_array(), "{pod}");
        pod
    };
    let other = gated(Runner::named("other")).await;
    // Copies arrive all at once, which admissions under this rule would not.
    let mut slow = gated(Runner::named("slow").namespace(TENANT)).await;
    for number in 0..TENANTS_RUNNERS {
        slow["metadata"]["name"] = format!("slow-{number}").into();
        api.put(&slow);
    }
    let is_placeholder = |pod: &Value| pod["metadata"]["namespace"] == "podtailor-headroom";
    let placeholders = || names(api.writes("pods").into_iter().filter(is_placeholder));
    another_runner_overtakes(placeholders, async || drop(api.put(&other))).await;
}
