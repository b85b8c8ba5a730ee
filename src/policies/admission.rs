//! Runs the policies that are written in CEL: Kubernetes' MutatingAdmissionPolicy, and Kyverno's
//! `MutatingPolicy` and `NamespacedMutatingPolicy`.
//!
//! ```text
//! load ─▶ Rule: constraints ─▶ params ─▶ matchConditions ─▶ each mutation ─┬▶ apply_configuration
//!                                                                          └▶ json_patch
//! ```

mod binding;
mod constraints;
mod defaults;
mod json_patch;
mod load;

use std::{cell::OnceCell, sync::Arc};

use serde_json::Value;

use self::constraints::Constraints;
pub use self::{
    binding::Binding,
    load::{Document, load, recognises},
};
use super::{Request, Verdict, match_conditions::MatchConditions, request::with_namespace};
use crate::{
    expression::{
        self,
        policy::{Evaluation, Expression, Input, Inputs, Variables},
    },
    model::{
        budget::{self, Exceeded},
        context::{Read, Unread},
        history::reads,
    },
    patch::apply_configuration::{self, Atomic, UnknownFields},
};

/// Whose semantics a policy has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Engine {
    ApiServer,
    Kyverno,
}

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    engine: Engine,
    /// The only namespace that a `NamespacedMutatingPolicy` reaches.
    namespace: Option<String>,
    constraints: Constraints,
    has_params: bool,
    variables: Variables,
    conditions: MatchConditions,
    mutations: Vec<Mutation>,
    ignores_failure: bool,
}

#[derive(Debug)]
struct Mutation {
    is_json_patch: bool,
    expression: Expression,
}

#[derive(Debug)]
pub struct Rule {
    name: String,
    policy: Arc<Policy>,
    /// Kyverno's kinds have none.
    binding: Option<Binding>,
    reads_namespace_object: bool,
}

/// These quote the policy, never the pod.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Expression(#[from] expression::Error),
    #[error(transparent)]
    Unread(#[from] Unread),
    #[error(
        "no ConfigMap matches the binding's `paramRef`, and its `parameterNotFoundAction` is Deny"
    )]
    NoParams,
    #[error("cannot apply mutations[{index}]: {cause}")]
    Mutation { index: usize, cause: String },
    #[error("cannot finish the policy: it passes {0}")]
    Limit(#[from] Exceeded),
}

impl Rule {
    pub fn new(policy: Arc<Policy>, binding: Option<Binding>) -> Self {
        Self {
            name: match &binding {
                Some(binding) if binding.name != policy.name => {
                    format!("{}/{}", policy.name, binding.name)
                }
                _ => policy.name.clone(),
            },
            reads_namespace_object: policy.reads(Input::NamespaceObject),
            policy,
            binding,
        }
    }

