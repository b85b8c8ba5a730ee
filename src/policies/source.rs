//! A place in a policy document, which knows its JSON Pointer.

use json_patch::jsonptr::Token;
use serde_json::Value;

use crate::{
    expression::{
        CompileError,
        policy::{Expression, Variables},
    },
    text::{diagnostic::Severity, json::Json},
};

/// More than anyone reads.
const MAX_FINDINGS: usize = 100;

/// Longer than any key of a Pod. Everything under a key holds a copy of it.
const MAX_POINTED_KEY: usize = 512;

/// Something that a policy's author must hear of.
#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    /// A JSON Pointer into the document.
    pub pointer: String,
    pub message: String,
    pub help: Option<String>,
    /// Those that were found after it, in other parts.
    later: Vec<Finding>,
}

/// A part of a policy, or the problems in it.
pub type Loaded<T> = Result<T, Finding>;

/// Two parts, or the problems of both.
pub fn both<A, B>(first: Loaded<A>, second: Loaded<B>) -> Loaded<(A, B)> {
    match (first, second) {
        (Err(mut first), Err(second)) => {
            first.later.extend(second.into_all());
            Err(first)
        }
        (first, second) => Ok((first?, second?)),
    }
}

/// Every part, or the problems of all.
pub fn all<T>(parts: impl IntoIterator<Item = Loaded<T>>) -> Loaded<Vec<T>> {
    let mut all = Ok(Vec::new());
    for part in parts {
        all = both(all, part).map(|(mut all, part)| {
            all.push(part);
            all
        });
        if all
            .as_ref()
            .is_err_and(|first| first.later.len() >= MAX_FINDINGS)
        {
            break;
        }
    }
    all
}

#[derive(Clone)]
pub struct Excerpt<'a> {
    pub value: &'a Value,
    pointer: String,
}

impl<'a> Excerpt<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            pointer: String::new(),
        }
    }

    /// An absent field is null, and its findings point at its parent.
    pub fn field(&self, key: &str) -> Self {
        let mut pointer = self.pointer.clone();
        if self.value.get(key).is_some() && key.len() <= MAX_POINTED_KEY {
            pointer.push('/');
            pointer.push_str(Token::new(key).encoded());
        }
        Self {
            value: &self.value[key],
            pointer,
        }
    }

    pub fn optional(&self, key: &str) -> Option<Self> {
        Some(self.field(key)).filter(|field| !field.value.is_null())
    }

    pub fn required_text(&self, key: &str) -> Loaded<&'a str> {
        self.optional(key)
            .ok_or_else(|| self.error(format!("`{key}` is missing")))?
            .text()
    }

    pub fn text(&self) -> Loaded<&'a str> {
        self.value
            .as_str()
            .ok_or_else(|| self.error("expected a string"))
    }

    /// Loads each entry of a list. Null is the empty list.
    pub fn each<T>(&self, mut load: impl FnMut(&Self) -> Loaded<T>) -> Loaded<Vec<T>> {
        if !(self.value.is_array() || self.value.is_null()) {
            return Err(self.error("expected a list"));
        }
        let entries = self.value.items().iter().enumerate();
        all(entries.map(|(index, value)| {
            let pointer = format!("{}/{index}", self.pointer);
            load(&Self { value, pointer })
        }))
    }

    /// Another value, whose findings point here.
    pub fn with_value<'b>(&self, value: &'b Value) -> Excerpt<'b> {
        Excerpt {
            value,
            pointer: self.pointer.clone(),
        }
    }

    /// Compiles the CEL in the field `expression`.
    pub fn expression(&self, variables: &Variables) -> Loaded<Expression> {
        let compiled = variables.compile(self.required_text("expression")?);
        compiled.map_err(|error| self.field("expression").compile_error(error))
    }

    pub fn compile_error(&self, error: CompileError) -> Finding {
        Finding {
            help: error.help,
            ..self.error(error.message)
        }
    }

    pub fn keys(&self) -> Loaded<impl Iterator<Item = &'a str> + use<'a>> {
        if !(self.value.is_object() || self.value.is_null()) {
            return Err(self.error("expected a map"));
        }
        let fields = self.value.as_object().into_iter().flatten();
        Ok(fields.map(|(key, _)| key.as_str()))
    }

    /// A misspelt key would otherwise widen a rule in silence.
    pub fn only_keys(&self, known: &[&str]) -> Loaded<()> {
        match self.keys()?.find(|key| !known.contains(key)) {
            Some(key) => Err(self
                .field(key)
                .error(format!("unknown key `{key}`"))
                .with_help(format!("the keys here are {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    /// The value of a field that takes one of a few words.
    pub fn choice(&self, key: &str, words: &[&str]) -> Loaded<Option<&'a str>> {
        self.optional(key)
            .map(|field| field.one_of(words))
            .transpose()
    }

    pub fn one_of(&self, words: &[&str]) -> Loaded<&'a str> {
        self.value
            .as_str()
            .filter(|word| words.contains(word))
            .ok_or_else(|| self.error(format!("expected one of {}", words.join(", "))))
    }

    pub fn error(&self, message: impl Into<String>) -> Finding {
        Finding {
            severity: Severity::Error,
            pointer: self.pointer.clone(),
            message: message.into(),
            help: None,
            later: Vec::new(),
        }
    }

    pub fn never_works(&self, message: impl Into<String>) -> Finding {
        Finding {
            severity: Severity::NeverWorks,
            ..self.error(message)
        }
    }

    pub fn warning(&self, message: impl Into<String>) -> Finding {
        Finding {
            severity: Severity::Warning,
            ..self.error(message)
        }
    }
}

impl Finding {
    pub(super) fn into_all(mut self) -> Vec<Self> {
        let later = std::mem::take(&mut self.later);
        std::iter::once(self).chain(later).collect()
    }

    pub(super) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}
