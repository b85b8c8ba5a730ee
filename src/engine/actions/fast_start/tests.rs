use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use super::*;
use crate::engine::tests::{Seen, built_in, parse, run, with_runner};

fn equipped(mode: &str, runner: &Value) -> Seen {
    run(
        &format!("[{{name: fast, fastStart: {mode}}}]"),
        runner,
        with_runner(),
    )
}

/// With no rule at all.
fn workflow_of(runner: &Value, pod: &Value) -> Seen {
    let mut given = with_runner();
    given.objects = vec![runner.clone()];
    run("[]", pod, given)
}

fn mounts(container: &Value) -> Vec<(&str, bool)> {
    let own = container["volumeMounts"]
        .items()
        .iter()
        .filter(|it| it["name"].text().starts_with(NAME));
    own.map(|it| (it["mountPath"].text(), it["readOnly"] == true))
        .collect()
}

#[test]
fn a_workflow_pod_follows_its_runner_and_can_only_read() {
    for mode in ["image", "node"] {
        let runner = equipped(mode, &built_in("runner")).result.unwrap();
        assert_eq!(equipped(mode, &runner).result.unwrap(), runner);
        assert_eq!(
            mounts(&runner["spec"]["containers"][0]),
            [(MOUNT, true), ("/home/runner/externals", true)]
        );
        for hooks in ["workflow-0.7", "workflow-0.8"] {
            let pod = workflow_of(&runner, &built_in(hooks));
            assert_eq!(mounts(pod.job()), [(MOUNT, true)]);
            assert!(pod.warnings.is_empty() && !pod.spec().to_string().contains("mv /home"));
            assert_eq!(
                workflow_of(&built_in("runner"), &built_in(hooks)).result,
                Ok(built_in(hooks))
            );
        }
        let mut elsewhere = built_in("workflow-0.7");
        elsewhere["spec"].unset("nodeName");
        assert_eq!(
            mounts(workflow_of(&runner, &elsewhere).job()),
            [("/__e", true), (MOUNT, true)]
        );
    }
}

#[test]
fn a_pod_of_another_shape_is_left_to_copy() {
    let mut pod = built_in("workflow-0.8");
    pod["spec"]["initContainers"][0]["command"] = json!(["prepare"]);
    let seen = workflow_of(&equipped("node", &built_in("runner")).result.unwrap(), &pod);
    assert!(seen.warns("left to copy"));
    assert_eq!(seen.spec()["initContainers"], pod["spec"]["initContainers"]);
}

#[test]
fn dind_gets_a_link_in_place_of_its_copy() {
    let mut runner = built_in("runner");
    runner["spec"] = parse(
        "
initContainers:
- {name: init-dind-externals, image: r, command: [cp], args: [-r], volumeMounts: [{name: dind-externals, mountPath: /home/runner/tmpDir}]}
- {name: dind, image: d, restartPolicy: Always, volumeMounts: [{name: dind-externals, mountPath: /home/runner/externals}]}
containers: [{name: runner, image: r}]
volumes: [{name: dind-externals, emptyDir: {}}]",
    );
    let seen = equipped("image", &runner);
    let [init, dind] = seen.spec()["initContainers"].items() else {
        panic!("{seen:?}")
    };
    assert!(init["command"][0] == "sh" && init["args"].is_null());
    assert_eq!(
        (dind["volumeMounts"][0]["mountPath"].text(), mounts(dind)),
        ("/home/runner", vec![(MOUNT, true)])
    );
}

/// Runs the script in `root`, which has the image's `externals` and the node's `stores`. Returns where the link leads.
fn start(root: &Path, name: &str, admitted: u64, in_use: &str) -> impl FnOnce() -> String + use<> {
    let target = root.join(name);
    fs::create_dir(&target).unwrap();
    let script = SCRIPT
        .replace(MOUNT, root.join("stores").to_str().unwrap())
        .replace("/dev/termination-log", "/dev/null");
    let mut command = Command::new("sh");
    command
        .args(["-c", &script, "podtailor", "node"])
        .arg(root.join("externals"))
        .arg(&target);
    let mut child = command
        .args(["each", "runner:latest", &admitted.to_string(), in_use])
        .spawn()
        .unwrap();
    move || {
        assert!(child.wait().unwrap().success());
        assert!(target.join("node20/node").is_file());
        let link = fs::read_link(target.join("node20")).unwrap_or_default();
        link.iter()
            .rev()
            .nth(2)
            .unwrap_or_default()
            .to_str()
            .unwrap()
            .to_owned()
    }
}

#[test]
fn a_store_is_whole_is_shared_follows_its_image_and_goes_when_unused() {
    let dir = tempfile::tempdir().unwrap();
    let (root, stores) = (dir.path(), dir.path().join("stores"));
    fs::create_dir_all(root.join("externals/node20")).unwrap();
    fs::write(root.join("externals/node20/node"), "1").unwrap();
    assert_eq!(start(root, "no-store", 0, "")(), "", "it copies");

    fs::create_dir_all(stores.join(".new-killed/files")).unwrap();
    let together = ["a", "b", "c"]
        .map(|name| start(root, name, 0, ""))
        .map(|end| end());
    assert!(
        together
            .iter()
            .all(|it| it.len() == 32 && *it == together[0])
    );

    fs::write(root.join("externals/node20/node"), "22").unwrap();
    let later = (SystemTime::now() + Duration::from_hours(48))
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let moved = start(root, "moved", later, &together[0])();
    assert_ne!(moved, together[0]);
    assert_eq!(fs::read_dir(&stores).unwrap().count(), 2);
    start(root, "last", later, "")();
    assert!(
        fs::read_dir(&stores)
            .unwrap()
            .map(|it| it.unwrap().file_name())
            .eq([&*moved])
    );
}
