//! Results that the API server would reject, or that could never run a job, and the rule to blame for each.
//!
//! The messages name keys and amounts, and never other values, since they are logged.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Subject,
    journal::{self, Journal},
};
use crate::{
    model::{
        names,
        pod::{self, Kind},
        quantity::Quantity,
    },
    patch::writes,
    rules::Rule,
    text::json::Json,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InvalidField {
    pub message: String,
    /// The values that are wrong, or that contradict each other, as [`writes`] spells their paths.
    paths: Vec<String>,
    /// A container lacks its image, or a mount its volume, which another rule could add.
    pub is_a_lack: bool,
}

impl InvalidField {
    /// The last rule to write one of the paths, with a cause that names the others.
    pub fn blame<'r>(&self, journal: &Journal<'r>) -> Option<(&'r Rule, String)> {
        let ranks: BTreeSet<_> = (self.paths.iter())
            .filter_map(|path| {
                journal
                    .writes
                    .last_writer(path)
                    .or_else(|| creator(path, journal))
            })
            .collect();
        let mut rules: Vec<_> = ranks
            .into_iter()
            .filter_map(|rank| journal.rule(rank))
            .collect();
        let last = rules.pop().or_else(|| journal.applied().next_back())?;
        // A tenant's rule that took part is named when it fails in the operator's place.
        rules.retain(|rule| rule.owner == last.owner);
        let mut cause = self.message.clone();
        if !rules.is_empty() {
            cause = format!("{cause} (see also {})", journal::rule_names(&rules));
        }
        Some((last, cause))
    }
}

/// The first rule to write into a container, for a field of it that no rule wrote.
fn creator(path: &str, journal: &Journal<'_>) -> Option<usize> {
    let container = path.strip_suffix("/image")?;
    journal.writes.writers(container).first().copied()
}

pub fn of(pod: &Value, subject: &Subject<'_>) -> BTreeSet<InvalidField> {
    let mut found = Found::default();
    found.in_metadata(pod, subject.pod);
    if subject.kind == Some(Kind::BusyRunner) {
        found.in_running_pod(pod, subject.pod);
    }
    for (message, path) in super::actions::placement::fit::mismatches(pod, subject) {
        found.add(message, &[&path]);
    }
    let spec = &pod["spec"];
    found.in_labels("nodeSelector", ["spec", "nodeSelector"], pod);
    for field in [
        "serviceAccountName",
        "priorityClassName",
        "runtimeClassName",
    ] {
        if !spec[field].text().is_empty() && !names::is_dns_subdomain(spec[field].text()) {
            let message = format!("{field} is not a valid name: {}", names::SUBDOMAIN_RULE);
            found.add(message, &[&["spec", field]]);
        }
    }
    let (containers, main) = (
        spec["containers"].items(),
        subject.main_container()["name"].text(),
    );
    if containers.is_empty() {
        found.add(
            "the pod has no containers left".to_owned(),
            &[&["spec", "containers"]],
        );
    } else if !main.is_empty() && !containers.iter().any(|container| container["name"] == main) {
        let message = format!("the container {main} was removed, and nothing can run without it");
        found.add(message, &[&["spec", "containers", main, "name"]]);
    }
    for toleration in spec["tolerations"].items() {
        if let Some(field) = pod::toleration_problem(toleration) {
            let key = toleration["key"].as_str();
            let message = format!("the toleration of {:?} {field}", key.unwrap_or_default());
            found.add(message, &[&["spec", "tolerations", key.unwrap_or("-")]]);
        }
    }
    let volumes = found.unique_names("volume", &["volumes"], spec);
    for volume in spec["volumes"]
        .items()
        .iter()
        .filter(|volume| volume.entries().count() > 2)
    {
        let name = volume["name"].text();
        found.add(
            format!("the volume {name} has more than one source"),
            &[&["spec", "volumes", name]],
        );
    }
    found.unique_names("container", &pod::CONTAINER_LISTS, spec);
    for list in pod::CONTAINER_LISTS {
        for container in spec[list].items() {
            found.in_container(list, container, &volumes);
        }
    }
    found.0
}

#[derive(Default)]
struct Found(BTreeSet<InvalidField>);

impl Found {
    fn add(&mut self, message: String, paths: &[&[&str]]) {
        self.insert(message, paths, false);
    }

    fn insert(&mut self, message: String, paths: &[&[&str]], is_a_lack: bool) {
        let paths = paths
            .iter()
            .map(|keys| writes::path(keys.iter().copied()))
            .collect();
        self.0.insert(InvalidField {
            message,
            paths,
            is_a_lack,
        });
    }

