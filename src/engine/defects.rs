//! Results that the API server would reject without saying which rule is to blame.
//!
//! The messages name keys and never values, since they are logged.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::{
    model::{names, pod, quantity::Quantity},
    text::json::Json,
};

const NAME_RULE: &str = "at most 63 lower-case letters, digits and `-`";

pub fn of(pod: &Value, arrived: &Value) -> HashSet<String> {
    let mut found = HashSet::new();
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    for field in ["name", "namespace"]
        .into_iter()
        .filter(|field| metadata[field] != arrived["metadata"][field])
    {
        found.insert(format!("the pod's {field} cannot be changed"));
    }
    for (section, labels) in [
        ("label", &metadata["labels"]),
        ("nodeSelector", &spec["nodeSelector"]),
    ] {
        for (key, value) in labels.entries() {
            if !names::is_label_key(key) || !value.as_str().is_some_and(names::is_label_value) {
                found.insert(format!(
                    "the {section} {key} is not valid: {}",
                    names::LABEL_VALUE_RULE
                ));
            }
        }
    }
    for (key, _) in metadata["annotations"]
        .entries()
        .filter(|(key, _)| !names::is_label_key(&key.to_ascii_lowercase()))
    {
        found.insert(format!(
            "the annotation {key} is not valid: {}",
            names::LABEL_KEY_RULE
        ));
    }
    for field in [
        "serviceAccountName",
        "priorityClassName",
        "runtimeClassName",
    ] {
        if !spec[field].text().is_empty() && !names::is_dns_subdomain(spec[field].text()) {
            found.insert(format!(
                "{field} is not a valid name: lower-case letters, digits, `-` and `.`"
            ));
        }
    }
    if spec["containers"].items().is_empty() {
        found.insert("the pod has no containers left".to_owned());
    }
    for toleration in spec["tolerations"].items() {
        found
            .extend(of_toleration(toleration).map(|defect| {
                format!("the toleration of {:?} {defect}", toleration["key"].text())
            }));
    }
    let volumes = unique_names("volume", spec["volumes"].items(), &mut found);
    for volume in spec["volumes"]
        .items()
        .iter()
        .filter(|volume| volume.entries().count() > 2)
    {
        found.insert(format!(
            "the volume {} has more than one source",
            volume["name"].text()
        ));
    }
    unique_names("container", pod::containers(pod), &mut found);
    for container in pod::containers(pod) {
        of_container(container, &volumes, &mut |defect| {
            found.insert(format!("container {} {defect}", container["name"].text()));
        });
    }
    found
}

/// Kubernetes overcommits neither devices nor huge pages.
pub fn must_equal_limit(resource: &str) -> bool {
    pod::is_device(resource) || resource.starts_with("hugepages-")
}

fn unique_names<'a>(
    noun: &str,
    items: impl IntoIterator<Item = &'a Value>,
    found: &mut HashSet<String>,
) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    for name in items.into_iter().map(|item| item["name"].text()) {
        if !names::is_dns_label(name) {
            found.insert(format!("{name:?} is not a valid {noun} name: {NAME_RULE}"));
        }
        if !seen.insert(name) {
            found.insert(format!("there is more than one {noun} called {name}"));
        }
    }
    seen
}

fn of_toleration(toleration: &Value) -> Option<&'static str> {
    let exists = toleration["operator"] == "Exists";
    if exists && !toleration["value"].text().is_empty() {
        Some("has a value, which operator: Exists does not take")
    } else if !exists && toleration["key"].text().is_empty() {
        Some("has no key, which needs operator: Exists")
    } else if !toleration["tolerationSeconds"].is_null() && toleration["effect"] != "NoExecute" {
        Some("has tolerationSeconds, which needs effect: NoExecute")
    } else {
        None
    }
}

fn of_container(container: &Value, volumes: &BTreeSet<&str>, report: &mut impl FnMut(String)) {
    if container["image"].text().is_empty() {
        report(format!(
            "has no image; to change a container only where it exists, call it ${}",
            container["name"].text()
        ));
    }
    for mount in container["volumeMounts"]
        .items()
        .iter()
        .chain(container["volumeDevices"].items())
    {
        if !volumes.contains(mount["name"].text()) {
            report(format!(
                "mounts the volume {:?}, which the pod does not have",
                mount["name"].text()
            ));
        }
    }
    for variable in container["env"].items() {
        if variable.get("valueFrom").is_some_and(Value::is_object)
            && !variable["value"].text().is_empty()
        {
            report(format!(
                "has both value and valueFrom for {}",
                variable["name"].text()
            ));
        }
    }
    let resources = &container["resources"];
    for (resource, limit) in resources["limits"].entries() {
        let Some(limit) = Quantity::of(limit) else {
            continue;
        };
        match Quantity::of(&resources["requests"][resource]) {
            _ if pod::is_device(resource) && !limit.is_whole() => {
                report(format!("asks for part of a {resource}"));
            }
            Some(request) if request > limit => {
                report(format!("requests more {resource} than its limit"));
            }
            Some(request) if request < limit && must_equal_limit(resource) => {
                report(format!("must request as much {resource} as its limit"));
            }
            _ => {}
        }
    }
}
