//! The rule format. These types are both what is checked at load and what `podtailor schema` prints,
//! so their comments are what users see in their editors.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, de::IgnoredAny};

use crate::model::pod::Kind;

/// A podtailor rules file.
#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(
    dead_code,
    reason = "rules are read one by one, so that each fault can name its rule"
)]
pub struct RulesFile {
    /// Those that match a pod apply in order.
    rules: Vec<RuleSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Rule")]
pub struct RuleSpec {
    /// Unique in its ConfigMap or file.
    #[schemars(required)]
    pub name: Option<String>,
    /// Free text, shown wherever the rule is explained.
    pub description: Option<String>,
    /// Among one owner's rules, a higher priority runs later, and so wins. The default is 0.
    pub priority: Option<i32>,
    /// Which pods. Without it, every workflow pod.
    #[serde(rename = "match")]
    pub matches: Option<MatchSpec>,
    /// Which pods to leave out.
    pub exclude: Option<MatchSpec>,
    /// CEL expressions that must all be true.
    pub preconditions: Option<OneOrMany<String>>,
    /// What to copy from the runner pod, before `mutate`.
    pub inherit: Option<InheritSpec>,
    #[expect(dead_code, reason = "read from the text, against the shape of a Pod")]
    mutate: Option<MutateSpec>,
    /// Refuse the pod with this message.
    pub deny: Option<String>,
    /// Where the pod goes, relative to its runner.
    pub placement: Option<Placement>,
    /// What becomes of the host ports that the hooks give to services.
    pub host_ports: Option<HostPorts>,
    /// Make the runner pod the pod's owner, so that it cannot be orphaned.
    #[serde(default)]
    pub owned_by_runner: bool,
    pub headroom: Option<crate::rules::keys::headroom::Spec>,
    /// Volumes from pools that outlive the jobs.
    #[serde(default)]
    pub caches: Vec<crate::rules::keys::caches::Spec>,
    /// Checks of the finished pod, which no other rule can get round.
    #[serde(default)]
    pub validations: Vec<crate::rules::keys::validation::Spec>,
    pub sizing: Option<crate::rules::keys::sizing::Spec>,
    /// Say in the job's own log what it got, and why the cluster failed it.
    pub report: Option<bool>,
    /// Delete a pod that for this long cannot pull an image, or lacks a Secret or ConfigMap. Such as `90s`.
    pub give_up_after: Option<String>,
    /// Mount the runner's Node.js runtimes, which are otherwise copied for each job.
    pub fast_start: Option<crate::model::fast_start::FastStart>,
    pub mode: Option<Mode>,
    /// What to do when this rule fails on a pod. The default is `deny`.
    pub on_error: Option<OnFailure>,
    /// What to do when the rule needs a runner or job that cannot be found. The default is `deny`, but `skip` for a rule with nothing but `caches` or `sizing`.
    pub on_missing: Option<OnFailure>,
    /// Pass Pod fields that this build does not know.
    #[serde(default)]
    pub allow_unknown_fields: bool,
}

/// Keys are ANDed. A key's values are ORed globs, in which `*` crosses `/`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Match")]
pub struct MatchSpec {
    /// In `match`, the default is `workflow`, and `deny` and `validations` then judge steps too.
    pub pods: Option<OneOrMany<Kind>>,
    /// The pod's namespace.
    pub namespaces: Option<OneOrMany<String>>,
    /// The labels of the pod's namespace.
    pub namespace_selector: Option<LabelSelector>,
    /// The pod's name.
    pub names: Option<OneOrMany<String>>,
    /// The pod's labels.
    pub selector: Option<LabelSelector>,
    /// The runner pod's labels.
    pub runner_selector: Option<LabelSelector>,
    /// The job container's image.
    pub images: Option<OneOrMany<String>>,
    /// The job container's literal variables; for a step, those of its workflow pod.
    pub env: Option<BTreeMap<String, OneOrMany<String>>>,
    /// The runner's scale set.
    pub scale_sets: Option<OneOrMany<String>>,
    /// Such as `acme/trainer`. Case is ignored.
    pub repositories: Option<OneOrMany<String>>,
    /// The workflow's file, such as `ci.yml`.
    pub workflows: Option<OneOrMany<String>>,
    /// Such as `refs/heads/main`.
    pub workflow_refs: Option<OneOrMany<String>>,
    /// The job's display name.
    pub jobs: Option<OneOrMany<String>>,
    /// The ref that the run is for. It needs the runner's report.
    pub refs: Option<OneOrMany<String>>,
    /// Such as `push`. It needs the runner's report.
    pub events: Option<OneOrMany<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Inherit")]
pub struct InheritSpec {
    /// Fields of the pod's spec, other than `containers`, `volumes` and `nodeName`.
    pub spec: Option<OneOrMany<String>>,
    /// Fields of the runner container, copied to the job's.
    pub container: Option<OneOrMany<String>>,
    /// Globs of label keys.
    pub labels: Option<OneOrMany<String>>,
    /// Globs of annotation keys.
    pub annotations: Option<OneOrMany<String>>,
    /// Globs of variable names.
    pub env: Option<OneOrMany<String>>,
    /// Globs of mount paths. Each mount brings its volume.
    pub volume_mounts: Option<OneOrMany<String>>,
}

/// What to change. `${{ CEL }}` may stand in any string.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Mutate")]
#[expect(dead_code, reason = "read from the text, against the shape of a Pod")]
struct MutateSpec {
    /// Any part of a Pod's `metadata` and `spec`.
    patch_strategic_merge: Option<PodPatch>,
    /// RFC 6902 operations, run after the merge.
    patches_json6902: Option<Operations>,
}

// `podtailor schema` fills in these two.
#[derive(Deserialize, JsonSchema)]
struct PodPatch(#[schemars(with = "serde_json::Value")] IgnoredAny);

#[derive(Deserialize, JsonSchema)]
struct Operations(#[schemars(with = "serde_json::Value")] IgnoredAny);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Placement {
    /// As the hooks left it.
    Keep,
    /// On the runner's node, through the scheduler.
    SameNode,
    /// On the runner's node if it has room.
    PreferSameNode,
    /// Wherever the scheduler likes.
    AnyNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HostPorts {
    Keep,
    /// Remove them. This also empties `job.services.*.ports`.
    Drop,
    /// Bind each to a loopback address of this pod's own, so that two such pods can share a node.
    Isolate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// The default.
    Enforce,
    /// Report what would change, and change nothing.
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    /// Refuse the pod, naming the rule and the cause.
    Deny,
    /// Leave the whole rule out, and warn.
    Skip,
}

/// Always a list by the time that it is read: checking puts a lone value in one.
#[derive(Clone, Debug, Deserialize)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> OneOrMany<T> {
    pub fn flatten(values: Option<Self>) -> Vec<T> {
        values.map(|values| values.0).unwrap_or_default()
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one}]})
    }
}
