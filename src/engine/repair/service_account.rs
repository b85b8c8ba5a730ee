//! The token that the API server mounted belongs to a decision about the old service account.
//! Without it, the plugin decides again.

use serde_json::Value;

use crate::{model::pod, patch::writes::Writes, text::json::Json};

const NAME: &str = "serviceAccountName";
/// The old spelling, which the API server falls back on.
const ALIAS: &str = "serviceAccount";
const AUTOMOUNT: &str = "automountServiceAccountToken";

/// Copies whichever spelling the last rule wrote to the other, so that a later rule's wins under either.
pub fn align_spellings(pod: &mut Value, writes: &Writes, mark: usize) {
    if pod["spec"][NAME] == pod["spec"][ALIAS] {
        return;
    }
    let (written, other) = if writes.since(mark, "/spec/serviceAccountName") {
        (NAME, ALIAS)
    } else if writes.since(mark, "/spec/serviceAccount") {
        (ALIAS, NAME)
    } else {
        return;
    };
    let spec = pod.make(&["spec"]);
    match spec[written].clone() {
        Value::Null => drop(spec.unset(other)),
        account => *spec.make(&[other]) = account,
    }
    writes.note(&["spec", other]);
}

pub fn repair(pod: &mut Value, arrived: &Value) {
    let (spec, before) = (&pod["spec"], &arrived["spec"]);
    if spec[NAME] != before[NAME] || (spec[AUTOMOUNT] == false && before[AUTOMOUNT] != false) {
        remove_token(pod, arrived);
    }
}

fn remove_token(pod: &mut Value, arrived: &Value) {
    let names = arrived["spec"]["volumes"]
        .items()
        .iter()
        .map(|volume| volume["name"].text());
    for token in names.filter(|name| pod::is_token_volume(name)) {
        pod.make(&["spec"])
            .retain_items("volumes", |volume| volume["name"] != token);
        pod::for_each_container(pod, |container| {
            container.retain_items("volumeMounts", |mount| mount["name"] != token);
        });
    }
}
