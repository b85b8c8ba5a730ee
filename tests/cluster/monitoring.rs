//! The chart's dashboard and alerts, with a real Prometheus and promtool.
//! Both are in Debian's package `prometheus`.

mod prometheus;

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use self::prometheus::Prometheus;
use crate::{
    harness::{
        Cluster, Podtailor, RUNNER_NAMESPACE, Run, Runner, eventually, project_path, recording,
        render_chart, yaml,
    },
    history::observer::Observer,
};

/// On a pod with no runner, the first is skipped and the second fails.
const RULES: &str = "
rules:
- {name: skipped, onMissing: skip, match: {repositories: acme/*}, mutate: {patchStrategicMerge: {spec: {hostname: a}}}}
- {name: failing, mutate: {patchesJson6902: [{op: remove, path: /spec/subdomain}]}}
";

/// The object of a kind that the chart renders with all monitoring on.
async fn rendered(kind: &str, name: &str) -> Value {
    let values = json!({"monitoring": {"alerts": true, "dashboard": true}});
    let mut objects = render_chart(&values).await.unwrap().into_iter();
    objects
        .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        .unwrap()
}

async fn alerts() -> Vec<Value> {
    let rules = rendered("PrometheusRule", "podtailor").await;
    let alerts = rules["spec"]["groups"][0]["rules"].as_array();
    alerts.unwrap().clone()
}

/// The dashboard's queries, with Grafana's variables filled in.
async fn panel_queries() -> Vec<String> {
    let config_map = rendered("ConfigMap", "podtailor-dashboard").await;
    let dashboard = config_map["data"]["podtailor.json"].as_str().unwrap();
    let dashboard = dashboard
        .replace("$__rate_interval", "5m")
        .replace("$__range", "6h");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|it| it["targets"].as_array()).flatten();
    targets
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn each_alert_fires_and_rests() {
    let read = |path| fs::read_to_string(project_path(path)).unwrap();
    let cases = yaml(&read("tests/cluster/monitoring/alert-cases.yaml"));
    let manual = read("docs/observability.md");
    let mut tests = Vec::new();
    for alert in alerts().await {
        let name = alert["alert"].as_str().unwrap();
        assert!(manual.contains(name), "the manual lacks {name}");
        for (state, firing) in [("firing", 1), ("resting", 0)] {
            let series = cases[name][state].as_object();
            let series = series.unwrap_or_else(|| panic!("{name} has no case for {state}"));
            let series = series
                .iter()
                .map(|(series, values)| json!({"series": series, "values": values}));
            let count = format!("count(ALERTS{{alertname='{name}', alertstate='firing'}})");
            tests.push(json!({
                "name": format!("{name} {state}"),
                "interval": "1m",
                "input_series": series.collect::<Vec<_>>(),
                "promql_expr_test": [{
                    "expr": format!("{count} or vector(0)"),
                    "eval_time": "1h",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }],
            }));
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let rule_files = [project_path("manifests/chart/alerts.yaml")];
    let suite = json!({"rule_files": rule_files, "tests": tests});
    fs::write(&file, suite.to_string()).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules"]).arg(file.path());
    let said = promtool.try_run().await;
    said.unwrap_or_else(|said| panic!("{said}"));
}

#[tokio::test]
async fn every_panel_and_alert_finds_its_metrics_and_calls_that_fail_open_are_noticed() {
    let cluster = Cluster::start().await;
    let values = json!({
        "runnerNamespaces": [RUNNER_NAMESPACE],
        "headroom": {"enabled": true},
        "caches": {"enabled": true},
        "history": {"enabled": true},
        "factTimeout": "50ms",
        // One alert is about calls that fail open.
        "webhook": {"runnerFailurePolicy": "Ignore"},
    });
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    podtailor.save_rules("mine", RULES).await;
    let replica = podtailor.replica(0);
    let database = cluster.dir().join("history.db");
    let observer = Observer::start(&cluster, &[env!("CARGO_BIN_EXE_podtailor")], &database).await;
    let waited = Runner::named("waited").create(&cluster).await;
    eventually("the job is recorded", async || {
        observer.records().await.pop().ok_or(())
    })
    .await;
    waited.finish().await;
    let targets = [
        ("podtailor", replica.admin_address),
        ("podtailor-observer", observer.admin),
    ];
    let prometheus = Prometheus::start(&cluster, &targets);

    let mut queries = panel_queries().await;
    for alert in alerts().await {
        let words = alert["expr"].as_str().unwrap();
        let words = words.split(|it: char| !it.is_ascii_lowercase() && it != '_');
        let metrics =
            words.filter(|it| it.starts_with("podtailor_") || it.starts_with("apiserver_"));
        queries.extend(metrics.map(String::from));
    }
    let (of_failed_calls, of_podtailor): (Vec<_>, Vec<_>) =
        queries.iter().partition(|it| it.contains("apiserver_"));

    // A rate needs a counter that moves between two scrapes.
    let workflow_pod = recording("hooks-0.8.1-workflow");
    prometheus.wait_for_data("podtailor_leader == 1").await;
    prometheus
        .wait_for_data("podtailor_job_wait_seconds_count")
        .await;
    let second = Runner::named("second").create(&cluster).await;
    eventually("the second job is recorded", async || {
        let records = observer.records().await;
        (records.len() == 2).then_some(()).ok_or(records)
    })
    .await;
    second.finish().await;
    cluster.try_create(&workflow_pod).await.unwrap_err();
    for query in of_podtailor {
        prometheus.wait_for_data(query).await;
    }

    let runner = Runner::named("small-1").create(&cluster).await;
    let mut runner_pod = runner.pod.clone();
    runner_pod["metadata"] = json!({
        "name": "small-2",
        "namespace": RUNNER_NAMESPACE,
        "labels": runner.pod["metadata"]["labels"],
    });
    replica.kill();
    let pending = "count(ALERTS{alertname=~'PodtailorDown|PodtailorCallsFailing(Open)?'}) == 3";
    eventually("three alerts are pending", async || {
        cluster.dry_run(&runner_pod).await;
        cluster.try_dry_run(&workflow_pod).await.unwrap_err();
        prometheus.has_data(pending).await
    })
    .await;
    for query in of_failed_calls {
        prometheus.wait_for_data(query).await;
    }
}
