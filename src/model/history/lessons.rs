//! What a record teaches about its job's size.

use super::{Outcome, Record};
use crate::model::{
    digest::Digest,
    sizing::{self, Amounts, Resource, Run, float, whole},
};

/// Usage is sampled seconds apart, so the true peak is taken to be this much above the highest sample.
const SAMPLING_ALLOWANCE: f64 = 1.1;
/// With fewer samples, a run may have been seen only during its checkout.
const ENOUGH_SAMPLES: u64 = 3;

impl Record {
    /// Without a `sizing` rule a job has the default key, so that its history is there when a rule comes.
    pub fn size_key(&self) -> Option<Digest> {
        let job = self.facts().filter(|_| !self.pod.is_empty())?;
        let decision = self.sizing.as_deref();
        let name = decision.and_then(|decision| decision.name);
        let key = |is_pull_request| sizing::key(&self.namespace, name, &job, is_pull_request);
        // An annotation that names any other key was not made for this pod.
        let is_own = decision.is_none_or(|it| it.key == key(false) || it.key == key(true));
        is_own.then(|| key(job.is_pull_request()))
    }

    /// The job container's requests without sizing.
    pub fn static_size(&self) -> Amounts {
        let (before, is_sized) = (self.sizing.as_ref()).map_or((Amounts::default(), false), |it| {
            (it.before, it.is_applied())
        });
        Amounts::from_fn(|it| {
            before
                .get(it)
                .or(self.resources.requests.get(it).filter(|_| !is_sized))
        })
    }

    /// Whether the pod was turned down, and its learnt size may be why.
    pub fn was_refused_as_sized(&self) -> bool {
        self.sizing
            .as_ref()
            .filter(|it| it.is_applied())
            .is_some_and(|decision| {
                let was_raised = Resource::ALL
                    .iter()
                    .any(|it| decision.requests.get(*it) > decision.before.get(*it));
                self.outcome == Outcome::NotCreated
                    || (was_raised
                        && matches!(self.outcome, Outcome::Unschedulable | Outcome::Rejected))
            })
    }

    /// The CPU to give a job that a full node held to its learnt request.
    pub fn cpu_if_starved(&self) -> Option<u64> {
        let (decision, usage) = (
            self.sizing.as_ref().filter(|it| it.is_applied())?,
            self.usage?,
        );
        let request = decision.requests.cpu_millis?;
        let was_held = usage.peak.cpu_millis.abs_diff(request) <= request / 14
            && usage.mean.cpu_millis >= request / 2;
        was_held.then(|| {
            decision
                .before
                .cpu_millis
                .unwrap_or_default()
                .max(2 * request)
        })
    }

    /// Whether the job container's own limit is what it ran into.
    pub fn hit_memory_limit(&self) -> bool {
        self.out_of_memory
            && self.outcome == Outcome::OomKilled
            && self.resources.limits.memory_bytes.is_some()
    }

    /// What an ended job teaches about its size, if anything.
    pub fn as_run(&self) -> Option<Run> {
        let ended = self.ended_at?.as_second();
        let sampled = self.usage.map(|usage| float(usage.peak.memory_bytes));
        let mut memory = sampled.map(|peak| whole(peak * SAMPLING_ALLOWANCE));
        let request = self.resources.requests.memory_bytes;
        // The kubelet also evicts pods that are within their requests, once the others are gone.
        let was_within = self.outcome == Outcome::Evicted
            && memory.is_some()
            && memory <= request
            && !self.reason.contains("Container job was using");
        if self.out_of_memory && !was_within {
            let limit = (self.resources.limits.memory_bytes).filter(|_| self.hit_memory_limit());
            memory = limit.or(memory.max(request));
        } else if self.outcome != Outcome::Finished {
            return None;
        }
        let started = self.started_at.unwrap_or(self.created_at).as_second();
        Some(Run {
            ended,
            seconds: match self.usage {
                Some(usage) if usage.samples >= ENOUGH_SAMPLES => {
                    (ended - started).max(1).unsigned_abs()
                }
                _ => 0,
            },
            memory_bytes: memory?,
            cpu_millis: self.usage.map(|usage| usage.peak.cpu_millis.max(1)),
            ran_out: self.out_of_memory,
        })
    }
}
