//! What has been seen of one job's pods, and the outcome that follows from it.

use std::{collections::BTreeMap, sync::Arc};

use super::{Assignment, HookPod, Pod, RunnerPod, pod::End};
use crate::model::{
    history::{Failure, Outcome, Record},
    pod::{self, Kind},
};

/// A job can make any number of pods that look like steps.
const MAX_STEPS: usize = 8;

/// One change to one of a job's objects.
#[derive(Clone)]
pub enum Sighting {
    Runner {
        pod: Arc<RunnerPod>,
        is_gone: bool,
    },
    Pod {
        pod: Arc<HookPod>,
        failure: Option<Failure>,
        is_gone: bool,
    },
    Assigned(Arc<Assignment>),
}

/// It outlives the pods, which the hooks delete at once.
#[derive(Clone, Debug, Default)]
pub struct Course {
    pub runner: Option<Trace>,
    pub workflow: Option<Trace>,
    /// As it was last seen.
    pub workflow_pod: Option<Arc<HookPod>>,
    /// By the name of the step's pod.
    pub steps: BTreeMap<String, Failure>,
    /// What podtailor's Event says of a workflow pod that was not seen.
    hearsay: Option<Failure>,
    pub has_work: bool,
    has_hooks: bool,
    /// For a time, nobody watched.
    pub has_gap: bool,
}

/// What is left of a pod.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub uid: String,
    has_node: bool,
    has_started: bool,
    failure: Option<Failure>,
    pub end: Option<End>,
}

impl Trace {
    fn of(pod: &Pod, failure: Option<Failure>, is_gone: bool) -> Self {
        Self {
            uid: pod.uid.clone(),
            has_node: pod.node.is_some(),
            has_started: pod.status.has_started,
            failure,
            // The API server marks a pod before it removes it, so this one was missing from a list.
            end: pod.end.or(is_gone.then_some(End::Unseen)),
        }
    }

    /// A status forgets its cause while the pod is deleted.
    fn after(mut self, before: Option<Self>) -> Self {
        if let Some(before) = before.filter(|before| before.uid == self.uid) {
            let stands =
                |it: &Failure| it.outcome.is_final() || (self.end.is_some() && !self.has_started);
            self.failure = before.failure.filter(stands).or(self.failure);
            self.end = before.end.or(self.end);
            self.has_started |= before.has_started;
        }
        self
    }

    /// Its failure, unless it may have recovered unseen.
    fn fault(&self) -> Option<Failure> {
        (self.failure.clone()).filter(|it| it.outcome.is_final() || self.end != Some(End::Unseen))
    }

    fn never_started(&self) -> Option<Failure> {
        let (outcome, reason) = match self.end? {
            End::Unseen => return None,
            _ if self.has_started => return None,
            _ if self.has_node => (
                Outcome::NotStarted,
                "the pod was deleted before its containers started",
            ),
            _ => (
                Outcome::Unschedulable,
                "the pod was deleted before it had a node",
            ),
        };
        Some(Failure::new(outcome, reason.to_owned()))
    }
}

impl Course {
    /// Of a job that was running when the last observer stopped.
    pub fn resumed(record: &Record) -> Self {
        let is_own = |it: &Failure| record.steps.values().all(|step| step.outcome != it.outcome);
        let failure = record.failure().filter(is_own);
        let was_stored = !record.pod.is_empty()
            && !matches!(record.outcome, Outcome::Denied | Outcome::NotCreated);
        let uid = if record.pod_uid.is_empty() {
            &record.id
        } else {
            &record.pod_uid
        };
        Self {
            workflow: was_stored.then(|| Trace {
                uid: uid.clone(),
                has_node: record.scheduled_at.is_some(),
                has_started: record.started_at.is_some(),
                failure: failure.clone(),
                end: None,
            }),
            runner: (!was_stored).then(|| Trace {
                uid: record.id.clone(),
                ..Trace::default()
            }),
            hearsay: failure.filter(|_| !was_stored),
            steps: record.steps.clone(),
            has_work: true,
            has_gap: true,
            ..Self::default()
        }
    }

    /// Whether `sighting` is of a later job under the same name.
    pub fn is_superseded_by(&self, sighting: &Sighting) -> bool {
        let differs =
            |own: &Option<Trace>, uid: &str| own.as_ref().is_some_and(|own| own.uid != uid);
        match sighting {
            Sighting::Runner { pod, is_gone } => !is_gone && differs(&self.runner, &pod.pod.uid),
            Sighting::Pod { pod, .. } => {
                self.runner.is_none()
                    && pod.kind == Some(Kind::Workflow)
                    && differs(&self.workflow, &pod.uid)
            }
            Sighting::Assigned(_) => false,
        }
    }

