//! What an admission may know of a pod's runner, job, workflow pod and node.

use std::sync::Arc;

use serde_json::Value;

use super::Jobs;
use crate::model::{
    facts::{Fact, Facts, Identity},
    pod::{self, Kind},
};

impl Jobs {
    /// What has not been delivered is pending; or missing, once there is a reason to have `given_up`.
    pub fn facts(
        &self,
        pod: &Value,
        namespace: &str,
        identity: &Identity<'_>,
        given_up: Option<&str>,
    ) -> Facts {
        let node = |name: Option<&str>| self.node(name.or_else(|| pod::held_to(pod))?);
        let (home, name, uid) = match identity {
            Identity::Proven {
                namespace,
                name,
                uid,
            } => (*namespace, *name, Some(*uid)),
            Identity::Claimed(name) => (namespace, *name, None),
            Identity::Disputed(_) | Identity::Unlabelled => {
                return Facts {
                    node: node(None),
                    ..Facts::missing("the pod's runner is not known")
                };
            }
        };
        // A runner that was made again has its old name, and may not have been seen on its node yet.
        let current = self.runners.get(home, name);
        let is_legacy = current.is_none();
        let runner = (current.or_else(|| self.legacy_runners.get(home, name)))
            .map(|runner| runner.facts.clone())
            .filter(|runner| uid.is_none_or(|uid| runner.uid == uid));
        let Some(runner) = runner.filter(|runner| runner.node.is_some() || given_up.is_some())
        else {
            let Some(reason) = given_up else {
                return Facts {
                    node: node(None),
                    ..Facts::pending()
                };
            };
            return Facts {
                node: node(None),
                ..Facts::missing(&format!("the runner pod {name} was not found {reason}"))
            };
        };
        let workflow_pod = (Kind::of(pod) == Some(Kind::Step))
            .then(|| self.pods.get(namespace, &pod::workflow_name(name)))
            .flatten()
            .filter(|found| found.runner.name == name)
            .and_then(|found| found.facts.clone());
        Facts {
            job: match self.work(home, name) {
                Err(disagreement) => Fact::Missing(disagreement.into()),
                Ok(None) if is_legacy => Fact::Missing(
                    "no job is known: ARC's legacy runners do not report theirs".into(),
                ),
                Ok(None) if self.assignments.is_absent() => {
                    Fact::Missing("no job is known: the cluster has no EphemeralRunner CRD".into())
                }
                Ok(job) => fact(job, given_up, "ARC reported no job for the runner"),
            },
            workflow_pod: fact(
                workflow_pod,
                given_up,
                "the step's workflow pod was not found",
            ),
            node: node(runner.node.as_deref()),
            runner: Fact::Known(runner),
            is_final: given_up.is_some(),
        }
    }
}

fn fact<T>(value: Option<Arc<T>>, given_up: Option<&str>, lack: &str) -> Fact<T> {
    match (value, given_up) {
        (Some(value), _) => Fact::Known(value),
        (None, Some(reason)) => Fact::Missing(format!("{lack} {reason}").into()),
        (None, None) => Fact::Pending,
    }
}
