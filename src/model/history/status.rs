//! Reading from a pod's status how far it has come, and what the cluster did to it.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Outcome,
    place::WITHHELD,
    quoting::{self, PULL_FAILURES},
};
use crate::{
    model::pod::{self, Kind},
    text::json::Json,
};

/// The reasons of the kubelet's Events about a pod that cannot start. Its status says only `ContainerCreating`.
pub const OBSTACLES: [&str; 5] = [
    "FailedPrepareDynamicResources",
    "FailedMount",
    "FailedAttachVolume",
    "FailedMapVolume",
    "FailedCreatePodSandBox",
];
const BACK_OFF: &str = "ImagePullBackOff";
/// On a pod in which a rule may have made a name or an image out of a withheld value. The kubelet quotes those.
/// It is `values`, or `names` if the name of a container may be among them.
pub const COMPUTED_ANNOTATION: &str = "podtailor.dev/computed";
/// Leaves room in an Event's 1,024 bytes for the pod's name and the rules.
const MAX_REASON_BYTES: usize = 700;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    pub outcome: Outcome,
    /// In the scheduler's or the kubelet's words.
    pub reason: String,
    /// The job container was OOM-killed, or the pod was evicted for memory.
    pub out_of_memory: bool,
}

impl Failure {
    pub fn new(outcome: Outcome, mut reason: String) -> Self {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Self {
            outcome,
            reason,
            out_of_memory: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub node: Option<String>,
    pub created_at: Option<Timestamp>,
    pub scheduled_at: Option<Timestamp>,
    /// For a pod with init containers.
    pub initialized_at: Option<Timestamp>,
    pub has_started: bool,
    pub started_at: Option<Timestamp>,
    /// Its phase is Succeeded or Failed, or it is a runner whose own container has exited.
    pub is_over: bool,
    pub finished_at: Option<Timestamp>,
    pub failure: Option<Failure>,
    /// It has [`COMPUTED_ANNOTATION`].
    pub is_computed: bool,
}

impl Status {
    pub fn of(pod: &Value) -> Self {
        let (status, kind) = (&pod["status"], Kind::of(pod));
        let job = (status["containerStatuses"].items().iter())
            .find(|container| container["name"] == pod::main_container(pod))
            .map_or(&Value::Null, |container| &container["state"]);
        let started_at =
            time(&job["running"]["startedAt"]).or(time(&job["terminated"]["startedAt"]));
        let has_started = matches!(status["phase"].text(), "Running" | "Succeeded")
            || (started_at.is_some() && status["phase"] != "Pending");
        let since = |kind| time(&condition(pod, kind, "True")?["lastTransitionTime"]);
        let node = Some(pod["spec"]["nodeName"].text().to_owned()).filter(|node| !node.is_empty());
        let created_at = time(&pod["metadata"]["creationTimestamp"]);
        let failure = disruption(pod, has_started)
            .or_else(|| oom_kill(pod))
            .or_else(|| {
                containers(pod).find_map(|container| start_failure(pod, container, has_started))
            })
            .or_else(|| crash(pod, kind))
            .or_else(|| {
                let why = words(pod, condition(pod, "PodScheduled", "False")?);
                Some(Failure {
                    outcome: Outcome::Unschedulable,
                    reason: why,
                    out_of_memory: false,
                })
            });
        Self {
            // A pinned pod has no such condition until its kubelet reports.
            scheduled_at: since("PodScheduled")
                .or(created_at)
                .filter(|_| node.is_some()),
            initialized_at: since("Initialized")
                .filter(|_| pod["spec"]["initContainers"][0].is_object()),
            node,
            created_at,
            has_started,
            started_at,
            is_over: matches!(status["phase"].text(), "Succeeded" | "Failed")
                || (kind == Some(Kind::Runner) && job["terminated"].is_object()),
            finished_at: time(&job["terminated"]["finishedAt"]),
            failure: failure.map(|failure| Failure {
                out_of_memory: failure.out_of_memory,
                ..Failure::new(failure.outcome, failure.reason)
            }),
            is_computed: is_computed(pod),
        }
    }

    /// The trouble now, given the one `before`: a status forgets its cause while the pod retries or is deleted.
    pub fn failure_after(&self, before: Option<&Failure>) -> Option<Failure> {
        let Some(before) = before else {
            return self.failure.clone();
        };
        let stands = match &self.failure {
            _ if before.outcome.is_final() => true,
            Some(now) => now.outcome == before.outcome && now.reason.contains(BACK_OFF),
            None if before.outcome == Outcome::Unschedulable => self.node.is_none(),
            None => !self.has_started,
        };
        if stands {
            Some(before.clone())
        } else {
            self.failure.clone()
        }
    }
}

/// The kubelet, the scheduler or a drain ended the pod, or the kubelet never let it in.
fn disruption(pod: &Value, has_started: bool) -> Option<Failure> {
    let status = &pod["status"];
    let target = condition(pod, "DisruptionTarget", "True");
    let has_failed = status["phase"] == "Failed" && !status["reason"].text().is_empty();
    let reason = words(pod, if has_failed { status } else { target? });
    // The kubelet also says `Evicted` when it turns a pod down under node pressure.
    let was_refused = reason.contains("Pod was rejected")
        || !(has_started || target.is_some() || status["reason"] == "Evicted");
    Some(Failure {
        outcome: if was_refused {
            Outcome::Rejected
        } else {
            Outcome::Evicted
        },
        out_of_memory: !was_refused && reason.contains("low on resource: memory"),
        reason,
    })
}

fn oom_kill(pod: &Value) -> Option<Failure> {
    let killed = containers(pod).filter(|container| {
        ["state", "lastState"]
            .iter()
            .any(|key| container[key]["terminated"]["reason"] == "OOMKilled")
    });
    let names = killed.map(|container| container["name"].text());
    let main = pod::main_container(pod);
    let name = (names.filter(|name| !is_sidecar(pod, name))).max_by_key(|name| *name == main)?;
    let cause = match pod::container(pod, name)["resources"]["limits"]["memory"].as_str() {
        Some(limit) => format!("its memory limit is {limit}"),
        None => "it has no memory limit, so its node or its pod ran out of memory".to_owned(),
    };
    Some(Failure {
        outcome: Outcome::OomKilled,
        reason: format!("container {}: OOMKilled: {cause}", shown_name(pod, name)),
        out_of_memory: name == main,
    })
}

/// The hooks start a workflow pod's job container to wait for ever. A step's exit code is the job's own affair.
fn crash(pod: &Value, kind: Option<Kind>) -> Option<Failure> {
    let is_deleted = !pod["metadata"]["deletionTimestamp"].is_null();
    let mut statuses = pod["status"]["containerStatuses"].items().iter();
    let (name, code) = statuses.find_map(|container| {
        let (name, code) = (
            container["name"].text(),
            container["state"]["terminated"]["exitCode"].as_i64()?,
        );
        let is_fault = match kind? {
            Kind::Workflow => code != 0 || name == pod::JOB_CONTAINER,
            Kind::Runner => code != 0 && name == pod::RUNNER_CONTAINER,
            Kind::Step | Kind::BusyRunner => false,
        };
        (is_fault && !is_deleted).then_some((name, code))
    })?;
    let reason = format!(
        "container {}: it exited with code {code}",
        shown_name(pod, name)
    );
    Some(Failure::new(Outcome::Crashed, reason))
}

/// The kubelet restarts a native sidecar, and the job goes on.
fn is_sidecar(pod: &Value, name: &str) -> bool {
    pod::container(pod, name)["restartPolicy"] == "Always"
}

fn start_failure(pod: &Value, container: &Value, has_started: bool) -> Option<Failure> {
    let (name, state) = (container["name"].text(), &container["state"]);
    let (waiting, ended) = (&state["waiting"], &state["terminated"]);
    let is_init = || {
        pod["spec"]["initContainers"]
            .items()
            .iter()
            .any(|init| init["name"] == name && init["restartPolicy"] != "Always")
    };
    let words = |state: &Value| {
        quoting::quote(
            state["reason"].text(),
            state["message"].text(),
            is_computed(pod),
        )
    };
    let (outcome, why) = match waiting["reason"].text() {
        reason if PULL_FAILURES.contains(&reason) => (Outcome::ImagePull, words(waiting)),
        "CrashLoopBackOff" if !has_started => {
            let code = &container["lastState"]["terminated"]["exitCode"];
            (
                Outcome::NotStarted,
                format!("this sidecar exited with code {code}, and keeps restarting"),
            )
        }
        reason if reason.ends_with("Error") => (Outcome::NotStarted, words(waiting)),
        _ if matches!(ended["reason"].text(), "StartError" | "ContainerCannotRun") => {
            (Outcome::NotStarted, words(ended))
        }
        // Its message is the container's own output, which may hold anything.
        _ if ended["reason"] == "Error"
            && is_init()
            && pod["metadata"]["deletionTimestamp"].is_null() =>
        {
            (
                Outcome::NotStarted,
                format!("this init container exited with code {}", ended["exitCode"]),
            )
        }
        _ => return None,
    };
    Some(Failure {
        outcome,
        reason: format!("container {}: {why}", shown_name(pod, name)),
        out_of_memory: false,
    })
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|list| pod["status"][list].items())
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    (pod["status"]["conditions"].items().iter())
        .find(|condition| condition["type"] == kind && condition["status"] == status)
}

fn shown_name<'a>(pod: &Value, container: &'a str) -> &'a str {
    let may_be_computed = pod["metadata"]["annotations"][COMPUTED_ANNOTATION] == "names";
    if may_be_computed && container != pod::JOB_CONTAINER {
        WITHHELD
    } else {
        container
    }
}

fn is_computed(pod: &Value) -> bool {
    pod["metadata"]["annotations"][COMPUTED_ANNOTATION].is_string()
}

/// For what is said of the whole pod: that has amounts, and names in quotes, and no values.
fn words(pod: &Value, state: &Value) -> String {
    match (state["reason"].text(), state["message"].text().trim()) {
        (reason, message) if is_computed(pod) && message.contains('"') => {
            quoting::quote(reason, message, true)
        }
        (only, "") | ("", only) => only.to_owned(),
        (reason, message) => format!("{reason}: {message}"),
    }
}

/// A container that never ran has 1970 for its start.
fn time(value: &Value) -> Option<Timestamp> {
    (value.text().parse().ok()).filter(|time| *time > Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests;
