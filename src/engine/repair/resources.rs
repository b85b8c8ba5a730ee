//! Keeping each request within its limit. Of the two, the value that was written first moves.
//!
//! A value that no rule wrote is usually a LimitRange's default, since the hooks set no resources.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    engine::journal::Journal,
    model::{pod, quantity::Quantity},
    patch::writes,
    rules::Rule,
    text::json::Json,
};

pub fn repair(pod: &mut Value, arrived: &Value, journal: &mut Journal<'_>) {
    let before: BTreeMap<_, _> = pod::containers(arrived)
        .map(|container| (container["name"].text(), &container["resources"]))
        .collect();
    let Some(spec) = pod.get_mut("spec") else {
        return;
    };
    for list in pod::CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            let resources = &container["resources"];
            if before.get(container["name"].text()) == Some(&resources) {
                continue;
            }
            let requested = resources["requests"]
                .entries()
                .map(|(resource, _)| resource);
            let conflicts: Vec<_> = requested
                .filter(|resource| is_conflict(resource, resources))
                .cloned()
                .collect();
            for resource in conflicts {
                reconcile(list, container, &resource, journal);
            }
        }
    }
}

fn is_conflict(resource: &str, resources: &Value) -> bool {
    let amount = |side: &str| Quantity::of(&resources[side][resource]);
    let (request, limit) = (amount("requests"), amount("limits"));
    if pod::must_equal_limit(resource) {
        request.is_some() && limit != request
    } else {
        limit.is_some() && request > limit
    }
}

/// A conflict within one rule is left, to be found as a defect.
fn reconcile(list: &str, container: &mut Value, resource: &str, journal: &mut Journal<'_>) {
    let name = container["name"].text().to_owned();
    let writer = |side| {
        let path = writes::path(["spec", list, &name, "resources", side, resource]);
        (side, journal.writes.last_writer(&path))
    };
    let (requests, limits) = (writer("requests"), writer("limits"));
    let has_limit = !container["resources"]["limits"][resource].is_null();
    let (later, earlier) = if limits.1 > requests.1 {
        (limits, requests)
    } else if requests.1 > limits.1 || !has_limit {
        (requests, limits)
    } else {
        return;
    };
    let resources = container.make(&["resources"]);
    let amount = resources[later.0][resource].clone();
    let old = match &amount {
        Value::Null => resources
            .make(&[earlier.0])
            .unset(resource)
            .unwrap_or_default(),
        _ => std::mem::replace(resources.make(&[earlier.0, resource]), amount.clone()),
    };
    if let Some(old) = Quantity::of(&old) {
        let of = |rank: Option<usize>| {
            let rule = rank.and_then(|rank| journal.rule(rank));
            rule.map(|rule: &Rule| format!(" of the rule {}", rule.name))
                .unwrap_or_default()
        };
        let new = Quantity::of(&amount).map_or_else(|| "none".to_owned(), |new| new.to_string());
        journal.warn(format!(
            "container {name}: resources.{}.{resource}{} was moved from {old} to {new}, to meet the {}{}",
            earlier.0,
            of(earlier.1),
            later.0,
            of(later.1),
        ));
    }
}
