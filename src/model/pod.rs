//! What ARC, its hooks and the API server put on a pod, and how to read it back.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::text::json::Json;

/// The hooks put their runner's name in this label.
pub const RUNNER_LABEL: &str = "runner-pod";
/// ARC sets this label to `True` on runner pods.
pub const IS_RUNNER_LABEL: &str = "actions-ephemeral-runner";
pub const SCALE_SET_LABEL: &str = "actions.github.com/scale-set-name";
/// On a pod of the hooks whose runner is in another namespace: `namespace/uid`.
pub const HOME_ANNOTATION: &str = "podtailor.dev/runner";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const JOB_CONTAINER: &str = "job";
pub const RUNNER_CONTAINER: &str = "runner";
/// ARC sets it on a runner that has the container hooks.
pub const HOOKS_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOKS";
pub const WORK_VOLUME: &str = "work";
pub const TOKEN_MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
pub const REQUIRED_TERMS: [&str; 5] = [
    "spec",
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

const WORKFLOW_SUFFIX: &str = "-workflow";
/// The hooks cut the runner's name so that theirs fit in this.
const MAX_NAME: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "PodKind")]
pub enum Kind {
    /// The pod that runs a job's container and services.
    Workflow,
    /// The pod of a container step.
    Step,
    /// An ARC runner pod.
    Runner,
    /// A running runner pod, once ARC has reported its job. Only its labels and annotations can change.
    BusyRunner,
}

impl Kind {
    pub fn of(pod: &Value) -> Option<Self> {
        let (labels, name) = (&pod["metadata"]["labels"], name(pod));
        match labels.get(RUNNER_LABEL) {
            Some(_) if name.ends_with(WORKFLOW_SUFFIX) => Some(Self::Workflow),
            Some(_) if is_step_name(name) || owning_job(pod).is_some_and(is_step_name) => {
                Some(Self::Step)
            }
            _ => (labels[IS_RUNNER_LABEL] == "True").then_some(Self::Runner),
        }
    }

    pub fn is_runner(self) -> bool {
        matches!(self, Self::Runner | Self::BusyRunner)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Workflow => "workflow",
            Self::Step => "step",
            Self::Runner => "runner",
            Self::BusyRunner => "busyRunner",
        })
    }
}

/// The name, or its prefix while the API server has yet to generate it.
pub fn name(pod: &Value) -> &str {
    let metadata = &pod["metadata"];
    metadata["name"]
        .as_str()
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| metadata["generateName"].text())
}

/// The name that the hooks give the workflow pod of `runner`.
pub fn workflow_name(runner: &str) -> String {
    runner
        .chars()
        .take(MAX_NAME - WORKFLOW_SUFFIX.len())
        .chain(WORKFLOW_SUFFIX.chars())
        .collect()
}

/// `<runner>-step-<8 hex>`
pub fn is_step_name(name: &str) -> bool {
    name.rsplit_once("-step-")
        .is_some_and(|(_, id)| id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether a pod of this name may be a workflow pod, a step's pod, or the pod of a step's Job.
pub fn may_be_hooks(name: &str) -> bool {
    let job = name.rsplit_once('-').map_or(name, |(job, _)| job);
    name.ends_with(WORKFLOW_SUFFIX) || is_step_name(name) || is_step_name(job)
}

/// Whether ARC or podtailor knows its own pods by this label or annotation.
pub fn is_identifying(key: &str) -> bool {
    const KEYS: [&str; 6] = [
        IS_RUNNER_LABEL,
        RUNNER_LABEL,
        "app.kubernetes.io/component",
        "app.kubernetes.io/part-of",
        "pod-template-hash",
        "runner-spec-hash",
    ];
    const PREFIXES: [&str; 2] = ["actions.github.com/", "podtailor.dev/"];
    KEYS.contains(&key) || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub fn owning_job(pod: &Value) -> Option<&str> {
    pod["metadata"]["ownerReferences"]
        .items()
        .iter()
        .find(|owner| owner["kind"] == "Job")?["name"]
        .as_str()
}

pub fn labels(object: &Value) -> BTreeMap<String, String> {
    object["metadata"]["labels"]
        .entries()
        .map(|(key, value)| (key.clone(), value.text().to_owned()))
        .collect()
}

/// Removes `managedFields`, and the annotation in which kubectl repeats the whole object, secrets included.
pub fn remove_apply_records(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata") {
        metadata.unset("managedFields");
        if let Some(annotations) = metadata.get_mut("annotations") {
            annotations.unset("kubectl.kubernetes.io/last-applied-configuration");
        }
    }
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS
        .into_iter()
        .flat_map(|list| pod["spec"][list].items())
}

pub fn for_each_container(pod: &mut Value, mut change: impl FnMut(&mut Value)) {
    if let Some(spec) = pod.get_mut("spec") {
        for list in CONTAINER_LISTS {
            spec.items_mut(list).iter_mut().for_each(&mut change);
        }
    }
}

/// The container called `name`, or null.
pub fn container<'a>(pod: &'a Value, name: &str) -> &'a Value {
    containers(pod)
        .find(|container| container["name"] == name)
        .unwrap_or(&Value::Null)
}