    fn in_metadata(&mut self, pod: &Value, arrived: &Value) {
        let metadata = &pod["metadata"];
        for field in ["name", "namespace"] {
            if metadata[field] != arrived["metadata"][field] {
                self.add(
                    format!("the pod's {field} cannot be changed"),
                    &[&["metadata", field]],
                );
            }
        }
        self.in_labels("label", ["metadata", "labels"], pod);
        for (key, _) in metadata["annotations"].entries() {
            if !names::is_label_key(&key.to_ascii_lowercase()) {
                let message = format!(
                    "the annotation {key} is not valid: {}",
                    names::LABEL_KEY_RULE
                );
                self.add(message, &[&["metadata", "annotations", key]]);
            }
        }
    }

    fn in_labels(&mut self, noun: &str, [section, field]: [&str; 2], pod: &Value) {
        for (key, value) in pod[section][field].entries() {
            if !names::is_label_key(key) || !value.as_str().is_some_and(names::is_label_value) {
                let message = format!("the {noun} {key} is not valid: {}", names::LABEL_VALUE_RULE);
                self.add(message, &[&[section, field, key]]);
            }
        }
    }

    fn in_running_pod(&mut self, pod: &Value, arrived: &Value) {
        let (metadata, before) = (&pod["metadata"], &arrived["metadata"]);
        let limit = || "only the labels and annotations of a busy runner can change".to_owned();
        if pod["spec"] != arrived["spec"] {
            self.add(limit(), &[&["spec"]]);
        }
        for (field, _) in metadata.entries().chain(before.entries()) {
            let (now, before) = (&metadata[field], &before[field]);
            if field != "labels" && field != "annotations" && now != before {
                self.add(limit(), &[&["metadata", field]]);
            }
            for (key, _) in now.entries().chain(before.entries()) {
                if pod::is_identifying(key) && now[key] != before[key] {
                    let message = format!("{key} is reserved for ARC and podtailor");
                    self.add(message, &[&["metadata", field, key]]);
                }
            }
        }
    }

    fn unique_names<'a>(
        &mut self,
        noun: &str,
        lists: &[&'a str],
        spec: &'a Value,
    ) -> BTreeMap<&'a str, &'a str> {
        let mut seen = BTreeMap::new();
        for list in lists {
            for name in spec[list].items().iter().map(|item| item["name"].text()) {
                let own = ["spec", list, name];
                if !names::is_dns_label(name) {
                    let message = format!(
                        "{name:?} is not a valid {noun} name: {}",
                        names::DNS_LABEL_RULE
                    );
                    self.add(message, &[&own]);
                }
                if let Some(other) = seen.insert(name, *list) {
                    let message = format!("there is more than one {noun} called {name}");
                    self.add(message, &[&own, &["spec", other, name]]);
                }
            }
        }
        seen
    }

    fn in_container(&mut self, list: &str, container: &Value, volumes: &BTreeMap<&str, &str>) {
        let name = container["name"].text();
        if container["image"].text().is_empty() {
            let message = format!(
                "container {name} has no image; to change a container only where it exists, call it ${name}"
            );
            self.insert(message, &[&["spec", list, name, "image"]], true);
        }
        for (field, key) in [
            ("volumeMounts", "mountPath"),
            ("volumeDevices", "devicePath"),
        ] {
            for mount in container[field].items() {
                let volume = mount["name"].text();
                if !volumes.contains_key(volume) {
                    let message = format!(
                        "container {name} mounts the volume {volume:?}, which the pod does not have"
                    );
                    let own = ["spec", list, name, field, mount[key].text()];
                    self.insert(message, &[&own, &["spec", "volumes", volume]], true);
                }
            }
        }
        for variable in container["env"].items() {
            if variable["valueFrom"].is_object() && !variable["value"].text().is_empty() {
                let variable = variable["name"].text();
                let message =
                    format!("container {name} has both value and valueFrom for {variable}");
                self.add(message, &[&["spec", list, name, "env", variable]]);
            }
        }
        let resources = &container["resources"];
        for (resource, limit) in resources["limits"].entries() {
            let Some(limit) = Quantity::of(limit) else {
                continue;
            };
            let field = match Quantity::of(&resources["requests"][resource]) {
                _ if pod::is_device(resource) && !limit.is_whole() => {
                    format!("asks for part of a {resource}")
                }
                Some(request) if request > limit => {
                    format!("requests more {resource} than its limit: {request} against {limit}")
                }
                Some(request) if request < limit && pod::must_equal_limit(resource) => {
                    format!(
                        "must request as much {resource} as its limit: {request} against {limit}"
                    )
                }
                _ => continue,
            };
            let side = |side| ["spec", list, name, "resources", side, resource];
            self.add(
                format!("container {name} {field}"),
                &[&side("requests"), &side("limits")],
            );
        }
    }
}
