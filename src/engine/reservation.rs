//! Admission's part in a reservation: the runner is gated, and its workflow pod is set to preempt the placeholder.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Admission, Status, Subject,
    accounts::{Accounts, Effort},
    journal::{self, Journal},
    placement, select,
};
use crate::{
    model::{
        budget,
        facts::Facts,
        pod::{self, HOSTNAME_LABEL, Kind},
        reservation::{GATE, HOME, RESERVATION_LABEL, SIZE_ANNOTATION, STATE_LABEL, State},
        size::Size,
    },
    patch::{
        merge::{self, Context},
        schema::POD,
    },
    rules::{Action, CONSTRAINTS, Headroom, PlaceholderMetadata, Placement, Rule, RuleSet},
    text::json::Json,
};

pub const ANTI_AFFINITY: [&str; 4] = [
    "spec",
    "affinity",
    "podAntiAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
];
/// Placeholders share one namespace, where other metadata could call up an injector or join a Service.
const TENANT_ANNOTATIONS: [&str; 2] = [
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
];

/// What the rules want reserved for one runner.
#[derive(Debug)]
pub struct Plan {
    pub size: Size,
    pub metadata: PlaceholderMetadata,
    /// The `nodeSelector`, `affinity` and `tolerations` that they will give its workflow pod.
    pub constraints: Value,
}

/// The controller asks the rules, and not the runner's annotations, since a job can create pods with any.
pub fn plan(rules: &RuleSet, namespace: &str, runner: &Value) -> Option<Plan> {
    draw_up(
        rules,
        namespace,
        runner,
        &mut Journal::new(rules.all(), false),
        &mut Accounts::new(Effort::Full),
    )
    .map(|(plan, _)| plan)
}

/// Every matching rule adds its constraints, and the last one sets the size and the metadata.
fn draw_up<'r>(
    rules: &'r RuleSet,
    namespace: &str,
    runner: &Value,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) -> Option<(Plan, Vec<&'r Rule>)> {
    let mut reaching = rules
        .with_headroom()
        .filter(|rule| rule.reaches(namespace))
        .peekable();
    reaching.peek()?;
    let facts = Facts::of_runner_pod(runner);
    let mut subject = Subject::new(Admission::new(runner, namespace, &facts));
    // The runner stands in for its workflow pod, of which these rules read nothing.
    subject.kind = Some(Kind::Workflow);

    let (mut constraints, mut matched, mut last) = (json!({}), Vec::new(), None);
    for rule in reaching {
        let constrained = accounts.pay(rule, || constrain(rule, &subject, &constraints));
        match constrained.and_then(|result| result.map_err(|error| error.to_string())) {
            Ok(None) => {}
            Ok(Some((headroom, _))) if rule.is_audit() => {
                let finding = format!("would hold the runner until {} is reserved", headroom.size);
                journal.warn(format!("rule {} (audit) {finding}", rule.name));
                journal.revise(rule, Status::Audited(finding));
            }
            Ok(Some((headroom, narrowed))) => {
                constraints = narrowed;
                matched.push(rule);
                last = Some((rule, headroom));
            }
            // `onError` has its say on the workflow pod, which meets the same error.
            Err(error) => {
                journal.warn(format!("rule {} reserves no room: {error}", rule.name));
                journal.revise(rule, Status::Failed(error));
            }
        }
    }
    let (rule, headroom) = last?;
    let metadata = permitted_metadata(rule, headroom, journal);
    Some((
        Plan {
            size: headroom.size.clone(),
            metadata,
            constraints,
        },
        matched,
    ))
}

/// If the rule matches: its headroom, and `so_far` with its constraints merged in.
fn constrain<'r>(
    rule: &'r Rule,
    subject: &Subject<'_>,
    so_far: &Value,
) -> Result<Option<(&'r Headroom, Value)>, merge::Error> {
    let Some(headroom) = rule.headroom.as_deref() else {
        return Ok(None);
    };
    if !select::matches_before_job(rule, subject)? {
        return Ok(None);
    }
    budget::spend(budget::weight(so_far))?;
    let (mut pod, services) = (json!({"spec": so_far}), HashSet::new());
    let context = Context {
        scope: subject,
        services: &services,
        writes: None,
    };
    for action in &rule.actions {
        match action {
            Action::Merge(patch) => patch.merge_spec_fields(&CONSTRAINTS, &mut pod, context)?,
            Action::JsonPatch(patch) => {
                patch.apply_to_spec_fields(&CONSTRAINTS, &mut pod, context)?;
            }
            // What is inherited, the runner and its placeholder have already.
            _ => {}
        }
    }
    Ok(Some((headroom, pod["spec"].take())))
}

