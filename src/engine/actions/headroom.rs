//! Admission's part in a reservation: what the rules want reserved, and the runner's scheduling gate.

mod hand_over;

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    engine::{
        Admission, Need, Status, Subject,
        accounts::{Accounts, Effort},
        journal::{self, Journal},
        select,
    },
    model::{
        budget,
        facts::Facts,
        pod::Kind,
        reservation::{
            GATE, LIMITS_ANNOTATION, PROTECTIONS, SIZE_ANNOTATION, STATE_LABEL, State, protections,
        },
        resource_list::Size,
    },
    patch::{
        merge::{self, Context},
        schema::POD,
    },
    rules::{Action, CONSTRAINTS, Headroom, PlaceholderMetadata, Rule, RuleSet},
    text::json::Json,
};

pub use self::hand_over::{hand_over, unpin};

/// What the rules want reserved for one runner.
#[derive(Debug)]
pub struct Plan {
    pub size: Size,
    pub limits: Size,
    pub metadata: PlaceholderMetadata,
    /// The `nodeSelector`, `affinity`, `tolerations` and `runtimeClassName` that they will give its workflow pod.
    pub constraints: Value,
}

/// The controller asks the rules, and not the runner's annotations, since a job can create pods with any.
pub fn plan(
    rules: &RuleSet,
    namespace: &str,
    runner: &Value,
    effort: Effort,
) -> Result<Option<Plan>, Need> {
    let (mut journal, mut accounts) = (Journal::new(rules.all(), false), Accounts::new(effort));
    let planned = plan_with_rules(rules, namespace, runner, &mut journal, &mut accounts);
    accounts.confirm()?;
    Ok(planned.map(|(plan, _)| plan))
}

/// Every matching rule adds its constraints, and the last one sets the size and the metadata.
fn plan_with_rules<'r>(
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
                let finding = format!("would gate the runner until {} is reserved", headroom.size);
                journal.warn(format!("rule {} (audit) {finding}", rule.name));
                journal.revise(rule, Status::Audited(finding));
            }
            Ok(Some((headroom, narrowed))) => {
                constraints = narrowed;
                matched.push(rule);
                last = Some((rule, headroom));
            }
            // The workflow pod meets the same error, and `onError` decides then.
            Err(error) => {
                journal.warn(format!("rule {} reserves nothing: {error}", rule.name));
                journal.revise(rule, Status::Failed(error));
            }
        }
    }
    let (rule, headroom) = last?;
    let metadata = permitted_metadata(rule, headroom, journal);
    Some((
        Plan {
            size: headroom.size.clone(),
            limits: headroom.limits.clone(),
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
    let mut apply = |fields: &[&str]| {
        rule.actions.iter().try_for_each(|action| match action {
            Action::Merge(patch) => patch.merge_spec_fields(fields, &mut pod, context),
            Action::JsonPatch(patch) => patch.apply_to_spec_fields(fields, &mut pod, context),
            // The runner and its placeholder already have whatever the pod inherits.
            _ => Ok(()),
        })
    };
    let [scheduling @ .., runtime_class] = CONSTRAINTS;
    apply(&scheduling)?;
    // A stored rule may compute its class from the job. It then reserves without the class.
    drop(apply(&[runtime_class]));
    Ok(Some((headroom, pod["spec"].take())))
}

/// Placeholders share one namespace, where a tenant's metadata could call up an injector or join a Service.
fn permitted_metadata(
    rule: &Rule,
    headroom: &Headroom,
    journal: &mut Journal<'_>,
) -> PlaceholderMetadata {
    let mut metadata = headroom.metadata.clone();
    if rule.is_tenants() {
        let annotations = metadata
            .annotations
            .extract_if(.., |key, _| !PROTECTIONS.contains(&key.as_str()));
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
    let Some((plan, matched)) =
        plan_with_rules(rules, subject.namespace, runner, journal, accounts)
    else {
        return;
    };
    let held = if !subject.headroom {
        Err(format!(
            "podtailor needs --headroom and --runner-namespace={}",
            subject.namespace
        ))
    } else if !runner["spec"]["nodeName"].text().is_empty() {
        Err("a runner with a nodeName cannot have a scheduling gate".to_owned())
    } else {
        tolerate(runner, &plan).map_err(|error| error.to_string())
    };
    if let Err(reason) = held {
        for rule in matched {
            journal.warn(format!("rule {} reserves nothing: {reason}", rule.name));
            journal.revise(rule, Status::Unmatched(reason.clone()));
        }
        return;
    }
    for (key, _) in conflicts(runner, &plan) {
        journal.warn(format!("the runner and its rule give the nodeSelector {key} different values, so no node suits both and nothing can be reserved"));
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
    if !plan.limits.is_empty() {
        *runner.make(&["metadata", "annotations", LIMITS_ANNOTATION]) =
            plan.limits.to_string().into();
    }
    protect(runner, |key| plan.metadata.annotations.get(key));
    for rule in matched {
        journal.revise(rule, Status::Applied);
    }
}

/// Copies the autoscalers' annotations that keep a node, unless `pod` has its own value.
fn protect<T: AsRef<str>>(pod: &mut Value, annotation: impl Fn(&str) -> Option<T>) {
    for (key, value) in protections(annotation) {
        let annotations = pod.make(&["metadata", "annotations"]).make_map();
        annotations.entry(key).or_insert(value.into());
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
