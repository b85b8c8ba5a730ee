//! The token that the API server mounted belongs to a decision about the old service account.
//! Without it, the plugin decides again.

use serde_json::Value;

use crate::{model::pod, text::json::Json};

const NAME: &str = "serviceAccountName";
/// The old spelling, which the API server falls back on.
const ALIAS: &str = "serviceAccount";
const AUTOMOUNT: &str = "automountServiceAccountToken";

pub fn repair(pod: &mut Value, arrived: &Value) {
    let (spec, before) = (pod.make(&["spec"]), &arrived["spec"]);
    let changed = [NAME, ALIAS]
        .into_iter()
        .find(|field| spec[field] != before[field])
        .map(|field| spec[field].clone());
    if let Some(account) = &changed {
        for field in [NAME, ALIAS] {
            match account {
                Value::Null => drop(spec.unset(field)),
                _ => *spec.make(&[field]) = account.clone(),
            }
        }
    }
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
