//! What goes wrong while the jobs run.

use serde_json::json;

use super::world::World;
use crate::harness::{NAMESPACE, until, unused_address};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillTheLeader,
    KillTheObserver,
    RestartTheApiServer,
    FailPodtailorsWrites,
}

impl Fault {
    pub const ALL: [Self; 4] = [
        Self::KillTheLeader,
        Self::KillTheObserver,
        Self::RestartTheApiServer,
        Self::FailPodtailorsWrites,
    ];

    /// Returns once the cause has gone. podtailor may still be recovering.
    pub async fn inflict(self, world: &World) {
        match self {
            Self::KillTheLeader => kill_the_leader(world).await,
            Self::KillTheObserver => world.restart_observer().await,
            Self::RestartTheApiServer => {
                let _pause = world.calm.write().await;
                world.cluster.stop_api_server().await;
                world.cluster.start_api_server().await;
                world.podtailor.wait_until_called().await;
            }
            Self::FailPodtailorsWrites => fail_podtailors_writes(world).await,
        }
    }
}

async fn kill_the_leader(world: &World) {
    until("the leader is killed", async || {
        let _pause = world.calm.write().await;
        for replica in world.podtailor.serving() {
            if replica
                .metric("podtailor_leader")
                .await
                .is_some_and(|it| it > 0.0)
            {
                replica.kill();
                world.podtailor.wait_until_called().await;
                return true;
            }
        }
        false
    })
    .await;
    world.podtailor.add_replica().await;
}

/// The API server answers 500 when it cannot reach a webhook, and this one judges podtailor alone.
async fn fail_podtailors_writes(world: &World) {
    const NAME: &str = "down.example.com";
    let kind = "ValidatingWebhookConfiguration";
    let is_podtailor =
        format!("request.userInfo.username == 'system:serviceaccount:{NAMESPACE}:podtailor'");
    let webhook = json!({
        "name": NAME,
        "clientConfig": {"url": format!("https://{}", unused_address())},
        "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods", "pods/resize", "persistentvolumeclaims"]}],
        "matchConditions": [{"name": "podtailor", "expression": is_podtailor}],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let registration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "down"}, "webhooks": [webhook]});
    world.cluster.create(&registration).await;
    until("several writes have failed", async || {
        let replicas = world.podtailor.serving();
        replicas
            .iter()
            .map(|it| it.log().matches(NAME).count())
            .sum::<usize>()
            >= 3
    })
    .await;
    world.cluster.delete(kind, "", "down").await;
}
