//! An upgrade from the chart of 0.1.0, which is kept in `chart-0.1.0`.

use std::{cell::Cell, time::Duration};

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use super::{RULES, doctor, state, wait_until_patched};
use crate::harness::{Cluster, IMAGE, NAMESPACE, recording, until};

/// Each has a connection of its own from the API server.
const SENDERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

#[tokio::test]
async fn no_pod_is_refused_or_unpatched_during_an_upgrade_from_the_released_chart() {
    Cluster::running_image(async |cluster| {
        let (repository, tag) = IMAGE.split_once(':').unwrap();
        let values = json!({
            "image": {"repository": repository, "tag": tag},
            "rules": RULES,
            "runnerNamespaces": ["arc-runners"],
            "caches": {"enabled": true},
        });
        let release = ["podtailor", "--namespace", NAMESPACE];
        let old = ["tests/cluster/install/chart-0.1.0", "--create-namespace"];
        let values = ["--set-json", &values.to_string()];
        cluster
            .helm(&[&["install"], &release[..], &old, &values].concat())
            .await;
        cluster.wait_for_rollout().await;
        wait_until_patched(cluster).await;
        // This image, on the old chart's grants.
        assert!(doctor(cluster).await.contains("has what it needs"));
        let before = state(cluster).await;

        let (sent, done) = (Cell::new(0), Cell::new(false));
        let keep_sending = async || {
            while !done.get() {
                let pod = cluster.dry_run(&recording("hooks-0.8.1-workflow")).await;
                assert!(pod["metadata"]["annotations"]["podtailor.dev/rules"].is_string());
                sent.set(sent.get() + 1);
                sleep(PAUSE).await;
            }
        };
        let upgrade = async {
            // The flag leaves out every newer default. The label stands in for a new image.
            let new = ["manifests/chart", "--reuse-values", "--set=podLabels.new=a"];
            cluster
                .helm(&[&["upgrade"], &release[..], &new].concat())
                .await;
            cluster.wait_for_rollout().await;
            until("the old pods are gone", async || {
                cluster.list("Pod", NAMESPACE, "!new").await.is_empty()
            })
            .await;
            done.set(true);
        };
        tokio::join!(join_all((0..SENDERS).map(|_| keep_sending())), upgrade);
        println!("{} pods were admitted during the upgrade", sent.get());
        assert!(sent.get() > SENDERS);

        assert_eq!(state(cluster).await, before);
        let report = doctor(cluster).await;
        assert!(report.contains("0 warned, 0 failed"), "{report}");
    })
    .await;
}
