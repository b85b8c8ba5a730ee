//! An admission with no cluster, for `apply` and `test`: files and flags stand in for the watches.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use serde_json::{Value, json};

use crate::{
    engine::{self, Admission, Loans, Ruling, step_job},
    model::{
        context,
        facts::{Fact, Facts, Identity, Job, Node, Runner, WorkflowPod},
        pod::{self, Kind},
        report::Endpoint,
        sizing::Sizes,
    },
    rules::RuleSet,
    text::{json::Json, yaml},
};

/// Pods as the webhook receives them from each generation of the hooks, and their runner.
pub const BUILT_IN: [&str; 6] = [
    "workflow-0.7",
    "workflow-0.7-scheduler",
    "workflow-0.8",
    "step-0.7",
    "step-0.8",
    "runner",
];
/// For a runner that is given only by flags.
const STAND_IN_NODE: &str = "node-a";
const STAND_IN_UID: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected a Pod, a step's Job or an AdmissionReview, found {0}")]
    NotAPod(String),
    #[error(
        "expected the runner's Pod, its EphemeralRunner, its Node or its workflow pod, found {0}"
    )]
    NotAFact(String),
}

pub fn built_in(name: &str) -> Option<Value> {
    let text = match name {
        "workflow-0.7" => include_str!("scenario/pods/workflow-0.7.yaml"),
        "workflow-0.7-scheduler" => return built_in("workflow-0.7").map(pinned_by_affinity),
        "workflow-0.8" => include_str!("scenario/pods/workflow-0.8.yaml"),
        "step-0.7" => include_str!("scenario/pods/step-0.7.yaml"),
        "step-0.8" => include_str!("scenario/pods/step-0.8.yaml"),
        "runner" => include_str!("scenario/pods/runner.yaml"),
        _ => return None,
    };
    Some(yaml::documents(text).ok()?.first()?.to_json())
}

/// With `ACTIONS_RUNNER_USE_KUBE_SCHEDULER`, the hooks name the node in an affinity instead of `nodeName`.
fn pinned_by_affinity(mut pod: Value) -> Value {
    let node = pod["spec"].unset("nodeName");
    let pin = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [pin]}]});
    pod["spec"]["affinity"] =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    pod
}

/// What the user says of the pod's surroundings. Single values win over `objects`.
#[derive(Default)]
pub struct Given {
    pub objects: Vec<Value>,
    pub namespace: Option<String>,
    pub scale_set: Option<String>,
    pub node: Option<String>,
    pub job: Job,
    pub env: BTreeMap<String, String>,
    /// The Namespace and ConfigMaps that rules read.
    pub context: Vec<Value>,
    pub now: Option<SystemTime>,
}

pub struct Scenario {
    /// A Pod or a Job.
    pub object: Value,
    pub namespace: String,
    pub facts: Facts,
    pub is_creation: bool,
    user_info: Value,
    context: context::Given,
    sizes: Sizes,
    now: SystemTime,
}

impl Scenario {
    /// `input` is a Pod, a Job or an AdmissionReview of one.
    pub fn new(mut input: Value, given: Given) -> Result<Self, Error> {
        let mut request = input
            .unset("request")
            .unwrap_or_else(|| json!({"object": input, "operation": "CREATE"}));
        let mut object = request.unset("object").unwrap_or_default();
        if !matches!(
            (object["kind"].text(), object["spec"].is_object()),
            ("Pod" | "Job", _) | ("", true)
        ) {
            return Err(Error::NotAPod(describe(&object)));
        }
        let own_namespace = request["namespace"]
            .as_str()
            .or(object["metadata"]["namespace"].as_str());
        let namespace = own_namespace.unwrap_or("default").to_owned();
        let user_info = request.unset("userInfo").unwrap_or_default();
        if Kind::of(&object) == Some(Kind::Workflow) {
            set_env(&mut object, &given.env);
        }
        let facts = match Identity::of(&object, &namespace, &user_info) {
            Identity::Disputed(_) => Facts::missing("the pod's runner is not known"),
            _ if Kind::of(&object) == Some(Kind::Runner) => {
                given.label(&mut object);
                Facts::of_runner_pod(&object)
            }
            _ => given.facts(&object)?,
        };
        // A pod moved to another namespace is no longer the one that this user sent.
        let (namespace, user_info) = given
            .namespace
            .filter(|other| *other != namespace)
            .map_or((namespace, user_info), |other| (other, Value::Null));
        Ok(Self {
            object,
            namespace,
            facts,
            is_creation: request["operation"] == "CREATE",
            user_info,
            sizes: Sizes::from_objects(&given.context),
            context: context::Given::new(given.context),
            now: given.now.unwrap_or(SystemTime::UNIX_EPOCH),
        })
    }

