//! Who gets capacity that is short. Placeholders all have one priority, so the scheduler binds whichever
//! it tries first. A node's placeholders are one pool, so a runner can be released on another's.

use std::sync::Arc;

use super::{pods::Placeholder, world::World};
use crate::{
    jobs::{Gates, RunnerPod},
    model::reservation::State,
};

/// The runner that should be released on `offered`, the placeholder of `owner`, if that is not `owner`.
///
/// The last of the runners that have a node gives way to the first of those that have none, the last
/// but one to the second, and so on. So several offers at once go to different runners.
pub fn ahead_of<'w>(
    owner: &RunnerPod,
    offered: &Placeholder,
    world: &'w World,
) -> Option<&'w Arc<RunnerPod>> {
    let has_node = |runner: &RunnerPod| {
        let mut own = world.placeholders_of(&runner.pod.uid);
        own.any(|it| {
            it.pod.node.is_some() && it.shape == offered.shape && it.requests == offered.requests
        })
    };
    let mut waiting: Vec<_> = (world.refused_placeholders(&offered.shape))
        .filter(|refused| offered.requests.covers(&refused.requests))
        .filter_map(|refused| world.by_uid(&refused.runner_uid))
        .filter(|it| it.state == State::Waiting && it.gates == Gates::OursAlone)
        .filter(|it| it.pod.place_in_line() < owner.pod.place_in_line())
        .filter(|it| !world.shortages.contains_key(&it.pod.uid) && !has_node(it))
        .collect();
    if waiting.is_empty() {
        return None;
    }
    let order = |runner: &RunnerPod| (runner.pod.place_in_line(), runner.pod.key.clone());
    waiting.sort_by_cached_key(|runner| order(runner));
    let behind = (world.gated_runners()).filter(|it| order(it) > order(owner) && has_node(it));
    waiting.get(behind.count()).copied()
}
