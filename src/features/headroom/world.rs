//! The pods of every reservation as the watches last showed them, indexed by runner and by node.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{pods::Placeholder, quota::Shortage};
use crate::{
    cluster::store::Key,
    jobs::{HookPod, RunnerPod},
    model::{pod, reservation::State},
};

/// An object that the controller judges.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Runner(Key),
    /// By name.
    Placeholder(String),
}

/// A pod's new version, or nothing if it has gone.
pub enum Update {
    Runner(Key, Option<Arc<RunnerPod>>),
    Placeholder(Key, Option<Arc<Placeholder>>),
    Workflow(Key, Option<Arc<HookPod>>),
}

#[derive(Default)]
pub struct World {
    /// By uid, the gated runners that wait for their namespace's quota.
    pub shortages: HashMap<String, Shortage>,
    runners: BTreeMap<Key, Arc<RunnerPod>>,
    placeholders: BTreeMap<String, Arc<Placeholder>>,
    workflows: BTreeMap<Key, Arc<HookPod>>,
    runners_by_uid: Index<Key>,
    runners_by_node: Index<Key>,
    runners_by_state: Index<Key>,
    placeholders_by_runner: Index<String>,
    placeholders_by_node: Index<String>,
    /// The placeholders of gated runners for which the scheduler has found no node.
    refused_by_shape: Index<String>,
    workflows_by_runner: Index<Key>,
}

impl World {
    /// Returns the subjects whose next step may have changed: all that share a node or a runner with the pod.
    pub fn apply(&mut self, update: Update) -> BTreeSet<Subject> {
        let (mut subjects, mut uids, mut nodes) = (BTreeSet::new(), Vec::new(), Vec::new());
        match update {
            Update::Runner(key, after) => {
                for (runner, is_in) in replace(&mut self.runners, &key, after) {
                    let node = runner.destination.as_deref();
                    self.runners_by_uid.set(Some(&runner.pod.uid), &key, is_in);
                    self.runners_by_node.set(node, &key, is_in);
                    (self.runners_by_state).set(Some(runner.state.name()), &key, is_in);
                    uids.push(runner.pod.uid.clone());
                    nodes.extend(runner.destination.clone());
                }
            }
            Update::Placeholder(Key { name, .. }, after) => {
                for (placeholder, is_in) in replace(&mut self.placeholders, &name, after) {
                    let (uid, node) = (&placeholder.runner_uid, &placeholder.pod.node);
                    self.placeholders_by_runner.set(Some(uid), &name, is_in);
                    self.placeholders_by_node.set(node.as_deref(), &name, is_in);
                    let is_refused = node.is_none()
                        && placeholder.fingerprint.is_some()
                        && placeholder.pod.refusal.is_some();
                    (self.refused_by_shape).set(
                        is_refused.then_some(&placeholder.shape),
                        &name,
                        is_in,
                    );
                    uids.push(uid.clone());
                    nodes.extend(node.clone());
                }
            }
            Update::Workflow(key, after) => {
                for (workflow, is_in) in replace(&mut self.workflows, &key, after) {
                    let uid = workflow.runner_uid.as_deref();
                    self.workflows_by_runner.set(uid, &key, is_in);
                    let runner = uid.map_or(self.runner(&workflow.runner), |uid| self.by_uid(uid));
                    uids.extend(runner.map(|runner| runner.pod.uid.clone()));
                    nodes.extend(runner.and_then(|runner| runner.destination.clone()));
                }
            }
        }
        for uid in &uids {
            let placeholders = self.placeholders_of(uid);
            nodes.extend(placeholders.filter_map(|placeholder| placeholder.pod.node.clone()));
            subjects.extend(self.by_uid(uid).map(Subject::from));
            subjects.extend(self.placeholders_of(uid).map(Subject::from));
        }
        for node in &BTreeSet::from_iter(nodes) {
            subjects.extend(self.runners_on(node).map(Subject::from));
            for placeholder in self.placeholders_on(node) {
                subjects.insert(placeholder.into());
                subjects.extend(self.by_uid(&placeholder.runner_uid).map(Subject::from));
            }
        }
        subjects
    }

    pub fn subjects(&self) -> Vec<Subject> {
        let runners = self.runners.keys().cloned().map(Subject::Runner);
        let placeholders = self.placeholders.keys().cloned().map(Subject::Placeholder);
        runners.chain(placeholders).collect()
    }

