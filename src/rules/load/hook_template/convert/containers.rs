//! A template's `containers`: `$name` entries change a container, and the others are sidecars.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Converted, drop_nulls, replacing};
use crate::{
    model::pod::{JOB_CONTAINER, TOKEN_MOUNT_PATH},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        glob::WILDCARDS,
        json::Json,
        yaml::Trail,
    },
};

const SPEC: Trail<'static> = Trail::Key(&Trail::Root, "spec");

pub fn convert(entries: &[Value], converted: &mut Converted, diagnostics: &mut Diagnostics) {
    let names: HashSet<_> = entries.iter().map(|entry| entry["name"].text()).collect();
    let list = SPEC.key("containers");
    let mut seen = HashSet::new();
    for (index, entry) in entries.iter().enumerate() {
        let (name, at) = (entry["name"].text(), list.index(index));
        let is_first = seen.insert(name);
        let patch = match name.strip_prefix('$') {
            Some(_) if !is_first => Err("the hooks use only the first entry of this name"),
            Some(JOB_CONTAINER) => Ok(changes(entry, converted)),
            Some(other)
                if other == "services" || other.contains(WILDCARDS) || names.contains(other) =>
            {
                Err("for the hooks, this name selects no container")
            }
            Some(_) => Ok(changes(entry, converted)),
            None if name == JOB_CONTAINER => {
                let diagnostic = Diagnostic::never_works(
                    &at,
                    "the hooks add this as a second container named `job`, and the API server refuses the pod",
                );
                diagnostics.push(diagnostic.advise("name it `$job` to change the job's container"));
                Ok(without_nulls(entry))
            }
            None => Ok(sidecar(entry, converted)),
        };
        match patch {
            Ok(patch) => add(patch, converted),
            Err(cause) => diagnostics.push(Diagnostic::warning(
                &at,
                format!("{cause}, so this entry is left out"),
            )),
        }
    }
}

pub fn is_selector(entry: &Value) -> bool {
    entry["name"].text().starts_with('$')
}

pub fn check_init_containers(entries: &[Value], diagnostics: &mut Diagnostics) {
    let list = SPEC.key("initContainers");
    for (index, entry) in entries.iter().enumerate() {
        if is_selector(entry) {
            let diagnostic = Diagnostic::never_works(
                &list.index(index),
                "the hooks send this name as it is, and the API server refuses the pod",
            );
            diagnostics.push(diagnostic.advise("remove the entry; a rule can select `$fs-init`"));
        }
    }
}

fn changes(entry: &Value, converted: &mut Converted) -> Value {
    let mut patch = json!({});
    for (field, value) in entry.entries() {
        let is_cleared = value.is_null() || value == "" || *value == json!([]);
        let mut value = value.clone();
        drop_nulls(&mut value);
        if field == "envFrom" && entry["name"] == "$job" {
            converted.note(
                "Hooks up to 0.7 give a container step its variables through `envFrom`. The template's \
                 `envFrom` removed them, and so does this rule. To keep them, delete `$patch: replace` or \
                 `null` from the `envFrom` of `$job`.",
            );
        }
        patch[field] = match field.as_str() {
            "image" => continue,
            "args" | "command" | "envFrom" | "workingDir" if is_cleared => Value::Null,
            "ports" | "volumeMounts" if value.is_null() => Value::Null,
            _ if is_cleared => continue,
            "envFrom" => replacing(value),
            "resources" => without_default_requests(value),
            "env" => with_values(value),
            "volumeMounts" => mounts(value, converted),
            _ => value,
        };
    }
    patch
}

/// Under the hooks, a limit with no request is the request too. A webhook sees a LimitRange's default
/// request in its place, so that goes. A resource that the template does not name stays as it is.
fn without_default_requests(mut resources: Value) -> Value {
    let limited: Vec<_> = resources["limits"]
        .entries()
        .map(|(name, _)| name.clone())
        .collect();
    for name in limited {
        resources
            .make(&["requests"])
            .make_map()
            .entry(name)
            .or_insert(Value::Null);
    }
    resources
}

/// A variable with neither `value` nor `valueFrom` is empty, and hides an earlier one.
fn with_values(mut variables: Value) -> Value {
    for variable in variables.make_list() {
        if variable["value"].is_null() && variable["valueFrom"].is_null() {
            *variable.make(&["value"]) = "".into();
        }
    }
    variables
}

fn mounts(mut mounts: Value, converted: &mut Converted) -> Value {
    converted.note(
        "Hooks 0.8 also give each container's mounts to the job's other containers. This rule does \
         not. If a service needs a mount, add it to an entry named `$services`.",
    );
    for mount in mounts.make_list() {
        // The API server would not have mounted the token there.
        if mount["mountPath"] == TOKEN_MOUNT_PATH {
            *mount = replacing(mount.take());
        }
    }
    mounts
}

fn sidecar(entry: &Value, converted: &mut Converted) -> Value {
    converted.note(
        "Hooks up to 0.7 also add sidecars to the Job of a container step, which then never \
         completes. podtailor leaves them out of such a Job.",
    );
    without_nulls(entry)
}

fn without_nulls(entry: &Value) -> Value {
    let mut entry = entry.clone();
    drop_nulls(&mut entry);
    entry
}

/// A rule names each variable once, so each repeat, with all that follows it, goes to the next rule.
fn add(mut patch: Value, converted: &mut Converted) {
    let mut runs = vec![Vec::new()];
    let mut names = HashSet::new();
    let variables = patch.unset("env").unwrap_or_default();
    for variable in variables.items() {
        if !names.insert(&variable["name"]) {
            names = [&variable["name"]].into();
            runs.push(Vec::new());
        }
        if let Some(run) = runs.last_mut() {
            run.push(variable.clone());
        }
    }
    let name = patch["name"].text().trim_start_matches('$').to_owned();
    for (rule, run) in runs.into_iter().enumerate() {
        let mut entry = if rule == 0 {
            patch.take()
        } else {
            json!({"name": format!("${name}")})
        };
        if !run.is_empty() {
            entry["env"] = run.into();
        }
        if entry.entries().count() > 1 || !entry["name"].text().starts_with('$') {
            converted
                .spec(rule)
                .make(&["containers"])
                .make_list()
                .push(entry);
        }
    }
}