fn permitted_metadata(
    rule: &Rule,
    headroom: &Headroom,
    journal: &mut Journal<'_>,
) -> PlaceholderMetadata {
    let mut metadata = headroom.metadata.clone();
    if rule.is_tenants() {
        let annotations = metadata
            .annotations
            .extract_if(.., |key, _| !TENANT_ANNOTATIONS.contains(&key.as_str()));
        let dropped: Vec<_> = std::mem::take(&mut metadata.labels)
            .into_iter()
            .chain(annotations)
            .map(|(key, _)| key)
            .collect();
        if !dropped.is_empty() {
            journal.warn(format!(
                "rule {}: the placeholder does not get {}, which only a rule in podtailor's own namespace may set",
                rule.name,
                journal::some_of(&dropped)
            ));
        }
    }
    metadata
}

/// `runner` is as the other rules left it, which is how its workflow pod will find it.
pub fn gate<'r>(
    rules: &'r RuleSet,
    runner: &mut Value,
    subject: &Subject<'_>,
    journal: &mut Journal<'r>,
    accounts: &mut Accounts,
) {
    let Some((plan, matched)) = draw_up(rules, subject.namespace, runner, journal, accounts) else {
        return;
    };
    let held = if !subject.headroom {
        Err(format!(
            "podtailor needs --headroom and --runner-namespace={}",
            subject.namespace
        ))
    } else if !runner["spec"]["nodeName"].text().is_empty() {
        Err("a runner with a nodeName cannot be held back".to_owned())
    } else {
        tolerate(runner, &plan).map_err(|error| error.to_string())
    };
    if let Err(reason) = held {
        for rule in matched {
            journal.warn(format!("rule {} reserves no room: {reason}", rule.name));
            journal.revise(rule, Status::Unmatched(reason.clone()));
        }
        return;
    }
    for (key, _) in conflicts(runner, &plan) {
        journal.warn(format!("the runner and its rule want different nodes by the nodeSelector {key}, so the runner will wait until one is changed"));
    }
    let (gate, gates) = (
        json!({"name": GATE}),
        runner.make(&["spec", "schedulingGates"]).make_list(),
    );
    if !gates.contains(&gate) {
        gates.push(gate);
    }
    *runner.make(&["metadata", "labels", STATE_LABEL]) = State::Waiting.name().into();
    *runner.make(&["metadata", "annotations", SIZE_ANNOTATION]) = plan.size.to_string().into();
    for rule in matched {
        journal.revise(rule, Status::Applied);
    }
}

/// Gives `pod` the plan's tolerations.
pub fn tolerate(pod: &mut Value, plan: &Plan) -> Result<(), merge::Error> {
    merge::fill_field(
        pod.make(&["spec"]),
        POD.at(&["spec"]),
        "tolerations",
        &plan.constraints["tolerations"],
    )
}

/// The entries of the plan's node selector to which the runner's gives another value.
pub fn conflicts<'a>(
    runner: &'a Value,
    plan: &'a Plan,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let own = &runner["spec"]["nodeSelector"];
    plan.constraints["nodeSelector"]
        .entries()
        .filter(|(key, value)| own.get(key).is_some_and(|own| own != *value))
}

pub fn hand_over(pod: &mut Value, subject: &Subject<'_>, journal: &mut Journal<'_>) {
    let Some(runner) = subject
        .facts
        .runner
        .known()
        .filter(|runner| runner.has_reservation)
    else {
        let wanting = journal.applied().rfind(|rule| rule.headroom.is_some());
        if let Some(rule) = wanting {
            journal.warn(format!(
                "rule {} has headroom, but no room was reserved when this pod's runner was created",
                rule.name
            ));
        }
        return;
    };
    // The rule may have been skipped or removed since. Pinned, the pod would fail for want of the room that is held for it.
    let is_placed = journal.applied().any(|rule| rule.placement.is_some());
    if !is_placed && let Err(error) = placement::place(Placement::SameNode, pod, subject, journal) {
        return journal.warn(format!("the pod cannot take its reserved room: {error}"));
    }
    if !pod["spec"]["nodeName"].text().is_empty() || pod::held_to(pod) != runner.node.as_deref() {
        return journal.warn(
            "the pod does not take its reserved room, since a later rule changed its placement"
                .to_owned(),
        );
    }
    let term = json!({
        "topologyKey": HOSTNAME_LABEL,
        "namespaces": [HOME],
        "labelSelector": {"matchLabels": {RESERVATION_LABEL: runner.uid}},
    });
    let terms = pod.make(&ANTI_AFFINITY).make_list();
    if !terms.contains(&term) {
        terms.push(term);
    }
    if let Some(reserved) = subject.runner_pod().and_then(reserved_size) {
        let asked = Size::of_pod(pod);
        for resource in asked.beyond(&reserved) {
            journal.warn(format!(
                "the pod asks for {} of {resource}, and headroom reserved {}: it may wait for the rest",
                asked.get(resource),
                reserved.get(resource)
            ));
        }
    }
}

fn reserved_size(runner: &Value) -> Option<Size> {
    Size::parse(runner["metadata"]["annotations"][SIZE_ANNOTATION].text())
}