    pub fn decide<'r>(&self, rules: &'r RuleSet, require_match: bool) -> Ruling<'r> {
        let (loans, reports) = (Loans::new(), Endpoint::default());
        let admission = Admission {
            user_info: &self.user_info,
            loans: Some(&loans),
            require_match,
            headroom: true,
            reports: Some(&reports),
            explain: true,
            context: &self.context,
            sizes: &self.sizes,
            now: self.now,
            ..Admission::new(&self.object, &self.namespace, &self.facts)
        };
        let outcome = if !self.is_creation {
            Ok(Ruling::unchanged())
        } else if self.object["kind"] == "Job" {
            let pod = &step_job::pod_of(&self.object);
            step_job::decide(rules, &self.object, Admission { pod, ..admission })
        } else {
            engine::decide(rules, admission)
        };
        // Nothing is pending here, so the engine has nothing to ask for.
        outcome.unwrap_or_else(|_| Ruling::unchanged())
    }
}

impl Given {
    fn facts(&self, pod: &Value) -> Result<Facts, Error> {
        let (mut runner, mut job, mut node, mut workflow_pod) = (None, None, None, None);
        for object in &self.objects {
            match object["kind"].text() {
                "Pod" if Kind::of(object) == Some(Kind::Workflow) => {
                    workflow_pod = Some(object.clone());
                }
                "Pod" | "" if object["spec"].is_object() => runner = Some(object.clone()),
                "EphemeralRunner" => job = Job::of(object),
                "Node" => node = Some(Arc::new(Node::of(object))),
                _ => return Err(Error::NotAFact(describe(object))),
            }
        }
        let job = self.job_over(job);
        if job.is_some() || self.scale_set.is_some() || self.node.is_some() {
            runner.get_or_insert_with(|| json!({"spec": {}}));
        }
        if !self.env.is_empty() {
            set_env(
                workflow_pod.get_or_insert_with(
                    || json!({"spec": {"containers": [{"name": pod::JOB_CONTAINER}]}}),
                ),
                &self.env,
            );
        }
        Ok(Facts {
            runner: Fact::or_missing(
                runner.map(|runner| self.complete(runner, pod)),
                "no runner was given",
            ),
            job: Fact::or_missing(job, "no job was given"),
            workflow_pod: Fact::or_missing(
                workflow_pod.as_ref().map(WorkflowPod::of),
                "no workflow pod or env was given for this step",
            ),
            node,
            is_final: true,
        })
    }

    fn job_over(&self, reported: Option<Job>) -> Option<Job> {
        let mut job = self.job.over(&reported.unwrap_or_default());
        // A report has all four.
        if job.git_ref.is_some() || job.event.is_some() {
            for field in [&mut job.git_ref, &mut job.event, &mut job.actor] {
                field.get_or_insert_default();
            }
            job.attempt.get_or_insert(1);
        }
        (job != Job::default()).then_some(job)
    }

    /// Fills in what every real runner has.
    fn complete(&self, mut runner: Value, pod: &Value) -> Runner {
        self.label(&mut runner);
        if let Some(node) = &self.node {
            *runner.make(&["spec", "nodeName"]) = node.as_str().into();
        }
        let name = pod["metadata"]["labels"][pod::RUNNER_LABEL].text();
        for (section, field, value) in [
            ("metadata", "name", name),
            ("metadata", "uid", STAND_IN_UID),
            (
                "spec",
                "nodeName",
                pod::held_to(pod).unwrap_or(STAND_IN_NODE),
            ),
        ] {
            runner
                .make(&[section])
                .make_map()
                .entry(field)
                .or_insert(value.into());
        }
        Runner::of(&runner)
    }

    fn label(&self, runner: &mut Value) {
        if let Some(scale_set) = &self.scale_set {
            *runner.make(&["metadata", "labels", pod::SCALE_SET_LABEL]) = scale_set.as_str().into();
        }
    }
}

fn set_env(pod: &mut Value, env: &BTreeMap<String, String>) {
    if let Some(job) = pod::job_container_mut(pod).filter(|_| !env.is_empty()) {
        let variables = job.make(&["env"]).make_list();
        variables.retain(|variable| !env.contains_key(variable["name"].text()));
        variables.extend(
            env.iter()
                .map(|(name, value)| json!({"name": name, "value": value})),
        );
    }
}

fn describe(object: &Value) -> String {
    match object["kind"].text() {
        "" | "Pod" => "something with no `spec`".to_owned(),
        kind => format!("a {}", kind.escape_debug()),
    }
}
