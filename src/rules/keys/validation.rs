//! A rule's `validations`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{expression::Expression, patch::merge::Compiler, rules::Phrase, text::yaml::Trail};

/// A check of the finished pod. If it is false, the pod is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Validation")]
pub struct Spec {
    /// CEL. `object` is the finished pod, and `requests` and `limits` are the whole pod's.
    expression: String,
    /// What the job's log shows. It may hold `${{ }}`. The default quotes the expression.
    message: Option<String>,
}

#[derive(Debug)]
pub struct Validations {
    pub checks: Vec<Validation>,
}

#[derive(Debug)]
pub struct Validation {
    pub expression: Expression,
    pub message: Option<Phrase>,
}

impl Validations {
    pub fn compile(
        specs: Vec<Spec>,
        compiler: &mut Compiler<'_>,
        at: &Trail<'_>,
    ) -> Option<Box<Self>> {
        compiler.in_validation = true;
        let checks = specs.into_iter().enumerate().filter_map(|(index, spec)| {
            let at = at.index(index);
            let message = spec
                .message
                .and_then(|text| Phrase::compile(text, compiler, &at.key("message")));
            Some(Validation {
                expression: compiler.condition(&spec.expression, &at.key("expression"))?,
                message,
            })
        });
        let checks: Vec<_> = checks.collect();
        compiler.in_validation = false;
        (!checks.is_empty()).then(|| Box::new(Self { checks }))
    }
}
