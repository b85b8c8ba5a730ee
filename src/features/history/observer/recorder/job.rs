//! One job on its way to the database.

use k8s_openapi::jiff::Timestamp;

use crate::{
    features::history::observer::{objects::NoPod, usage::Sample},
    jobs::{Assignment, HookPod},
    model::history::{Admitted, Failure, Inputs, Note, Record, Status},
};

/// A job can make any number of pods that look like steps.
const MAX_STEPS: usize = 8;
/// A sample that sets no new peak is stored only this often.
const SAMPLES_PER_WRITE: u64 = 6;

pub struct Job {
    pub record: Record,
    /// These two are large, and are dropped once they are stored.
    pub admission: Option<Box<Admitted>>,
    pub inputs: Option<Inputs>,
    pub is_stored: bool,
    last_sample: Option<Timestamp>,
}

impl Job {
    pub fn stored(record: Record) -> Self {
        Self {
            record,
            admission: None,
            inputs: None,
            is_stored: true,
            last_sample: None,
        }
    }

    pub fn of_pod(pod: &HookPod, note: Option<Note>) -> Self {
        let rules = pod.rules.iter().flat_map(|rules| rules.split(','));
        let record = Record {
            id: pod.uid.clone(),
            namespace: pod.key.namespace.clone(),
            runner: pod.runner.name.clone(),
            pod: pod.key.name.clone(),
            rules: rules.map(str::to_owned).collect(),
            created_at: pod.created,
            resources: pod.resources,
            caches: pod.caches.iter().cloned().collect(),
            ..Record::default()
        };
        Self::new(record, note)
    }

    pub fn without_pod(namespace: &str, event: &NoPod) -> Self {
        let mut note = event.note.take();
        let denial = note.as_mut().and_then(|note| note.denial.take());
        let matched = note.iter().flat_map(|note| &note.admission.matched);
        let record = Record {
            id: event.note.uid.clone(),
            namespace: namespace.to_owned(),
            runner: event.runner.clone(),
            pod: event.pod.clone(),
            rules: matched
                .filter(|rule| rule.instead.is_none())
                .map(|rule| rule.name.clone())
                .collect(),
            created_at: event.at,
            ended_at: Some(event.at),
            outcome: event.outcome,
            reason: denial.unwrap_or_else(|| event.words.clone()),
            ..Record::default()
        };
        Self::new(record, note)
    }

    fn new(record: Record, note: Option<Note>) -> Self {
        let mut job = Self {
            is_stored: false,
            ..Self::stored(record)
        };
        if let Some(note) = note {
            job.assign(&Assignment {
                scale_set: note.scale_set.unwrap_or_default(),
                work: note.job.map(Into::into),
            });
            job.record.admitted_at = note.admitted_at;
            job.record.sizing = note.sizing.map(Box::new);
            (job.admission, job.inputs) = (Some(note.admission.into()), note.inputs);
        }
        job
    }

    /// Fills in what was not known at the admission.
    pub fn assign(&mut self, assignment: &Assignment) {
        if self.record.scale_set.is_empty() && !assignment.scale_set.is_empty() {
            self.record.scale_set.clone_from(&assignment.scale_set);
            self.is_stored = false;
        }
        if let Some(job) = assignment
            .work
            .as_ref()
            .filter(|_| self.record.repository.is_empty())
        {
            self.record.set_facts(job);
            self.is_stored = false;
        }
    }

    pub fn follow(&mut self, pod: &HookPod, failure: Option<Failure>, now: Timestamp) {
        let before = self.record.clone();
        self.record.follow(
            &Status {
                failure,
                ..pod.status.clone()
            },
            now,
        );
        self.is_stored &= self.record == before;
    }

    pub fn note_step(&mut self, pod: &str, failure: Option<Failure>) {
        let steps = &mut self.record.steps;
        if steps.get(pod) == failure.as_ref() {
            return;
        }
        steps.remove(pod);
        steps.extend(
            failure
                .filter(|_| steps.len() < MAX_STEPS)
                .map(|failure| (pod.to_owned(), failure)),
        );
        self.is_stored = false;
    }

    pub fn sample(&mut self, sample: &Sample) {
        if self.last_sample.replace(sample.at) == Some(sample.at) {
            return;
        }
        let usage = self.record.usage.get_or_insert_default();
        let peak = usage.peak;
        usage.add(sample.pod, sample.job);
        self.is_stored &= usage.peak == peak && !usage.samples.is_multiple_of(SAMPLES_PER_WRITE);
    }
}
