//! The pod as it arrived, with what rules ask about it worked out once, and only if they ask.

use std::{borrow::Cow, cell::OnceCell, collections::BTreeMap, ops::Deref};

use serde_json::Value;

use super::{Admission, Target};
use crate::{
    expression::{Scope, Variable},
    model::{
        budget,
        facts::Topic,
        pod::{self, Kind},
        resource_list::Size,
    },
};

pub struct Subject<'a> {
    admission: Admission<'a>,
    pub kind: Option<Kind>,
    env: OnceCell<Option<Value>>,
    labels: OnceCell<BTreeMap<String, String>>,
    runner_pod: OnceCell<Option<Value>>,
    runner_labels: OnceCell<Option<BTreeMap<String, String>>>,
}

impl<'a> Subject<'a> {
    pub fn new(admission: Admission<'a>) -> Self {
        Self {
            admission,
            kind: match admission.target {
                Target::BusyRunner => Some(Kind::BusyRunner),
                Target::NewPod | Target::StepTemplate => Kind::of(admission.pod),
            },
            env: OnceCell::new(),
            labels: OnceCell::new(),
            runner_pod: OnceCell::new(),
            runner_labels: OnceCell::new(),
        }
    }

    /// The job's container, or in a runner pod the runner's.
    pub fn main_container(&self) -> &'a Value {
        pod::container(
            self.pod,
            if self.kind.is_some_and(Kind::is_runner) {
                pod::RUNNER_CONTAINER
            } else {
                pod::JOB_CONTAINER
            },
        )
    }

    pub fn env(&self) -> Option<&Value> {
        let env = self.env.get_or_init(|| match self.kind {
            Some(Kind::Step) => self
                .facts
                .workflow_pod
                .known()
                .map(crate::model::facts::WorkflowPod::env),
            _ => Some(pod::literal_env(self.main_container())),
        });
        env.as_ref()
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        self.labels.get_or_init(|| pod::labels(self.pod))
    }

    pub fn runner_pod(&self) -> Option<&Value> {
        self.runner_pod
            .get_or_init(|| Some(self.facts.runner.known()?.pod()))
            .as_ref()
    }

    pub fn runner_labels(&self) -> Option<&BTreeMap<String, String>> {
        self.runner_labels
            .get_or_init(|| self.runner_pod().map(pod::labels))
            .as_ref()
    }

    /// The fact that `variable` comes from, unless that is the pod itself.
    pub fn topic(&self, variable: Variable) -> Option<Topic> {
        match variable {
            Variable::Object | Variable::Container | Variable::Requests | Variable::Limits => None,
            Variable::Env => (self.kind == Some(Kind::Step)).then_some(Topic::WorkflowPod),
            Variable::Runner => Some(Topic::Runner),
            Variable::ScaleSet => Some(Topic::ScaleSet),
            Variable::Job => Some(Topic::Job),
            Variable::JobName => Some(Topic::JobName),
            Variable::JobReport => Some(Topic::JobReport),
        }
    }
}

impl<'a> Deref for Subject<'a> {
    type Target = Admission<'a>;

    fn deref(&self) -> &Admission<'a> {
        &self.admission
    }
}

impl Scope for Subject<'_> {
    fn variable(&self, variable: Variable) -> Option<Cow<'_, Value>> {
        if matches!(variable, Variable::Requests | Variable::Limits) {
            budget::spend(budget::weight(self.pod)).ok();
        }
        match variable {
            Variable::Object => Some(Cow::Borrowed(self.pod)),
            Variable::Container => None,
            Variable::Requests => Some(amounts(Size::of_pod(self.pod))),
            Variable::Limits => Some(amounts(Size::limits_of_pod(self.pod))),
            Variable::Env => self.env().map(Cow::Borrowed),
            Variable::Runner => self.runner_pod().map(Cow::Borrowed),
            Variable::ScaleSet => self.facts.scale_set().map(|name| Cow::Owned(name.into())),
            Variable::Job | Variable::JobName | Variable::JobReport => {
                self.facts.job.known().map(|job| Cow::Owned(job.variable()))
            }
        }
    }
}

fn amounts(size: Size) -> Cow<'static, Value> {
    let amounts = size.0.into_iter();
    Cow::Owned(
        amounts
            .map(|(resource, amount)| (resource, amount.to_string()))
            .collect(),
    )
}
