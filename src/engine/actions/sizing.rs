//! Setting the job container's requests to what was learnt.

use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::{
    engine::{Ruling, Subject, Verdict},
    expression,
    model::{
        budget,
        digest::Digest,
        history::Resources,
        pod::{self, JOB_CONTAINER, Kind},
        reservation,
        resource_list::Size,
        sizing::{self, ANNOTATION, Amounts, Bounds, Decision, Resource, STATIC_ANNOTATION},
    },
    patch::writes::{self, Writes},
    rules::Sizing,
    text::json::Json,
};

/// `None` for a pod that is not sized at all.
pub fn apply(
    sizing: &Sizing,
    pod: &mut Value,
    subject: &Subject<'_>,
    writes: &Writes,
) -> Result<Option<Decision>, expression::Error> {
    if subject.kind != Some(Kind::Workflow) || pod::container(pod, JOB_CONTAINER).is_null() {
        return Ok(None);
    }
    // The rule's account stays overdrawn, which fails the rule.
    budget::spend(budget::weight(pod)).ok();
    restore_static_size(pod, writes);
    // Without the job, nothing says whether this is a pull request.
    let Some(job) = subject.facts.job.known() else {
        return Ok(None);
    };
    let text = (sizing.key.as_ref().map(|key| key.evaluate(subject))).transpose()?;
    let (name, resources) = (text.as_deref().map(Digest::of), Resources::of(pod));
    let key = |is_pull_request| sizing::key(subject.namespace, name, job, is_pull_request);
    // A limit stands in for an absent request.
    let before = Amounts::from_fn(|it| resources.requests.get(it).or(resources.limits.get(it)));
    let stored = |key| {
        (subject.sizes.get(key).copied()).filter(|it| it.base.is_none_or(|base| base == before))
    };
    let of_branch = stored(key(false))
        .or_else(|| stored(sizing::first_format_key(subject.namespace, text.as_ref()?)));
    let learnt = match (
        job.is_pull_request().then(|| stored(key(true))).flatten(),
        of_branch,
    ) {
        (Some(own), Some(branch)) => Some(own.after_steps_of(&branch)),
        (own, branch) => own.or(branch),
    };
    let now = subject
        .now
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    let is_paused = learnt
        .and_then(|it| it.paused_until)
        .is_some_and(|until| now.cast_signed() < until);
    let wanted = (learnt.filter(|_| !is_paused))
        .map(|learnt| sizing.terms.requests(&learnt, before))
        .unwrap_or_default();
    let ceilings = ceilings(pod, subject, resources.limits);
    let requests = Amounts::from_fn(|resource| {
        let lowest = ceilings
            .iter()
            .filter_map(|(_, ceiling)| ceiling.get(resource))
            .min();
        let least = least(resource, pod, &subject.sizes.bounds);
        Some(
            wanted
                .get(resource)?
                .max(least)
                .min(lowest.unwrap_or(u64::MAX)),
        )
    });
    let mut held_by = Vec::new();
    for (resource, quantity) in requests.quantities() {
        let (name, amount) = (resource.name(), requests.get(resource));
        if let Some((ceiling, _)) = ceilings
            .iter()
            .find(|(_, ceiling)| amount < wanted.get(resource) && ceiling.get(resource) == amount)
        {
            held_by.push(format!("the {name} {ceiling}"));
        } else if amount == sizing.terms.max.get(resource) {
            held_by.push(format!("`max.{name}`"));
        }
        if let Some(job) = pod::job_container_mut(pod) {
            *job.make(&["resources", "requests", name]) = quantity.to_string().into();
            writes.note(&request_path(resource));
        }
    }
    let decision = Decision {
        key: key(job.is_pull_request()),
        name,
        terms: sizing.terms,
        learnt,
        before,
        requests,
        held_by,
        audit: false,
        bounds: subject.sizes.bounds,
        left_out: is_paused.then(|| "a pod with its learnt size was refused".to_owned()),
    };
    if requests != Amounts::default() {
        *pod.make(&["metadata", "annotations", ANNOTATION]) = decision.to_string().into();
        let amounts = before
            .quantities()
            .map(|(it, amount)| (it.name().to_owned(), amount));
        *pod.make(&["metadata", "annotations", STATIC_ANNOTATION]) =
            Size(amounts.collect()).to_string().into();
    }
    Ok(Some(decision))
}

