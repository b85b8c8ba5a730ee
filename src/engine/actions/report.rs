//! Giving a runner podtailor's job hooks.

use serde_json::{Value, json};

use crate::{
    engine::Subject,
    model::{
        pod,
        report::{
            AUDIENCE, CA_ANNOTATION, Endpoint, GIVE_UP_ANNOTATION, SCRIPT_ANNOTATION, VOLUME,
        },
    },
    rules::Equipment,
    text::json::Json,
};

const SCRIPT: &str = include_str!("report/hook.js");
/// Not under /var/run, which dind's chart covers with a volume.
const FOLDER: &str = "/podtailor/report";

/// The error is why the runner goes without.
pub fn equip(wanted: Equipment, runner: &mut Value, subject: &Subject<'_>) -> Result<(), String> {
    if wanted.report != Some(true) && wanted.give_up_after.is_none() {
        return Ok(());
    }
    let needs = || {
        format!(
            "podtailor needs --reports, --runner-namespace={} and its Service's port `reports`",
            subject.namespace
        )
    };
    let endpoint = subject.reports.ok_or_else(needs)?;
    if let Some(patience) = wanted.give_up_after {
        *runner.make(&["metadata", "annotations", GIVE_UP_ANNOTATION]) =
            patience.as_secs().to_string().into();
    }
    let is_done = runner["spec"]["volumes"]
        .items()
        .iter()
        .any(|it| it["name"] == VOLUME);
    if wanted.report != Some(true) || is_done {
        return Ok(());
    }
    let container = pod::container_mut(runner, pod::RUNNER_CONTAINER)
        .ok_or("the pod has no container called runner")?;
    add_hooks(container, endpoint);
    let file = |path: &str, annotation: &str| json!({"path": path, "fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.annotations['{annotation}']")}});
    let files = [
        file("started.js", SCRIPT_ANNOTATION),
        file("completed.js", SCRIPT_ANNOTATION),
        file("ca.crt", CA_ANNOTATION),
    ];
    let token = json!({"serviceAccountToken": {"path": "token", "audience": AUDIENCE, "expirationSeconds": 3600}});
    let volume = json!({"name": VOLUME, "projected": {"sources": [{"downwardAPI": {"items": files}}, token]}});
    runner.make(&["spec", "volumes"]).make_list().push(volume);
    *runner.make(&["metadata", "annotations", SCRIPT_ANNOTATION]) = SCRIPT.into();
    *runner.make(&["metadata", "annotations", CA_ANNOTATION]) =
        endpoint.authorities.as_str().into();
    Ok(())
}

fn add_hooks(container: &mut Value, endpoint: &Endpoint) {
    let may_come_from_elsewhere = container["envFrom"][0].is_object();
    let env = container.make(&["env"]).make_list();
    for phase in ["STARTED", "COMPLETED"] {
        // The runner's own hook moves to a variable from which the script runs it.
        let (name, own) = (
            format!("ACTIONS_RUNNER_HOOK_JOB_{phase}"),
            format!("PODTAILOR_OWN_HOOK_{phase}"),
        );
        if may_come_from_elsewhere && env.iter().all(|it| it["name"] != name) {
            env.push(json!({"name": own, "value": format!("$({name})")}));
        }
        for variable in env.iter_mut().filter(|it| it["name"] == name) {
            variable["name"] = own.as_str().into();
        }
        env.push(
            json!({"name": name, "value": format!("{FOLDER}/{}.js", phase.to_ascii_lowercase())}),
        );
    }
    env.push(json!({"name": "PODTAILOR_REPORTS_ADDRESS", "value": endpoint.address}));
    env.push(json!({"name": "PODTAILOR_REPORTS_NAME", "value": endpoint.name}));
    let mount = json!({"name": VOLUME, "mountPath": FOLDER, "readOnly": true});
    container.make(&["volumeMounts"]).make_list().push(mount);
}
