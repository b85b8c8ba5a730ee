//! The workflow pod's part. It follows what its runner got, whatever the rules say now.

use serde_json::{Value, json};

use super::{Files, LINKS, LINKS_VOLUME, SCRIPT, has_volume, push};
use crate::{
    engine::Subject,
    model::{
        fast_start::{FastStart, NAME},
        pod,
    },
    text::json::Json,
};

const IN_JOB: &str = "/__e";
/// Hooks 0.8 fill a volume in this init container, with this command.
const FS_INIT: &str = "fs-init";
const MOVE: &str = "mv /home/runner/externals/* /mnt/externals/";
/// The user of GitHub's runner image, which alone can read its home.
const RUNNER_USER: u32 = 1001;

/// The error is why the pod is left to copy.
pub fn follow(pod: &mut Value, subject: &Subject<'_>) -> Result<(), String> {
    let Some((facts, mode)) =
        (subject.facts.runner.known()).and_then(|it| Some((it, it.fast_start?)))
    else {
        return Ok(());
    };
    let Some(runner) = subject
        .runner_pod()
        .filter(|it| has_volume(it) && !has_volume(pod))
    else {
        return Ok(());
    };
    let files = Files::of(mode, runner);
    let is_externals = |mount: &Value| mount["mountPath"] == IN_JOB;
    let mut mounts = pod::container(pod, pod::JOB_CONTAINER)["volumeMounts"]
        .items()
        .iter();
    let shares_work_volume = mounts.any(|it| is_externals(it) && it["subPath"] == "externals");
    let is_beside_runner =
        pod::held_to(pod).is_some_and(|node| facts.node.as_deref() == Some(node));
    let result = match (shares_work_volume, is_beside_runner) {
        (true, true) => Ok(()),
        (true, false) => {
            link_for_itself(pod, &files, runner);
            Ok(())
        }
        (false, _) => replace_fs_init(pod, &files),
    };
    // Even a pod that is left to copy may have been given the runner's links.
    pod::for_each_container(pod, |container| {
        if container["volumeMounts"].items().iter().any(is_externals) {
            push(container, "volumeMounts", files.mount());
        }
    });
    push(
        pod.make(&["spec"]),
        "volumes",
        files.volume(&facts.namespace, "IfNotPresent"),
    );
    let needs_image = mode == FastStart::Image || !(shares_work_volume && is_beside_runner);
    let secrets = runner["spec"]["imagePullSecrets"].items().iter();
    for secret in secrets.filter(|_| needs_image && facts.namespace == subject.namespace) {
        if !pod["spec"]["imagePullSecrets"].items().contains(secret) {
            push(pod.make(&["spec"]), "imagePullSecrets", secret.clone());
        }
    }
    result
}

/// The rest of its command makes the job's folders, as a user who must own them.
fn replace_fs_init(pod: &mut Value, files: &Files<'_>) -> Result<(), String> {
    let init = (pod.make(&["spec"]).items_mut("initContainers").iter_mut())
        .find(|it| it["name"] == FS_INIT);
    let stock = init.and_then(|init| match init["command"].items() {
        [shell, flag, script] if shell == "sh" && flag == "-c" && script.text().contains(MOVE) => {
            Some((script.text().replace(MOVE, "true"), init))
        }
        _ => None,
    });
    let (rest, init) = stock.ok_or("the pod is not shaped as hooks 0.7 or 0.8 make it")?;
    init["command"] = files.command(
        &format!("{rest} || exit\n{SCRIPT}"),
        "/mnt/externals",
        "each",
        None,
    );
    (init["image"], init["imagePullPolicy"]) = (files.image.into(), "IfNotPresent".into());
    push(init, "volumeMounts", files.mount());
    Ok(())
}

/// On another node, the runner's links may lead nowhere.
fn link_for_itself(pod: &mut Value, files: &Files<'_>, runner: &Value) {
    let own = pod::container(runner, pod::RUNNER_CONTAINER);
    let mut security = own["securityContext"].clone();
    let users = [&security, &runner["spec"]["securityContext"]].map(|it| it["runAsUser"].clone());
    *security.make(&["runAsUser"]) = users
        .into_iter()
        .find(Value::is_number)
        .unwrap_or(RUNNER_USER.into());
    let init = json!({
        "name": NAME, "image": files.image, "imagePullPolicy": "IfNotPresent",
        "command": files.command(SCRIPT, LINKS, "each", None),
        "volumeMounts": [files.mount(), {"name": LINKS_VOLUME, "mountPath": LINKS}],
        "resources": pod::container(pod, pod::JOB_CONTAINER)["resources"], "securityContext": security,
    });
    pod::for_each_container(pod, |container| {
        for mount in container
            .items_mut("volumeMounts")
            .iter_mut()
            .filter(|it| it["mountPath"] == IN_JOB)
        {
            *mount = json!({"name": LINKS_VOLUME, "mountPath": IN_JOB, "readOnly": true});
        }
    });
    push(pod.make(&["spec"]), "initContainers", init);
    push(
        pod.make(&["spec"]),
        "volumes",
        json!({"name": LINKS_VOLUME, "emptyDir": {}}),
    );
}