    /// `policy/binding`, or `policy` if that says as much.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ignores_failure(&self) -> bool {
        self.policy.ignores_failure
    }

    pub fn reads(&self) -> Vec<Read> {
        let reads_namespace =
            self.reads_namespace_object || self.constraints().any(Constraints::reads_namespace);
        let namespaces = reads_namespace.then_some(Read::Namespaces);
        namespaces
            .into_iter()
            .chain(self.params().map(binding::Params::read))
            .collect()
    }

    pub fn withheld_reads(&self) -> Vec<&reads::Read> {
        let mutations = self.policy.mutations.iter().map(|one| &one.expression);
        let expressions = self.policy.conditions.expressions().chain(mutations);
        let reads = expressions.flat_map(Expression::withheld_reads);
        reads
            .chain(self.policy.variables.withheld_reads())
            .collect()
    }

    pub fn apply(&self, pod: &mut Value, request: &Request<'_>) -> Result<Verdict, Error> {
        if let Some(namespace) = self
            .policy
            .namespace
            .as_ref()
            .filter(|own| *own != request.namespace)
        {
            return Ok(Verdict::Skipped(format!(
                "the policy reaches only the namespace {namespace}"
            )));
        }
        for constraints in self.constraints() {
            if let Some(key) =
                constraints.difference(request.without_tenants.unwrap_or(pod), request)?
            {
                return Ok(Verdict::Skipped(format!("the pod does not match `{key}`")));
            }
        }
        let all_params = match self.params() {
            Some(params) => params.find(request)?,
            None => vec![Arc::default()],
        };
        let namespace_object = request.labelled_namespace(self.reads_namespace_object)?;
        let attributes = request.attributes();

        let arrived = with_namespace(pod, request.namespace);
        let mut result = None;
        let mut reason = "no ConfigMap matches the binding's `paramRef`".to_owned();
        for params in &all_params {
            let inputs = Inputs {
                object: result.as_ref().unwrap_or(&*arrived),
                request: &attributes,
                namespace_object: &namespace_object,
                params,
            };
            match self.invoke(inputs, request)? {
                Ok(changed) => result = Some(changed),
                Err(why_not) => reason = why_not,
            }
        }
        let Some(mut result) = result else {
            return Ok(Verdict::Skipped(reason));
        };
        if pod["metadata"]["namespace"].is_null()
            && let Some(Value::Object(metadata)) = result.get_mut("metadata")
        {
            metadata.remove("namespace");
        }
        budget::keep(budget::weight(&result).saturating_sub(budget::weight(pod)))?;
        *pod = result;
        Ok(Verdict::Applied)
    }

    fn constraints(&self) -> impl Iterator<Item = &Constraints> {
        let bound = self.binding.iter().map(|binding| &binding.constraints);
        std::iter::once(&self.policy.constraints).chain(bound)
    }

    fn params(&self) -> Option<&binding::Params> {
        self.binding
            .as_ref()?
            .params
            .as_ref()
            .filter(|_| self.policy.has_params)
    }

    /// The changed pod, or why there is none.
    fn invoke(
        &self,
        inputs: Inputs<'_>,
        request: &Request<'_>,
    ) -> Result<Result<Value, String>, Error> {
        let policy = &*self.policy;
        // Variables borrow from the pod that they were evaluated on, so each result is kept.
        let results: Vec<OnceCell<Value>> =
            policy.mutations.iter().map(|_| OnceCell::new()).collect();
        let mut evaluation = Evaluation::new(&policy.variables);
        let mut unmet = policy.conditions.unmet(&mut evaluation, inputs)?;
        if let (Some(_), Some(object)) = (&unmet, request.without_tenants) {
            let (mut evaluation, inputs) = (
                Evaluation::new(&policy.variables),
                Inputs { object, ..inputs },
            );
            unmet = policy.conditions.unmet(&mut evaluation, inputs)?;
        }
        if let Some(reason) = unmet {
            return Ok(Err(reason));
        }
        let mut object = inputs.object;
        for (index, (mutation, slot)) in policy.mutations.iter().zip(&results).enumerate() {
            // Kyverno evaluates a variable once, and the API server again for each mutation.
            if policy.engine == Engine::ApiServer {
                evaluation = Evaluation::new(&policy.variables);
            }
            let patch = evaluation.value(&mutation.expression, Inputs { object, ..inputs });
            match patch
                .map_err(Error::from)
                .and_then(|patch| policy.mutate(index, object, &patch, request))
            {
                Ok(Some(result)) => object = slot.get_or_init(|| result),
                Ok(None) => {}
                Err(error) if policy.engine == Engine::ApiServer && policy.ignores_failure => {
                    budget::check()?;
                    let warning = format!(
                        "mutations[{index}] of rule {} was skipped: {error}",
                        self.name
                    );
                    request.warnings.borrow_mut().push(warning);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(if object == inputs.object {
            Err("it changes nothing".to_owned())
        } else {
            Ok(object.clone())
        })
    }
}

impl Policy {
    fn reads(&self, input: Input) -> bool {
        self.variables.reads(input)
            || self.conditions.reads(input)
            || self
                .mutations
                .iter()
                .any(|mutation| mutation.expression.reads(input))
    }

    /// `None` if the patch is empty, or its `test` does not hold.
    fn mutate(
        &self,
        index: usize,
        pod: &Value,
        patch: &Value,
        request: &Request<'_>,
    ) -> Result<Option<Value>, Error> {
        /// A copy is kept until the policy ends, so this also bounds memory.
        const STEPS_PER_BYTE_COPIED: usize = 8;
        if patch.as_array().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        budget::spend(STEPS_PER_BYTE_COPIED * (budget::weight(pod) + budget::weight(patch)))?;
        let failed = |cause: &dyn std::error::Error| Error::Mutation {
            index,
            cause: cause.to_string(),
        };
        let (atomic, unknown_fields) = match self.engine {
            Engine::ApiServer => (Atomic::Refuse, UnknownFields::Refuse),
            Engine::Kyverno => (Atomic::Replace, UnknownFields::Allow),
        };
        let mut result = pod.clone();
        if self.mutations[index].is_json_patch {
            match json_patch::apply(&mut result, patch, unknown_fields, request.writes) {
                Err(json_patch::Error::TestFailed) => return Ok(None),
                outcome => outcome.map_err(|error| failed(&error))?,
            }
        } else {
            apply_configuration::apply(&mut result, patch, atomic, request.writes)
                .map_err(|error| failed(&error))?;
        }
        if self.engine == Engine::ApiServer && index + 1 < self.mutations.len() {
            defaults::as_decoded(&mut result, pod);
        }
        Ok(Some(result))
    }
}
