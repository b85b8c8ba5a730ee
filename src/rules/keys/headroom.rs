//! A rule's `headroom`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use schemars::JsonSchema;
use serde::Deserialize;

use super::before_job::{self, unknown_variable};
use crate::{
    model::{names, pod, quantity::Quantity, resource_list::Size},
    patch::merge::Patch,
    rules::{Action, Definition, Placement},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        json::Json,
        yaml::{Node, Trail},
    },
};

/// The fields of a pod's spec that say which nodes suit it.
pub const CONSTRAINTS: [&str; 4] = [
    "nodeSelector",
    "affinity",
    "tolerations",
    "runtimeClassName",
];
const UNKNOWN_YET: &str =
    "headroom reserves capacity before the runner has a job, and this is not known then";

/// Reserve the workflow pod's capacity before its runner starts. Implies `placement: sameNode`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Headroom")]
pub struct Spec {
    /// What the whole workflow pod asks for, services included.
    requests: BTreeMap<String, QuantityText>,
    /// For the placeholder pod.
    metadata: Option<Metadata>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "PlaceholderMetadata")]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Headroom {
    pub size: Size,
    /// The limits that the rule spells out for the job, which a ResourceQuota may count too.
    pub limits: Size,
    pub metadata: Metadata,
}

impl Headroom {
    /// `node` and `at` are the whole rule's, and `rule` is what became of its other keys.
    pub fn compile(
        spec: Spec,
        rule: &Definition,
        node: &Node,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        check_rule(rule, node, at, diagnostics);
        check_constraints(rule, &at.key("mutate"), diagnostics);
        let own = at.key("headroom");
        let metadata = spec.metadata.unwrap_or_default();
        check_metadata(&metadata, &own.key("metadata"), diagnostics);
        let size = size(spec.requests, &own.key("requests"), diagnostics);
        let [requests, limits] = ["requests", "limits"].map(|side| spelt_out(rule, side));
        // A limit stands in for an absent request.
        let asked = Size(limits.0.clone().into_iter().chain(requests.0).collect());
        for resource in asked.beyond(&size) {
            let message = format!(
                "the rule requests {} of {resource}, but reserves {}, so its jobs may wait for the rest",
                asked.get(resource),
                size.get(resource)
            );
            diagnostics.push(
                Diagnostic::warning(&own.key("requests"), message)
                    .advise("reserve at least what the job requests"),
            );
        }
        check_claims(rule, &own, diagnostics);
        Self {
            size,
            limits,
            metadata,
        }
    }
}

/// The `requests` or the `limits` that the rule's patches give the job's container, less any that are computed.
fn spelt_out(rule: &Definition, side: &str) -> Size {
    rule.outlines().fold(Size::default(), |most, pod| {
        let job = pod::containers(&pod)
            .filter(|it| ["$job", "$*", pod::JOB_CONTAINER].contains(&it["name"].text()));
        job.fold(most, |most, job| {
            most.at_least(&Size::of(&job["resources"][side]))
        })
    })
}

/// A placeholder cannot hold a claim's devices for another pod.
fn check_claims(rule: &Definition, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let inherits = |action: &Action| matches!(action, Action::Inherit(inherit) if inherit.spec.iter().any(|field| field == "resourceClaims"));
    if rule
        .outlines()
        .any(|pod| !pod["spec"]["resourceClaims"].is_null())
        || rule.actions.iter().any(inherits)
    {
        let diagnostic = Diagnostic::never_works(
            at,
            "headroom cannot reserve `resourceClaims`, so the job could be held to a node that lacks the device",
        );
        diagnostics.push(diagnostic.at_key().advise("ask for the device as an extended resource, such as nvidia.com/gpu, or remove `headroom`"));
    }
}

