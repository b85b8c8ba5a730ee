//! Running the selected rules, each on the last one's result.
//!
//! One rule may mount a volume that a later one adds, so the pod is judged only at the end.
//! If it has a defect then, the rules run again, checked one by one, to find whose it is.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::{
    ANNOTATION, Status, Subject, caches, defects, inherit,
    journal::{self, Journal},
    placement, repair,
};
use crate::{
    model::pod::{self, Kind},
    patch::{
        diff,
        merge::{self, Context},
    },
    policies::kyverno,
    rules::{Body, HostPorts, Mode, Native, OnFailure, Phrase, Rule},
    text::json::Json,
};

/// The resulting pod, unless a rule refused it.
pub fn rules<'r>(
    mut selected: Vec<&'r Rule>,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
) -> Option<Value> {
    if selected.is_empty() {
        return Some(subject.pod.clone());
    }
    let services = services(&selected, subject);
    let context = Context {
        scope: subject,
        services: &services,
    };
    loop {
        let mut run = Run::new(subject, context, journal.clone());
        for rule in &selected {
            run.rule(rule);
        }
        let mut failures = Vec::from_iter(run.finish().err());
        if failures.is_empty() && run.journal.denial.is_none() && !run.defects().is_empty() {
            failures = blame(&selected, Run::new(subject, context, journal.clone()));
        }
        if failures.is_empty() {
            *journal = run.journal;
            return journal.denial.is_none().then_some(run.pod);
        }
        for (rule, cause) in failures {
            if rule.on_error() == OnFailure::Deny {
                run.journal.fail(rule, cause);
                *journal = run.journal;
                return None;
            }
            journal.fail(rule, cause);
            selected.retain(|other| !std::ptr::eq(*other, rule));
        }
    }
}

/// The rule that brought in each defect that the result still has, in the order of the rules.
fn blame<'r>(selected: &[&'r Rule], mut run: Run<'_, 'r>) -> Vec<(&'r Rule, String)> {
    let mut culprits = BTreeMap::new();
    for (position, rule) in selected.iter().enumerate() {
        run.rule(rule);
        let mut so_far = run.clone();
        repair::pod(&mut so_far.pod, run.subject, &mut so_far.journal);
        culprits = so_far
            .defects()
            .into_iter()
            .map(|defect| (culprits.get(&defect).copied().unwrap_or(position), defect))
            .map(|(position, defect)| (defect, position))
            .collect();
    }
    let first_defects: BTreeMap<_, _> = culprits
        .into_iter()
        .rev()
        .map(|(defect, position)| (position, defect))
        .collect();
    first_defects
        .into_iter()
        .map(|(position, defect)| (selected[position], defect))
        .collect()
}

/// The containers that the pod arrived with, other than the job's.
fn services<'a>(selected: &[&Rule], subject: &Subject<'a>) -> HashSet<&'a str> {
    let names = subject.pod["spec"]["containers"]
        .items()
        .iter()
        .map(|container| container["name"].text());
    let mut services: HashSet<_> = names
        .filter(|name| subject.main_container()["name"] != *name)
        .collect();
    // On a second call, our own sidecars are among those that arrive.
    if subject.pod["metadata"]["annotations"]
        .get(ANNOTATION)
        .is_some()
    {
        for sidecar in selected
            .iter()
            .filter_map(|rule| rule.native()?.merge.as_ref())
            .flat_map(merge::Patch::named_containers)
        {
            services.remove(sidecar);
        }
    }
    services
}

#[derive(Clone)]
struct Run<'a, 'r> {
    subject: &'a Subject<'a>,
    context: Context<'a>,
    journal: Journal<'r>,
    pod: Value,
    /// The last Kyverno policy to be satisfied by one rule.
    finished_policy: Option<&'r str>,
}

impl<'a, 'r> Run<'a, 'r> {
    fn new(subject: &'a Subject<'a>, context: Context<'a>, journal: Journal<'r>) -> Self {
        Self {
            subject,
            context,
            journal,
            pod: subject.pod.clone(),
            finished_policy: None,
        }
    }

    fn rule(&mut self, rule: &'r Rule) {
        if self.journal.denial.is_some() {
            return;
        }
        let result = match &rule.body {
            Body::Native(native) if native.mode == Mode::Audit => self.audit(rule, native),
            Body::Native(native) => self.enforce(rule, native),
            Body::Kyverno(policy_rule) => self.kyverno(rule, policy_rule),
        };
        if let Err(cause) = result {
            self.journal.fail(rule, cause);
        }
    }

    fn enforce(&mut self, rule: &'r Rule, native: &Native) -> Result<(), String> {
        if let Some(message) = &native.deny {
            // The rule means to refuse, whatever became of its wording.
            let reason = message
                .evaluate(self.subject)
                .unwrap_or_else(|error| format!("refused, with a message that failed: {error}"));
            self.journal.report(rule, Status::Refused);
            self.journal
                .deny(rule, reason, matches!(message, Phrase::Computed(_)));
            return Ok(());
        }
        let checkpoint = (native.on_error == OnFailure::Skip).then(|| self.pod.clone());
        if let Err(error) = change(native, &mut self.pod, self.subject, self.context) {
            if let Some(checkpoint) = checkpoint {
                self.pod = checkpoint;
            }
            return Err(error.to_string());
        }
        self.journal.report(rule, Status::Applied);
        Ok(())
    }

