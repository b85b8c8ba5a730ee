//! What the costliest rules do to everybody else, and to `/validate`.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    Bench,
    harness::{NAMESPACE, Replica, rules_config_map},
    memory, row, work,
};

const SLOW_CEL: &str = "lists.range(150).exists(a, lists.range(100).exists(b, a + b < 0))";

pub async fn measure(bench: &Bench) {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    let post = async |replica: &Replica, route: &str, body: &str| {
        let (url, started) = (
            format!("https://{}/{route}?timeout=10s", replica.address),
            Instant::now(),
        );
        let answer = client.post(url).body(body.to_owned()).send().await.unwrap();
        (
            answer.text().await.unwrap(),
            started.elapsed().as_secs_f64(),
        )
    };

    println!(
        "\nWhile one namespace's slowest rules run on 8 pods at once: the slowest answer to others"
    );
    let (replica, slow) = (bench.podtailor.replica(0), work::review(&bench.runner, 1));
    let other = slow.replace("\"arc-runners\"", "\"other\"");
    bench.podtailor.save_rules("others", "rules: []").await;
    for (label, rules) in [
        ("600 CEL preconditions", slow_cel()),
        ("40 Kyverno loops", slow_kyverno()),
    ] {
        bench.podtailor.save_rules("work", &rules.to_string()).await;
        let tenant = futures::future::join_all((0..8).map(|_| post(&replica, "mutate", &slow)));
        let (mut pod, mut probe) = (0.0_f64, 0.0_f64);
        let others = async {
            loop {
                pod = pod.max(post(&replica, "mutate", &other).await.1);
                let started = Instant::now();
                client
                    .get(format!("http://{}/healthz", replica.admin_address))
                    .send()
                    .await
                    .unwrap();
                probe = probe.max(started.elapsed().as_secs_f64());
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        };
        let answers = tokio::select! {
            answers = tenant => answers,
            () = others => unreachable!(),
        };
        let first = answers
            .iter()
            .map(|(_, seconds)| *seconds)
            .fold(f64::MAX, f64::min);
        assert!(
            answers
                .iter()
                .any(|(answer, _)| answer.contains("steps of work"))
        );
        row(
            label,
            format!("{:.0} ms, {:.0} ms", pod * 1e3, probe * 1e3),
            format!("a pod, /healthz; at most 250 ms. Its own first pod: {first:.2} s"),
        );
    }
    bench.podtailor.save_rules("work", &work::rules(1, 0)).await;

    println!(
        "\n/validate, on a new replica each: time, and its peak memory (at most 2 s and 100 MiB)"
    );
    for (label, texts) in costly_config_maps() {
        let replica = bench.podtailor.add_replica().await;
        let mut config_map = rules_config_map(NAMESPACE, "costly", "");
        config_map["data"] = texts
            .into_iter()
            .enumerate()
            .map(|(key, text)| (key.to_string(), text))
            .collect();
        let review = json!({"request": {"uid": "1", "kind": {"kind": "ConfigMap"}, "operation": "CREATE", "object": config_map}});
        let (answer, seconds) = post(&replica, "validate", &review.to_string()).await;
        let verdict = if answer.contains("\"allowed\":true") {
            "allowed"
        } else {
            "refused"
        };
        row(
            label,
            format!("{seconds:.2} s, {}", memory::resident(&replica, "VmHWM")),
            verdict,
        );
        replica.kill();
    }
}

fn slow_cel() -> Value {
    let rule =
        |n| json!({"name": n, "match": {"namespaces": "arc-runners"}, "preconditions": SLOW_CEL});
    json!({"rules": (0..600).map(rule).collect::<Value>()})
}

fn slow_kyverno() -> Value {
    let list = format!("split('{}', '')", "a".repeat(300));
    let never = json!({"all": [{"key": "a", "operator": "Equals", "value": "b"}]});
    let inner = json!({"list": list, "preconditions": never, "patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}});
    let loops = json!([{"list": list, "foreach": [{"list": list, "foreach": [inner]}]}]);
    let matches = json!({"resources": {"kinds": ["Pod"], "namespaces": ["arc-runners"]}});
    let rule = |n| json!({"name": format!("r{n}"), "match": matches, "mutate": {"foreach": loops}});
    let spec = json!({"failurePolicy": "Ignore", "rules": (0..40).map(rule).collect::<Value>()});
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "slow"}, "spec": spec})
}

/// Each is the texts of one ConfigMap.
fn costly_config_maps() -> Vec<(&'static str, Vec<String>)> {
    let aliases = |anchor: &str, times| vec![format!("*{anchor}"); times].join(",");
    let repeated = |expression: &str, times| {
        vec![format!(
            "x-e: &e {}\nrules: [{{name: a, preconditions: [{}]}}]",
            json!(expression),
            aliases("e", times)
        )]
    };
    let many = |keys: &str| {
        let rules: Vec<_> = (0..1000)
            .map(|n| format!("- {{name: r{n}, {keys}}}\n"))
            .collect();
        vec![format!("rules:\n{}", rules.concat())]
    };
    let patterns: Vec<_> = (0..16)
        .map(|n| format!("env.A.matches('[a-z]{{1000}}{n}')"))
        .collect();
    let values = format!(
        "x-a: &a [{}]\nx-b: [{}]\nrules: []",
        ["{a: 1}"; 200].join(","),
        aliases("a", 400)
    );
    let text = format!(
        "x-a: &a {}\nrules: [{{name: a, match: {{names: [{}]}}}}]",
        "a".repeat(100_000),
        aliases("a", 150)
    );
    let slow_value =
        format!("mutate: {{patchStrategicMerge: {{spec: {{hostIPC: '${{{{ {SLOW_CEL} }}}}'}}}}}}");
    vec![
        (
            "1,000 ordinary rules with a pattern each",
            many("preconditions: \"job.repository.matches('^acme/[a-z0-9-]{1,63}$')\""),
        ),
        ("2,000 of the benchmark's rules", vec![work::rules(2000, 0)]),
        (
            "6,400 large patterns",
            repeated(&patterns.join(" || "), 400),
        ),
        (
            "patterns that ignore case",
            repeated(
                &format!("env.A.matches(r'(?i){}')", r"\p{Any}".repeat(8)),
                400,
            ),
        ),
        (
            "500 lists of 2,000 numbers",
            repeated(&format!("[{}] != []", vec!["1"; 2000].join(",")), 500),
        ),
        ("100,000 short expressions", repeated("true", 100_000)),
        (
            "deep brackets",
            repeated(
                &vec![format!("{}true{}", "(".repeat(25), ")".repeat(25)); 25].join("&&"),
                2000,
            ),
        ),
        ("20 keys of 240,000 values", vec![values; 20]),
        ("15 MB of globs", vec![text]),
        ("1,000 rules that are slow to try", many(&slow_value)),
    ]
}
