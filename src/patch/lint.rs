//! What fits the Pod's schema and can still never work, found in the part of a pod that a rule spells out.
//!
//! Nothing here keeps a rule from loading: see [`Severity::NeverWorks`](crate::text::diagnostic::Severity).

mod reads;
mod resources;

use std::collections::HashSet;

use serde_json::Value;

pub use self::reads::check as reads;
use super::schema::{DIRECTIVE, Shape, if_absent};
use crate::{
    expression::Template,
    model::{names, pod},
    text::{
        diagnostic::{Addition, Diagnostic, Diagnostics},
        json::Json,
        yaml::Trail,
    },
};

/// The containers and volumes that the hooks or ARC make themselves.
const STOCK_CONTAINERS: [&str; 3] = [pod::JOB_CONTAINER, pod::RUNNER_CONTAINER, "fs-init"];
const STOCK_VOLUMES: [&str; 3] = [pod::WORK_VOLUME, "externals", "github"];

/// `value` has been checked against `shape`. It may hold expressions and directives.
pub fn check(value: &Value, shape: &Shape, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check(item, shape.item(), &at.index(index), diagnostics);
            }
        }
        Value::Object(map) if matches!(shape, Shape::Struct(_)) && value[DIRECTIVE] != "delete" => {
            of_struct(value, shape.name(), at, diagnostics);
            for (key, inner) in map {
                let (name, at) = (if_absent(key).unwrap_or(key), at.key(key));
                if let Some(text) = literal(inner) {
                    of_name(shape.name(), name, text, &at, diagnostics);
                } else if let Some(shape) = shape.field(name) {
                    check(inner, shape, &at, diagnostics);
                }
            }
        }
        _ => {}
    }
}

/// A string that holds no expression.
fn literal(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !Template::is_in(text))
}

fn of_struct(value: &Value, kind: &str, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    match kind {
        "Container" => of_container(value, at, diagnostics),
        "ResourceRequirements" => resources::check(value, at, diagnostics),
        "EmptyDirVolumeSource" => {
            resources::check_amount(
                "memory",
                &value["sizeLimit"],
                false,
                &at.key("sizeLimit"),
                diagnostics,
            );
        }
        "VolumeResourceRequirements" => {
            let requests = at.key("requests");
            resources::check_amount(
                "storage",
                &value["requests"]["storage"],
                false,
                &requests.key("storage"),
                diagnostics,
            );
        }
        "Toleration"
            if value.entries().all(|(key, value)| {
                !key.contains(['(', '$']) && !Template::is_in(value.text())
            }) =>
        {
            if let Some(problem) = pod::toleration_problem(value) {
                diagnostics.push(Diagnostic::never_works(
                    at,
                    format!("this toleration {problem}"),
                ));
            }
        }
        "ObjectMeta" => {
            for (key, _) in value["annotations"]
                .entries()
                .filter(|(key, value)| *key != DIRECTIVE && !value.is_null())
            {
                if !names::is_label_key(&if_absent(key).unwrap_or(key).to_ascii_lowercase()) {
                    let message = format!("`{}` is not a valid key", key.escape_debug());
                    let diagnostic =
                        Diagnostic::never_works(&at.key("annotations").key(key), message);
                    diagnostics.push(diagnostic.at_key().advise(names::LABEL_KEY_RULE));
                }
            }
        }
        _ => {}
    }
}

