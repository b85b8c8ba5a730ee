//! A scheduler that is as unhelpful as Kubernetes allows: among equals, it picks pods, nodes and victims at random.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::{jobs::Pod, model::resource_list::Size};

#[derive(Default)]
struct Entry {
    size: Size,
    pinned_to: Option<String>,
    priority: i8,
    can_preempt: bool,
    tolerates_drains: bool,
    /// The node that it is counted on. The API shows that only after `binding_time` more ticks.
    node: Option<String>,
    binding_time: u32,
    is_nominated: bool,
    refusal: Option<&'static str>,
}

pub struct Scheduler {
    nodes: BTreeMap<String, Size>,
    drained: BTreeSet<String>,
    /// By uid.
    pods: BTreeMap<String, Entry>,
    has_changed: bool,
    chance: Rng,
}

impl Scheduler {
    pub fn new(nodes: impl IntoIterator<Item = Size>, chance: Rng) -> Self {
        let names = (0..).map(|number: u8| format!("node-{number}"));
        Self {
            nodes: nodes.into_iter().zip(names).map(|(a, b)| (b, a)).collect(),
            drained: BTreeSet::new(),
            pods: BTreeMap::new(),
            has_changed: false,
            chance,
        }
    }

    pub fn any_node(&mut self) -> String {
        self.chance.choice(self.nodes.keys()).unwrap().clone()
    }

    pub fn submit(
        &mut self,
        uid: &str,
        size: Size,
        pinned_to: Option<&str>,
        priority: i8,
        can_preempt: bool,
    ) {
        let entry = Entry {
            size,
            pinned_to: pinned_to.map(str::to_owned),
            priority,
            can_preempt,
            ..Entry::default()
        };
        self.pods.insert(uid.to_owned(), entry);
        self.has_changed = true;
    }

    pub fn tolerate_drains(&mut self, uid: &str) {
        self.pods.get_mut(uid).unwrap().tolerates_drains = true;
    }

    /// As a volume that is being provisioned does.
    pub fn delay_binding(&mut self, uid: &str, ticks: u32) {
        self.pods.get_mut(uid).unwrap().binding_time = ticks;
    }

    pub fn resize(&mut self, uid: &str, size: &Size) {
        if let Some(pod) = self.pods.get_mut(uid) {
            pod.size.clone_from(size);
            self.has_changed = true;
        }
    }

    /// Deletes a pod by its uid, or ends a node's drain by its name.
    pub fn remove(&mut self, name: &str) {
        self.pods.remove(name);
        self.drained.remove(name);
        self.has_changed = true;
    }

    /// Runners and jobs are protected, so only placeholders are evicted.
    pub fn drain(&mut self, node: &str) {
        self.drained.insert(node.to_owned());
        (self.pods).retain(|_, pod| pod.priority == 0 || pod.node.as_deref() != Some(node));
    }

    /// Returns how many pods it preempted.
    pub fn run(&mut self) -> usize {
        for pod in self.pods.values_mut().filter(|pod| pod.node.is_some()) {
            pod.binding_time = pod.binding_time.saturating_sub(1);
        }
        if !std::mem::take(&mut self.has_changed) {
            return 0;
        }
        let pending = self.pods.iter().filter(|(_, pod)| pod.node.is_none());
        let mut queue: Vec<_> = pending
            .map(|(uid, pod)| (-pod.priority, uid.clone()))
            .collect();
        self.chance.shuffle(&mut queue);
        queue.sort_by_key(|(rank, _)| *rank);
        let before = self.pods.len();
        for (_, uid) in queue {
            let mut pod = self.pods.remove(&uid).unwrap();
            self.place(&mut pod);
            self.pods.insert(uid, pod);
        }
        before - self.pods.len()
    }

    fn place(&mut self, pod: &mut Entry) {
        let mut nodes: Vec<_> = self.nodes.keys().cloned().collect();
        nodes.retain(|node| pod.pinned_to.as_ref().is_none_or(|only| only == node));
        nodes.retain(|node| pod.tolerates_drains || !self.drained.contains(node));
        self.chance.shuffle(&mut nodes);
        let fitting =
            |priority| (nodes.iter()).find(|it| self.free(it, priority).covers(&pod.size));
        let node = fitting(-1).or_else(|| fitting(0).filter(|_| pod.can_preempt));
        let Some(node) = node else {
            let reasons = ["node(s) were unschedulable", "Insufficient cpu"];
            pod.refusal = Some(reasons[usize::from(!nodes.is_empty())]);
            return;
        };
        while !self.free(node, -1).covers(&pod.size) {
            let victims = (self.pods.iter())
                .filter(|(_, it)| it.priority < 0 && it.node.as_ref() == Some(node));
            let victims: Vec<_> = victims.map(|(uid, _)| uid.clone()).collect();
            self.pods.remove(&self.chance.choice(victims).unwrap());
            (pod.refusal, pod.is_nominated) = (Some("Insufficient cpu"), true);
            pod.binding_time = pod.binding_time.max(2);
        }
        pod.node = Some(node.clone());
    }

    /// What pods of at least this priority leave free.
    fn free(&self, node: &str, priority: i8) -> Size {
        (self.pods.values())
            .filter(|pod| pod.node.as_deref() == Some(node) && pod.priority >= priority)
            .fold(self.nodes[node].clone(), |free, pod| free.minus(&pod.size))
    }

    pub fn unused_by_all_but_placeholders(&self) -> impl Iterator<Item = (String, Size)> {
        (self.nodes.keys()).map(|node| (node.clone(), self.free(node, 0)))
    }

    /// Writes the pod's status. Returns whether the scheduler knows the pod.
    pub fn report(&self, pod: &mut Pod) -> bool {
        let Some(entry) = self.pods.get(&pod.uid) else {
            return false;
        };
        pod.node = entry.node.clone().filter(|_| entry.binding_time == 0);
        pod.refusal = (entry.refusal.filter(|_| pod.node.is_none())).map(str::to_owned);
        pod.is_nominated = entry.is_nominated && pod.node.is_none();
        true
    }
}
