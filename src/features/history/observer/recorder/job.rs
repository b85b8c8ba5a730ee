//! One job on its way to the database.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::store::Key,
    features::history::observer::{
        objects::{NoPod, Noted},
        usage::Sample,
    },
    jobs::{Course, End, HookPod, RunnerPod, SETTLING_TIME, Sighting},
    model::{
        facts,
        history::{
            self, Admitted, Failure, Hours, Inputs, Note, Record, Resources, STORED_WITHIN_SECONDS,
            seconds_between,
        },
        pod::{self, Kind},
    },
};

/// A sample that sets no new peak is stored only this often.
const SAMPLES_PER_WRITE: u64 = 6;
/// For the Event which says that a pod was never stored.
const PATIENCE_FOR_AN_EVENT: Duration = Duration::from_secs(STORED_WITHIN_SECONDS as u64 + 5);

#[derive(Default)]
pub struct Job {
    pub record: Record,
    pub course: Course,
    /// These two are large, and are dropped once they are stored.
    pub admission: Option<Box<Admitted>>,
    pub inputs: Option<Inputs>,
    pub is_stored: bool,
    /// The runner, and by uid the step pods that have a node.
    runner: Option<Holding>,
    steps: HashMap<String, Holding>,
    /// When the job ended, and when that was noticed.
    over: Option<(Timestamp, Timestamp)>,
    last_sample: Option<Timestamp>,
}

/// What a pod holds of its node, and since when.
#[derive(Clone, Copy)]
struct Holding(Resources, Option<Timestamp>);

impl Holding {
    fn until(self, end: Timestamp) -> Hours {
        let seconds = seconds_between(self.1, Some(end)).unwrap_or_default();
        Hours::of(self.0.pod_requests, self.0.gpus, seconds)
    }
}

impl Job {
    pub fn new(id: &str, runner: &Key, now: Timestamp) -> Self {
        let record = Record {
            id: id.to_owned(),
            namespace: runner.namespace.clone(),
            runner: runner.name.clone(),
            created_at: now,
            ..Record::default()
        };
        Self {
            record,
            ..Self::default()
        }
    }

    pub fn resumed(record: Record) -> Self {
        Self {
            course: Course::resumed(&record),
            record,
            is_stored: true,
            ..Self::default()
        }
    }

    /// Does `change`, and notes whether there is anything new to store.
    pub fn update(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.record.clone();
        change(self);
        self.record.set_failure(self.course.fault());
        self.record.steps.clone_from(&self.course.steps);
        self.is_stored &= self.record == before;
    }

    pub fn see(&mut self, sighting: &Sighting, note: Option<&Noted>, now: Timestamp) {
        match sighting {
            Sighting::Runner { pod, .. } => self.see_runner(pod),
            Sighting::Pod { pod, is_gone, .. } if pod.kind == Some(Kind::Step) => {
                self.see_step(pod, *is_gone, now);
            }
            Sighting::Pod { pod, .. } => self.see_workflow_pod(pod, note, now),
            Sighting::Assigned(it) => self.assign(&it.scale_set, it.work.as_deref()),
        }
        self.course.see(sighting);
    }

    fn see_runner(&mut self, runner: &RunnerPod) {
        self.assign(
            runner.facts.scale_set.as_deref().unwrap_or_default(),
            runner.report.as_deref(),
        );
        let (record, status) = (&mut self.record, &runner.pod.status);
        record.waits.capacity = seconds_between(status.created_at, status.scheduled_at);
        if self.runner.is_some_and(|it| it.1.is_some()) {
            return;
        }
        let pod = runner.facts.pod();
        self.runner = Some(Holding(Resources::of(&pod), status.scheduled_at));
        for (key, value) in history::own_labels(&pod) {
            record.labels.entry(key).or_insert(value);
        }
        if record.pod.is_empty() {
            (record.scheduled_at, record.started_at) =
                (Some(record.created_at), Some(record.created_at));
            (record.resources, record.node) =
                (Resources::of(&pod), status.node.clone().unwrap_or_default());
            record.is_usage_partial = pod::containers(&pod)
                .any(|it| it["name"] == "dind" || it["securityContext"]["privileged"] == true);
        }
    }

    fn see_workflow_pod(&mut self, pod: &HookPod, noted: Option<&Noted>, now: Timestamp) {
        if self
            .course
            .workflow
            .as_ref()
            .is_none_or(|own| own.uid != pod.uid)
        {
            self.begin_pod(&pod.key.name, pod.created, noted.and_then(Noted::take));
            let (record, rules) = (
                &mut self.record,
                pod.rules.iter().flat_map(|rules| rules.split(',')),
            );
            (record.pod_uid, record.resources) = (pod.uid.clone(), pod.resources);
            record.rules = rules.map(str::to_owned).collect();
            record.caches = pod.caches.iter().cloned().collect();
            record
                .labels
                .extend(noted.iter().flat_map(|it| it.labels.clone()));
        }
        let (record, status) = (&mut self.record, &pod.status);
        record.waits.of_pod(status);
        record.node = status.node.clone().unwrap_or_default();
        record.scheduled_at = record.scheduled_at.or(status.scheduled_at);
        if status.has_started {
            record
                .started_at
                .get_or_insert(status.started_at.unwrap_or(now));
        }
        if let Some(finished) = status.finished_at.filter(|_| status.is_over) {
            self.over.get_or_insert((finished, now));
        }
    }