fn size(
    requests: BTreeMap<String, QuantityText>,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) -> Size {
    if requests.is_empty() {
        diagnostics.push(
            Diagnostic::error(at, "`headroom.requests` is empty")
                .advise("give the workflow pod's size: {cpu: 2, memory: 4Gi}"),
        );
    }
    let mut size = Size::default();
    for (resource, text) in requests {
        let amount: Quantity = text.0.parse().unwrap_or_default();
        let is_native = matches!(&*resource, "cpu" | "memory" | "ephemeral-storage")
            || resource.starts_with("hugepages-");
        let at = at.key(&resource);
        if !(is_native || pod::is_device(&resource)) || !names::is_label_key(&resource) {
            diagnostics.push(Diagnostic::error(&at, "not a resource").at_key().advise("use cpu, memory, ephemeral-storage, hugepages-<size>, or a device such as nvidia.com/gpu"));
        } else if amount <= Quantity::default() {
            diagnostics.push(Diagnostic::error(
                &at,
                format!("`headroom.requests.{resource}` must be greater than zero"),
            ));
        } else if !is_native && !amount.is_whole() {
            diagnostics.push(Diagnostic::error(
                &at,
                format!(
                    "`headroom.requests.{resource}` must be a whole number, since it is a device"
                ),
            ));
        }
        size.0.insert(resource, amount);
    }
    size
}

fn check_metadata(metadata: &Metadata, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    for (section, entries) in [
        ("labels", &metadata.labels),
        ("annotations", &metadata.annotations),
    ] {
        let at = at.key(section);
        for (key, value) in entries {
            let at = at.key(key);
            diagnostics.push(if !names::is_label_key(key) {
                Diagnostic::error(&at, "not a valid key")
                    .at_key()
                    .advise(names::LABEL_KEY_RULE)
            } else if key.starts_with("podtailor.dev/")
                || [pod::RUNNER_LABEL, pod::IS_RUNNER_LABEL].contains(&key.as_str())
            {
                Diagnostic::error(&at, "this key is reserved for podtailor and ARC")
                    .at_key()
                    .advise("choose another key")
            } else if value.contains("${{") {
                Diagnostic::error(&at, "a placeholder's metadata takes no expressions")
            } else if section == "labels" && !names::is_label_value(value) {
                Diagnostic::error(&at, "not a valid label value").advise(names::LABEL_VALUE_RULE)
            } else {
                continue;
            });
        }
    }
}

fn check_rule(rule: &Definition, node: &Node, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    before_job::check("headroom", UNKNOWN_YET, rule, at, diagnostics);
    if rule.placement != Some(Placement::SameNode) {
        let diagnostic = Diagnostic::error(
            &at.key("placement"),
            "headroom is reserved on the runner's node",
        );
        diagnostics.push(diagnostic.advise("remove `placement`; headroom implies sameNode"));
    }
    if node.get("deny").is_some() {
        diagnostics.push(
            Diagnostic::error(
                &at.key("deny"),
                "this rule would reserve capacity for a pod that it refuses",
            )
            .at_key(),
        );
    }
}

/// What the rule's actions do to [`CONSTRAINTS`] must be known before there is a workflow pod.
fn check_constraints(rule: &Definition, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    for action in &rule.actions {
        match action {
            Action::Merge(patch) => {
                let at = at.key("patchStrategicMerge");
                let at = at.key("spec");
                let is_computed =
                    |keys: &[&str]| patch.at(keys).is_some_and(|patch| patch.outline() == true);
                if is_computed(&[]) || is_computed(&["spec"]) {
                    let diagnostic = Diagnostic::never_works(
                        &at,
                        "with headroom, an expression cannot give the whole spec",
                    );
                    diagnostics.push(diagnostic.advise("write one expression for each field"));
                }
                for field in CONSTRAINTS {
                    let variables = patch.at(&["spec", field]).map(Patch::variables);
                    if let Some(help) = unknown_variable("headroom", &variables.unwrap_or_default())
                    {
                        // Stored rules may compute their class from the job, and must still load.
                        let diagnostic = match field {
                            "runtimeClassName" => {
                                Diagnostic::never_works(&at.key(field), UNKNOWN_YET)
                            }
                            _ => Diagnostic::error(&at.key(field), UNKNOWN_YET),
                        };
                        diagnostics.push(diagnostic.help(help));
                    }
                }
            }
            Action::JsonPatch(patch) => {
                let at = at.key("patchesJson6902");
                for (index, variables) in patch.on_spec_fields(&CONSTRAINTS) {
                    let help = match variables {
                        Some(variables) => unknown_variable("headroom", &variables),
                        None => Some("this operation depends on what the workflow pod holds; use patchStrategicMerge".to_owned()),
                    };
                    if help.is_some() {
                        diagnostics.push(
                            Diagnostic::never_works(&at.index(index), UNKNOWN_YET).help(help),
                        );
                    }
                }
            }
            _ => {}
        }
    }
}
