//! One job, from its runner's creation to its end. It plays ARC, the hooks and the kubelet.

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::world::{NAMESPACES, SCALE_SETS, TENANT, World};
use crate::harness::{Caller, Runner, eventually, replace_claims, until};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Finished,
    OomKilled,
    /// A validation refuses its workflow pod.
    Denied,
}

/// Jobs take these in turn, so that every run has each.
const ENDINGS: [Ending; 5] = [
    Ending::Finished,
    Ending::OomKilled,
    Ending::Finished,
    Ending::Denied,
    Ending::Finished,
];

#[derive(Debug)]
pub struct Job {
    pub name: String,
    run_id: usize,
    namespace: &'static str,
    scale_set: &'static str,
    cpu: &'static str,
    repository: &'static str,
    hooks: &'static str,
    ending: Ending,
}

impl Job {
    pub fn new(number: usize, random: &mut Rng) -> Self {
        let (scale_set, cpu) = random.choice(SCALE_SETS).unwrap();
        Self {
            name: format!("job-{number}"),
            run_id: number + 1,
            namespace: random.choice(NAMESPACES).unwrap(),
            scale_set,
            cpu,
            repository: random.choice(["acme/app", "acme/web"]).unwrap(),
            hooks: random
                .choice(["hooks-0.7.0-workflow", "hooks-0.7.0-scheduler-workflow"])
                .unwrap(),
            ending: ENDINGS[number % ENDINGS.len()],
        }
    }

    pub async fn run(&self, world: &World) {
        let runner = self.start_runner(world).await;
        self.take_job(world, &runner).await;
        let created = self.create_workflow_pod(world, &runner).await;
        if self.ending == Ending::Denied {
            let refusal = created.unwrap_err();
            assert!(
                refusal.contains("that image is forbidden"),
                "{self:?}: {refusal}"
            );
            self.wait_for_outcome(world, "denied").await;
        } else {
            created.unwrap_or_else(|refusal| panic!("{self:?}: {refusal}"));
            self.run_workflow_pod(world, &runner).await;
        }
        self.check_report(world, &runner).await;
        let _calm = world.calm.read().await;
        runner.finish().await;
    }

    async fn check_report(&self, world: &World, runner: &Runner) {
        let words = match self.ending {
            Ending::Finished => "\"error\":null",
            Ending::OomKilled => "was killed",
            Ending::Denied => "that image is forbidden",
        };
        eventually(
            &format!("the report of {} says {words}", self.name),
            async || {
                let _calm = world.calm.read().await;
                let address = world.podtailor.serving()[0].reports_address;
                let report = Caller::of(&world.cluster, runner, address)
                    .await
                    .post("completed", &json!({}))
                    .await;
                report
                    .clone()
                    .ok()
                    .filter(|it| it.contains(words))
                    .ok_or(report)
            },
        )
        .await;
    }

    async fn start_runner(&self, world: &World) -> Runner {
        // As ARC does, it tries again when its pod is refused or deleted, which a full quota can cause.
        let (mut runner, mut attempts) = (None::<Runner>, 0);
        let runner = eventually(&format!("{} has a node", self.name), async || {
            let _calm = world.calm.read().await;
            let pod = world.cluster.find("Pod", self.namespace, &self.name).await;
            match (pod, &runner) {
                (Some(pod), Some(runner)) if has_node(&pod) => {
                    let mut runner = runner.clone();
                    runner.pod = pod;
                    return Ok(runner);
                }
                (Some(pod), _) => return Err(pod["status"].to_string()),
                (None, _) => attempts += 1,
            }
            world
                .cluster
                .delete("EphemeralRunner", self.namespace, &self.name)
                .await;
            let new = Runner::named(&self.name)
                .namespace(self.namespace)
                .scale_set(self.scale_set);
            runner = Some(
                new.unscheduled()
                    .idle()
                    .edit(replace_claims)
                    .try_create(&world.cluster)
                    .await?,
            );
            Err(format!("attempt {attempts}"))
        })
        .await;
        assert_eq!(
            runner.pod["metadata"]["labels"]["podtailor.dev/headroom"], "held",
            "{self:?}"
        );
        self.write_status(world, &self.name, json!({"phase": "Running"}))
            .await;
        runner
    }

    async fn take_job(&self, world: &World, runner: &Runner) {
        let calm = world.calm.read().await;
        runner
            .report_job(
                &json!({"jobRepositoryName": self.repository, "workflowRunId": self.run_id}),
            )
            .await;
        drop(calm);
        let is_marked =
            |pod: &Value| pod["metadata"]["annotations"]["repository"] == self.repository;
        self.wait_for_pod(world, &self.name, "is marked as busy", is_marked)
            .await;
    }

