//! What is kept of a runner pod.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Pod,
    pod::{End, owned},
};
use crate::{
    cluster::store::{Source, Trim},
    model::{
        facts::{Job, Runner},
        fast_start, pod,
        report::{GIVE_UP_ANNOTATION, JOB_ANNOTATION},
        reservation::{self, GATE, LIMITS_ANNOTATION, PROTECTIONS, State, reserved_size},
        resource_list::Size,
    },
    text::json::Json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gates {
    /// podtailor's gate is not among them.
    None,
    OursAlone,
    /// Whoever set the other may still narrow the runner's nodes.
    OursAndAnother,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunnerPod {
    pub pod: Pod,
    /// What rules see of it.
    pub facts: Arc<Runner>,
    /// Its jobs may have a workflow pod.
    pub has_hooks: bool,
    /// What it said of its job, before the first step.
    pub report: Option<Arc<Job>>,
    pub give_up_after: Option<Duration>,
    /// The store of externals on its node that it uses.
    pub store: Option<String>,
    /// Of its reservation.
    pub state: State,
    pub gates: Gates,
    /// The node that it is on, or that it was released to.
    pub destination: Option<String>,
    /// It may have a job.
    pub has_started: bool,
    /// What is reserved for its workflow pod.
    pub reserved: Size,
    pub reserved_limits: Size,
    /// The part of its own requests that its first placeholder holds too.
    pub share: Size,
    /// Which of [`PROTECTIONS`] it has.
    pub protections: Vec<&'static str>,
    pub volume_claims: Vec<String>,
}

impl Trim for RunnerPod {
    const WATCH: &'static str = "runners";
    const SOURCE: Source = Source::RUNNER_PODS;

    fn trim(pod: &Value) -> Option<Self> {
        let state = State::of(pod).unwrap_or(State::Unreserved);
        let gates = pod["spec"]["schedulingGates"].items();
        let mut containers = pod["status"]["containerStatuses"].items().iter();
        let annotations = &pod["metadata"]["annotations"];
        let volume_claim = |volume: &Value| match volume.get("ephemeral") {
            Some(_) => Some(format!("{}-{}", pod::name(pod), volume["name"].text())),
            None => owned(&volume["persistentVolumeClaim"]["claimName"]),
        };
        let mut own = Pod::of(pod);
        // Whether the deletion stopped the runner, or followed its exit, shows only in the versions between.
        if own.status.is_over && matches!(own.end, Some(End::Deleted(_))) {
            own.end = Some(End::Unseen);
        }
        let mut variables = pod::container(pod, pod::RUNNER_CONTAINER)["env"]
            .items()
            .iter();
        Some(Self {
            pod: own,
            store: fast_start::store_of(pod).map(str::to_owned),
            report: annotations[JOB_ANNOTATION]
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok()),
            give_up_after: annotations[GIVE_UP_ANNOTATION]
                .text()
                .parse()
                .ok()
                .map(Duration::from_secs),
            has_hooks: variables.any(|it| it["name"] == pod::HOOKS_VARIABLE),
            facts: Runner::of(pod).into(),
            state,
            gates: match gates {
                _ if gates.iter().all(|gate| gate["name"] != GATE) => Gates::None,
                [_] => Gates::OursAlone,
                _ => Gates::OursAndAnother,
            },
            destination: (pod::held_to(pod).filter(|_| state.is_reserved())).map(str::to_owned),
            // A pod is Pending until the last of its containers starts.
            has_started: pod["status"]["phase"] != "Pending"
                || containers.any(|container| container["state"]["waiting"].is_null()),
            reserved: reserved_size(pod).unwrap_or_default(),
            reserved_limits: Size::parse(annotations[LIMITS_ANNOTATION].text()).unwrap_or_default(),
            share: reservation::runner_share(pod),
            protections: (PROTECTIONS.into_iter())
                .filter(|key| annotations.get(key).is_some())
                .collect(),
            volume_claims: (pod["spec"]["volumes"].items().iter())
                .filter_map(volume_claim)
                .collect(),
        })
    }

    fn carry_over(&mut self, before: &Self) {
        let is_same_stage = self.state.is_reserved() == before.state.is_reserved();
        self.pod.carry_over(&before.pod, is_same_stage);
        // What the rules make of a runner is remembered for as long as this stays the same.
        if self.facts == before.facts {
            self.facts = before.facts.clone();
        }
    }
}