/// The name of the container in which a job's steps run.
pub fn main_container(pod: &Value) -> &'static str {
    if Kind::of(pod) == Some(Kind::Runner) {
        RUNNER_CONTAINER
    } else {
        JOB_CONTAINER
    }
}

pub fn job_container_mut(pod: &mut Value) -> Option<&mut Value> {
    container_mut(pod, JOB_CONTAINER)
}

/// Among those that are not init containers.
pub fn container_mut<'a>(pod: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    pod.get_mut("spec")?
        .items_mut("containers")
        .iter_mut()
        .find(|container| container["name"] == name)
}

/// A container's variables that have a value of their own. The last of a name wins, as it does in the container.
pub fn literal_env(container: &Value) -> Value {
    let mut env = Map::new();
    for variable in container["env"].items() {
        let name = variable["name"].text();
        if variable["valueFrom"].is_null() {
            env.insert(name.to_owned(), variable["value"].text().into());
        } else {
            env.remove(name);
        }
    }
    env.into()
}

/// The volume that the API server adds for the service account's token.
pub fn is_token_volume(name: &str) -> bool {
    name.starts_with("kube-api-access-")
}

/// A GPU or the like: counted in whole units, and never overcommitted.
pub fn is_device(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// Kubernetes overcommits neither devices nor huge pages.
pub fn must_equal_limit(resource: &str) -> bool {
    is_device(resource) || resource.starts_with("hugepages-")
}

pub fn devices(pod: &Value) -> impl Iterator<Item = &str> {
    let limits = containers(pod).flat_map(|container| container["resources"]["limits"].entries());
    limits
        .filter(|(resource, amount)| is_device(resource) && *amount != "0")
        .map(|(resource, _)| resource.as_str())
}

/// How a toleration contradicts itself, to follow "the toleration".
pub fn toleration_problem(toleration: &Value) -> Option<&'static str> {
    let exists = toleration["operator"] == "Exists";
    if exists && !toleration["value"].text().is_empty() {
        Some("has a value, which operator: Exists does not take")
    } else if !exists && toleration["key"].text().is_empty() {
        Some("has no key, which needs operator: Exists")
    } else if !toleration["tolerationSeconds"].is_null() && toleration["effect"] != "NoExecute" {
        Some("has tolerationSeconds, which needs effect: NoExecute")
    } else {
        None
    }
}

pub fn required_terms(pod: &Value) -> &[Value] {
    REQUIRED_TERMS
        .iter()
        .fold(pod, |value, key| &value[key])
        .items()
}

/// The one node that the pod can run on, if it names one: outright, by the hooks' affinity, or by ours.
pub fn held_to(pod: &Value) -> Option<&str> {
    fn named<'a>(term: &'a Value, list: &str, key: &str) -> Option<&'a str> {
        term[list]
            .items()
            .iter()
            .find_map(|requirement| match requirement["values"].items() {
                [node] if requirement["key"] == key && requirement["operator"] == "In" => {
                    node.as_str()
                }
                _ => None,
            })
    }
    pod["spec"]["nodeName"]
        .as_str()
        .filter(|node| !node.is_empty())
        .or_else(|| {
            let node = |term| {
                named(term, "matchFields", "metadata.name")
                    .or_else(|| named(term, "matchExpressions", HOSTNAME_LABEL))
            };
            let mut nodes = required_terms(pod).iter().map(node);
            nodes
                .next()?
                .filter(|&first| nodes.all(|other| other == Some(first)))
        })
}
