//! Pods as the controller sees them, for tests.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::store::Key,
    controllers::headroom::pods::{Gates, Placeholder, Pod, Runner, Workflow},
    model::{
        pod::workflow_name,
        reservation::{HOME, State},
        size::Size,
    },
};

pub fn size(text: &str) -> Size {
    Size::parse(text).unwrap()
}

fn pod(namespace: &str, name: &str, uid: &str, since: Instant) -> Pod {
    Pod {
        key: Key::new(namespace, name),
        uid: uid.to_owned(),
        version: String::new(),
        created: Timestamp::default(),
        since,
        node: None,
        has_ended: false,
        refusal: None,
        is_nominated: false,
        can_preempt: namespace != HOME,
    }
}

/// Gated, and with 500m of its own.
pub fn runner(name: &str, uid: &str, job: Size, since: Instant) -> Runner {
    Runner {
        pod: pod("ci", name, uid, since),
        state: State::Waiting,
        gates: Gates::OursAlone,
        destination: None,
        has_started: false,
        reserved: job,
        share: size("cpu=500m"),
        protections: Vec::new(),
        volume_claims: vec![format!("{name}-work")],
    }
}

/// A replacement of `size`, or without one the runner's first placeholder.
pub fn placeholder(
    name: &str,
    uid: &str,
    runner: &Runner,
    size: Option<&Size>,
    since: Instant,
) -> Placeholder {
    let first = runner.reserved.clone().plus(&runner.share);
    Placeholder {
        pod: pod(HOME, name, uid, since),
        runner_uid: runner.pod.uid.clone(),
        fingerprint: size.is_none().then(String::new),
        created_for: size.unwrap_or(&runner.reserved).clone(),
        requests: size.cloned().unwrap_or(first),
        limits: Size::default(),
        tolerations: Vec::new(),
    }
}

pub fn workflow(uid: &str, runner: &Runner, since: Instant) -> Workflow {
    Workflow {
        pod: pod("ci", &workflow_name(&runner.pod.key.name), uid, since),
        runner: runner.pod.key.clone(),
        runner_uid: Some(runner.pod.uid.clone()),
    }
}
