//! A rule's `headroom`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Condition, Key, Native, Placement};
use crate::{
    expression::Variable,
    model::{
        names,
        pod::{self, Kind},
        quantity::Quantity,
        size::Size,
    },
    patch::{
        merge::{Compiler, Patch},
        schema::{Dialect, POD, Reader},
    },
    text::{
        diagnostic::{Fault, Faults},
        yaml::{Node, Trail},
    },
};

/// The fields of a rule's merge that say which nodes suit its workflow pod.
const CONSTRAINTS: [&str; 3] = ["nodeSelector", "affinity", "tolerations"];
const UNKNOWN_YET: &str = "room is reserved before a job starts, and this is not known then";

/// Reserve the workflow pod's room before its runner starts. Implies `placement: sameNode`.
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
    pub metadata: Metadata,
    /// What the rule's merge does to each of [`CONSTRAINTS`].
    pub constraints: Vec<(&'static str, Patch)>,
}

impl Headroom {
    /// `node` and `at` are the whole rule's, and `rule` is what became of its other keys.
    pub fn compile(
        spec: Spec,
        rule: &Native,
        node: &Node,
        dialect: Dialect,
        at: &Trail<'_>,
        faults: &mut Faults,
    ) -> Self {
        check_rule(rule, at, faults);
        let own = at.key("headroom");
        let metadata = spec.metadata.unwrap_or_default();
        check_metadata(&metadata, &own.key("metadata"), faults);
        Self {
            size: size(spec.requests, &own.key("requests"), faults),
            metadata,
            constraints: CONSTRAINTS
                .into_iter()
                .filter_map(|field| Some((field, constraint(field, node, dialect, at, faults)?)))
                .collect(),
        }
    }
}

fn size(requests: BTreeMap<String, QuantityText>, at: &Trail<'_>, faults: &mut Faults) -> Size {
    if requests.is_empty() {
        faults.push(
            Fault::error(at, "nothing is reserved")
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
            faults.push(Fault::error(&at, "not a resource").at_key().advise("use cpu, memory, ephemeral-storage, hugepages-<size>, or a device such as nvidia.com/gpu"));
        } else if amount <= Quantity::default() {
            faults.push(Fault::error(&at, "a reserved amount is more than zero"));
        } else if !is_native && !amount.is_whole() {
            faults.push(Fault::error(&at, "a device is reserved in whole units"));
        }
        size.0.insert(resource, amount);
    }
    size
}

fn check_metadata(metadata: &Metadata, at: &Trail<'_>, faults: &mut Faults) {
    for (section, entries) in [
        ("labels", &metadata.labels),
        ("annotations", &metadata.annotations),
    ] {
        let at = at.key(section);
        for (key, value) in entries {
            let at = at.key(key);
            faults.push(if !names::is_label_key(key) {
                Fault::error(&at, "not a valid key")
                    .at_key()
                    .advise(names::LABEL_KEY_RULE)
            } else if key.starts_with("podtailor.dev/")
                || [pod::RUNNER_LABEL, pod::IS_RUNNER_LABEL].contains(&key.as_str())
            {
                Fault::error(&at, "podtailor tells pods apart by this key").at_key()
            } else if value.contains("${{") {
                Fault::error(&at, "a placeholder's metadata takes no expressions")
            } else if section == "labels" && !names::is_label_value(value) {
                Fault::error(&at, "not a valid label value").advise(names::LABEL_VALUE_RULE)
            } else {
                continue;
            });
        }
    }
}

/// The rule must come out the same for a runner as it later does for that runner's workflow pod.
fn check_rule(rule: &Native, at: &Trail<'_>, faults: &mut Faults) {
    if !rule.matches.takes(Kind::Workflow) || rule.matches.takes(Kind::Runner) {
        let fault = Fault::error(
            &at.key("match").key("pods"),
            "a rule with headroom is for workflow pods",
        );
        faults
            .push(fault.advise("remove `pods`; their runners are held back without being listed"));
    }
    for (section, condition) in rule.conditions() {
        if !matches!(
            condition,
            Condition::Pods(_)
                | Condition::RunnerSelector(_)
                | Condition::Text(Key::Namespaces | Key::ScaleSets, _)
        ) {
            let fault = Fault::error(&at.key(section).key(condition.key()), UNKNOWN_YET);
            faults.push(fault.at_key().advise(
                "a rule with headroom matches by namespaces, scaleSets and runnerSelector",
            ));
        }
    }
    for (index, precondition) in rule.preconditions.iter().enumerate() {
        check_variables(
            precondition.variables(),
            &at.key("preconditions").index(index),
            faults,
        );
    }
    if rule.placement != Some(Placement::SameNode) {
        let fault = Fault::error(
            &at.key("placement"),
            "headroom is reserved on the runner's node",
        );
        faults.push(fault.advise("remove `placement`; headroom implies sameNode"));
    }
    if rule.deny.is_some() {
        faults.push(
            Fault::error(
                &at.key("deny"),
                "this rule would reserve room for a pod that it refuses",
            )
            .at_key(),
        );
    }
}

fn check_variables(variables: &[Variable], at: &Trail<'_>, faults: &mut Faults) {
    if let Some(variable) = variables
        .iter()
        .find(|variable| !matches!(variable, Variable::Runner | Variable::ScaleSet))
    {
        let help = format!(
            "it reads `{}`; with headroom, only `runner` and `scaleSet` can be read here",
            variable.name()
        );
        faults.push(Fault::error(at, UNKNOWN_YET).help(help));
    }
}

/// Compiles one field of the merge again, alone, to learn which variables it reads.
fn constraint(
    field: &str,
    rule: &Node,
    dialect: Dialect,
    at: &Trail<'_>,
    faults: &mut Faults,
) -> Option<Patch> {
    let spec = rule
        .get("mutate")?
        .get("patchStrategicMerge")?
        .get("spec")?;
    let (key, node) = [field.to_owned(), format!("+({field})")]
        .into_iter()
        .find_map(|key| spec.get(&key).map(|node| (key, node)))?;
    let (shape, mut reported_already) = (POD.at(&["spec", field]), Faults::default());
    let value = Reader::pod(dialect, &mut reported_already).conform(node, shape, at)?;
    let mut compiler = Compiler::new(dialect, &mut reported_already);
    let patch = compiler.value(value, shape, field, at);
    check_variables(
        &compiler.variables,
        &at.key("mutate")
            .key("patchStrategicMerge")
            .key("spec")
            .key(&key),
        faults,
    );
    Some(patch)
}