    fn audit(&mut self, rule: &'r Rule, native: &Native) -> Result<(), String> {
        let finding = if native.deny.is_some() {
            Some("would refuse the pod".to_owned())
        } else {
            let mut trial = self.clone();
            change(native, &mut trial.pod, self.subject, self.context)
                .map_err(|error| error.to_string())?;
            if let Some(placement) = native.placement {
                placement::place(placement, &mut trial.pod, self.subject, &mut trial.journal)
                    .map_err(|error| error.to_string())?;
            }
            let paths: Vec<_> = diff::between(&self.pod, &trial.pod)
                .into_iter()
                .map(|operation| operation.path)
                .collect();
            repair::pod(&mut trial.pod, self.subject, &mut trial.journal);
            let inherited = self.defects();
            if let Some(defect) = trial
                .defects()
                .into_iter()
                .find(|defect| !inherited.contains(defect))
            {
                return Err(defect);
            }
            (!paths.is_empty()).then(|| format!("would change {}", journal::some_of(&paths)))
        };
        if let Some(finding) = &finding {
            self.journal
                .warn(format!("rule {} (audit) {finding}", rule.name));
        }
        self.journal.report(
            rule,
            Status::Audited(finding.unwrap_or_else(|| "would change nothing".to_owned())),
        );
        Ok(())
    }

    fn kyverno(&mut self, rule: &'r Rule, policy_rule: &'r kyverno::Rule) -> Result<(), String> {
        if self.finished_policy == Some(policy_rule.policy()) {
            self.journal.explain(rule, || {
                Status::Unmatched("an earlier rule of its policy applied".to_owned())
            });
            return Ok(());
        }
        let request = kyverno::Request {
            namespace: self.subject.namespace,
            user_info: self.subject.user_info,
            original: self.subject.pod,
        };
        match policy_rule
            .apply(&mut self.pod, &request)
            .map_err(|error| error.to_string())?
        {
            kyverno::Verdict::Skipped(reason) => {
                self.journal.explain(rule, || Status::Unmatched(reason));
            }
            kyverno::Verdict::Applied => {
                self.finished_policy = policy_rule.first_match_only().then(|| policy_rule.policy());
                self.journal.report(rule, Status::Applied);
            }
        }
        Ok(())
    }

    /// The last word on placement comes after every merge, so that no rule can undo it by accident.
    fn finish(&mut self) -> Result<(), (&'r Rule, String)> {
        if self.journal.denial.is_some() {
            return Ok(());
        }
        let last_word = self
            .journal
            .applied()
            .rev()
            .find_map(|rule| Some((rule, rule.native()?.placement?)));
        if let Some((rule, placement)) = last_word {
            placement::place(placement, &mut self.pod, self.subject, &mut self.journal)
                .map_err(|error| (rule, error.to_string()))?;
        }
        repair::pod(&mut self.pod, self.subject, &mut self.journal);
        Ok(())
    }

    /// What the API server would reject, less what the pod arrived with.
    fn defects(&self) -> HashSet<String> {
        if self.subject.kind.is_none() {
            return HashSet::new();
        }
        let found = defects::of(&self.pod, self.subject.pod);
        if found.is_empty() {
            return found;
        }
        &found - &defects::of(self.subject.pod, self.subject.pod)
    }
}

fn change(
    rule: &Native,
    pod: &mut Value,
    subject: &Subject<'_>,
    context: Context<'_>,
) -> Result<(), merge::Error> {
    let is_runner = subject.kind == Some(Kind::Runner);
    if let Some(inherit) = rule.inherit.as_ref().filter(|_| !is_runner) {
        inherit::copy(
            inherit,
            subject.runner_pod().unwrap_or(&Value::Null),
            subject.pod,
            pod,
        )?;
    }
    if rule.host_ports == HostPorts::Drop {
        pod::for_each_container(pod, |container| {
            for port in container.items_mut("ports") {
                port.unset("hostPort");
            }
        });
    }
    caches::mount(&rule.caches, pod, subject);
    if let Some(patch) = &rule.merge {
        patch.merge_into(pod, context)?;
    }
    rule.operations.apply(pod, context)?;
    // A second owner would keep a Job's pod alive after its Job is deleted.
    if let Some(runner) =
        subject.facts.runner.known().filter(|_| {
            rule.owned_by_runner && !is_runner && pod::owning_job(subject.pod).is_none()
        })
    {
        let owners = pod.make(&["metadata", "ownerReferences"]).make_list();
        if !owners.iter().any(|owner| owner["uid"] == runner.uid) {
            owners.push(
                json!({"apiVersion": "v1", "kind": "Pod", "name": runner.name, "uid": runner.uid}),
            );
        }
    }
    Ok(())
}