fn of_container(container: &Value, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let Some(name) = literal(&container["name"]) else {
        return;
    };
    let at_name = at.key("name");
    if let Some(selector) = name.strip_prefix('$') {
        let is_near = |known: &&str| {
            let lower = selector.to_ascii_lowercase();
            *known != selector
                && lower.get(..1) == known.get(..1)
                && !selector.contains(['*', '?'])
                && selector.len() <= known.len() + 1
                && strsim::osa_distance(&lower, known) <= 1
        };
        if let Some(meant) = [pod::JOB_CONTAINER, "services"].into_iter().find(is_near) {
            let message = format!(
                "`{}` selects no container of the hooks",
                name.escape_debug()
            );
            diagnostics.push(Diagnostic::never_works(&at_name, message).help(format!(
                "did you mean `${meant}`? For a service of this very name, write `{}*`",
                name.escape_debug()
            )));
        }
    } else if !STOCK_CONTAINERS.contains(&name)
        && names::is_dns_label(name)
        && ["image", "+(image)"]
            .iter()
            .all(|key| container[key].is_null())
    {
        let diagnostic = Diagnostic::never_works(
            &at_name,
            format!("this adds the container {name} with no image"),
        );
        let help = format!(
            "give it an `image`, or call it `${name}` to change it only in pods that have it"
        );
        diagnostics.push(
            diagnostic
                .help(help)
                .unless_added(Addition::Container(name.to_owned())),
        );
    }
}

/// The field `field` of a `kind` holds `text`.
fn of_name(kind: &str, field: &str, text: &str, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let (noun, is_subdomain) = match (kind, field) {
        ("Container", "name") if !text.starts_with('$') => ("container", false),
        ("Volume" | "VolumeMount" | "VolumeDevice", "name") => ("volume", false),
        ("PodSpec", "hostname" | "subdomain") if !text.is_empty() => ("host", false),
        ("PodSpec", "serviceAccountName" | "serviceAccount") => ("service account", true),
        ("PodSpec", "priorityClassName" | "runtimeClassName")
        | ("PersistentVolumeClaimSpec", "storageClassName") => ("class", true),
        ("SecretVolumeSource", "secretName")
        | (
            "SecretKeySelector" | "SecretEnvSource" | "SecretProjection" | "LocalObjectReference",
            "name",
        ) => ("Secret", true),
        (
            "ConfigMapVolumeSource"
            | "ConfigMapKeySelector"
            | "ConfigMapEnvSource"
            | "ConfigMapProjection",
            "name",
        ) => ("ConfigMap", true),
        ("PersistentVolumeClaimVolumeSource", "claimName") => ("claim", true),
        _ => return,
    };
    let (is_valid, rule): (fn(&str) -> bool, _) = if is_subdomain {
        (
            |text| text.is_empty() || names::is_dns_subdomain(text),
            names::SUBDOMAIN_RULE,
        )
    } else {
        (names::is_dns_label, names::DNS_LABEL_RULE)
    };
    if !is_valid(text) {
        let mended = text.to_ascii_lowercase().replace(['_', ' '], "-");
        let help = if is_valid(&mended) {
            format!("did you mean `{mended}`? A name has {rule}")
        } else {
            format!("a name has {rule}")
        };
        let message = format!("`{}` is not a valid {noun} name", text.escape_debug());
        diagnostics.push(Diagnostic::never_works(at, message).help(help));
    }
}

/// Warns of each mount in `patch` whose volume it does not add itself.
pub fn check_mounts(patch: &Value, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let (spec, at) = (&patch["spec"], at.key("spec"));
    let own: HashSet<_> = spec["volumes"]
        .items()
        .iter()
        .map(|volume| volume["name"].text())
        .collect();
    for list in pod::CONTAINER_LISTS {
        let at = at.key(list);
        for (index, container) in spec[list].items().iter().enumerate() {
            let at = at.index(index);
            let at = at.key("volumeMounts");
            for (index, mount) in container["volumeMounts"].items().iter().enumerate() {
                let name = literal(&mount["name"]).filter(|_| mount[DIRECTIVE] != "delete");
                let is_unknown = |name: &&str| {
                    !own.contains(name)
                        && !STOCK_VOLUMES.contains(name)
                        && names::is_dns_label(name)
                };
                if let Some(name) = name.filter(is_unknown) {
                    let message = format!(
                        "no rule adds the volume {name}, so a pod that lacks it is refused"
                    );
                    let diagnostic = Diagnostic::warning(&at.index(index).key("name"), message)
                        .advise("add it under `spec.volumes`");
                    diagnostics.push(diagnostic.unless_added(Addition::Volume(name.to_owned())));
                }
            }
        }
    }
}
