//! What podtailor changes besides the rules, folded into a line each so that the diff shows what the rules did.

use serde_json::Value;

use crate::{model::pod, text::json::Json};

/// Makes each repair in `old` too, which takes it out of a diff with `new`, and returns a line for it.
pub fn fold(old: &mut Value, new: &Value) -> Vec<String> {
    let changed = |old: &Value, field: &str| old["spec"][field] != new["spec"][field];
    let mut lines = Vec::new();
    if changed(old, "serviceAccountName")
        && new["spec"]["serviceAccount"] == new["spec"]["serviceAccountName"]
    {
        *old.make(&["spec", "serviceAccount"]) = new["spec"]["serviceAccount"].clone();
        if new["spec"]["serviceAccount"].is_null() {
            old.make(&["spec"]).unset("serviceAccount");
        }
        lines.push(
            "serviceAccount, the old spelling of serviceAccountName, is set to match".to_owned(),
        );
    }
    let is_token = |entry: &Value| pod::is_token_volume(entry["name"].text());
    let has_token = |pod: &Value| pod["spec"]["volumes"].items().iter().any(is_token);
    if has_token(old) && !has_token(new) {
        old.make(&["spec"])
            .retain_items("volumes", |volume| !is_token(volume));
        pod::for_each_container(old, |container| {
            container.retain_items("volumeMounts", |mount| !is_token(mount));
        });
        lines.push("the token volume and its mounts are removed, so that the API server decides again whether to mount one".to_owned());
    }
    for (class, derived) in [
        ("priorityClassName", &["priority", "preemptionPolicy"][..]),
        ("runtimeClassName", &["overhead"]),
    ] {
        let is_gone = |field: &&str| {
            changed(old, class) && changed(old, field) && new["spec"][field].is_null()
        };
        let gone: Vec<_> = derived.iter().copied().filter(is_gone).collect();
        for field in &gone {
            old.make(&["spec"]).unset(field);
        }
        if !gone.is_empty() {
            lines.push(format!(
                "the API server will work out {} again, from the new {class}",
                gone.join(" and ")
            ));
        }
    }
    lines
}
