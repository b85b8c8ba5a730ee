//! Reads a policy or a binding, and names all that will not run.

use serde_json::Value;

use super::{Binding, Engine, Mutation, Policy, constraints::Constraints};
use crate::{
    expression::policy::{Input, Variables},
    policies::{
        Finding,
        match_conditions::MatchConditions,
        source::{Excerpt, Loaded, both},
    },
    text::json::Json,
};

const KUBERNETES_GROUP: &str = "admissionregistration.k8s.io/";
const KYVERNO_GROUP: &str = "policies.kyverno.io/";
const BINDING: &str = "MutatingAdmissionPolicyBinding";

const SHARED_KEYS: [&str; 6] = [
    "matchConstraints",
    "matchConditions",
    "variables",
    "mutations",
    "failurePolicy",
    "reinvocationPolicy",
];
/// Besides `evaluation`, these have no bearing on the admission of a pod.
const KYVERNO_KEYS: [&str; 7] = [
    "evaluation",
    "auditAnnotations",
    "autogen",
    "targetMatchConditions",
    "targetMatchConstraints",
    "useServerSideApply",
    "webhookConfiguration",
];

pub enum Document {
    /// One of Kyverno's, which applies as it stands.
    Policy(Policy),
    /// A MutatingAdmissionPolicy, which applies only through a binding.
    Unbound(Policy),
    Binding(Binding),
}

pub fn recognises(api_version: &str, kind: &str) -> bool {
    match kind {
        "MutatingAdmissionPolicy" | BINDING => api_version.starts_with(KUBERNETES_GROUP),
        "MutatingPolicy" | "NamespacedMutatingPolicy" => api_version.starts_with(KYVERNO_GROUP),
        _ => false,
    }
}

pub fn load(document: &Value) -> Result<Document, Vec<Finding>> {
    let source = Excerpt::root(document);
    let loaded = match document["kind"].text() {
        BINDING => Binding::load(&source).map(Document::Binding),
        "MutatingAdmissionPolicy" => load_policy(&source, Engine::ApiServer).map(Document::Unbound),
        _ => load_policy(&source, Engine::Kyverno).map(Document::Policy),
    };
    loaded.map_err(Finding::into_all)
}

fn load_policy(document: &Excerpt<'_>, engine: Engine) -> Loaded<Policy> {
    let (metadata, spec) = (document.field("metadata"), document.field("spec"));
    let settings = match engine {
        Engine::ApiServer => spec
            .only_keys(&[&SHARED_KEYS[..], &["paramKind"]].concat())
            .and_then(|()| has_params(&spec)),
        Engine::Kyverno => spec
            .only_keys(&[&SHARED_KEYS[..], &KYVERNO_KEYS].concat())
            .and_then(|()| runs_at_admission(&spec))
            .map(|()| false),
    };
    let mut variables = Variables::default();
    let defined = spec.field("variables").each(|variable| {
        variable.only_keys(&["name", "expression"])?;
        let defined = variables.define(
            variable.required_text("name")?,
            variable.required_text("expression")?,
        );
        defined.map_err(|error| variable.field("expression").compile_error(error))
    });
    let conditions = MatchConditions::load(&spec.field("matchConditions"), &variables);
    let mutations = spec
        .field("mutations")
        .each(|mutation| load_mutation(mutation, &variables));
    let ((has_params, constraints), (_, (conditions, mutations))) = both(
        both(settings, load_constraints(&spec)),
        both(defined, both(conditions, mutations)),
    )?;
    if mutations.is_empty() {
        return Err(spec.error("`mutations` is missing"));
    }
    spec.choice("reinvocationPolicy", &["Never", "IfNeeded"])?;

    let is_namespaced = document.value["kind"] == "NamespacedMutatingPolicy";
    let policy = Policy {
        name: metadata.required_text("name")?.to_owned(),
        engine,
        namespace: is_namespaced.then(|| {
            metadata.value["namespace"]
                .as_str()
                .unwrap_or("default")
                .to_owned()
        }),
        constraints,
        has_params,
        variables,
        conditions,
        mutations,
        ignores_failure: spec.choice("failurePolicy", &["Fail", "Ignore"])? == Some("Ignore"),
    };
    if policy.reads(Input::Params) && !has_params {
        return Err(spec
            .error("the policy reads `params`, but has no `paramKind`")
            .with_help("only a MutatingAdmissionPolicy has params"));
    }
    Ok(policy)
}

fn has_params(spec: &Excerpt<'_>) -> Loaded<bool> {
    match spec.optional("paramKind") {
        Some(kind) if kind.value["kind"] != "ConfigMap" || kind.value["apiVersion"] != "v1" => {
            Err(kind
                .error(format!(
                    "params of the kind `{}` are not supported",
                    kind.value["kind"].text().escape_debug()
                ))
                .with_help("keep them in a v1 ConfigMap"))
        }
        kind => Ok(kind.is_some()),
    }
}

fn runs_at_admission(spec: &Excerpt<'_>) -> Loaded<()> {
    let evaluation = spec.field("evaluation");
    let targets = spec.field("targetMatchConstraints");
    let refusal = if evaluation.value["admission"]["enabled"] == false {
        evaluation.field("admission").error("with `admission.enabled: false` the policy never runs: podtailor acts only at admission")
    } else if evaluation.value["mode"] == "JSON" {
        evaluation
            .field("mode")
            .error("`mode: JSON` is not supported: podtailor changes only pods")
    } else if !targets.value["resourceRules"].items().is_empty()
        || !targets.value["expression"].text().is_empty()
    {
        targets.error("`targetMatchConstraints` is not supported: podtailor changes only the pod that is being created")
    } else {
        return Ok(());
    };
    Err(refusal.with_help("leave this policy to Kyverno"))
}

fn load_constraints(spec: &Excerpt<'_>) -> Loaded<Constraints> {
    let source = spec.field("matchConstraints");
    let constraints = Constraints::load(&source)?;
    if !constraints.names_pods() {
        return Err(source
            .error("no entry of `matchConstraints.resourceRules` takes the creation of a Pod")
            .with_help("podtailor sees only the operation CREATE on `pods`, in the API group \"\" and the version v1"));
    }
    Ok(constraints)
}

fn load_mutation(mutation: &Excerpt<'_>, variables: &Variables) -> Loaded<Mutation> {
    let is_json_patch = mutation
        .field("patchType")
        .one_of(&["ApplyConfiguration", "JSONPatch"])?
        == "JSONPatch";
    let key = if is_json_patch {
        "jsonPatch"
    } else {
        "applyConfiguration"
    };
    mutation.only_keys(&["patchType", key])?;
    let patch = mutation.field(key);
    patch.only_keys(&["expression"])?;
    Ok(Mutation {
        is_json_patch,
        expression: patch.expression(variables)?,
    })
}
