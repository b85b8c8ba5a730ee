//! One job on its way to the database.

use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::store::Key,
    controllers::observer::{
        objects::{Assignment, HookPod, NoPod},
        usage::Sample,
    },
    model::history::{Admitted, Inputs, Note, Outcome, Record, Trouble, quoting},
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
    /// As in the pod's [`Status`](crate::model::history::Status). It is taken to be true until the pod is seen.
    is_computed: bool,
}

impl Job {
    pub fn stored(record: Record) -> Self {
        Self {
            record,
            admission: None,
            inputs: None,
            is_stored: true,
            last_sample: None,
            is_computed: true,
        }
    }

    pub fn of_pod(key: &Key, pod: &HookPod) -> Self {
        let record = Record {
            id: pod.uid.clone(),
            namespace: key.namespace.clone(),
            runner: pod.runner.clone(),
            pod: key.name.clone(),
            rules: pod.rules.clone(),
            created_at: pod.created_at,
            resources: pod.resources,
            caches: pod.caches.clone(),
            ..Record::default()
        };
        Self::new(record, pod.note.take())
    }

    pub fn without_pod(namespace: &str, event: &NoPod) -> Self {
        let mut note = event.note.take();
        let denial = note.as_mut().and_then(|note| note.denial.take());
        let matched = note.iter().flat_map(|note| &note.admission.matched);
        let record = Record {
            id: event.event_uid.clone(),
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
                job: note.job,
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
            .job
            .as_ref()
            .filter(|_| self.record.repository.is_empty())
        {
            self.record.set_facts(job);
            self.is_stored = false;
        }
    }

    pub fn follow(&mut self, pod: &HookPod, now: Timestamp) {
        self.is_computed = pod.status.is_computed;
        let before = self.record.clone();
        self.record.follow(&pod.status, now);
        self.is_stored &= self.record == before;
    }

    pub fn meet_obstacle(&mut self, reason: &str, message: &str) {
        let words = quoting::quote(reason, message, self.is_computed);
        let is_free = matches!(self.record.outcome, Outcome::Running | Outcome::NotStarted);
        if is_free && self.record.started_at.is_none() {
            self.record
                .set_trouble(Some(Trouble::new(Outcome::NotStarted, words)));
            self.is_stored = false;
        }
    }

    pub fn note_step(&mut self, pod: &str, trouble: Option<Trouble>) {
        let steps = &mut self.record.steps;
        if steps.get(pod) == trouble.as_ref() {
            return;
        }
        steps.remove(pod);
        steps.extend(
            trouble
                .filter(|_| steps.len() < MAX_STEPS)
                .map(|trouble| (pod.to_owned(), trouble)),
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
