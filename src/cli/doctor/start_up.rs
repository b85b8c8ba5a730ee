//! Can the cluster serve `fastStart`, and does anything else slow the hooks?

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use semver::Version;
use serde_json::json;

use super::{Error, dry_run, installation::Installation, report::Finding};
use crate::{
    model::{
        fast_start::{FastStart, THROTTLED, is_throttled},
        pod,
    },
    rules::RuleSet,
    text::json::Json,
};

const NODES_NAMED: usize = 5;

pub async fn check(found: &Installation, rules: &RuleSet) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for ((namespace, name), runner) in &found.runners.scale_sets {
        let own = pod::container(runner, pod::RUNNER_CONTAINER);
        if is_throttled(own)
            && own["env"]
                .items()
                .iter()
                .any(|it| it["name"] == pod::HOOKS_VARIABLE)
        {
            findings.push(Finding::warning(
                format!("{namespace}/{name}: {THROTTLED}"),
                "Remove the runner's CPU limit, or raise it to 1.",
            ));
        }
    }
    let mut tried = Vec::new();
    for rule in rules.all() {
        let Some(mode) = rule.equipment.fast_start else {
            continue;
        };
        for namespace in found.runners.reached_by(rule).map(ResourceExt::name_any) {
            if !tried.contains(&(mode, namespace.clone())) {
                findings.push(volume(found, mode, &namespace).await?);
                tried.push((mode, namespace));
            }
        }
    }
    if tried.iter().any(|(mode, _)| *mode == FastStart::Image) {
        findings.push(runtimes(found).await?);
    }
    Ok(findings)
}

async fn volume(found: &Installation, mode: FastStart, namespace: &str) -> Result<Finding, Error> {
    let (kind, source, fix) = match mode {
        FastStart::Image => (
            "image",
            json!({"reference": "podtailor-doctor"}),
            "Use Kubernetes 1.35, or 1.33 with the feature gate ImageVolume. Or use `fastStart: node`.",
        ),
        FastStart::Node => (
            "hostPath",
            json!({"path": "/var/lib/podtailor"}),
            "Allow hostPath volumes in the namespace, or use `fastStart: image`.",
        ),
    };
    let mut pod = dry_run::restricted_pod();
    pod["spec"]["volumes"] = json!([{"name": "externals", kind: source}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "externals", "mountPath": "/externals", "subPath": "externals"}]);
    let cause = match dry_run::submit::<Pod>(found, namespace, &pod).await? {
        Ok(stored) if stored.data["spec"]["volumes"][0][kind].is_null() => {
            "the API server drops them".to_owned()
        }
        Err(refusal) if !refusal.message.contains(" quota: ") => refusal.message,
        _ => {
            return Ok(Finding::pass(format!(
                "pods in {namespace} can have {kind} volumes"
            )));
        }
    };
    Ok(Finding::failure(
        format!("fastStart needs {kind} volumes in {namespace}: {cause}"),
        fix,
    ))
}

async fn runtimes(found: &Installation) -> Result<Finding, Error> {
    let nodes = Api::<Node>::all(found.client.clone())
        .list(&ListParams::default())
        .await;
    let lacking = nodes
        .map_err(Error::during("list nodes"))?
        .into_iter()
        .filter_map(|node| {
            let runtime = &node
                .status
                .as_ref()?
                .node_info
                .as_ref()?
                .container_runtime_version;
            (!has_image_volumes(runtime)).then(|| format!("{} ({runtime})", node.name_any()))
        });
    let lacking: Vec<_> = lacking.collect();
    Ok(match lacking.len() {
        0 => Finding::pass("every node's runtime can mount an image"),
        count => Finding::warning(
            format!(
                "the runtime of {count} of the nodes cannot mount an image: {}",
                lacking[..count.min(NODES_NAMED)].join(", ")
            ),
            "Keep runners and jobs with `fastStart: image` on nodes with containerd 2.1 or CRI-O 1.33.",
        ),
    })
}

/// `runtime` is as in `containerd://2.1.4-k3s1`.
fn has_image_volumes(runtime: &str) -> bool {
    let (name, version) = runtime.split_once("://").unwrap_or_default();
    let version = Version::parse(version.trim_start_matches('v')).map(|it| (it.major, it.minor));
    version.is_ok_and(|version| version >= if name == "cri-o" { (1, 33) } else { (2, 1) })
        && name != "docker"
}
