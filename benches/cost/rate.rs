//! Admissions a second, straight at the server.

use crate::{Bench, h2load, load, percentile, row, work};

const ROUNDS: usize = 7;
const REQUESTS: u32 = 40_000;

pub async fn measure(bench: &Bench) {
    let replica = bench.podtailor.replica(0);
    let [review, large] = [1, 10].map(|scale| work::review(&bench.runner, scale));
    // As an API server sends it.
    let compact = review
        .lines()
        .map(str::trim)
        .collect::<String>()
        .replace("\": ", "\":");
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut rates = vec![h2load(bench.floor.address, &review, REQUESTS).await];
        for (matching, others, review, requests) in [
            (1, 0, &review, REQUESTS),
            (1, 1000, &review, REQUESTS),
            (1, 0, &large, REQUESTS / 8),
            (10, 0, &review, REQUESTS / 2),
            (100, 0, &review, REQUESTS / 10),
            (1, 0, &compact, REQUESTS),
        ] {
            bench
                .podtailor
                .save_rules("work", &work::rules(matching, others))
                .await;
            rates.push(load(&replica, review, requests).await);
        }
        rates.push(h2load(bench.floor.address, &compact, REQUESTS).await);
        rounds.push(rates);
    }
    let median = |of: &dyn Fn(&[f64]) -> f64| {
        percentile(
            &rounds.iter().map(|rates| of(rates)).collect::<Vec<_>>(),
            50,
        )
    };
    let rate = |arm: usize| format!("{:.0}", median(&|rates| rates[arm]));
    let ratio = |over: usize, under: usize| median(&|rates| rates[over] / rates[under]);

    println!("\nAdmissions a second (HTTP/1.1, TLS, 8 connections; medians of {ROUNDS} rounds)");
    row("the floor", rate(0), "");
    row(
        "one rule",
        rate(1),
        format!("{:.2} of the floor", ratio(1, 0)),
    );
    row(
        "and 1,000 for others",
        rate(2),
        format!("{:.2} of one rule; at least 0.8", ratio(2, 1)),
    );
    row(
        "a pod ten times the size",
        rate(3),
        format!("{:.1} times the time; at most 12", ratio(1, 3)),
    );
    row(
        "10 matching rules",
        rate(4),
        format!("{:.1} times the time of 1; at most 12", ratio(1, 4)),
    );
    row(
        "100 matching rules",
        rate(5),
        format!("{:.1} times the time of 10; at most 12", ratio(4, 5)),
    );
    row(
        "one rule, the request not indented",
        rate(6),
        format!("{:.2} of the floor, which does {}", ratio(6, 7), rate(7)),
    );
}
