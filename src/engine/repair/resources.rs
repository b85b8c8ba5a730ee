//! Keeping requests and limits in step where a rule set only one of them.
//!
//! The other is usually a LimitRange's default, since the hooks set no resources.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    engine::{defects::must_equal_limit, journal::Journal},
    model::{pod, quantity::Quantity},
    text::json::Json,
};

pub fn repair(pod: &mut Value, arrived: &Value, journal: &mut Journal<'_>) {
    let before: BTreeMap<_, _> = pod::containers(arrived)
        .map(|container| (container["name"].text(), &container["resources"]))
        .collect();
    pod::for_each_container(pod, |container| {
        let name = container["name"].text();
        let before = before.get(name).copied().unwrap_or(&Value::Null);
        if container["resources"] == *before {
            return;
        }
        let requests = container["resources"]["requests"].entries();
        let moves: Vec<_> = requests
            .filter_map(|(resource, _)| {
                Some((
                    resource.clone(),
                    side_to_move(resource, &container["resources"], before)?,
                ))
            })
            .collect();
        let name = name.to_owned();
        for (resource, (from, to)) in moves {
            let amount = container["resources"][from][&resource].clone();
            if !std::mem::replace(container.make(&["resources", to, &resource]), amount).is_null() {
                journal.warn(format!("container {name}: resources.{to}.{resource} was moved to meet the {from} that a rule set"));
            }
        }
    });
}

/// The side that a rule set, and the side that must follow it.
fn side_to_move(
    resource: &str,
    now: &Value,
    before: &Value,
) -> Option<(&'static str, &'static str)> {
    let amount = |resources: &Value, side: &str| Quantity::of(&resources[side][resource]);
    let (request, limit) = (amount(now, "requests")?, amount(now, "limits"));
    let conflict = if must_equal_limit(resource) {
        limit != Some(request)
    } else {
        limit.is_some_and(|limit| request > limit)
    };
    if !conflict {
        return None;
    }
    let is_set = |side| amount(now, side).is_some() && amount(now, side) != amount(before, side);
    match (is_set("requests"), is_set("limits")) {
        (true, false) => Some(("requests", "limits")),
        (false, true) => Some(("limits", "requests")),
        _ => None,
    }
}
