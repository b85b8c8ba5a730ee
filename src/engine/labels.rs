//! The labels by which ARC, the hooks and podtailor know their pods. No rule may change them.

use serde_json::Value;

use crate::{
    model::pod::{self, IS_RUNNER_LABEL, Kind, RUNNER_LABEL},
    text::json::Json,
};

pub fn check(arrived: &Value, pod: &Value) -> Result<(), String> {
    first_changed(arrived, pod).map_or(Ok(()), |key| {
        Err(format!(
            "it changes the label {}, by which ARC, the hooks or podtailor know the pod",
            key.escape_debug()
        ))
    })
}

/// The first such label in which `pod` differs from the pod that `arrived`.
fn first_changed<'a>(arrived: &'a Value, pod: &'a Value) -> Option<&'a str> {
    let kind = Kind::of(arrived)?;
    let [before, after] = [arrived, pod].map(|pod| &pod["metadata"]["labels"]);
    let mut keys = (before.entries().chain(after.entries())).map(|(key, _)| key.as_str());
    keys.find(|&key| {
        pod::is_identifying(key)
            && before[key] != after[key]
            && !(before[key].is_null() && may_be_added(key, kind))
    })
}

/// ARC reads its other labels only on runners, and many installations copy them to a job's pods.
fn may_be_added(key: &str, kind: Kind) -> bool {
    !kind.is_runner()
        && ![RUNNER_LABEL, IS_RUNNER_LABEL].contains(&key)
        && !key.starts_with("podtailor.dev/")
}
