//! A string of a rule that may hold expressions, and is a string all the same.

use serde_json::Value;

use crate::{
    expression::{self, Scope, Template, Variable},
    patch::merge::Compiler,
    text::yaml::Trail,
};

#[derive(Debug)]
pub enum Phrase {
    Plain(String),
    Computed(Template),
}

impl Phrase {
    pub fn compile(text: String, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Option<Self> {
        if Template::is_in(&text) {
            compiler.template(&text, at).map(Self::Computed)
        } else {
            Some(Self::Plain(text))
        }
    }

    pub fn variables(&self) -> &[Variable] {
        match self {
            Self::Plain(_) => &[],
            Self::Computed(template) => template.variables(),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Plain(_) => None,
            Self::Computed(template) => Some(template),
        }
    }

    /// For a message, which goes out whatever becomes of its wording.
    pub fn describe(&self, scope: &dyn Scope) -> String {
        match self {
            Self::Plain(text) => text.clone(),
            Self::Computed(template) => template
                .describe(scope)
                .unwrap_or_else(|error| format!("refused, with a message that failed: {error}")),
        }
    }

    pub fn evaluate(&self, scope: &dyn Scope) -> Result<String, expression::Error> {
        Ok(match self {
            Self::Plain(text) => text.clone(),
            Self::Computed(template) => match template.evaluate(scope)? {
                Value::String(text) => text,
                Value::Null => String::new(),
                other => other.to_string(),
            },
        })
    }
}
