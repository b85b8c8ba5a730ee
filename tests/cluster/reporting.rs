//! Saying what happened: `/validate`, Events, metrics and the log.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, rules_config_map,
};

const RULES: &str = r#"
rules:
- name: tag
  mutate: {patchStrategicMerge: {metadata: {annotations: {note: patch-value-4711}}}}
- name: flaky
  onError: skip
  mutate: {patchStrategicMerge: {metadata: {labels: {a: "${{ env.SECRET }}"}}}}
- name: gate
  match: {env: {SIZE: "*"}}
  deny: "no such size: ${{ env.SIZE }}"
"#;

#[tokio::test]
async fn what_happens_to_a_pod_shows_in_events_metrics_and_the_log_and_its_variables_do_not() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup()
        .args(&["--log-format=json", "--log-level=trace"])
        .start(&cluster)
        .await;
    podtailor.save_rules("rules", RULES).await;
    let pod_of = |runner: &Runner, variable: &str| {
        let mut pod = runner.recording("hooks-0.8.1-workflow");
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": variable, "value": "secret value 4711"}]);
        pod
    };

    let (dry, wet) = (
        Runner::named("dry").create(&cluster).await,
        Runner::named("wet").create(&cluster).await,
    );
    dry.try_dry_run(&pod_of(&dry, "SIZE")).await.unwrap_err();
    assert!(
        wet.try_create(&pod_of(&wet, "SIZE"))
            .await
            .unwrap_err()
            .ends_with("rule gate: no such size: secret value 4711")
    );
    wet.create(&pod_of(&wet, "SECRET")).await;

    let events = eventually("the runner has its Events", async || {
        let events = cluster.list("Event", RUNNER_NAMESPACE, "").await;
        if events.len() < 2 {
            Err(events)
        } else {
            Ok(events)
        }
    })
    .await;
    assert!(
        events
            .iter()
            .all(|event| event["involvedObject"]["uid"] == wet.pod["metadata"]["uid"]),
        "{events:?}"
    );
    let described = cluster
        .kubectl(&["describe", "pod", "wet", "-n", RUNNER_NAMESPACE])
        .await;
    for part in [
        "PodDenied",
        "wet-workflow: rule gate: no such size",
        "PodWarning",
        "rule flaky was skipped",
    ] {
        assert!(described.contains(part), "{described}");
    }

    let replica = podtailor.replica(0);
    for (series, expected) in [
        (r#"admissions_total{result="denied"}"#, 1.0),
        (r#"admissions_total{result="patched"}"#, 1.0),
        (r#"rule_hits_total{rule="gate"}"#, 1.0),
        (r#"rule_errors_total{rule="flaky"}"#, 1.0),
        (r#"source_rules{source="podtailor/rules"}"#, 3.0),
    ] {
        assert_eq!(
            replica.metric(&format!("podtailor_{series}")).await,
            Some(expected),
            "{series}"
        );
    }
    let log = replica.log();
    assert!(
        !log.contains("value 4711") && !log.contains("value-4711"),
        "{log}"
    );
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .filter(|line: &Value| line["pod"] == "wet-workflow")
        .collect();
    assert_eq!(
        json!(lines.iter().map(|line| &line["result"]).collect::<Vec<_>>()),
        json!(["denied", "patched"])
    );
    assert!(
        lines[1]["rules"] == "tag"
            && lines[1]["micros"].is_u64()
            && lines[1]["warnings"].as_str().unwrap().contains("flaky"),
        "{}",
        lines[1]
    );

    a_broken_config_map_is_refused_in_the_words_of_check(&cluster).await;
}

async fn a_broken_config_map_is_refused_in_the_words_of_check(cluster: &Cluster) {
    let (rules, manifest) = (
        cluster.dir().join("rules.yaml"),
        cluster.dir().join("config-map.json"),
    );
    let text = "rules:\n- name: a\n  placment: sameNode\n";
    fs::write(&rules, text).unwrap();
    fs::write(
        &manifest,
        rules_config_map(NAMESPACE, "broken", text).to_string(),
    )
    .unwrap();
    let checked = cluster
        .command(env!("CARGO_BIN_EXE_podtailor"))
        .arg("check")
        .arg(&rules)
        .try_run()
        .await
        .unwrap_err();
    let refusal = cluster
        .command("kubectl")
        .args(["apply", "-f"])
        .arg(&manifest)
        .try_run()
        .await
        .unwrap_err();
    assert!(
        refusal.contains("ConfigMap podtailor/broken, key rules.yaml:3:3"),
        "{refusal}"
    );
    for line in [
        "error: unknown field `placment`",
        "3 |   placment: sameNode",
        "= help: did you mean `placement`?",
    ] {
        assert!(
            checked.contains(line) && refusal.contains(line),
            "{checked}\n{refusal}"
        );
    }
}
