//! The runner's part.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::{DEFAULT_HOME, Files, LINKS, LINKS_VOLUME, MOUNT, SCRIPT, has_volume, push};
use crate::{
    engine::Subject,
    model::{
        fast_start::{ANNOTATION, DIND_INIT, FastStart, NAME},
        pod,
    },
    text::json::Json,
};

const DIND_VOLUME: &str = "dind-externals";

/// The error is why the runner is left to copy. One with neither the hooks nor dind copies nothing.
pub fn equip(mode: FastStart, runner: &mut Value, subject: &Subject<'_>) -> Result<(), String> {
    let arrived = runner.clone();
    let (own, files) = (
        pod::container(&arrived, pod::RUNNER_CONTAINER),
        Files::of(mode, &arrived),
    );
    let has_hooks = own["env"]
        .items()
        .iter()
        .any(|it| it["name"] == pod::HOOKS_VARIABLE);
    let has_dind = pod::container(&arrived, DIND_INIT).is_object();
    if has_volume(&arrived) || !(has_hooks || has_dind) {
        return Ok(());
    }
    let now = subject
        .now
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    let in_use = subject.stores_in_use.map(|stores| (now, stores));
    let mut init = if has_dind {
        for_dind(runner, &files)?;
        let mount = json!({"name": DIND_VOLUME, "mountPath": LINKS});
        json!({"name": DIND_INIT, "command": files.command(SCRIPT, LINKS, "whole", in_use), "volumeMounts": [mount]})
    } else {
        for_hooks(runner, &files)?;
        let mount = json!({"name": LINKS_VOLUME, "mountPath": LINKS});
        json!({"name": NAME, "command": files.command(SCRIPT, LINKS, "each", in_use), "volumeMounts": [mount]})
    };
    // With the runner's own resources it adds nothing to the pod's, and passes any quota that the runner does.
    for field in ["image", "imagePullPolicy", "resources", "securityContext"]
        .into_iter()
        .filter(|it| !own[it].is_null())
    {
        init[field] = own[field].clone();
    }
    if mode == FastStart::Node {
        // Only root can write to the store, and only here is it writable.
        let capabilities = json!({"drop": ["ALL"], "add": ["DAC_OVERRIDE"]});
        init["securityContext"] = json!({"runAsUser": 0, "runAsNonRoot": false, "allowPrivilegeEscalation": false, "capabilities": capabilities});
        push(
            &mut init,
            "volumeMounts",
            json!({"name": NAME, "mountPath": MOUNT}),
        );
    } else {
        push(&mut init, "volumeMounts", files.mount());
    }
    // The last in line, unless dind's is replaced: an earlier one may prepare the runner's folders.
    let all = runner.make(&["spec", "initContainers"]).make_list();
    match all.iter_mut().find(|it| it["name"] == DIND_INIT) {
        Some(copying) => *copying = init,
        None => all.push(init),
    }
    let pull_policy = own["imagePullPolicy"].as_str().unwrap_or("IfNotPresent");
    push(
        runner.make(&["spec"]),
        "volumes",
        files.volume(subject.namespace, pull_policy),
    );
    *runner.make(&["metadata", "annotations", ANNOTATION]) = json!(mode);
    Ok(())
}

/// Hooks 0.7 copy a link as a link.
fn for_hooks(runner: &mut Value, files: &Files<'_>) -> Result<(), String> {
    let own = pod::container_mut(runner, pod::RUNNER_CONTAINER)
        .ok_or("the pod has no container called runner")?;
    let covers = |mount: &Value| {
        format!("{}/", files.source).starts_with(&format!(
            "{}/",
            mount["mountPath"].text().trim_end_matches('/')
        )) || mount["mountPath"].text().starts_with(&files.source)
    };
    if own["volumeMounts"].items().iter().any(covers) {
        return Err(format!(
            "the runner's {} does not come from its image",
            files.source
        ));
    }
    push(own, "volumeMounts", files.mount());
    push(
        own,
        "volumeMounts",
        json!({"name": LINKS_VOLUME, "mountPath": files.source, "readOnly": true}),
    );
    push(
        runner.make(&["spec"]),
        "volumes",
        json!({"name": LINKS_VOLUME, "emptyDir": {}}),
    );
    Ok(())
}

/// Docker follows a link in the source of a mount, but not one inside it. So the whole folder becomes a link.
fn for_dind(runner: &mut Value, files: &Files<'_>) -> Result<(), String> {
    let (init, source) = (
        pod::container(runner, DIND_INIT),
        format!("{DEFAULT_HOME}/externals"),
    );
    let is_wanted = |mount: &Value| {
        mount["name"] == DIND_VOLUME && mount["mountPath"] == source && mount["subPath"].is_null()
    };
    let is_stock =
        init["command"] == json!(["cp"]) && init["image"] == files.image && files.source == source;
    let users = pod::containers(runner)
        .filter(|it| it["name"] != DIND_INIT)
        .flat_map(|it| it["volumeMounts"].items());
    if !is_stock
        || !users
            .filter(|it| it["name"] == DIND_VOLUME)
            .map(is_wanted)
            .eq([true])
    {
        return Err("dind is not set up as ARC's chart does it".to_owned());
    }
    pod::for_each_container(runner, |container| {
        if let Some(mount) = container
            .items_mut("volumeMounts")
            .iter_mut()
            .find(|it| is_wanted(it))
        {
            mount["mountPath"] = DEFAULT_HOME.into();
            push(container, "volumeMounts", files.mount());
        }
    });
    Ok(())
}
