//! Warns wherever a template, merged as a rule, gives another pod than the hooks gave.

use std::collections::HashSet;

use crate::{
    patch::schema::{DIRECTIVE, POD, Shape, if_absent},
    text::{
        diagnostic::{Fault, Faults, did_you_mean},
        glob::WILDCARDS,
        yaml::{Content, Node, Trail},
    },
};

const IMPORT: &str = "`podtailor import` prints a rule that gives the pod that the hooks gave";

/// The fields of `spec` that the hooks set themselves, and what the pod keeps of them.
const OVERWRITTEN: [(&str, &str); 4] = [
    (
        "affinity",
        "the affinity that hooks up to 0.7 set for the runner's node",
    ),
    ("imagePullSecrets", "the pull secrets that it arrived with"),
    ("initContainers", "the `fs-init` of hooks 0.8"),
    ("securityContext", "the `fsGroup: 1001` of hooks 0.8"),
];
/// The other fields that the hooks set, and so can clear.
const CLEARED_IN_SPEC: [&str; 3] = ["nodeName", "restartPolicy", "volumes"];
const CLEARED_IN_CONTAINER: [&str; 5] = ["args", "command", "ports", "volumeMounts", "workingDir"];

fn differs(at: &Trail<'_>, message: impl Into<String>, faults: &mut Faults) {
    faults.push(Fault::warning(at, message).at_key().advise(IMPORT));
}

/// The hooks' Kubernetes client leaves out the fields that it does not know.
pub fn drop_unknown_fields(node: &mut Node, shape: &Shape, at: &Trail<'_>, faults: &mut Faults) {
    match (&mut node.content, shape) {
        (Content::List(items), _) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_unknown_fields(item, shape.item(), &at.index(index), faults);
            }
        }
        (Content::Map(entries), Shape::Struct(_)) => entries.retain_mut(|(key, value)| {
            let (name, at) = (key.name.as_str(), at.key(&key.name));
            if let Some(field) = shape.field(name) {
                drop_unknown_fields(value, field, &at, faults);
                return true;
            }
            // These were written for a rule, and stay errors.
            if name == DIRECTIVE || if_absent(name).is_some() {
                return true;
            }
            let message = format!(
                "unknown field `{}`: it is left out, as by the hooks",
                name.escape_debug()
            );
            let help = did_you_mean(name, shape.field_names()).or_else(|| {
                POD.home_of(name)
                    .map(|path| format!("it belongs at `{path}`"))
            });
            faults.push(Fault::warning(&at, message).at_key().help(help));
            false
        }),
        _ => {}
    }
}

pub fn warn(template: &Node, at: &Trail<'_>, faults: &mut Faults) {
    if matches!(at, Trail::Key(..)) {
        differs(
            at,
            "the hooks read nothing under `template`, but podtailor does",
            faults,
        );
    }
    let Some(spec) = template.get("spec") else {
        return;
    };
    let at = at.key("spec");
    for (key, value) in spec.entries() {
        let (field, at) = (key.name.as_str(), at.key(&key.name));
        let sets_group = value.get("fsGroup").is_some_and(|group| !group.is_null());
        match OVERWRITTEN.iter().find(|(name, _)| *name == field) {
            Some(_) if sets_group => {}
            Some((_, kept)) => {
                differs(
                    &at,
                    format!(
                        "the hooks overwrite `{field}`, but podtailor merges it: the pod keeps {kept}"
                    ),
                    faults,
                );
            }
            None if value.is_null() && CLEARED_IN_SPEC.contains(&field) => {
                ignored_null(field, &at, faults);
            }
            None if field == "containers" => containers(value.items(), &at, faults),
            None if field == "tolerations" && value.items().iter().any(tolerates_everything) => {
                differs(
                    &at,
                    "under the hooks, a toleration with no key keeps out the two default ones; here the pod keeps them",
                    faults,
                );
            }
            None if field == "hostAliases" && repeats(value.items(), "ip").next().is_some() => {
                differs(
                    &at,
                    "the hooks keep two entries with one `ip`, but podtailor keeps the last",
                    faults,
                );
            }
            None => {}
        }
    }
    octal_numbers(spec, POD.at(&["spec"]), &at, faults);
}

fn containers(entries: &[Node], at: &Trail<'_>, faults: &mut Faults) {
    let names: HashSet<_> = entries.iter().map(|entry| text(entry, "name")).collect();
    for index in repeats(entries, "name") {
        differs(
            &at.index(index),
            "the hooks use only the first entry of a name, but podtailor applies each",
            faults,
        );
    }
    for (index, entry) in entries.iter().enumerate() {
        let at = at.index(index);
        let Some(name) = text(entry, "name").strip_prefix('$') else {
            continue;
        };
        if name == "services" || name.contains(WILDCARDS) || names.contains(name) {
            differs(
                &at.key("name"),
                "this name selects no container for the hooks, but it does for podtailor",
                faults,
            );
        }
        for (key, value) in entry.entries() {
            let (field, at) = (key.name.as_str(), at.key(&key.name));
            match field {
                _ if value.is_null() && CLEARED_IN_CONTAINER.contains(&field) => {
                    ignored_null(field, &at, faults);
                }
                "envFrom" if name == "job" => {
                    differs(
                        &at,
                        "the hooks overwrite `envFrom`, but podtailor adds to it: under hooks up to 0.7, a container step keeps its variables",
                        faults,
                    );
                }
                "env" => valueless_variables(value.items(), &at, faults),
                _ => {}
            }
        }
    }
}

fn valueless_variables(variables: &[Node], at: &Trail<'_>, faults: &mut Faults) {
    for (index, variable) in variables.iter().enumerate() {
        if ["value", "valueFrom"]
            .iter()
            .all(|key| variable.get(key).is_none_or(Node::is_null))
        {
            let message = "under the hooks, a variable with no value empties the workflow's; podtailor leaves the workflow's as it is";
            differs(&at.index(index), message, faults);
        }
    }
}

fn ignored_null(field: &str, at: &Trail<'_>, faults: &mut Faults) {
    differs(
        at,
        format!("the hooks clear `{field}` when it has no value, but podtailor leaves it as it is"),
        faults,
    );
}

fn octal_numbers(node: &Node, shape: &Shape, at: &Trail<'_>, faults: &mut Faults) {
    if let (Content::Typed(value, spelling), Shape::Integer { .. }) = (&node.content, shape)
        && let Some(decimal) = spelling
            .parse::<i64>()
            .ok()
            .filter(|decimal| value != decimal)
    {
        differs(
            at,
            format!(
                "the hooks read {spelling} as {decimal}, but podtailor reads it as octal, which is {value}"
            ),
            faults,
        );
    }
    for (index, item) in node.items().iter().enumerate() {
        octal_numbers(item, shape.item(), &at.index(index), faults);
    }
    for (key, value) in node.entries() {
        octal_numbers(value, shape.at(&[&key.name]), &at.key(&key.name), faults);
    }
}

fn tolerates_everything(toleration: &Node) -> bool {
    text(toleration, "key").is_empty() && ["", "NoExecute"].contains(&text(toleration, "effect"))
}

/// The positions of the entries whose `key` an earlier one has.
fn repeats<'a>(entries: &'a [Node], key: &'a str) -> impl Iterator<Item = usize> {
    let mut seen = HashSet::new();
    (0..entries.len()).filter(move |&index| !seen.insert(text(&entries[index], key)))
}

fn text<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::text).unwrap_or_default()
}
