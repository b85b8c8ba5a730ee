//! What tenants may do and hold, under the chart's own grants.

use serde_json::json;

use super::{outcome, selecting, start_replica, wait_for_outcome};
use crate::harness::{Cluster, Podtailor, RUNNER_NAMESPACE, Runner, rules_config_map, until};

#[tokio::test]
async fn a_tenants_rule_for_runners_is_refused_when_saved_and_left_out_if_stored() {
    let cluster = Cluster::start().await;
    let rules = "
rules:
- {name: mine, match: {pods: runner}, mutate: {patchStrategicMerge: {spec: {hostPID: true}}}}
- {name: closed, deny: closed today}";
    let stored = rules_config_map(RUNNER_NAMESPACE, "stored", rules);
    cluster.create(&stored).await;
    let values = json!({"rulesNamespaces": [RUNNER_NAMESPACE]});
    let _podtailor = Podtailor::setup().values(values).start(&cluster).await;

    let runner = Runner::named("a").create(&cluster).await;
    assert!(runner.pod["spec"]["hostPID"].is_null());
    assert!(
        outcome(&cluster, RUNNER_NAMESPACE)
            .await
            .ends_with("closed today")
    );
    until("an Event names the rule", async || {
        let events = cluster.list("Event", RUNNER_NAMESPACE, "").await;
        (events.iter())
            .any(|it| it["reason"] == "RuleLeftOut" && it.to_string().contains("rule mine"))
    })
    .await;
    let new = rules_config_map(RUNNER_NAMESPACE, "new", rules);
    until("saving is refused", async || {
        let saved = cluster.try_dry_run(&new).await;
        saved.is_err_and(|refusal| refusal.contains("tenantsMay"))
    })
    .await;
}

#[tokio::test]
async fn tenants_share_one_limit_on_memory_and_a_small_one_still_fits() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaces": ["first", "second", "small"]});
    let setup = Podtailor::setup()
        .values(values)
        .args(&["--tenants-memory=1Mi"]);
    let podtailor = setup.start(&cluster).await;
    let large = |namespace| {
        let rule = json!({"name": "large", "description": "x".repeat(120_000)});
        rules_config_map(namespace, "large", &json!({"rules": [rule]}).to_string())
    };
    for config_map in [large("first"), large("second"), selecting("small", "own")] {
        podtailor.save(&config_map).await;
    }
    let refusal = outcome(&cluster, "second").await;
    assert!(refusal.contains("what all tenants share"), "{refusal}");
    assert_eq!(outcome(&cluster, "first").await, "");
    assert_eq!(outcome(&cluster, "small").await, "own");

    cluster.delete("ConfigMap", "first", "large").await;
    wait_for_outcome(&cluster, "second", str::is_empty).await;

    // A new replica has its tenants' rules by the time that it is ready.
    podtailor.replica(0).kill();
    let replica = start_replica(&podtailor).await;
    let loaded = replica.metric("podtailor_source_resource_version{source=\"small/own\"}");
    assert!(loaded.await.is_some());
}