    fn see_step(&mut self, pod: &HookPod, is_gone: bool, now: Timestamp) {
        if pod.end.is_none() && !is_gone {
            (self.steps).insert(
                pod.uid.clone(),
                Holding(pod.resources, pod.status.scheduled_at),
            );
        } else if let Some(held) = self.steps.remove(&pod.uid) {
            self.record.step_hours += held.until(pod.status.finished_at.unwrap_or(now));
        }
    }

    pub fn hear(&mut self, event: &NoPod) {
        let mut note = event.note.take();
        let denial = note.as_mut().and_then(|note| note.denial.take());
        // A replica whose watch was behind may have missed a pod that was stored.
        if event.pod == pod::workflow_name(&event.runner) && self.course.workflow.is_none() {
            let matched = note.iter().flat_map(|note| &note.admission.matched);
            let rules = matched
                .filter(|rule| rule.instead.is_none())
                .map(|rule| rule.name.clone())
                .collect();
            self.begin_pod(&event.pod, event.at, note);
            self.record.rules = rules;
        }
        let failure = Failure::new(event.outcome, denial.unwrap_or_else(|| event.words.clone()));
        self.course.hear(&event.runner, &event.pod, failure);
    }

    /// From here on, the record is about the workflow pod and no longer about the runner.
    fn begin_pod(&mut self, name: &str, created: Timestamp, note: Option<Note>) {
        let record = &mut self.record;
        (record.pod, record.created_at) = (name.to_owned(), created);
        (
            record.scheduled_at,
            record.started_at,
            record.usage,
            self.over,
        ) = (None, None, None, None);
        (record.resources, record.node, record.is_usage_partial) = Default::default();
        if let Some(note) = note {
            (record.admitted_at, record.waits.facts) = (note.admitted_at, note.waited);
            record.sizing = note.sizing.map(Box::new);
            (self.admission, self.inputs) = (Some(note.admission.into()), note.inputs);
            self.assign(&note.scale_set.unwrap_or_default(), note.job.as_ref());
        }
    }

    /// Adds what the record lacks. Of two sources that disagree, the first stands.
    fn assign(&mut self, scale_set: &str, work: Option<&facts::Job>) {
        if self.record.scale_set.is_empty() {
            scale_set.clone_into(&mut self.record.scale_set);
        }
        let known = self.record.facts();
        if let Some(job) =
            work.and_then(|work| known.map_or(Some(work.clone()), |known| known.with(work)))
        {
            self.record.set_facts(job);
        }
    }

    /// `pod` is the one that was measured. Only the one in which the job's steps run counts.
    pub fn sample(&mut self, pod: &str, sample: &Sample) {
        let own = if self.record.pod.is_empty() {
            &self.record.runner
        } else {
            &self.record.pod
        };
        if pod != own || self.last_sample.replace(sample.at) == Some(sample.at) {
            return;
        }
        let usage = self.record.usage.get_or_insert_default();
        let peak = usage.peak;
        usage.add(sample.pod, sample.job);
        self.is_stored &= usage.peak == peak && !usage.samples.is_multiple_of(SAMPLES_PER_WRITE);
    }

    /// Notes that the job has ended, if it has. `last_seen` is when the view was last known to be current.
    pub fn notice_end(&mut self, last_seen: Timestamp, now: Timestamp) {
        if let Some(end) = self.course.end() {
            self.over
                .get_or_insert((if end == End::Unseen { last_seen } else { now }, now));
        }
    }

    /// Whether it has ended, and all that can change its outcome has had time to arrive.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        let patience = if self.course.may_have_been_refused() {
            PATIENCE_FOR_AN_EVENT
        } else {
            SETTLING_TIME
        };
        (self.over)
            .is_some_and(|(_, noticed)| now.duration_since(noticed).unsigned_abs() >= patience)
    }

    pub fn close(mut self, last_seen: Timestamp) -> Self {
        self.course.keep_only(|_| self.over.is_some());
        let record = &mut self.record;
        let end = (self.over.map_or(last_seen, |(at, _)| at))
            .max(record.started_at.unwrap_or(record.created_at));
        record.ended_at = Some(end);
        record.set_failure(Some(self.course.outcome()));
        let runner_end = if record.pod.is_empty() {
            record.created_at
        } else {
            end
        };
        record.runner_hours = self
            .runner
            .map(|held| held.until(runner_end))
            .unwrap_or_default();
        for held in self.steps.values() {
            record.step_hours += held.until(end);
        }
        self
    }
}
