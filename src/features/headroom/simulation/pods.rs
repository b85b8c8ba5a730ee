//! Pods as the controller sees them, for tests.

use std::{
    sync::{Arc, LazyLock},
    time::Instant,
};

use serde_json::json;

use crate::{
    cluster::store::Trim,
    features::headroom::pods::Placeholder,
    jobs::{Gates, HookPod, Pod, RunnerPod},
    model::{
        facts::Runner,
        pod::workflow_name,
        reservation::{HOME, State},
        resource_list::Size,
    },
};

static FACTS: LazyLock<Arc<Runner>> = LazyLock::new(|| Runner::of(&json!({"spec": {}})).into());

pub fn size(text: &str) -> Size {
    Size::parse(text).unwrap()
}

fn pod(namespace: &str, name: &str, uid: &str, since: Instant) -> Pod {
    Pod {
        since,
        can_preempt: namespace != HOME,
        ..Pod::named(namespace, name, uid)
    }
}

/// Gated, and with 500m of its own.
pub fn runner(name: &str, uid: &str, job: Size, since: Instant) -> RunnerPod {
    RunnerPod {
        pod: pod("ci", name, uid, since),
        facts: FACTS.clone(),
        state: State::Waiting,
        gates: Gates::OursAlone,
        destination: None,
        has_started: false,
        reserved: job,
        reserved_limits: Size::default(),
        has_hooks: true,
        report: None,
        give_up_after: None,
        store: None,
        share: size("cpu=500m"),
        protections: Vec::new(),
        volume_claims: vec![format!("{name}-work")],
    }
}

/// A replacement of `size`, or without one the runner's first placeholder.
pub fn placeholder(
    name: &str,
    uid: &str,
    runner: &RunnerPod,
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
        shape: String::new(),
    }
}

pub fn workflow(uid: &str, runner: &RunnerPod, since: Instant) -> HookPod {
    HookPod {
        pod: pod("ci", &workflow_name(&runner.pod.key.name), uid, since),
        runner: runner.pod.key.clone(),
        runner_uid: Some(runner.pod.uid.clone()),
        ..HookPod::trim(&json!({})).unwrap()
    }
}
