//! The leader's part: it deletes pods that cannot start, and says where a runner and ARC disagree.

use std::{collections::HashMap, time::Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, Preconditions},
};
use parking_lot::Mutex;
use tracing::warn;

use crate::{
    cluster::{
        Cluster, client, events,
        store::Key,
        work_queue::{self, Next},
    },
    features::Start,
    jobs::Jobs,
    model::history::{Failure, Outcome},
};

const CONCURRENCY: usize = 8;

struct Controller {
    cluster: Cluster,
    jobs: Jobs,
    /// By pod: its uid, and since when it has been hopeless.
    hopeless: Mutex<HashMap<Key, (String, Instant)>>,
}

pub fn start(start: &Start<'_>) {
    let controller = Controller {
        cluster: start.cluster.clone(),
        jobs: start.jobs.clone(),
        hopeless: Mutex::default(),
    };
    let leadership = start.leadership.clone();
    let lead = async move { leadership.while_leading(|| controller.lead()).await };
    start.cluster.tasks.spawn("giving up", lead);
}

impl Controller {
    async fn lead(&self) {
        self.hopeless.lock().clear();
        let jobs = &self.jobs;
        let changed = stream::select(
            jobs.pods.changes().map(|it| it.key),
            jobs.obstacles.changes(),
        );
        let waiting = || {
            jobs.pods
                .all()
                .into_iter()
                .filter(|(_, pod)| !pod.status.has_started)
                .map(|(key, _)| key)
                .collect::<Vec<_>>()
        };
        let mut runners = stream::select(
            jobs.runners.replay().map(|it| it.key),
            jobs.assignments.changes().map(|it| it.key),
        );
        let compare = async {
            while let Some(key) = runners.next().await {
                if let Err(disagreement) = jobs.work(&key.namespace, &key.name) {
                    self.tell(
                        &key,
                        "JobDisputed",
                        &format!("{disagreement}, so rules treat the job as not known"),
                    );
                }
            }
        };
        tokio::join!(
            work_queue::run(CONCURRENCY, changed, waiting, |key| self.reconcile(key)),
            compare
        );
    }

    async fn reconcile(&self, key: Key) -> Next {
        let since = self.hopeless.lock().remove(&key);
        let Some(pod) = (self.jobs.pods.get(&key.namespace, &key.name))
            .filter(|it| it.kind.is_some() && !it.has_ended)
        else {
            return Next::Done;
        };
        let runner = self.jobs.runner_of(&pod);
        let patience = self
            .jobs
            .get(&runner)
            .and_then(|job| job.runner.give_up_after);
        let (Some(patience), Some(failure)) =
            (patience, self.jobs.failure_of(&pod).filter(is_hopeless))
        else {
            return Next::Done;
        };
        let since = since
            .filter(|(uid, _)| *uid == pod.uid)
            .map_or_else(Instant::now, |(_, since)| since);
        self.hopeless
            .lock()
            .insert(key.clone(), (pod.uid.clone(), since));
        if let Some(left) = patience.checked_sub(since.elapsed()) {
            return Next::After(left);
        }
        // With no grace, as the hooks delete it: they notice only a pod that has gone.
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions {
                uid: Some(pod.uid.clone()),
                resource_version: None,
            });
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &key.namespace);
        if let Err(error) = Box::pin(pods.delete(&key.name, &params)).await {
            warn!(pod = %key, error = client::explain(&error), "cannot give up on a pod");
            return Next::Retry;
        }
        self.tell(
            &runner,
            "PodGivenUp",
            &format!(
                "{}: podtailor deleted the pod after {patience:?}: {}",
                key.name, failure.reason
            ),
        );
        Next::Done
    }

    fn tell(&self, runner: &Key, reason: &str, message: &str) {
        if let Some(job) = self.jobs.get(runner) {
            let about =
                events::reference("Pod", &runner.namespace, &runner.name, &job.runner.pod.uid);
            self.cluster.events.warn(&about, reason, message);
        }
    }
}

/// A node or a volume may yet come.
fn is_hopeless(failure: &Failure) -> bool {
    let says = |words: &[&str]| words.iter().any(|it| failure.reason.contains(it));
    let lacks_object =
        says(&["secret \"", "configmap \"", "CreateContainerConfigError"]) && says(&["not found"]);
    match failure.outcome {
        Outcome::ImagePull => true,
        Outcome::NotStarted => {
            lacks_object || says(&["couldn't find key", "references non-existent"])
        }
        _ => false,
    }
}
