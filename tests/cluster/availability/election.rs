//! The Lease, which picks the replica that runs the controllers.

use serde_json::json;
use tokio::time::Instant;

use crate::harness::{Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, until};

/// The name of the replica that holds the Lease.
async fn leader(cluster: &Cluster) -> Option<String> {
    let lease = cluster.get("Lease", NAMESPACE, "podtailor").await;
    let (name, _) = lease["spec"]["holderIdentity"].as_str()?.split_once('_')?;
    Some(name.to_owned())
}

async fn wait_for_leader(cluster: &Cluster, expected: Option<&str>) {
    let what = format!("the leader is {expected:?}");
    until(&what, async || leader(cluster).await.as_deref() == expected).await;
}

#[tokio::test]
async fn a_killed_leader_is_replaced_once_its_lease_lapses_and_a_stopped_one_frees_it() {
    let cluster = Cluster::start().await;
    let values = json!({"caches": {"enabled": true}, "runnerNamespaces": [RUNNER_NAMESPACE]});
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    let first = podtailor.replica(0);
    wait_for_leader(&cluster, Some(&first.name)).await;
    let second = podtailor.add_replica().await;

    first.kill();
    let killed = Instant::now();
    wait_for_leader(&cluster, Some(&second.name)).await;
    println!("the Lease passed on after {:?}", killed.elapsed());
    // A leader that was cut off, and not killed, would have worked for this long.
    assert!(killed.elapsed().as_secs() >= 10);

    second.terminate();
    wait_for_leader(&cluster, None).await;
    assert!(second.wait_for_exit().await.success());
}