    pub fn see(&mut self, sighting: &Sighting) {
        match sighting {
            Sighting::Runner { pod, is_gone }
                if self
                    .runner
                    .as_ref()
                    .is_none_or(|own| own.uid == pod.pod.uid) =>
            {
                self.has_hooks = pod.has_hooks;
                let trace = Trace::of(&pod.pod, pod.pod.status.failure.clone(), *is_gone);
                self.runner = Some(trace.after(self.runner.take()));
            }
            Sighting::Pod {
                pod,
                failure,
                is_gone,
            } if pod.kind == Some(Kind::Workflow) => {
                self.workflow =
                    Some(Trace::of(pod, failure.clone(), *is_gone).after(self.workflow.take()));
                (self.has_work, self.hearsay, self.workflow_pod) = (true, None, Some(pod.clone()));
            }
            Sighting::Pod {
                pod,
                failure,
                is_gone,
            } => {
                let (trace, before) = (
                    Trace::of(pod, failure.clone(), *is_gone),
                    self.steps.remove(&pod.key.name),
                );
                let failure = (trace.fault())
                    .or_else(|| trace.never_started().map(|now| before.unwrap_or(now)));
                self.note_step(&pod.key.name, failure);
            }
            Sighting::Assigned(assignment) => self.has_work |= assignment.work.is_some(),
            Sighting::Runner { .. } => {}
        }
    }

    /// Takes in podtailor's Event about the pod `name` of the runner `runner`.
    pub fn hear(&mut self, runner: &str, name: &str, failure: Failure) {
        if name != pod::workflow_name(runner) {
            self.note_step(name, Some(failure));
        } else if self.workflow.is_none() {
            (self.has_work, self.hearsay) = (true, Some(failure));
        }
    }

    fn note_step(&mut self, name: &str, failure: Option<Failure>) {
        let failure = failure.filter(|_| self.steps.len() < MAX_STEPS);
        self.steps
            .extend(failure.map(|failure| (name.to_owned(), failure)));
    }

    /// Ends each pod that a complete list did not have.
    pub fn keep_only(&mut self, exists: impl Fn(&str) -> bool) {
        for trace in [&mut self.runner, &mut self.workflow].into_iter().flatten() {
            trace.end = trace.end.or((!exists(&trace.uid)).then_some(End::Unseen));
        }
    }

    /// `None` while the job goes on.
    pub fn end(&self) -> Option<End> {
        let end = |trace: &Option<Trace>| trace.as_ref()?.end;
        let is_all_there_is = self.runner.is_none() && self.workflow.is_none();
        (end(&self.workflow).or(end(&self.runner))).or(is_all_there_is.then_some(End::Exited(0)))
    }

    /// Whether an Event may yet say that its workflow pod was never stored.
    pub fn may_have_been_refused(&self) -> bool {
        self.has_hooks && self.workflow.is_none() && self.hearsay.is_none()
    }

    /// What is wrong with the pods of the hooks.
    pub fn fault(&self) -> Option<Failure> {
        let of_step = || {
            let (name, failure) = self.steps.first_key_value()?;
            Some(Failure::new(
                failure.outcome,
                format!("the step {name}: {}", failure.reason),
            ))
        };
        let of_workflow = self.workflow.as_ref().and_then(Trace::fault);
        of_workflow
            .or_else(|| self.hearsay.clone())
            .or_else(of_step)
    }

    /// The one answer to what became of a job, for Events, records and reports.
    pub fn outcome(&self) -> Failure {
        let never_started = || self.workflow.as_ref()?.never_started();
        let failure = (self.fault())
            .or_else(|| self.runner_fault())
            .or_else(never_started);
        failure.unwrap_or_else(|| match self.end() {
            None => Failure::default(),
            Some(End::Unseen) => Failure::new(
                Outcome::Unknown,
                "podtailor did not see the job end".to_owned(),
            ),
            Some(_) if self.has_gap && self.may_have_been_refused() => Failure::new(
                Outcome::Unknown,
                "podtailor did not see all of the job, which may have had a workflow pod"
                    .to_owned(),
            ),
            Some(_) => Failure::new(Outcome::Finished, String::new()),
        })
    }

    /// How the runner was lost, if that was during its job.
    pub fn runner_fault(&self) -> Option<Failure> {
        let runner = self.runner.as_ref().filter(|_| self.has_work)?;
        let (end, of_workflow) = (runner.end?, self.workflow.as_ref().and_then(|it| it.end));
        let was_during_job = match (end, of_workflow) {
            (_, None) => true,
            (
                End::Exited(own) | End::Deleted(own),
                Some(End::Exited(other) | End::Deleted(other)),
            ) => own < other,
            _ => false,
        };
        let reason = match (
            runner.failure.as_ref().filter(|it| it.outcome.is_final()),
            end,
        ) {
            _ if !was_during_job => return None,
            // Of dind, for example.
            (Some(failure), _)
                if failure.outcome == Outcome::OomKilled && !failure.out_of_memory =>
            {
                return Some(failure.clone());
            }
            (Some(failure), _) => &failure.reason,
            (None, End::Deleted(_)) => "the runner pod was deleted during the job",
            (None, _) if self.workflow.is_some() => {
                "the runner stopped before its hooks deleted the workflow pod"
            }
            (None, _) => return None,
        };
        Some(Failure::new(Outcome::RunnerLost, reason.to_owned()))
    }
}

#[cfg(test)]
mod tests;
