//! What a scale set is called, and which file its runners give to the hooks.

use serde_json::Value;

use super::document::{at, kind, text_at};
use crate::{
    model::pod,
    text::{json::Json, yaml::Node},
};

pub const TEMPLATE_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE";

#[derive(Clone, Debug, Default)]
pub struct ScaleSet {
    /// The value of its runners' label. Helm values may leave it to the release's name.
    pub name: Option<String>,
    pub namespace: Option<String>,
}

/// A key of a ConfigMap or Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounted {
    pub kind: &'static str,
    pub name: String,
    pub key: String,
}

/// The keys that may hold the template of a runner with this pod spec: more than one only in a
/// projected volume. None if the runner has no template.
pub fn mounted_template(spec: &Value) -> Result<Vec<Mounted>, String> {
    let mut containers = spec["containers"].items().iter();
    let Some(runner) = containers.find(|container| container["name"] == pod::RUNNER_CONTAINER)
    else {
        return Ok(Vec::new());
    };
    let mut variables = runner["env"].items().iter();
    let Some(variable) = variables.rfind(|variable| variable["name"] == TEMPLATE_VARIABLE) else {
        return Ok(Vec::new());
    };
    if !variable["valueFrom"].is_null() {
        return Err(format!("{TEMPLATE_VARIABLE} comes from `valueFrom`"));
    }
    let path = variable["value"].text();
    if path.is_empty() {
        return Ok(Vec::new());
    }

    // The deepest mount hides the others.
    let mounts = runner["volumeMounts"].items().iter();
    let (mount, rest) = mounts
        .filter_map(|mount| {
            let mount_path = segments(mount["mountPath"].text());
            Some((mount, segments(path).strip_prefix(&*mount_path)?.to_vec()))
        })
        .min_by_key(|(_, rest)| rest.len())
        .ok_or_else(|| format!("{path} is in the runner's image, not in a volume"))?;
    let file = [segments(mount["subPath"].text()), rest].concat().join("/");

    let mut volumes = spec["volumes"].items().iter();
    let volume = volumes.find(|volume| volume["name"] == mount["name"]);
    let sources = volume
        .into_iter()
        .flat_map(|volume| std::iter::once(volume).chain(volume["projected"]["sources"].items()));
    let found: Vec<_> = sources.filter_map(|source| key_of(source, &file)).collect();
    if found.is_empty() {
        return Err(format!("no ConfigMap or Secret provides {path}"));
    }
    Ok(found)
}

fn segments(path: &str) -> Vec<&str> {
    let segments = path.split('/');
    segments.filter(|name| !matches!(*name, "" | ".")).collect()
}

fn key_of(source: &Value, file: &str) -> Option<Mounted> {
    let (kind, source) = [("ConfigMap", "configMap"), ("Secret", "secret")]
        .into_iter()
        .find_map(|(kind, field)| Some((kind, source.get(field)?)))?;
    let key = match source["items"].items() {
        [] => file,
        items => {
            let is_file = |item: &&Value| segments(item["path"].text()) == segments(file);
            items.iter().find(is_file)?["key"].text()
        }
    };
    Some(Mounted {
        kind,
        name: source
            .get("secretName")
            .or(source.get("name"))?
            .text()
            .to_owned(),
        key: key.to_owned(),
    })
}

/// The Helm release that Flux or Argo CD makes, which names the scale set unless its values do.
pub fn release(object: &Node) -> ScaleSet {
    let text = |keys: &[&str]| text_at(object, keys);
    let target = text(&["spec", "targetNamespace"]);
    let sources = at(object, &["spec", "sources"]).map_or(&[][..], Node::items);
    let mut sources = sources.iter().chain(at(object, &["spec", "source"]));
    let default = text(&["metadata", "name"]).map(|name| match &target {
        Some(target) => format!("{target}-{name}"),
        None => name,
    });
    ScaleSet {
        name: text(&["spec", "releaseName"])
            .or_else(|| sources.find_map(|source| text_at(source, &["helm", "releaseName"])))
            .or(default),
        namespace: match kind(object) {
            "Application" => text(&["spec", "destination", "namespace"]),
            _ => target.or_else(|| text(&["metadata", "namespace"])),
        },
    }
}

pub fn named_in_values(values: &Node, release: &ScaleSet) -> ScaleSet {
    // ARC labels runners with the AutoscalingRunnerSet's name. `scaleset.name` is only GitHub's
    // name for it, and so is the last resort.
    let name = text_at(values, &["runnerScaleSetName"])
        .or_else(|| release.name.clone())
        .or_else(|| text_at(values, &["scaleset", "name"]));
    ScaleSet {
        name: name.map(|name| name.replace('_', "-")),
        namespace: text_at(values, &["namespaceOverride"]).or_else(|| release.namespace.clone()),
    }
}
