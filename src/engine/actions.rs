//! Doing one action of a rule.

pub mod caches;
pub mod equipment;
pub mod fast_start;
pub mod headroom;
mod host_ports;
mod inherit;
pub mod ownership;
pub mod placement;
mod report;
pub mod sizing;

use std::{cell::RefCell, collections::HashSet};

use serde_json::Value;

use super::Subject;
use crate::{
    model::{
        budget,
        facts::Topic,
        pod::{self, Kind},
        sizing::Decision,
    },
    patch::{merge::Context, writes::Writes},
    policies,
    rules::{Action, HostPorts, Rule},
    text::json::Json,
};

pub enum Effect {
    Done,
    /// A policy does not take the pod, or changes nothing, for this reason.
    Unmatched(String),
    /// With this message, and whether that may hold the pod's variables.
    Refused(String, bool),
}

/// What an action works with, besides the pod.
pub struct Actions<'a> {
    pub subject: &'a Subject<'a>,
    pub context: Context<'a>,
    pub writes: &'a Writes,
    /// For the operator's policies, once a tenant's rule has changed the pod.
    pub without_tenants: Option<&'a Value>,
    pub warnings: RefCell<Vec<String>>,
    pub sizing: RefCell<Option<Decision>>,
}

impl<'a> Actions<'a> {
    pub fn new(
        subject: &'a Subject<'a>,
        services: &'a HashSet<&'a str>,
        writes: &'a Writes,
    ) -> Self {
        Self {
            subject,
            context: Context {
                scope: subject,
                services,
                writes: Some(writes),
            },
            writes,
            without_tenants: None,
            warnings: RefCell::default(),
            sizing: RefCell::default(),
        }
    }

    /// Does the actions of `rule`, up to the first that has another effect than [`Effect::Done`].
    pub fn apply(&self, rule: &Rule, pod: &mut Value) -> Result<Effect, String> {
        for action in &rule.actions {
            match self
                .act(action, rule, pod)
                .map_err(|error| error.to_string())?
            {
                Effect::Done => {}
                other => return Ok(other),
            }
        }
        Ok(Effect::Done)
    }

    fn act(
        &self,
        action: &Action,
        rule: &Rule,
        pod: &mut Value,
    ) -> Result<Effect, Box<dyn std::error::Error>> {
        let subject = self.subject;
        let has_runner = !subject.kind.is_some_and(Kind::is_runner);
        match action {
            Action::Deny(message) => {
                let is_private = !message.variables().is_empty();
                return Ok(Effect::Refused(message.describe(subject), is_private));
            }
            Action::Inherit(inherit) if has_runner => {
                let runner = subject.runner_pod().unwrap_or(&Value::Null);
                budget::spend(budget::weight(pod) + 4 * budget::weight(runner))?;
                let left_out = inherit::copy(inherit, runner, subject.pod, pod, self.writes)?;
                self.warnings.borrow_mut().extend(left_out);
            }
            Action::HostPorts(choice) => {
                budget::spend(budget::weight(pod))?;
                self.host_ports(*choice, pod);
            }
            Action::MountCaches => {
                budget::spend(rule.caches.len() * budget::weight(pod) / 4)?;
                caches::mount(&rule.caches, pod, subject, self.writes);
            }
            Action::Merge(patch) => patch.merge_into(pod, self.context)?,
            Action::JsonPatch(patch) => patch.apply(pod, self.context)?,
            Action::Sizing(terms) => {
                self.sizing
                    .replace(sizing::apply(terms, pod, subject, self.writes)?);
            }
            Action::OwnByRunner if has_runner => {
                if let Some(runner) = ownership::own_by_runner(pod, subject) {
                    self.writes
                        .note(&["metadata", "ownerReferences", &runner.uid]);
                }
            }
            Action::Inherit(_) | Action::OwnByRunner => {}
            Action::Policy(policy) => {
                let awaits = |topic| policy.awaits().contains(&topic);
                let request = policies::Request {
                    namespace: subject.namespace,
                    user_info: subject.user_info,
                    original: subject.pod,
                    without_tenants: self.without_tenants,
                    now: subject.now,
                    context: subject.context,
                    tenant: rule.owner.tenant(),
                    runner: awaits(Topic::Runner)
                        .then(|| subject.runner_pod())
                        .flatten(),
                    job: subject.facts.job.known().filter(|_| awaits(Topic::Job)),
                    writes: self.writes,
                    warnings: &self.warnings,
                };
                if let policies::Verdict::Skipped(reason) = policy.apply(pod, &request)? {
                    return Ok(Effect::Unmatched(reason));
                }
            }
        }
        Ok(Effect::Done)
    }

    fn host_ports(&self, choice: HostPorts, pod: &mut Value) {
        for list in pod::CONTAINER_LISTS {
            for container in pod["spec"][list]
                .items()
                .iter()
                .filter(|one| one["ports"].is_array())
            {
                self.writes
                    .note(&["spec", list, container["name"].text(), "ports"]);
            }
        }
        match choice {
            HostPorts::Keep => {}
            HostPorts::Isolate => host_ports::isolate(pod, self.subject.namespace),
            HostPorts::Drop => pod::for_each_container(pod, |container| {
                for port in container.items_mut("ports") {
                    port.unset("hostPort");
                }
            }),
        }
    }
}