    async fn create_workflow_pod(&self, world: &World, runner: &Runner) -> Result<(), String> {
        let mut pod = runner.recording(self.hooks);
        replace_claims(&mut pod);
        if self.ending == Ending::Denied {
            pod["spec"]["containers"][0]["image"] = "forbidden".into();
        }
        pod["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .truncate(1);
        let _calm = world.calm.read().await;
        runner.try_create(&pod).await.map(drop)
    }

    async fn run_workflow_pod(&self, world: &World, runner: &Runner) {
        let name = runner.workflow_pod_name();
        let pod = self
            .wait_for_pod(world, &name, "has a node", has_node)
            .await;
        self.check_pod(world, runner, &pod).await;
        let status = |phase, state| json!({"phase": phase, "containerStatuses": [{"name": "job", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]});
        let running = json!({"running": {"startedAt": Timestamp::now().to_string()}});
        self.write_status(world, &name, status("Running", running))
            .await;
        // Nobody can record a pod that comes and goes within an outage, so a job outlasts one.
        self.wait_for_outcome(world, "running").await;
        if self.ending == Ending::OomKilled {
            let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
            self.write_status(world, &name, status("Failed", killed))
                .await;
            self.wait_for_outcome(world, "oom-killed").await;
        }
    }

    async fn check_pod(&self, world: &World, runner: &Runner, pod: &Value) {
        let (labels, spec) = (&pod["metadata"]["labels"], &pod["spec"]);
        assert_eq!(spec["nodeName"], runner.pod["spec"]["nodeName"], "{self:?}");
        assert_eq!(
            spec["containers"][0]["resources"]["requests"]["cpu"], self.cpu,
            "{self:?}"
        );
        assert_eq!(
            pod["metadata"]["ownerReferences"][0]["uid"], runner.pod["metadata"]["uid"],
            "{self:?}"
        );
        assert_eq!(labels["policy"], "applied", "{self:?}");
        assert_eq!(
            labels["tenant"] == "own",
            self.namespace == TENANT,
            "{self:?}"
        );

        let mut volumes = spec["volumes"].as_array().unwrap().iter();
        assert!(
            volumes
                .clone()
                .any(|it| it["name"] == "podtailor-externals"),
            "{self:?}"
        );
        let cache = volumes.find(|it| it["name"] == "cache-build").unwrap();
        if let Some(claim) = cache["persistentVolumeClaim"]["claimName"].as_str() {
            let _calm = world.calm.read().await;
            let claim = world
                .cluster
                .get("PersistentVolumeClaim", self.namespace, claim)
                .await;
            assert_eq!(
                claim["metadata"]["annotations"]["podtailor.dev/holder"],
                self.name
            );
        }
    }

    pub fn check_record(&self, record: &Value) {
        let outcome = match self.ending {
            Ending::Finished => "finished",
            Ending::OomKilled => "oom-killed",
            Ending::Denied => "denied",
        };
        let expected = json!({
            "outcome": outcome, "namespace": self.namespace, "scaleSet": self.scale_set,
            "repository": self.repository, "runId": self.run_id,
        });
        // Each fault of the observer's can hide the end of the jobs that were running.
        let is_unseen = self.ending == Ending::Finished && record["outcome"] == "unknown";
        for (field, value) in (expected.as_object().unwrap().iter())
            .filter(|(field, _)| !is_unseen || *field != "outcome")
        {
            assert_eq!(&record[field], value, "{field} of {self:?}");
        }
        if self.ending != Ending::Denied {
            let cpu_millis = self.cpu.parse::<u64>().unwrap() * 1000;
            assert_eq!(
                record["resources"]["requests"]["cpuMillis"], cpu_millis,
                "{record}"
            );
            assert!(
                record["sizing"]["key"].is_string() && record["caches"]["build"].is_string(),
                "{record}"
            );
        }
    }

    async fn wait_for_pod(
        &self,
        world: &World,
        name: &str,
        what: &str,
        is_so: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{name} {what}"), async || {
            let _calm = world.calm.read().await;
            let pod = world.cluster.get("Pod", self.namespace, name).await;
            if is_so(&pod) {
                Ok(pod)
            } else {
                Err(pod["status"].to_string())
            }
        })
        .await
    }

    async fn write_status(&self, world: &World, name: &str, status: Value) {
        let _calm = world.calm.read().await;
        world
            .cluster
            .patch(
                "Pod",
                self.namespace,
                &format!("{name}/status"),
                &json!({"status": status}),
            )
            .await;
    }

    async fn wait_for_outcome(&self, world: &World, outcome: &str) {
        until(
            &format!("{} is recorded as {outcome}", self.name),
            async || {
                let records = world.records().await;
                records.iter().any(|it| {
                    it["runner"] == self.name && it["pod"] != "" && it["outcome"] == outcome
                })
            },
        )
        .await;
    }
}

fn has_node(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}
