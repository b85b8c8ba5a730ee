//! The CPU time that a replica spends on many ConfigMaps, applied one after another.

use std::fs;

use crate::{
    Bench, float,
    harness::{NAMESPACE, Replica, rules_config_map, until},
    row, work,
};

const RULES_EACH: usize = 10;
/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

pub async fn measure(bench: &Bench) {
    println!("\nA replica's CPU time for ConfigMaps of {RULES_EACH} rules, /validate included");
    bench.podtailor.save_rules("others", "rules: []").await;
    bench.podtailor.save_rules("work", &work::rules(1, 0)).await;
    let (few, many) = (apply(bench, 100).await, apply(bench, 1000).await);
    row("100", format!("{few:.2} s"), "");
    row(
        "1,000",
        format!("{many:.2} s"),
        format!("{:.1} times that; at most 15", many / few),
    );
}

/// Applies `count` ConfigMaps and deletes them again. Returns the CPU seconds until all were in force.
async fn apply(bench: &Bench, count: usize) -> f64 {
    let replica = bench.podtailor.replica(0);
    let config_map = |n| {
        let mut config_map =
            rules_config_map(NAMESPACE, &format!("many-{n}"), &work::rules(0, RULES_EACH));
        config_map["metadata"]["labels"]["many"] = "true".into();
        config_map
    };
    let (rules_before, before) = (rules_in_force(&replica).await, cpu_seconds(&replica));
    for n in 1..count {
        bench.cluster.apply(&config_map(n)).await;
    }
    bench.podtailor.save(&config_map(count)).await;
    let spent = cpu_seconds(&replica) - before;

    let all = format!("/api/v1/namespaces/{NAMESPACE}/configmaps?labelSelector=many");
    bench.cluster.kubectl(&["delete", "--raw", &all]).await;
    until("their rules are gone", async || {
        rules_in_force(&replica).await == rules_before
    })
    .await;
    spent
}

async fn rules_in_force(replica: &Replica) -> Option<f64> {
    replica.metric("podtailor_source_rules").await
}

fn cpu_seconds(replica: &Replica) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", replica.pid())).unwrap();
    // `utime` and `stime` are the 12th and 13th fields after the command's name.
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks = fields.skip(11).take(2).map(str::parse::<u64>);
    float(ticks.map(Result::unwrap).sum()) / TICKS_PER_SECOND
}
