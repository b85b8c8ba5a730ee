//! Makes up a job that a rule matches, and the pods that such a job would have.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::{Value, json};

use super::site::Site;
use crate::{
    engine::offline::scenario::{self, Given},
    model::{
        facts::Job,
        pod::{self, Kind},
    },
    rules::{Condition, Key, Matcher},
    text::{
        glob::{Globs, WILDCARDS},
        json::Json,
    },
};

/// The node that the built-in pods are pinned to.
const NODE: &str = "node-a";
const HOOKS_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOKS";

pub struct Sample {
    /// As in "a workflow pod of hooks 0.8".
    pub title: String,
    pub pod: Value,
    /// Whether this scale set is sure to create such pods.
    pub is_expected: bool,
}

/// A job of one scale set.
pub struct Story<'a> {
    pub site: &'a Site<'a>,
    pub matcher: &'a Matcher,
    /// Its name and runner pod, where the namespace has one.
    pub scale_set: Option<(&'a str, &'a Value)>,
}

impl Story<'_> {
    /// For each kind of pod, a list that starts with the simplest pod of that kind.
    pub fn samples(&self) -> Vec<Vec<Sample>> {
        let mut samples = Vec::new();
        for (version, is_expected) in self.hooks() {
            let sample = |title: String, pod, is_expected| Sample {
                title: format!("{title} (hooks {version})"),
                pod: self.fit(pod),
                is_expected,
            };
            if self.matcher.takes(Kind::Workflow) {
                let with_services = built_in(&format!("workflow-{version}"));
                let mut plain = with_services.clone();
                plain.make(&["spec", "containers"]).make_list().truncate(1);
                samples.push(vec![
                    sample("a workflow pod".into(), plain, is_expected),
                    sample("a workflow pod with services".into(), with_services, false),
                ]);
            }
            if self.matcher.takes(Kind::Step) {
                let step = built_in(&format!("step-{version}"));
                samples.push(vec![sample("a step's pod".into(), step, is_expected)]);
            }
        }
        if self.matcher.takes(Kind::Runner) {
            let runner = self.runner();
            let metadata = json!({"name": "doctor-runner", "labels": runner["metadata"]["labels"]});
            samples.push(vec![Sample {
                title: "a runner pod".into(),
                pod: self.fit(json!({"kind": "Pod", "metadata": metadata, "spec": runner["spec"]})),
                is_expected: true,
            }]);
        }
        samples
    }

    pub fn given(&self) -> Given {
        let mut env = BTreeMap::new();
        for condition in &self.matcher.conditions {
            if let Condition::Env(name, globs) = condition {
                env.insert(name.clone(), matching(globs, "1"));
            }
        }
        let scale_set = self.scale_set.map(|(name, _)| name.to_owned());
        Given {
            objects: vec![self.runner()],
            namespace: Some(self.site.name.clone()),
            scale_set: scale_set.or_else(|| Some(self.text(Key::ScaleSets, "example"))),
            node: Some(NODE.into()),
            job: Job {
                repository: self.text(Key::Repositories, "example/example"),
                workflow: self.text(Key::Workflows, "ci.yml"),
                workflow_ref: self.text(Key::WorkflowRefs, "refs/heads/main"),
                name: self.text(Key::Jobs, "build"),
                run_id: 1,
                git_ref: Some(self.text(Key::Refs, "refs/heads/main")),
                event: Some(self.text(Key::Events, "push")),
                attempt: Some(1),
                actor: Some("example".to_owned()),
            },
            env,
            context: self.site.context.clone(),
            now: Some(SystemTime::now()),
        }
    }

    /// The versions of the hooks to try, and whether the runner is known to use each. The runner's
    /// stock image has 0.7 in `k8s` and 0.8 in `k8s-novolume`; another image may differ.
    fn hooks(&self) -> Vec<(&'static str, bool)> {
        let Some((_, runner)) = self.scale_set else {
            return vec![("0.7", true), ("0.8", true)];
        };
        let variables = pod::literal_env(pod::container(runner, pod::RUNNER_CONTAINER));
        match variables[HOOKS_VARIABLE].text() {
            path if path.contains("k8s-novolume") => vec![("0.8", true)],
            "/home/runner/k8s/index.js" => vec![("0.7", true), ("0.8", false)],
            path => vec![("0.7", !path.is_empty()), ("0.8", !path.is_empty())],
        }
    }

    fn runner(&self) -> Value {
        let mut runner = self.scale_set.map_or_else(
            || {
                let mut runner = built_in("runner");
                let account = json!({"serviceAccountName": null, "serviceAccount": null});
                json_patch::merge(runner.make(&["spec"]), &account);
                runner
            },
            |(_, runner)| runner.clone(),
        );
        // A real runner has been through admission and scheduling. The sample has not.
        runner.make(&["spec"]).unset("nodeName");
        for condition in &self.matcher.conditions {
            if let Condition::RunnerSelector(selector) = condition {
                label(&mut runner, selector);
            }
        }
        runner
    }

    /// The pod as this namespace would send it to podtailor, and as the rule wants it.
    fn fit(&self, mut pod: Value) -> Value {
        // The API server fills these in from the cluster's own default class.
        let cluster_defaults = json!({"priority": null, "preemptionPolicy": null});
        json_patch::merge(pod.make(&["spec"]), &cluster_defaults);
        *pod.make(&["metadata", "namespace"]) = self.site.name.as_str().into();
        self.site.apply_limit_ranges(&mut pod);
        for condition in &self.matcher.conditions {
            match condition {
                Condition::Selector(selector) => label(&mut pod, selector),
                Condition::Text(Key::Names, globs) => {
                    *pod.make(&["metadata", "name"]) = matching(globs, pod::name(&pod)).into();
                }
                Condition::Text(Key::Images, globs) => {
                    if let Some(job) = pod::job_container_mut(&mut pod) {
                        job["image"] = matching(globs, job["image"].text()).into();
                    }
                }
                _ => {}
            }
        }
        pod
    }

    fn text(&self, key: Key, usual: &str) -> String {
        let globs = self.matcher.globs(key);
        globs.map_or_else(|| usual.into(), |globs| matching(globs, usual))
    }
}

/// `usual` if it matches, or else some text that does.
fn matching(globs: &Globs, usual: &str) -> String {
    match globs.patterns().next() {
        Some(pattern) if !globs.matches(usual) => pattern.replace(WILDCARDS, "x"),
        _ => usual.into(),
    }
}

/// Adds the labels that a selector requires.
fn label(pod: &mut Value, selector: &Selector) {
    let selector = LabelSelector::from(selector.clone());
    let mut labels = selector.match_labels.unwrap_or_default();
    for expression in selector.match_expressions.into_iter().flatten() {
        if matches!(&*expression.operator, "In" | "Exists") {
            let value = expression.values.into_iter().flatten().next();
            labels.insert(expression.key, value.unwrap_or_default());
        }
    }
    json_patch::merge(pod.make(&["metadata", "labels"]), &json!(labels));
}

fn built_in(name: &str) -> Value {
    scenario::built_in(name).unwrap_or_default()
}