    pub fn count(&self, state: State) -> usize {
        let runners = self.runners_by_state.0.get(state.name());
        runners.map_or(0, BTreeSet::len)
    }

    /// A runner that has ended needs nothing, so every lookup leaves it out.
    pub fn runner(&self, key: &Key) -> Option<&Arc<RunnerPod>> {
        self.runners.get(key).filter(|runner| !runner.pod.has_ended)
    }

    pub fn by_uid(&self, uid: &str) -> Option<&Arc<RunnerPod>> {
        self.runner(self.runners_by_uid.get(uid).next()?)
    }

    /// The runner itself, or the one that the placeholder was created for.
    pub fn runner_of(&self, subject: &Subject) -> Option<&Arc<RunnerPod>> {
        match subject {
            Subject::Runner(key) => self.runner(key),
            Subject::Placeholder(name) => self.by_uid(&self.placeholder(name)?.runner_uid),
        }
    }

    /// With those that were released to the node and are not bound yet.
    pub fn runners_on(&self, node: &str) -> impl Iterator<Item = &Arc<RunnerPod>> {
        let keys = self.runners_by_node.get(node);
        keys.filter_map(|key| self.runner(key))
    }

    pub fn placeholder(&self, name: &str) -> Option<&Arc<Placeholder>> {
        self.placeholders.get(name)
    }

    pub fn placeholders_of(&self, runner_uid: &str) -> impl Iterator<Item = &Arc<Placeholder>> {
        let names = self.placeholders_by_runner.get(runner_uid);
        names.filter_map(|name| self.placeholder(name))
    }

    pub fn placeholders_on(&self, node: &str) -> impl Iterator<Item = &Arc<Placeholder>> {
        let names = self.placeholders_by_node.get(node);
        names.filter_map(|name| self.placeholder(name))
    }

    pub fn gated_runners(&self) -> impl Iterator<Item = &Arc<RunnerPod>> {
        let keys = self.runners_by_state.get(State::Waiting.name());
        keys.filter_map(|key| self.runner(key))
    }

    pub fn refused_placeholders(&self, shape: &str) -> impl Iterator<Item = &Arc<Placeholder>> {
        let names = self.refused_by_shape.get(shape);
        names.filter_map(|name| self.placeholder(name))
    }

    pub fn workflow_of(&self, runner: &RunnerPod) -> Option<&Arc<HookPod>> {
        if let Some(key) = self.workflows_by_runner.get(&runner.pod.uid).next() {
            return self.workflows.get(key);
        }
        let own = &runner.pod.key;
        let key = Key::new(&own.namespace, &pod::workflow_name(&own.name));
        // ARC creates a runner again under its old name, so the pod may be its predecessor's.
        self.workflows.get(&key).filter(|workflow| {
            workflow.runner == *own
                && workflow.runner_uid.is_none()
                && runner.pod.node.is_some()
                && workflow.pod.created >= runner.pod.created
        })
    }
}

impl From<&Arc<RunnerPod>> for Subject {
    fn from(runner: &Arc<RunnerPod>) -> Self {
        Self::Runner(runner.pod.key.clone())
    }
}

impl From<&Arc<Placeholder>> for Subject {
    fn from(placeholder: &Arc<Placeholder>) -> Self {
        Self::Placeholder(placeholder.pod.key.name.clone())
    }
}

/// Returns the old version and then the new, each with whether it is in `pods` now.
fn replace<K: Ord + Clone, T>(
    pods: &mut BTreeMap<K, Arc<T>>,
    key: &K,
    after: Option<Arc<T>>,
) -> Vec<(Arc<T>, bool)> {
    let before = match &after {
        Some(pod) => pods.insert(key.clone(), pod.clone()),
        None => pods.remove(key),
    };
    let before = before.into_iter().map(|pod| (pod, false));
    before.chain(after.map(|pod| (pod, true))).collect()
}

struct Index<K>(BTreeMap<String, BTreeSet<K>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Index<K> {
    fn get(&self, value: &str) -> impl Iterator<Item = &K> + use<'_, K> {
        self.0.get(value).into_iter().flatten()
    }

    fn set(&mut self, value: Option<&str>, key: &K, is_in: bool) {
        let Some(value) = value else { return };
        let keys = self.0.entry(value.to_owned()).or_default();
        if is_in {
            keys.insert(key.clone());
        } else {
            keys.remove(key);
        }
        if keys.is_empty() {
            self.0.remove(value);
        }
    }
}
