//! Setting the job container's requests to what was learnt.

use serde_json::Value;

use crate::{
    engine::Subject,
    expression,
    model::{
        budget,
        history::Resources,
        pod::{self, JOB_CONTAINER, Kind},
        reservation,
        resource_list::Size,
        sizing::{self, ANNOTATION, Amounts, Decision, Resource},
    },
    patch::writes::Writes,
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
    let key = match (&sizing.key, subject.facts.job.known()) {
        (Some(key), _) => sizing::key(subject.namespace, &key.evaluate(subject)?),
        (None, Some(job)) => sizing::default_key(subject.namespace, job),
        (None, None) => return Ok(None),
    };
    let (learnt, resources) = (subject.sizes.get(key).copied(), Resources::of(pod));
    // A limit stands in for an absent request.
    let before = Amounts::from_fn(|resource| {
        resources
            .requests
            .get(resource)
            .or(resources.limits.get(resource))
    });
    let wanted = learnt
        .map(|learnt| sizing.terms.requests(&learnt, before))
        .unwrap_or_default();
    let ceilings = ceilings(pod, subject, resources.limits);
    let requests = Amounts::from_fn(|resource| {
        let lowest = ceilings
            .iter()
            .filter_map(|(_, ceiling)| ceiling.get(resource))
            .min();
        Some(wanted.get(resource)?.min(lowest.unwrap_or(u64::MAX)))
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
            writes.note(&[
                "spec",
                "containers",
                JOB_CONTAINER,
                "resources",
                "requests",
                name,
            ]);
        }
    }
    let decision = Decision {
        key,
        terms: sizing.terms,
        learnt,
        before,
        requests,
        held_by,
        audit: false,
    };
    if requests != Amounts::default() {
        *pod.make(&["metadata", "annotations", ANNOTATION]) = decision.to_string().into();
    }
    Ok(Some(decision))
}

/// What the job container's requests must stay within.
fn ceilings(pod: &Value, subject: &Subject<'_>, limits: Amounts) -> Vec<(&'static str, Amounts)> {
    let is_other = |container: &&Value| {
        container["name"] != JOB_CONTAINER
            && (container["restartPolicy"] == "Always"
                || pod["spec"]["containers"].items().contains(container))
    };
    let requested = |container: &Value, resource: Resource| {
        let of = |kind| Amounts::of(&Size::of(&container["resources"][kind])).get(resource);
        of("requests").or_else(|| of("limits")).unwrap_or_default()
    };
    let less_others = |whole: &Size| {
        Amounts::from_fn(|resource| {
            let others = pod::containers(pod)
                .filter(is_other)
                .map(|container| requested(container, resource));
            let left = others.fold(Amounts::of(whole).get(resource)?, u64::saturating_sub);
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
    let of_pod = |kind| less_others(&Size::of(&pod["spec"]["resources"][kind]));
    vec![
        ("limit", limits),
        ("limit of the pod", of_pod("limits")),
        ("request of the pod", of_pod("requests")),
        (
            "that headroom reserved",
            less_others(&reserved.unwrap_or_default()),
        ),
    ]
}
