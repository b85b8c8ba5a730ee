//! A small cluster for unit tests: the nodes `a` and `b`, in `zone-a` and `zone-b`.

use std::{ops::Deref, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Claim,
    claim::{Holder, Key, Phase},
    inventory::Inventory,
};
use crate::{
    cluster::store::{ByName, Trim},
    engine::Want,
    jobs::{HookPod, RunnerPod},
    model::pod::HOSTNAME_LABEL,
    rules::Pool,
};

pub const ZONE: &str = "topology.kubernetes.io/zone";

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn pool() -> Pool {
    Pool {
        name: "cargo".into(),
        size: "1Gi".parse().unwrap(),
        storage_class_name: Some("fast".into()),
        max_volumes: 3,
        spare: 0,
        cool_down: Pool::DEFAULT_COOL_DOWN,
        max_idle: Pool::DEFAULT_MAX_IDLE,
    }
}

pub fn holder(name: &str) -> Holder {
    Holder {
        name: name.into(),
        uid: format!("uid-{name}"),
        namespace: None,
    }
}

pub struct World(Inventory);

impl Deref for World {
    type Target = Inventory;

    fn deref(&self) -> &Inventory {
        &self.0
    }
}

fn put<'a, T>(objects: &'a mut ByName<T>, name: &str, object: T) -> &'a mut T {
    let entry = Arc::make_mut(objects).entry(name.into());
    Arc::get_mut(entry.insert_entry(Arc::new(object)).into_mut()).unwrap()
}

impl World {
    /// Its class `fast` has a provisioner that waits for a node.
    pub fn new() -> Self {
        let mut world = Self(Inventory {
            namespace: "ci".into(),
            ..Inventory::default()
        });
        for name in ["a", "b"] {
            world.node(name, &json!({}));
        }
        world.class("fast", &json!({}));
        world
    }

    pub fn node(&mut self, name: &str, changes: &Value) {
        let mut metadata =
            json!({"name": name, "labels": {HOSTNAME_LABEL: name, ZONE: format!("zone-{name}")}});
        json_patch::merge(&mut metadata, changes);
        put(
            &mut self.0.nodes,
            name,
            Trim::trim(&json!({"metadata": metadata})).unwrap(),
        );
    }

    pub fn class(&mut self, name: &str, changes: &Value) {
        let mut class = json!({"metadata": {"name": name}, "provisioner": "csi", "volumeBindingMode": "WaitForFirstConsumer"});
        json_patch::merge(&mut class, changes);
        put(&mut self.0.classes, name, Trim::trim(&class).unwrap());
    }

    /// `place` is a node, a zone, or `anywhere`.
    pub fn volume(&mut self, name: &str, place: &str, claim: Option<&str>) {
        let key = if place.starts_with("zone-") {
            ZONE
        } else {
            HOSTNAME_LABEL
        };
        let terms =
            json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [place]}]}]);
        let volume = json!({
            "spec": {
                "capacity": {"storage": "1Gi"},
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": "fast",
                "claimRef": claim.map(|claim| json!({"namespace": "ci", "name": claim})),
                "nodeAffinity": (place != "anywhere").then(|| json!({"required": {"nodeSelectorTerms": terms}})),
            },
            "status": {"phase": if claim.is_some() { "Bound" } else { "Available" }},
        });
        put(&mut self.0.volumes, name, Trim::trim(&volume).unwrap());
    }

    /// A bound spare of [`pool`], made at time 0.
    pub fn claim(&mut self, name: &str, place: &str) -> &mut Claim {
        self.volume(name, place, Some(name));
        let claim = Claim {
            name: name.into(),
            uid: name.into(),
            version: "1".into(),
            cache: "cargo".into(),
            phase: Phase::Bound,
            size: pool().size,
            class: "fast".into(),
            volume: Some(name.into()),
            key: None,
            holder: None,
            created: time(0),
            last_used: None,
            node: None,
            made_for: None,
            node_pool: None,
            has_selected_node: true,
            cool_down: Pool::DEFAULT_COOL_DOWN,
            max_idle: Pool::DEFAULT_MAX_IDLE,
        };
        put(&mut self.0.claims, name, claim)
    }

    pub fn runner(&mut self, name: &str, node: &str) -> &mut RunnerPod {
        let pod =
            serde_json::json!({"metadata": {"uid": holder(name).uid}, "spec": {"nodeName": node}});
        put(&mut self.0.runners, name, RunnerPod::trim(&pod).unwrap())
    }

    /// A pod, with its name for a UID, that missed [`pool`] at time 100.
    pub fn miss(&mut self, name: &str, key: &str, node: &str) -> &mut HookPod {
        let metadata = serde_json::json!({"uid": name, "creationTimestamp": time(100)});
        let pod = HookPod {
            misses: vec![("cargo".into(), Want::digest(key))],
            node_pool: Some("pool".into()),
            ..HookPod::trim(&serde_json::json!({"metadata": metadata, "spec": {"nodeName": node}}))
                .unwrap()
        };
        put(&mut self.0.job_pods, name, pod)
    }

    pub fn mount(&mut self, claim: &str) {
        let pod = self.miss(&format!("mounts-{claim}"), "", "a");
        (pod.claims, pod.misses) = (vec![claim.into()], Vec::new());
    }
}

impl Claim {
    pub fn used(&mut self, key: &str, second: i64) -> &mut Self {
        (self.key, self.last_used) = (Some(Key::of(key)), Some(time(second)));
        self
    }

    pub fn held_by(&mut self, runner: &str) -> &mut Self {
        self.holder = Some(holder(runner));
        self
    }

    /// Waiting for a provisioner on `node`.
    pub fn pending_on(&mut self, node: &str) -> &mut Self {
        (self.phase, self.volume, self.node) = (Phase::Pending, None, Some(node.into()));
        self
    }
}
