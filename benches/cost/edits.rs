//! From the moment that an edit is sent to the first pod that has it.

use std::time::{Duration, Instant};

use crate::{
    Bench,
    harness::{NAMESPACE, rules_config_map},
    percentile, row, work,
};

const EDITS: usize = 21;
/// With none, the dry runs would take a core from what they are timing.
const PAUSE: Duration = Duration::from_millis(10);

pub async fn measure(bench: &Bench) {
    println!(
        "\nFrom sending an edit to the first patched pod, /validate included (median and worst of {EDITS})"
    );
    let pod = bench.runner.recording("hooks-0.8.1-workflow");
    for (label, beside, elsewhere, target) in [
        ("one rule", 0, 0, "the baseline"),
        ("1,000 more in another ConfigMap", 0, 1000, "at most 250 ms"),
        (
            "100 more in the same, 900 in another",
            100,
            900,
            "at most 250 ms",
        ),
        (
            "1,000 more in the same ConfigMap",
            1000,
            0,
            "at most 250 ms",
        ),
    ] {
        bench
            .podtailor
            .save_rules("others", &work::rules(0, elsewhere))
            .await;
        let (mut times, mut once_saved) = (Vec::new(), Vec::new());
        for edit in 0..EDITS {
            let value = format!("edit-{beside}-{elsewhere}-{edit}");
            let config_map = rules_config_map(
                NAMESPACE,
                "work",
                &work::rules(1, beside).replacen("builders", &value, 1),
            );
            let started = Instant::now();
            bench.cluster.apply(&config_map).await;
            let saved = Instant::now();
            while bench.runner.dry_run(&pod).await["spec"]["nodeSelector"]["pool-0"] != value {
                assert!(started.elapsed().as_secs() < 30, "the edit never went live");
                tokio::time::sleep(PAUSE).await;
            }
            times.push(started.elapsed().as_secs_f64() * 1e3);
            once_saved.push(saved.elapsed().as_secs_f64() * 1e3);
        }
        row(
            label,
            format!(
                "{:.0} ms, {:.0} ms",
                percentile(&times, 50),
                percentile(&times, 100)
            ),
            format!("{:.0} ms once saved; {target}", percentile(&once_saved, 50)),
        );
    }
}