/// The decision to record instead, if the learnt size must be left out for the pod to be created.
pub fn left_out(outcome: &Ruling<'_>) -> Option<Box<Decision>> {
    let decision = outcome.sizing.as_deref().filter(|it| it.is_applied())?;
    let reason = match &outcome.verdict {
        Verdict::Denied(denial) => format!(
            "the rule {} would refuse its learnt size",
            denial.rule?.name
        ),
        // A later rule may have changed a limit.
        Verdict::Changed(pod) if !is_within(pod, decision) => {
            "a LimitRange would refuse its learnt size".to_owned()
        }
        Verdict::Changed(_) | Verdict::Unchanged => return None,
    };
    Some(Box::new(Decision {
        requests: Amounts::default(),
        left_out: Some(reason),
        ..decision.clone()
    }))
}

fn is_within(pod: &Value, decision: &Decision) -> bool {
    let (
        Bounds {
            container,
            pod: whole,
        },
        job,
    ) = (decision.bounds, Resources::of(pod));
    let limits = Amounts::of(&Size::limits_of_pod(pod));
    decision.requests.quantities().all(|(resource, _)| {
        container.allows(resource, job.requests, job.limits)
            && whole.allows(resource, job.pod_requests, limits)
    })
}

/// The least that the LimitRanges let the job's container request.
fn least(resource: Resource, pod: &Value, bounds: &Bounds) -> u64 {
    let limits = Amounts::of(&Size::limits_of_pod(pod));
    let of_pod = bounds
        .pod
        .least(resource, limits)
        .saturating_sub(requested_by_others(resource, pod));
    bounds
        .container
        .least(resource, Resources::of(pod).limits)
        .max(of_pod)
}

fn request_path(resource: Resource) -> [&'static str; 6] {
    [
        "spec",
        "containers",
        JOB_CONTAINER,
        "resources",
        "requests",
        resource.name(),
    ]
}

/// When the API server calls again, a request that no rule has set is the one that the first call learnt.
fn restore_static_size(pod: &mut Value, writes: &Writes) {
    let Some(text) = pod["metadata"]["annotations"][STATIC_ANNOTATION].as_str() else {
        return;
    };
    let size = Size::parse(text).unwrap_or_default();
    let unwritten = (Resource::ALL.into_iter()).filter(|it| {
        writes
            .last_writer(&writes::path(request_path(*it)))
            .is_none()
    });
    for name in unwritten.map(Resource::name) {
        if let Some(requests) =
            pod::job_container_mut(pod).map(|job| job.make(&["resources", "requests"]))
        {
            match size.0.get(name) {
                Some(amount) => *requests.make(&[name]) = amount.to_string().into(),
                None => drop(requests.unset(name)),
            }
        }
    }
    for annotation in [STATIC_ANNOTATION, ANNOTATION] {
        pod.make(&["metadata", "annotations"]).unset(annotation);
    }
}

/// By the containers that run beside the job's.
fn requested_by_others(resource: Resource, pod: &Value) -> u64 {
    let is_other = |container: &&Value| {
        container["name"] != JOB_CONTAINER
            && (container["restartPolicy"] == "Always"
                || pod["spec"]["containers"].items().contains(container))
    };
    let requested = |container: &Value| {
        let of = |kind| Amounts::of(&Size::of(&container["resources"][kind])).get(resource);
        of("requests").or_else(|| of("limits")).unwrap_or_default()
    };
    pod::containers(pod)
        .filter(is_other)
        .map(requested)
        .fold(0, u64::saturating_add)
}

/// What the job container's requests must stay within.
fn ceilings(pod: &Value, subject: &Subject<'_>, limits: Amounts) -> Vec<(&'static str, Amounts)> {
    let less_others = |whole: Amounts| {
        Amounts::from_fn(|resource| {
            let left = whole
                .get(resource)?
                .saturating_sub(requested_by_others(resource, pod));
            // The pod does not fit as it is, and a request of nothing would only hide that.
            (left > 0).then_some(left)
        })
    };
    let has_reservation = subject
        .facts
        .runner
        .known()
        .is_some_and(|runner| runner.has_reservation);
    let reserved = has_reservation
        .then(|| {
            Size::parse(
                subject.runner_pod()?["metadata"]["annotations"][reservation::SIZE_ANNOTATION]
                    .text(),
            )
        })
        .flatten();
    let of_pod = |kind| less_others(Amounts::of(&Size::of(&pod["spec"]["resources"][kind])));
    vec![
        ("limit", limits),
        (
            "maximum of a LimitRange",
            subject.sizes.bounds.container.max,
        ),
        (
            "maximum of a LimitRange for pods",
            less_others(subject.sizes.bounds.pod.max),
        ),
        ("limit of the pod", of_pod("limits")),
        ("request of the pod", of_pod("requests")),
        (
            "that headroom reserved",
            less_others(Amounts::of(&reserved.unwrap_or_default())),
        ),
    ]
}
